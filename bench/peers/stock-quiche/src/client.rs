//! Makes a connection for each line of input, with the last connection's ticket.
//!
//! It prints the milliseconds to the first byte, or `inf`, and once it has closed, `early` or `late`.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::Result;
use quiche::h3::{self, Header};

use crate::common::{self, DATAGRAM};

const DEADLINE: Duration = Duration::from_secs(30);
const TICKET_TIMEOUT: Duration = Duration::from_secs(1);
/// BoringSSL's `ssl_early_data_accepted`.
const ACCEPTED: u32 = 2;

pub(crate) fn run(server: SocketAddr, host: &str, path: &str) -> Result<()> {
    let mut config = common::config()?;
    config.load_verify_locations_from_file("ca.pem")?;
    config.verify_peer(true);
    let socket = UdpSocket::bind((server.ip(), 0))?;
    let request = [(":method", "GET"), (":scheme", "https"), (":authority", host), (":path", path)]
        .map(|(name, value)| Header::new(name.as_bytes(), value.as_bytes()));
    let mut session: Option<Vec<u8>> = None;
    for _ in std::io::stdin().lines() {
        let (start, id) = (Instant::now(), common::new_id()?);
        let mut quic = quiche::connect(Some(host), &id, socket.local_addr()?, server, &mut config)?;
        session.iter().try_for_each(|session| quic.set_session(session))?;
        let is_answered = fetch(&mut quic, &socket, &request, start + DEADLINE).unwrap_or(false);
        println!(
            "{}",
            if is_answered { 1e3 * start.elapsed().as_secs_f64() } else { f64::INFINITY }
        );

        let deadline = Instant::now() + TICKET_TIMEOUT;
        let is_stale = |quic: &quiche::Connection| {
            quic.session().is_none_or(|new| Some(new) == session.as_deref())
        };
        flush(&mut quic, &socket)?;
        while is_stale(&quic) && wait(&mut quic, &socket, deadline)? {
            flush(&mut quic, &socket)?;
        }
        session = quic.session().map(Into::into).or(session);
        // It fails only if the connection has ended already.
        let _ = quic.close(true, 0x100, b"");
        flush(&mut quic, &socket)?;
        println!("{}", if quic.early_data_reason() == ACCEPTED { "early" } else { "late" });
    }
    Ok(())
}

fn fetch(
    quic: &mut quiche::Connection,
    socket: &UdpSocket,
    request: &[Header],
    deadline: Instant,
) -> Result<bool> {
    let mut http = None;
    loop {
        // The first packet starts TLS, and the request can then share the second's datagram.
        let mut datagram = [0; DATAGRAM];
        if let Ok((length, route)) = quic.send(&mut datagram) {
            socket.send_to(&datagram[..length], route.to)?;
        }
        if http.is_none() && (quic.is_in_early_data() || quic.is_established()) {
            let connection = h3::Connection::with_transport(quic, &h3::Config::new()?)?;
            http.insert(connection).send_request(quic, request, true)?;
        }
        flush(quic, socket)?;
        if !wait(quic, socket, deadline)? {
            return Ok(false);
        }
        while let Some(Ok((_, event))) = http.as_mut().map(|http| http.poll(quic)) {
            if matches!(event, h3::Event::Headers { .. }) {
                return Ok(true);
            }
        }
    }
}

fn flush(quic: &mut quiche::Connection, socket: &UdpSocket) -> Result<()> {
    let mut datagram = [0; DATAGRAM];
    while let Ok((length, route)) = quic.send(&mut datagram) {
        socket.send_to(&datagram[..length], route.to)?;
    }
    Ok(())
}

/// Takes one datagram or timer, and says whether there is time for more.
fn wait(quic: &mut quiche::Connection, socket: &UdpSocket, deadline: Instant) -> Result<bool> {
    let until = quic.timeout_instant().map_or(deadline, |timer| timer.min(deadline));
    let mut datagram = [0; 1 << 16];
    if common::is_readable(socket, Some(until))? {
        let (length, from) = socket.recv_from(&mut datagram)?;
        let info = quiche::RecvInfo { from, to: socket.local_addr()? };
        // An earlier connection's datagram is an error too.
        let _ = quic.recv(&mut datagram[..length], info);
    }
    quic.on_timeout();
    Ok(!quic.is_closed() && Instant::now() < deadline)
}
