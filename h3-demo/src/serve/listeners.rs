//! The server's sockets.

use std::net::SocketAddr;

use anyhow::Context;
use quic_hqrt::{Endpoint, ServerConfig, SetupError, tcp};

use super::settings::{Fixed, Tcp};
use crate::peer_flags::raise_descriptor_limit;

/// With port 0, the port that the system picks for UDP may be taken for TCP.
const PORT_ATTEMPTS: usize = 16;

/// A busy port is said first: if the same command holds it, the state directory would add a warning.
pub(super) fn check_free(address: SocketAddr) -> Result<(), SetupError> {
    std::net::UdpSocket::bind(address)
        .map(drop)
        .map_err(|cause| SetupError::Bind { address, cause })
}

pub(super) fn bind(
    config: &ServerConfig,
    fixed: &Fixed,
) -> Result<(Endpoint, Option<tcp::Listener>), SetupError> {
    raise_descriptor_limit();
    let mut attempts = 1..if fixed.listen.port() == 0 { PORT_ATTEMPTS } else { 1 };
    loop {
        let endpoint = Endpoint::server_with_sockets(config.clone(), fixed.listen, fixed.workers)?;
        if fixed.tcp == Tcp::Off {
            return Ok((endpoint, None));
        }
        match tcp::Listener::bind(config.clone(), endpoint.local_address()) {
            Ok(listener) => return Ok((endpoint, Some(listener))),
            Err(_) if attempts.next().is_some() => (),
            Err(SetupError::BindTcp { address, cause }) if fixed.tcp == Tcp::IfFree => {
                tracing::warn!(
                    "cannot listen on TCP {address}: {cause}; serving HTTP/3 only, which browsers \
                     will not find by themselves (--no-tcp says that this is meant)"
                );
                return Ok((endpoint, None));
            }
            Err(error) => return Err(error),
        }
    }
}

pub(super) async fn bind_monitoring(
    address: SocketAddr,
) -> anyhow::Result<tokio::net::TcpListener> {
    let listener = tokio::net::TcpListener::bind(address).await;
    listener.with_context(|| format!("cannot listen on TCP {address} for metrics"))
}
