//! The settings that a server and a client have in common.

use std::path::PathBuf;

use super::{Limits, Logs};
use crate::SetupError;
use crate::tls::TlsOptions;

pub(crate) struct Transport {
    pub(super) quiche: quiche::Config,
    pub(crate) limits: Limits,
    pub(super) qlog_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Common {
    pub(crate) tls: TlsOptions,
    pub(super) limits: Limits,
    pub(crate) logs: Logs,
}

impl Common {
    pub(super) fn transport(&self) -> Result<Transport, SetupError> {
        if self.tls.alpn.is_empty() {
            return Err(SetupError::Setting("QUIC needs at least one ALPN protocol".into()));
        }
        self.logs.prepare()?;
        Ok(Transport {
            quiche: self.limits.to_quiche()?,
            limits: self.limits.clone(),
            qlog_dir: self.logs.qlog_dir.clone(),
        })
    }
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

pub(super) use common_setters;
