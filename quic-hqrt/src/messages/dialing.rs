//! How a client opens a channel.

use std::fmt;
use std::future::IntoFuture;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{Channel, Over, Transport};
use crate::net::Dialer;
use crate::tls::canonical_host;
use crate::{ClientConfig, Connecting, ConnectionError, Endpoint, MaybeReplayed, Socket, dtls};

/// A channel that is yet to open. Await it for an ordinary handshake, or call
/// [`early`](Self::early) to send before the handshake.
#[must_use = "nothing is sent until this is awaited"]
pub struct Dialing {
    transport: Transport,
    config: ClientConfig,
    host: String,
    port: u16,
    addresses: Option<Vec<SocketAddr>>,
    socket: Option<(Arc<dyn Socket>, SocketAddr)>,
}

impl Dialing {
    /// Prepares a channel on a socket of its own, to whichever address of `host` answers first.
    pub fn new(transport: Transport, config: &ClientConfig, host: &str, port: u16) -> Self {
        let (config, host) = (config.clone(), canonical_host(host));
        Self { transport, config, host, port, addresses: None, socket: None }
    }

    /// Tries these addresses instead of resolving the host's name.
    pub fn addresses(self, addresses: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self { addresses: Some(addresses.into_iter().collect()), ..self }
    }

    /// Uses a socket of the caller's, which nothing else may read, and this address for the server.
    pub fn through(self, socket: impl Socket, server: SocketAddr) -> Self {
        Self { socket: Some((Arc::new(socket), server)), ..self }
    }

    /// Returns at once if a ticket allows early data, and after the handshake otherwise.
    ///
    /// The first flight waits up to a millisecond for a message. If the server refuses early data,
    /// [`Channel::take_refused`] says so.
    ///
    /// # Errors
    /// If the host cannot be resolved or reached, or the handshake that it waits for fails.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    ///
    /// # Cancel safety
    /// Dropping the future abandons the channel. A ticket that it took stays spent.
    pub async fn early(self) -> Result<MaybeReplayed<Channel>, ConnectionError> {
        self.open(true).await
    }

    async fn open(self, send_early: bool) -> Result<MaybeReplayed<Channel>, ConnectionError> {
        let Self { transport, config, host, port, addresses, socket } = self;
        let (socket, server) = match socket {
            Some(given) => given,
            None => Dialer::open(&host, port, addresses).await?,
        };
        if transport == Transport::Dtls {
            let (association, is_early) =
                dtls::connect(&config, (host, port), (socket, server), send_early).await?;
            if !is_early {
                association.established().await?;
            }
            let channel = Channel(Over::Dtls(association.clone()));
            return Ok(MaybeReplayed::new(channel, &association, is_early));
        }
        let endpoint = Endpoint::client_on_shared(socket);
        let connecting = endpoint.route(Connecting::dial(&config, &host, port), server);
        let (connection, is_early) = connecting.open(send_early).await?;
        Ok(MaybeReplayed::new(Channel(Over::Quic(connection.clone())), &connection, is_early))
    }
}

impl IntoFuture for Dialing {
    type Output = Result<Channel, ConnectionError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.open(false).await?.confirmed().await })
    }
}

impl fmt::Debug for Dialing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialing")
            .field("transport", &self.transport)
            .field("host", &self.host)
            .field("port", &self.port)
            .finish_non_exhaustive()
    }
}
