//! Takes TCP connections and does their TLS handshakes, within the server's limits.

use std::fmt;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_boring::SslStreamBuilder;

use super::TlsStream;
use super::stream::{Wire, handshake_failure};
use crate::config::{ConnectionSlot, HandshakeSlot, ServerSettings};
use crate::net::canonical;
use crate::resumption::KEY_MAINTENANCE_PERIOD;
use crate::{ConnectionError, ServerConfig, SetupError};

/// Connections that wait in the kernel, which grants what its own limit allows.
const BACKLOG: i32 = 4096;

/// How long to leave connections in the kernel when the process has no descriptor for them.
const PAUSE_WHEN_EXHAUSTED: Duration = Duration::from_millis(250);

/// A TCP socket that yields TLS connections.
///
/// [`Limits::connections`](crate::Limits::connections) and `handshakes` apply to TCP as they do to
/// QUIC, and are counted apart.
pub struct Listener {
    socket: TcpListener,
    local_address: SocketAddr,
    pub(super) config: ServerConfig,
    handshakes: JoinSet<Option<TlsStream>>,
    next_maintenance: Instant,
}

impl Listener {
    /// Listens on `address`. `[::]` takes IPv4 too.
    ///
    /// # Errors
    /// [`SetupError::BindTcp`] if the socket cannot be opened.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn bind(config: ServerConfig, address: SocketAddr) -> Result<Self, SetupError> {
        let bound = listen(address).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (local_address, socket) =
            bound.map_err(|cause| SetupError::BindTcp { address, cause })?;
        Ok(Self {
            socket,
            local_address,
            config,
            handshakes: JoinSet::new(),
            next_maintenance: Instant::now(),
        })
    }

    /// The address that the socket is bound to.
    pub fn local_address(&self) -> SocketAddr {
        self.local_address
    }

    /// The next connection whose handshake has finished.
    ///
    /// # Cancel safety
    /// Cancel safe: no connection is lost, and handshakes in progress go on.
    pub async fn accept(&mut self) -> TlsStream {
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.next_maintenance) => {
                    self.config.maintain();
                    self.next_maintenance = Instant::now() + KEY_MAINTENANCE_PERIOD;
                }
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Some(stream)) = finished {
                        return stream;
                    }
                }
                accepted = self.socket.accept() => match accepted {
                    Ok((socket, peer)) => self.admit(socket, peer),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => (),
                    Err(error) => {
                        tracing::warn!("cannot accept TCP connections: {error}");
                        tokio::time::sleep(PAUSE_WHEN_EXHAUSTED).await;
                    }
                },
            }
        }
    }

    /// Takes no more connections, and yields those whose handshakes had begun as they finish.
    pub(super) fn close(self) -> JoinSet<Option<TlsStream>> {
        self.handshakes
    }

    fn admit(&mut self, socket: TcpStream, peer: SocketAddr) {
        let server = self.config.current();
        if let Some(slots) = server.persistent.tcp.admit(&server.limits, peer.ip()) {
            self.handshakes.spawn(tls_handshake(server, socket, canonical(peer), slots));
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, Some(Protocol::TCP))?;
    if address.is_ipv6() {
        let _ = socket.set_only_v6(false);
    }
    // A restart must not wait for the last run's connections to time out.
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

async fn tls_handshake(
    server: Arc<ServerSettings>,
    socket: TcpStream,
    peer: SocketAddr,
    (connection, mut handshake): (ConnectionSlot, HandshakeSlot),
) -> Option<TlsStream> {
    let ssl = server.tcp_tls.accept().ok()?;
    let outcome = tokio::select! {
        biased;
        tls = SslStreamBuilder::new(ssl, Wire::new(socket)).accept() => {
            tls.map_err(|error| handshake_failure(&error))
        }
        () = poll_fn(|cx| handshake.poll_evicted(cx)) => Err(ConnectionError::Tls("it had to make room".into())),
        () = connection.account.shed() => Err(ConnectionError::Tls("it had to make room".into())),
        () = tokio::time::sleep(server.limits.handshake_timeout) => {
            Err(ConnectionError::Tls("it timed out".into()))
        }
    };
    match outcome {
        Ok(tls) => {
            let stream = TlsStream::new(tls, peer, Some(connection));
            if let Some(observe) = &server.observer {
                observe(stream.handshake(), peer);
            }
            Some(stream)
        }
        Err(error) => {
            tracing::debug!("no TCP connection with {peer}: {error}");
            handshake.fail(&error);
            None
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener")
            .field("local_address", &self.local_address)
            .finish_non_exhaustive()
    }
}
