//! How an application starts a client's connection.

use std::fmt;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use quiche::Addresses;

use super::connection::{Client, ConnectionRef, Driver, State};
use super::handle::Connection;
use super::routing::{BoundSocket, Registration};
use crate::budget::Account;
use crate::net::{Dialer, as_seen_from};
use crate::tls::canonical_host;
use crate::{ClientConfig, ConnectionError, MaybeReplayed};

/// A connection that is yet to start. Await it for an ordinary handshake, or call
/// [`early`](Self::early) to write before the handshake.
///
/// Awaiting it fails if the name has no address or the handshake fails. Dropping that future closes
/// the connection, and a ticket that it has offered stays spent.
#[must_use = "nothing is sent until this is awaited"]
pub struct Connecting {
    config: ClientConfig,
    host: String,
    port: u16,
    route: Route,
}

enum Route {
    Socket(Arc<BoundSocket>, SocketAddr),
    Addresses(Vec<SocketAddr>),
    Resolve,
}

impl Connecting {
    /// Prepares a connection on a socket of its own, to whichever address of `host` answers first.
    pub fn dial(config: &ClientConfig, host: &str, port: u16) -> Self {
        Self { config: config.clone(), host: canonical_host(host), port, route: Route::Resolve }
    }

    /// Tries these addresses instead of resolving the host's name.
    pub fn addresses(self, addresses: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self { route: Route::Addresses(addresses.into_iter().collect()), ..self }
    }

    /// Uses `socket`, and `address` whatever the host and port.
    pub(super) fn through(self, socket: &Arc<BoundSocket>, address: SocketAddr) -> Self {
        let address = as_seen_from(socket.socket.local_address(), address);
        Self { route: Route::Socket(socket.clone(), address), ..self }
    }

    /// Returns at once if a ticket allows early data, and after the handshake otherwise.
    ///
    /// What is written to an early connection is 0-RTT until the handshake ends. The first flight
    /// waits up to a millisecond for it, or until the caller waits for an answer. If the server
    /// refuses, streams are sent again and DATAGRAM frames are
    /// [reported](Connection::lost_early_datagrams).
    ///
    /// # Errors
    /// If the name has no address, or a handshake that it waits for fails.
    ///
    /// # Cancel safety
    /// Cancelling closes the connection. A ticket that it has offered stays spent.
    pub async fn early(self) -> Result<MaybeReplayed<Connection>, ConnectionError> {
        let (connection, is_early) = self.open(true).await?;
        Ok(MaybeReplayed::new(connection.clone(), &connection, is_early))
    }

    /// A connection that can be written to, and whether that would be early data.
    pub(crate) async fn open(
        self,
        send_early: bool,
    ) -> Result<(Connection, bool), ConnectionError> {
        let (connection, is_early) = self.start(send_early).await?;
        if !is_early {
            connection.established().await?;
        }
        Ok((connection, is_early))
    }

    async fn start(self, send_early: bool) -> Result<(Connection, bool), ConnectionError> {
        let Self { config, host, port, route } = self;
        let is_dialled = !matches!(route, Route::Socket(..));
        let (bound, peer) = route.open(&host, port).await?;
        let (client, offer) = Client::new(&config, host, port, is_dialled, send_early).await;

        let (settings, mut registration) =
            (&config.0, Registration::new(&bound, (peer, Vec::new())));
        if settings.short_ids {
            registration.use_short_ids();
        }
        let addresses = Addresses { local: bound.local, peer };
        let (quic, qlog) = client.first_flight(&mut registration, addresses, &offer, send_early)?;
        let mut state = State::new(quic, addresses, &settings.limits, Account::default());
        let is_early = state.quic.is_in_early_data();
        if is_early {
            state.begin_early_data();
        }
        let handle =
            ConnectionRef::new(state, settings.limits.clone(), qlog.is_some(), &bound.socket);
        let spares = settings.spare_datagrams(&offer);
        tokio::spawn(Driver::new(handle.shared(), client, registration, qlog, spares).run());
        Ok((Connection(handle), is_early))
    }
}

impl fmt::Debug for Connecting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connecting")
            .field("host", &self.host)
            .field("port", &self.port)
            .finish_non_exhaustive()
    }
}

impl IntoFuture for Connecting {
    type Output = Result<Connection, ConnectionError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Ok(self.open(false).await?.0) })
    }
}

impl Route {
    async fn open(
        self,
        host: &str,
        port: u16,
    ) -> Result<(Arc<BoundSocket>, SocketAddr), ConnectionError> {
        let addresses = match self {
            Self::Socket(socket, address) => return Ok((socket, address)),
            Self::Addresses(addresses) => Some(addresses),
            Self::Resolve => None,
        };
        let (socket, address) = Dialer::open(host, port, addresses).await?;
        Ok((BoundSocket::for_client(socket), address))
    }
}
