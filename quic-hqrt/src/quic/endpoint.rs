//! A socket, and the task that routes its datagrams to connections.

use std::fmt;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, Weak};

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;

use super::acceptor::{Acceptor, Admission, Decision};
use super::preferred::Preferences;
use super::registration::Registration;
use super::routes::{Destination, Routes};
use super::serving;
use super::{ClientConfig, Connecting, Connection, Datagram, ServerConfig, Socket, Transmit};
use crate::SetupError;
use crate::config::accept_queue;
use crate::net::MAX_DATAGRAM_SIZE;
use crate::net::{Udp, bind};
use crate::resumption::KEY_MAINTENANCE_PERIOD;
use crate::sync::lock;

/// While clients are in line, the router reads up to this many datagrams, starts this many
/// handshakes, and lets the connections run.
const DATAGRAMS_PER_TURN: usize = 512;
const HANDSHAKES_PER_TURN: usize = 16;

/// A UDP socket that carries QUIC connections. It needs a tokio runtime.
///
/// Clones share the socket, which closes when the last clone and the last connection are gone.
#[derive(Clone)]
pub struct Endpoint {
    pub(super) hub: Arc<Hub>,
    other_sockets: Arc<[Arc<Hub>]>,
    config: Option<ServerConfig>,
    accepted: Option<Arc<tokio::sync::Mutex<mpsc::Receiver<Connection>>>>,
}

/// One socket and its router.
pub(super) struct Hub {
    pub(super) socket: Arc<dyn Socket>,
    /// The socket's address when it was opened, by which connections know it.
    pub(super) local: SocketAddr,
    pub(super) shared: Arc<Shared>,
    router: AbortHandle,
}

/// What an endpoint's sockets share. A client that changes its address may arrive on another.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) routes: Mutex<Routes>,
    pub(super) open_connections: watch::Sender<usize>,
    pub(super) preferences: Mutex<Preferences>,
    /// The way to the application, or `None` once no new client is let in.
    pub(super) door: Mutex<Option<mpsc::Sender<Connection>>>,
    /// A server's first address, which it has again after a restart.
    pub(super) name: String,
}

impl Endpoint {
    /// Listens on `address`. `[::]` takes IPv4 too.
    pub fn server(config: ServerConfig, address: SocketAddr) -> Result<Self, SetupError> {
        Self::server_on(config, bind(address)?)
    }

    /// Like [`server`](Self::server), with `count` sockets on the one port, so that as many threads
    /// can receive. Only Linux spreads clients over them; elsewhere there is one.
    pub fn server_with_sockets(
        config: ServerConfig,
        address: SocketAddr,
        count: NonZeroUsize,
    ) -> Result<Self, SetupError> {
        // Sockets that share a port would also share it with another server, so try it alone first.
        let alone = bind(address)?;
        if count.get() == 1 || cfg!(not(target_os = "linux")) {
            return Self::server_on(config, alone);
        }
        let address = alone.local_address();
        drop(alone);
        let open = || match Udp::bind_shared(address) {
            Ok(socket) => Ok(Arc::new(socket) as Arc<dyn Socket>),
            Err(cause) => Err(SetupError::Bind { address, cause }),
        };
        let others = (1..count.get()).map(|_| open()).collect::<Result<_, _>>()?;
        Self::listen(config, open()?, others)
    }

    /// Listens on a socket of the caller's.
    pub fn server_on(config: ServerConfig, socket: impl Socket) -> Result<Self, SetupError> {
        Self::listen(config, Arc::new(socket), Vec::new())
    }

    fn listen(
        config: ServerConfig,
        first: Arc<dyn Socket>,
        others: Vec<Arc<dyn Socket>>,
    ) -> Result<Self, SetupError> {
        let (sender, receiver) = accept_queue();
        let (door, name) = (Some(sender).into(), first.local_address().to_string());
        let shared = Arc::new(Shared { door, name, ..Shared::default() });
        let start = |socket| {
            let acceptor = Acceptor::new(config.clone(), shared.clone())?;
            Ok::<_, SetupError>(Hub::start(socket, shared.clone(), Some(acceptor)))
        };
        Ok(Self {
            hub: start(first)?,
            other_sockets: others.into_iter().map(start).collect::<Result<_, _>>()?,
            config: Some(config),
            accepted: Some(Arc::new(receiver.into())),
        })
    }

