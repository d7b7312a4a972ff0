//! The settings that a server and a client have in common.

use super::quic::{QuicSettings, quiche_config};
use super::{CongestionControl, Limits, Logs};
use crate::tls::TlsOptions;
use crate::{QuicVersion, SetupError};

#[derive(Clone, Debug)]
pub(crate) struct Common {
    pub(crate) tls: TlsOptions,
    pub(crate) limits: Limits,
    pub(crate) logs: Logs,
    pub(crate) versions: Option<Vec<QuicVersion>>,
    pub(crate) ecn: bool,
    pub(crate) congestion_control: CongestionControl,
    pub(crate) careful_resume: bool,
}

impl Default for Common {
    fn default() -> Self {
        let (tls, limits, logs, congestion_control) = Default::default();
        Self {
            tls,
            limits,
            logs,
            versions: None,
            ecn: true,
            congestion_control,
            careful_resume: true,
        }
    }
}

impl Common {
    pub(crate) fn quic(
        &self,
        default_versions: &[QuicVersion],
    ) -> Result<QuicSettings, SetupError> {
        let versions = self.versions.clone().unwrap_or_else(|| default_versions.into());
        if versions.is_empty() {
            return Err(SetupError::Setting("at least one QUIC version is needed".into()));
        }
        if self.tls.alpn.is_empty() {
            return Err(SetupError::Setting("QUIC needs at least one ALPN protocol".into()));
        }
        self.limits.check()?;
        Ok(QuicSettings {
            quiche: quiche_config(&self.limits, self.congestion_control)?,
            saved_paths: self.careful_resume.then(Default::default),
            packets_per_key: self.limits.packets_per_key,
            qlog_dir: self.logs.qlog_folder()?,
            versions,
            ecn: self.ecn,
        })
    }
}

/// Removes duplicates and keeps the order.
pub(crate) fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut list = Vec::new();
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
    list
}

macro_rules! common_setters {
    () => {
        /// Sets the application protocols, best first. The default is `h3`.
        pub fn alpn<P: AsRef<[u8]>>(mut self, protocols: impl IntoIterator<Item = P>) -> Self {
            self.common.tls.alpn =
                protocols.into_iter().map(|protocol| protocol.as_ref().into()).collect();
            self
        }

        /// Sets which peers and tickets are acceptable. The default is [`Policy::Prefer`].
        pub fn policy(mut self, policy: Policy) -> Self {
            self.common.tls.hqrt.policy = policy;
            self
        }

        /// Sets the key exchange groups. The default is `X25519MLKEM768:X25519:P-256:P-384`.
        pub fn groups(mut self, groups: impl Into<String>) -> Self {
            self.common.tls.groups = groups.into();
            self
        }

        /// Sets the TLS 1.3 cipher suites, best first. The default is all three, with ChaCha20 first
        /// where the processor lacks AES instructions.
        pub fn cipher_suites(
            mut self,
            suites: impl IntoIterator<Item = $crate::CipherSuite>,
        ) -> Self {
            self.common.tls.cipher_suites = Some(super::common::distinct(suites));
            self
        }

        /// Sets the QUIC versions, best first. The default is 1 for a client, and 1 and 2 for a server.
        ///
        /// A server that lists 2 first switches the clients that offer it, at no cost in round trips.
        pub fn versions(mut self, versions: impl IntoIterator<Item = $crate::QuicVersion>) -> Self {
            self.common.versions = Some(super::common::distinct(versions));
            self
        }

        /// Turns ECN marks on or off. They are on. The peer's marks are reported to it either way.
        pub fn ecn(mut self, enabled: bool) -> Self {
            self.common.ecn = enabled;
            self
        }

        /// Whether a server's certificate chain may be compressed (RFC 8879): yes.
        pub fn compress_certificates(mut self, enabled: bool) -> Self {
            self.common.tls.compresses_certificates = enabled;
            self
        }

        /// The congestion controller for what this side sends over QUIC: CUBIC.
        pub fn congestion_control(mut self, algorithm: $crate::CongestionControl) -> Self {
            self.common.congestion_control = algorithm;
            self
        }

        /// Whether a connection may start from the capacity that an earlier one measured to the
        /// same address (Careful Resume, RFC 9959): yes.
        pub fn careful_resume(mut self, enabled: bool) -> Self {
            self.common.careful_resume = enabled;
            self
        }

        /// Sets how many resumptions may inherit one KEM exchange: 32. With 0, each runs its own.
        pub fn compact_hops(mut self, hops: u16) -> Self {
            self.common.tls.hqrt.compact_hops = hops;
            self
        }

        /// Sets for how long resumptions may inherit one KEM exchange: 8 hours.
        pub fn compact_lifetime(mut self, lifetime: Duration) -> Self {
            self.common.tls.hqrt.compact_lifetime = lifetime;
            self
        }

        /// Turns early data on or off. It is on.
        pub fn early_data(mut self, enabled: bool) -> Self {
            self.common.tls.early_data = enabled;
            self
        }

        /// Allows early data on classical tickets, which a quantum computer could read later.
        pub fn classical_early_data(mut self, allowed: bool) -> Self {
            self.common.tls.hqrt.classical_early_data = allowed;
            self
        }

        /// Sets timeouts and sizes.
        pub fn limits(mut self, limits: Limits) -> Self {
            self.common.limits = limits;
            self
        }

        /// Sets where qlog files and key logs go.
        pub fn logs(mut self, logs: Logs) -> Self {
            self.common.logs = logs;
            self
        }
    };
}

pub(crate) use common_setters;
