//! A client's connections, one for each origin.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use h3::ConnectionState;
use h3::client::SendRequest;
use hashlink::LruCache;

use super::Error;
use super::adapter::Transport;
use super::control::Control;
use crate::sync::lock;
use crate::{ClientConfig, Connecting, Connection, ConnectionError, Endpoint, clock};

/// The origin used longest ago makes room. Its requests in progress go on.
const MAX_ORIGINS: usize = 256;

/// A host in lower case, and a port.
pub(super) type Origin = (String, u16);

pub(super) struct Pool {
    config: ClientConfig,
    network: Network,
    /// Whoever holds a slot's lock makes its connection, and the others share it.
    slots: Mutex<LruCache<Origin, Slot>>,
}

type Slot = Arc<tokio::sync::Mutex<SlotState>>;

#[derive(Default)]
struct SlotState {
    session: Option<Arc<Session>>,
    /// When and why the last attempt failed, for those who were queued behind it.
    failure: Option<(Instant, ConnectionError)>,
}

/// How a client reaches servers.
#[derive(Clone, Debug, Default)]
pub(super) struct Network {
    pub(super) endpoint: Option<Endpoint>,
    pub(super) addresses: HashMap<Origin, Vec<SocketAddr>>,
    pub(super) family: Option<fn(&SocketAddr) -> bool>,
    pub(super) connect_to: Vec<ConnectTo>,
}

/// A rule of [`ClientBuilder::connect_to`](super::ClientBuilder::connect_to).
#[derive(Clone, Debug)]
pub(super) struct ConnectTo {
    pub(super) from: (Option<String>, Option<u16>),
    pub(super) to: (Option<String>, Option<u16>),
}

/// One HTTP/3 connection.
pub(super) struct Session {
    pub(super) connection: Connection,
    pub(super) requests: SendRequest<Transport, Bytes>,
    pub(super) control: Control,
    /// Those that go on after their response has begun.
    uploads: Mutex<usize>,
}

impl Pool {
    pub(super) fn new(config: ClientConfig, network: Network) -> Self {
        Self { config, network, slots: Mutex::new(LruCache::new(MAX_ORIGINS)) }
    }

    /// A connection to `origin`, and whether it was there already. Unless `may_be_early`, its
    /// handshake has finished.
    pub(super) async fn session(
        &self,
        origin: &Origin,
        may_be_early: bool,
    ) -> Result<(Arc<Session>, bool), Error> {
        let slot = lock(&self.slots).entry(origin.clone()).or_insert_with(Slot::default).clone();
        let queued = clock::now();
        let mut slot = slot.lock().await;
        let usable = slot.session.take().filter(|session| session.is_usable());
        let was_open = usable.is_some();
        let session = match (usable, &slot.failure) {
            (Some(session), _) => session,
            (None, Some((failed, error))) if *failed > queued => return Err(error.clone().into()),
            (None, _) => {
                let connected = self.connect(origin, may_be_early).await;
                slot.failure = connected.as_ref().err().map(|error| (clock::now(), error.clone()));
                Arc::new(connected?)
            }
        };
        slot.session = Some(session.clone());
        drop(slot);
        if !may_be_early {
            session.connection.established().await?;
        }
        Ok((session, was_open))
    }

    async fn connect(
        &self,
        origin: &Origin,
        may_be_early: bool,
    ) -> Result<Session, ConnectionError> {
        let connecting = self.network.connecting(&self.config, origin).await?;
        // Only safe requests are written before the handshake, and HTTP/3's own streams.
        let connection = if may_be_early {
            connecting.early().await?.assume_replay_safe()
        } else {
            connecting.await?
        };

        let transport = Transport::new(&connection, false);
        let control = transport.control.clone();
        let mut builder = h3::client::builder();
        builder
            .send_grease(false)
            .max_field_section_size(connection.limits().header_section.into());
        let (mut driver, requests) = builder
            .build(transport)
            .await
            .map_err(|_| connection.close_reason().unwrap_or(ConnectionError::LocallyClosed))?;
        tokio::spawn(async move { driver.wait_idle().await });
        Ok(Session { connection, requests, control, uploads: Mutex::new(0) })
    }

    /// Gives `session` no more requests. Those in progress go on.
    pub(super) async fn retire(&self, origin: &Origin, session: &Arc<Session>) {
        let Some(slot) = lock(&self.slots).peek(origin).cloned() else { return };
        // Another request may have replaced it already.
        slot.lock().await.session.take_if(|current| Arc::ptr_eq(current, session));
    }

    pub(super) async fn take_all(&self) -> Vec<Arc<Session>> {
        let slots: Vec<_> = lock(&self.slots).drain().collect();
        let mut sessions = Vec::new();
        for (_, slot) in slots {
            sessions.extend(slot.lock().await.session.take());
        }
        sessions
    }
}

impl Session {
    /// Once its response has ended, nothing else tells QUIC that a slow upload is still wanted.
    pub(super) async fn kept_alive_during<T>(
        self: Arc<Self>,
        upload: impl Future<Output = T>,
    ) -> T {
        let count = |change: isize| {
            let mut uploads = lock(&self.uploads);
            *uploads = uploads.saturating_add_signed(change);
            self.connection.keep_alive(*uploads > 0);
        };
        count(1);
        let result = upload.await;
        count(-1);
        result
    }

    fn is_usable(&self) -> bool {
        self.connection.close_reason().is_none() && !self.requests.is_closing()
    }
}

impl ConnectTo {
    fn apply(&self, (host, port): &Origin) -> Option<Origin> {
        let matches = self.from.0.as_ref().is_none_or(|from| from == host)
            && self.from.1.is_none_or(|from| from == *port);
        matches.then(|| (self.to.0.as_ref().unwrap_or(host).clone(), self.to.1.unwrap_or(*port)))
    }
}

impl Network {
    async fn connecting(
        &self,
        config: &ClientConfig,
        origin: &Origin,
    ) -> Result<Connecting, ConnectionError> {
        let (host, port) = (origin.0.as_str(), origin.1);
        let unresolved = |error: std::io::Error| ConnectionError::Resolve(error.into());
        let target = self.connect_to.iter().find_map(|rule| rule.apply(origin));
        let target = target.unwrap_or_else(|| origin.clone());
        let mut addresses = match self.addresses.get(&target) {
            Some(addresses) => addresses.clone(),
            None => tokio::net::lookup_host(target).await.map_err(unresolved)?.collect(),
        };
        addresses.retain(self.family.unwrap_or(|_| true));
        let Some(endpoint) = &self.endpoint else {
            return Ok(Connecting::dial(config, host, port).addresses(addresses));
        };
        addresses.retain(|address| address.is_ipv4() || endpoint.local_address().is_ipv6());
        let address = addresses
            .first()
            .ok_or_else(|| unresolved(std::io::Error::other("it has no usable address")))?;
        Ok(Connecting::dial(config, host, port).through(endpoint, *address))
    }
}