    /// Makes a server listen on `address` too, and ask its clients to move there after the handshake
    /// (RFC 9000 §9.6). There can be one for IPv4 and one for IPv6.
    ///
    /// `[::]` or `0.0.0.0` stands for whichever address a client has reached, with the new port.
    pub fn with_preferred_address(self, address: SocketAddr) -> Result<Self, SetupError> {
        let bound = self.hub.local;
        let is_covered = bound.ip().is_unspecified() && (bound.is_ipv6() || address.is_ipv4());
        if is_covered && bound.port() == address.port() {
            return self.prefer(None, address);
        }
        let socket = bind(address)?;
        let address = socket.local_address();
        self.prefer(Some(Arc::new(socket)), address)
    }

    /// Like [`with_preferred_address`](Self::with_preferred_address), on a socket of the caller's that
    /// clients reach at `advertised`.
    pub fn with_preferred_socket(
        self,
        socket: impl Socket,
        advertised: SocketAddr,
    ) -> Result<Self, SetupError> {
        self.prefer(Some(Arc::new(socket)), advertised)
    }

    fn prefer(
        mut self,
        socket: Option<Arc<dyn Socket>>,
        advertised: SocketAddr,
    ) -> Result<Self, SetupError> {
        let not_a_server = || SetupError::Setting("only a server has a preferred address".into());
        let (config, shared) = (self.config.clone().ok_or_else(not_a_server)?, &self.hub.shared);
        let acceptor = Acceptor::new(config, shared.clone())?;
        let start = |socket| Hub::start(socket, shared.clone(), Some(acceptor));
        let hub = socket.map_or_else(|| self.hub.clone(), start);
        lock(&shared.preferences).add(advertised, [&self.hub, &hub])?;
        self.other_sockets = self.other_sockets.iter().cloned().chain([hub]).collect();
        Ok(self)
    }

    /// Opens a socket for outgoing connections, such as `0.0.0.0:0` or `[::]:0`.
    pub fn client(address: SocketAddr) -> Result<Self, SetupError> {
        Ok(Self::client_on(bind(address)?))
    }

    /// Makes outgoing connections on a socket of the caller's.
    pub fn client_on(socket: impl Socket) -> Self {
        Self::client_on_shared(Arc::new(socket))
    }

    pub(crate) fn client_on_shared(socket: Arc<dyn Socket>) -> Self {
        let hub = Hub::start(socket, Arc::default(), None);
        Self { hub, other_sockets: Arc::default(), config: None, accepted: None }
    }

    /// The address that the socket is bound to.
    pub fn local_address(&self) -> SocketAddr {
        self.hub.socket.local_address()
    }

    /// Prepares a connection to `address`, whose certificate must be for `host`.
    pub fn connect(&self, config: &ClientConfig, address: SocketAddr, host: &str) -> Connecting {
        Connecting::dial(config, host, address.port()).through(self, address)
    }

    /// The next connection that has early data or has finished its handshake.
    ///
    /// It is `None` on a client's endpoint, and once the socket has failed.
    pub async fn accept(&self) -> Option<Connection> {
        self.accepted.as_ref()?.lock().await.recv().await
    }

    /// Unless there is another handle, refuses new clients and says so. `accept` then ends once the
    /// handshakes in progress have.
    pub(crate) fn refuse_newcomers(&self) -> bool {
        let is_last = self.accepted.as_ref().is_some_and(|queue| Arc::strong_count(queue) == 1);
        if is_last {
            *lock(&self.hub.shared.door) = None;
        }
        is_last
    }

    /// Waits until every connection has ended and said so to its peer.
    pub async fn wait_idle(&self) {
        let _ = self.hub.shared.open_connections.subscribe().wait_for(|open| *open == 0).await;
    }
}

impl Hub {
    fn start(
        socket: Arc<dyn Socket>,
        shared: Arc<Shared>,
        acceptor: Option<Acceptor>,
    ) -> Arc<Self> {
        let (tell_router, hub) = tokio::sync::oneshot::channel();
        let router = tokio::spawn({
            let socket = socket.clone();
            async move {
                if let Ok(hub) = hub.await {
                    // A dead router must not leave a server that looks alive.
                    let routing = AssertUnwindSafe(route(socket, Weak::clone(&hub), acceptor));
                    if let (Err(_), Some(hub)) = (routing.catch_unwind().await, hub.upgrade()) {
                        fail_all(&hub, io::Error::other("its task panicked"));
                    }
                }
            }
        });
        let local = socket.local_address();
        let hub = Arc::new(Self { socket, local, shared, router: router.abort_handle() });
        let _ = tell_router.send(Arc::downgrade(&hub));
        hub
    }

