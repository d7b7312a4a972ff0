//! A server's socket.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use super::{Channel, Over, Transport};
use crate::{Endpoint, ServerConfig, SetupError, Socket, dtls, net};

/// Many peers on one UDP socket.
pub struct Listener(Over<Endpoint, dtls::Listener>);

impl Listener {
    /// Listens on `address`. `[::]` takes IPv4 too.
    ///
    /// # Errors
    /// [`SetupError::Bind`] if the socket cannot be opened.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn bind(
        transport: Transport,
        config: ServerConfig,
        address: SocketAddr,
    ) -> Result<Self, SetupError> {
        Self::on(transport, config, net::bind(address)?)
    }

    /// Listens on a socket of the caller's.
    ///
    /// # Errors
    /// Over QUIC, as [`Endpoint::server_on`].
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn on(
        transport: Transport,
        config: ServerConfig,
        socket: impl Socket,
    ) -> Result<Self, SetupError> {
        Ok(Self(match transport {
            Transport::Quic => Over::Quic(Endpoint::server_on(config, socket)?),
            Transport::Dtls => Over::Dtls(dtls::Listener::start(config, Arc::new(socket))),
        }))
    }

    /// The address that the socket is bound to.
    pub fn local_address(&self) -> SocketAddr {
        match &self.0 {
            Over::Quic(endpoint) => endpoint.local_address(),
            Over::Dtls(listener) => listener.local_address,
        }
    }

    /// The next peer that has early data or has finished its handshake, or `None` once the socket
    /// has failed.
    ///
    /// # Cancel safety
    /// Cancel safe: no peer is lost.
    pub async fn accept(&self) -> Option<Channel> {
        Some(Channel(match &self.0 {
            Over::Quic(endpoint) => Over::Quic(endpoint.accept().await?),
            Over::Dtls(listener) => Over::Dtls(listener.accept().await?),
        }))
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener")
            .field("local_address", &self.local_address())
            .finish_non_exhaustive()
    }
}
