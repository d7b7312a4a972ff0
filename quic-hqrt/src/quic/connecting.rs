//! How an application starts a client's connection.

use std::future::{Future, IntoFuture};
use std::net::SocketAddr;
use std::pin::Pin;

use quiche::Addresses;

use super::client_side::ClientSide;
use super::driver::{Driver, Side};
use super::registration::Registration;
use super::state::State;
use super::{Connection, ConnectionError, Endpoint, MaybeReplayed};
use crate::config::ClientConfig;
use crate::net::Dialer;
use crate::net::as_seen_from;
use crate::tls::canonical_host;

/// A connection that is yet to start. Await it for an ordinary handshake, or call
/// [`early`](Self::early) to write before the handshake.
#[derive(Debug)]
#[must_use = "nothing is sent until this is awaited"]
pub struct Connecting {
    config: ClientConfig,
    host: String,
    port: u16,
    route: Route,
}

#[derive(Debug)]
enum Route {
    Endpoint(Endpoint, SocketAddr),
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

    /// Uses `endpoint`'s socket, and `address` whatever the host and port.
    pub(crate) fn through(self, endpoint: &Endpoint, address: SocketAddr) -> Self {
        let address = as_seen_from(endpoint.local_address(), address);
        Self { route: Route::Endpoint(endpoint.clone(), address), ..self }
    }

    /// Returns at once if a ticket allows early data, and after the handshake otherwise.
    ///
    /// What is written to an early connection is 0-RTT until the handshake ends. The first flight
    /// waits up to a millisecond for it, or until the caller waits for an answer. If the server
    /// refuses, streams are sent again and DATAGRAM frames are
    /// [reported](Connection::lost_early_datagrams).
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
        let is_dialled = !matches!(route, Route::Endpoint(..));
        let (endpoint, peer) = route.open(&host, port).await?;
        let (client, offer) = ClientSide::new(&config, host, port, is_dialled).await;
        let early_data_withheld = config.0.tls.early_data && !send_early && offer.ticket.is_some();

        let mut registration = Registration::new(&endpoint.hub, (peer, Vec::new()));
        if config.0.short_ids {
            registration.use_short_ids();
        }
        let addresses = Addresses { local: endpoint.hub.local, peer };
        let (quic, qlog) = client.first_flight(&mut registration, addresses, &offer, send_early)?;
        let mut state = State::new(quic, addresses, &config.0.limits, registration.inbox.clone());
        state.early_data_withheld = early_data_withheld;
        let is_early = state.quic.is_in_early_data();
        if is_early {
            state.begin_early_data();
        }
        let connection = Connection::new(state, &registration);
        tokio::spawn(
            Driver::new(connection.state().clone(), registration, Side::Client(client), qlog).run(),
        );
        Ok((connection, is_early))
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
    async fn open(self, host: &str, port: u16) -> Result<(Endpoint, SocketAddr), ConnectionError> {
        let addresses = match self {
            Self::Endpoint(endpoint, address) => return Ok((endpoint, address)),
            Self::Addresses(addresses) => Some(addresses),
            Self::Resolve => None,
        };
        let (socket, address) = Dialer::open(host, port, addresses).await?;
        Ok((Endpoint::client_on_shared(socket), address))
    }
}