    fn dispatch(self: &Arc<Self>, mut datagram: Datagram, acceptor: Option<&mut Acceptor>) {
        datagram.socket = Some(self.local);
        let Some(destination) = Destination::of(&datagram.payload) else { return };
        if datagram.payload.len() > MAX_DATAGRAM_SIZE {
            return;
        }
        let routes = lock(&self.shared.routes);
        if let Some(inbox) = routes.find(destination, datagram.from) {
            return inbox.push(datagram);
        }
        let Some(acceptor) = acceptor else {
            // A stateless reset has a random ID, and only the connection can recognise it.
            if destination.version.is_none() {
                routes.to_peer(datagram.from).for_each(|inbox| inbox.push(datagram.clone()));
            }
            return;
        };
        drop(routes);
        let decision = acceptor.decide(&mut datagram);
        self.answer(&datagram, decision);
    }

    fn answer(&self, datagram: &Datagram, decision: Decision) {
        if let Decision::Reply(packet) = decision {
            // If the socket is busy, the client will ask again.
            let _ = self.socket.try_send(&Transmit::reply(datagram, &packet));
        }
    }

    fn start_handshakes(self: &Arc<Self>, acceptor: &mut Acceptor) {
        for next in std::iter::from_fn(|| acceptor.next()).take(HANDSHAKES_PER_TURN) {
            match next {
                Ok(admission) => self.admit(admission),
                Err((initial, refusal)) => self.answer(&initial, refusal),
            }
        }
    }

    fn admit(self: &Arc<Self>, mut admission: Admission) {
        let registration = Registration::new(self, admission.first_id.clone());
        let flight = std::mem::take(&mut admission.newcomer.flight);
        let to = flight.first().and_then(|initial| initial.to);
        flight.into_iter().for_each(|datagram| registration.inbox.push(datagram));
        tokio::spawn(serving::serve(registration, Box::new(admission), to));
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.router.abort();
    }
}

async fn route(socket: Arc<dyn Socket>, hub: Weak<Hub>, mut acceptor: Option<Acceptor>) {
    let mut received = Vec::new();
    let mut maintenance = tokio::time::interval(KEY_MAINTENANCE_PERIOD);
    let mut read_this_turn = 0;
    loop {
        let has_line = acceptor.as_ref().is_some_and(Acceptor::has_line);
        let result = tokio::select! {
            biased;
            _ = maintenance.tick(), if acceptor.is_some() => {
                acceptor.iter().for_each(|acceptor| acceptor.config.maintain());
                continue;
            }
            result = poll_fn(|cx| socket.poll_receive(cx, &mut received)) => result,
            () = std::future::ready(()), if has_line => Ok(()),
        };
        let Some(hub) = hub.upgrade() else { return };
        if let Err(error) = result {
            return fail_all(&hub, error);
        }
        let count = received.len();
        read_this_turn += count;
        received.drain(..).for_each(|datagram| hub.dispatch(datagram, acceptor.as_mut()));
        if let Some(acceptor) = acceptor.as_mut().filter(|acceptor| acceptor.has_line()) {
            // The socket is emptied first, so that connections do not queue behind new clients.
            if count > 0 && read_this_turn < DATAGRAMS_PER_TURN {
                continue;
            }
            hub.start_handshakes(acceptor);
        }
        drop(hub);
        // Under a flood the socket is never empty, and the connections must run too.
        if std::mem::take(&mut read_this_turn) > 1
            || acceptor.as_ref().is_some_and(Acceptor::has_line)
        {
            tokio::task::yield_now().await
        } else {
            tokio::task::coop::consume_budget().await
        }
    }
}

fn fail_all(hub: &Hub, error: io::Error) {
    *lock(&hub.shared.door) = None;
    let error = Arc::new(error);
    lock(&hub.shared.routes).by_id.values().for_each(|inbox| inbox.fail(error.clone()));
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("local_address", &self.local_address())
            .finish_non_exhaustive()
    }
}
