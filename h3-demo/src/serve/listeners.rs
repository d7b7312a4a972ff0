//! The server's sockets.

use std::net::SocketAddr;

use anyhow::Context;
use quic_hqrt::{Endpoint, ServerConfig, SetupError, tcp};

use super::settings::{Fixed, Tcp};
use crate::sockets::{bind_both, raise_descriptor_limit};

/// A busy port is reported first: if the same command holds it, the state directory would add a warning.
pub(super) fn check_free(address: SocketAddr) -> Result<(), SetupError> {
    std::net::UdpSocket::bind(address)
        .map(drop)
        .map_err(|cause| SetupError::Bind { address, cause })
}

pub(super) fn bind(
    config: &ServerConfig,
    fixed: &Fixed,
) -> Result<(Endpoint, Option<tcp::Listener>), SetupError> {
    if fixed.tcp == Tcp::Off {
        raise_descriptor_limit();
        return Ok((
            Endpoint::server_with_sockets(config.clone(), fixed.listen, fixed.workers)?,
            None,
        ));
    }
    match bind_both(config, fixed.listen, fixed.workers)? {
        (endpoint, Err(SetupError::BindTcp { address, cause })) if fixed.tcp == Tcp::IfFree => {
            tracing::warn!(
                "cannot listen on TCP {address}: {cause}; serving HTTP/3 only, which browsers will \
                 not find by themselves (--no-tcp says that this is meant)"
            );
            Ok((endpoint, None))
        }
        (endpoint, listener) => Ok((endpoint, Some(listener?))),
    }
}

pub(super) async fn bind_monitoring(
    address: SocketAddr,
) -> anyhow::Result<tokio::net::TcpListener> {
    let listener = tokio::net::TcpListener::bind(address).await;
    listener.with_context(|| format!("cannot listen on TCP {address} for metrics"))
}
