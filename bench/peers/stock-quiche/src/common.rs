//! What the client and the server share.

use std::net::UdpSocket;
use std::time::Instant;

use anyhow::Result;
use boring::ssl::{SslContextBuilder, SslMethod};
use rustix::event::{PollFd, PollFlags, poll};

/// What quinn and quic-go find on loopback by probing.
pub(crate) const DATAGRAM: usize = 1452;

pub(crate) fn config() -> Result<quiche::Config> {
    let mut tls = SslContextBuilder::new(SslMethod::tls())?;
    tls.set_curves_list("X25519MLKEM768")?;
    let mut config = quiche::Config::with_boring_ssl_ctx_builder(quiche::PROTOCOL_VERSION, tls)?;
    config.set_application_protos(quiche::h3::APPLICATION_PROTOCOL)?;
    config.enable_early_data();
    config.set_max_idle_timeout(30_000);
    config.set_max_send_udp_payload_size(DATAGRAM);
    config.set_initial_max_data(10_000_000);
    config.set_initial_max_stream_data_bidi_local(1_000_000);
    config.set_initial_max_stream_data_bidi_remote(1_000_000);
    config.set_initial_max_stream_data_uni(1_000_000);
    config.set_initial_max_streams_bidi(100);
    config.set_initial_max_streams_uni(100);
    Ok(config)
}

pub(crate) fn new_id() -> Result<quiche::ConnectionId<'static>> {
    let mut id = vec![0; 8];
    boring::rand::rand_bytes(&mut id)?;
    Ok(id.into())
}

pub(crate) fn is_readable(socket: &UdpSocket, until: Option<Instant>) -> Result<bool> {
    let timeout = until.map(|until| until.saturating_duration_since(Instant::now()).try_into());
    Ok(poll(&mut [PollFd::new(socket, PollFlags::IN)], timeout.transpose()?.as_ref())? > 0)
}
