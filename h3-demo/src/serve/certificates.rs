//! The hosts' TLS settings, whose certificates can be renewed while all else stays.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use quic_hqrt::{
    CongestionControl, Host, Identity, Limits, Logs, Retry, ServerConfig, ServerConfigBuilder,
};

#[derive(Clone)]
pub(super) struct TlsSettings {
    pub(super) hosts: Vec<TlsHost>,
    pub(super) limits: Limits,
    pub(super) retry: Retry,
    pub(super) congestion_control: CongestionControl,
    pub(super) careful_resume: bool,
    pub(super) logs: Logs,
}

#[derive(Clone)]
pub(super) struct TlsHost {
    pub(super) host: Host,
    pub(super) label: Arc<str>,
    pub(super) expires: SystemTime,
    /// The chain and the key, unless it has the development certificate.
    pub(super) files: Option<(PathBuf, PathBuf)>,
}

impl TlsSettings {
    /// Without the state directory, a fleet's keys and the store.
    pub(super) fn builder(&self) -> ServerConfigBuilder {
        let server = ServerConfig::for_hosts(self.hosts.iter().map(|entry| entry.host.clone()));
        let server =
            server.congestion_control(self.congestion_control).careful_resume(self.careful_resume);
        server.limits(self.limits.clone()).retry(self.retry).logs(self.logs.clone())
    }

    /// Reads each host's files again. A host whose files are unusable keeps what it has.
    pub(super) fn renewed(mut self) -> Self {
        for entry in &mut self.hosts {
            if let Some((chain, key)) = &entry.files
                && let Ok(identity) = Identity::from_pem_files(chain, key)
            {
                entry.expires = identity.expires();
                entry.host = entry.host.clone().identity(identity);
            }
        }
        self
    }

    pub(super) fn warn_of_expiry(&self) {
        for host in self.hosts.iter().filter(|host| host.expires < SystemTime::now()) {
            let end = humantime::format_rfc3339_seconds(host.expires);
            tracing::warn!("the certificate of host {} expired at {end}; renew it", host.label);
        }
    }
}
