//! The settings of a server and of a client.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::address_tokens::AddressTokens;
use super::{Limits, Logs};
use crate::resumption::Node;
use crate::tls::{ClientTls, ServerTls, TlsOptions};
use crate::{
    Handshake, Identity, MemoryReplayStore, Policy, ReplayStore, SetupError, TicketCache,
    TicketKeys, Trust, secret_file,
};

/// A server's settings. Clones share ticket keys and the replay store.
#[derive(Clone)]
pub struct ServerConfig(pub(super) Arc<Server>);

pub(super) struct Server {
    pub(super) transport: Transport,
    pub(super) tls: ServerTls,
    pub(super) node: Node,
    pub(super) address_tokens: AddressTokens,
    pub(super) retry: Retry,
    pub(super) early_data_context: [u8; 12],
    pub(super) observer: Option<Observer>,
}

type Observer = Arc<dyn Fn(&Handshake, SocketAddr) + Send + Sync>;

/// A client's settings. Clones share the ticket cache.
#[derive(Clone)]
pub struct ClientConfig(pub(super) Arc<Client>);

pub(super) struct Client {
    pub(super) transport: Transport,
    pub(super) tls: ClientTls,
    pub(super) spare_first_datagram: bool,
}

pub(super) struct Transport {
    pub(super) quiche: quiche::Config,
    pub(super) limits: Limits,
    pub(super) qlog_dir: Option<PathBuf>,
}

/// When a server makes clients prove their address first, at the price of a round trip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// When a quarter of [`Limits::handshakes`] are in progress, unless it has an address token.
    #[default]
    UnderLoad,
    /// Every time, even if it has an address token.
    Always,
}

#[derive(Clone, Debug, Default)]
struct Common {
    tls: TlsOptions,
    limits: Limits,
    logs: Logs,
}

impl Common {
    fn transport(&self) -> Result<Transport, SetupError> {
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

/// Builds a [`ServerConfig`].
#[derive(Clone)]
#[must_use]
pub struct ServerConfigBuilder {
    common: Common,
    identity: Identity,
    ticket_keys: Option<TicketKeys>,
    replay_store: Option<Arc<dyn ReplayStore>>,
    state_dir: Option<PathBuf>,
    retry: Retry,
    observer: Option<Observer>,
}

impl ServerConfig {
    /// Starts from the defaults: HQRT preferred, rotating ticket keys, a replay store in memory.
    pub fn builder(identity: Identity) -> ServerConfigBuilder {
        ServerConfigBuilder {
            common: Common::default(),
            identity,
            ticket_keys: None,
            replay_store: None,
            state_dir: None,
            retry: Retry::default(),
            observer: None,
        }
    }
}

impl ServerConfigBuilder {
    common_setters!();

    /// Keeps the ticket keys and the replay store's name in a folder, so that tickets outlive a
    /// restart. They resume at once, and carry early data again after 22 s (H16).
    pub fn state_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.state_dir = Some(folder.into());
        self
    }

    /// Uses these ticket keys.
    pub fn ticket_keys(mut self, keys: TicketKeys) -> Self {
        self.ticket_keys = Some(keys);
        self
    }

    /// Uses this replay store.
    pub fn replay_store(mut self, store: Arc<dyn ReplayStore>) -> Self {
        self.replay_store = Some(store);
        self
    }

    /// Sets when clients must answer a Retry.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.retry = retry;
        self
    }

    /// Calls `observe` with what was decided about each ClientHello, and the address that it came from.
    /// This is how to see replays, whose handshakes never finish. It must not block.
    pub fn on_hello(
        mut self,
        observe: impl Fn(&Handshake, SocketAddr) + Send + Sync + 'static,
    ) -> Self {
        self.observer = Some(Arc::new(observe));
        self
    }

    /// Checks the settings, and opens the files that they name.
    pub fn build(self) -> Result<ServerConfig, SetupError> {
        let transport = self.common.transport()?;
        let node = match &self.state_dir {
            Some(folder) => {
                secret_file::create_folder(folder).map_err(SetupError::file(folder))?;
                Node::in_file(&folder.join("node.json"))?
            }
            None => Node::new(),
        };
        let keys = match (self.ticket_keys, &self.state_dir) {
            (Some(keys), _) => keys,
            (None, Some(folder)) => TicketKeys::in_file(folder.join("ticket-keys.json"))?,
            (None, None) => TicketKeys::in_memory(),
        };
        let store = self.replay_store.unwrap_or_else(|| {
            Arc::new(MemoryReplayStore::named(
                node.store_name(),
                MemoryReplayStore::DEFAULT_CAPACITY,
            ))
        });
        let Common { tls, limits, logs } = &self.common;
        let address_tokens = AddressTokens::new(keys.clone());
        let tls = ServerTls::new(tls, logs.key_log.as_deref(), &self.identity, keys, store)?;
        let early_data_context = limits.early_data_context();
        Ok(ServerConfig(Arc::new(Server {
            transport,
            tls,
            node,
            address_tokens,
            retry: self.retry,
            early_data_context,
            observer: self.observer,
        })))
    }
}

/// Builds a [`ClientConfig`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientConfigBuilder {
    common: Common,
    trust: Trust,
    tickets: Option<TicketCache>,
    spare_first_datagram: bool,
}

impl ClientConfig {
    /// Starts from the defaults: HQRT preferred, the system's roots, tickets in memory.
    pub fn builder() -> ClientConfigBuilder {
        ClientConfigBuilder::default()
    }
}

impl ClientConfigBuilder {
    common_setters!();

    /// Sets which certificates are accepted.
    pub fn trust(mut self, trust: Trust) -> Self {
        self.trust = trust;
        self
    }

    /// Sets where tickets are kept.
    pub fn tickets(mut self, cache: TicketCache) -> Self {
        self.tickets = Some(cache);
        self
    }

    /// Sends each connection's first datagram twice, for links that are known to be lossy. It is off.
    pub fn spare_first_datagram(mut self, enabled: bool) -> Self {
        self.spare_first_datagram = enabled;
        self
    }

    /// Checks the settings, and opens the files that they name.
    pub fn build(self) -> Result<ClientConfig, SetupError> {
        let transport = self.common.transport()?;
        let tickets = self.tickets.unwrap_or_else(TicketCache::in_memory);
        let tls = ClientTls::new(
            &self.common.tls,
            self.common.logs.key_log.as_deref(),
            &self.trust,
            tickets,
        )?;
        let spare_first_datagram = self.spare_first_datagram;
        Ok(ClientConfig(Arc::new(Client { transport, tls, spare_first_datagram })))
    }
}

impl fmt::Debug for ServerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerConfig")
            .field("limits", &self.0.transport.limits)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientConfig")
            .field("limits", &self.0.transport.limits)
            .finish_non_exhaustive()
    }
}
