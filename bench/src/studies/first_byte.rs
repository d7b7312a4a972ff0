//! Time to the first byte of a resumed connection, over real sockets.

use std::time::{Duration, Instant};

use link_emulator::{Direction, Path, Relay};
use quic_hqrt::{Certificates, Endpoint};
use tokio::net::UdpSocket;

use crate::scheme::{ANY_PORT, HOST, SCHEMES, SMALL, Scheme, fetch, serve_page};
use crate::size::Size;
use crate::statistics::{median, quantile};
use crate::table::{Table, figure};

const ROUND_TRIP: Duration = Duration::from_millis(100);
const PINGS: usize = 7;

#[tokio::main(flavor = "current_thread")]
pub(super) async fn measure(size: Size) -> anyhow::Result<Table> {
    // Within one budget of compact hops.
    let count = size.pick(20, 2);
    // Waking the relay's threads takes time, so its delay is set to what makes a ping take 100 ms.
    let raw = Duration::from_secs_f64(ping(ROUND_TRIP).await? / 1e3);
    let delay = ROUND_TRIP.saturating_sub(raw.saturating_sub(ROUND_TRIP));
    let link = ping(delay).await?;
    let method = format!(
        "From the call to the response's head, with opening a socket: {count} connections over loopback, through a relay \
         across which a bare UDP echo takes {link:.2} ms."
    );
    let columns = [
        "Scheme",
        "Median, ms",
        "Slowest, ms",
        "Datagrams in the first flight",
        "Client's KEM operations",
    ];
    let mut table = Table::new("First byte of a resumed connection", method, columns);
    for scheme in SCHEMES {
        table.add(scheme.name, run(scheme, delay, count).await?);
    }
    Ok(table)
}

async fn run(scheme: Scheme, delay: Duration, count: usize) -> anyhow::Result<[String; 4]> {
    let certificates = Certificates::request([HOST]).issue()?;
    let endpoint = Endpoint::server(scheme.server(&certificates)?, ANY_PORT)?;
    let relay = Relay::start(endpoint.local_address(), Path::with_round_trip(delay))?;
    serve_page(endpoint);
    let client = scheme.client(&certificates, relay.address())?.build()?;
    fetch(client.clone(), SMALL).await?;

    let (mut times, mut datagrams, mut kem_operations) = (Vec::new(), 0, 0);
    for _ in 0..count {
        // The last connection must be off the link before the capture starts.
        tokio::time::sleep(ROUND_TRIP * 3 / 2).await;
        relay.start_capture();
        let fetched = fetch(client.clone(), SMALL).await?;
        scheme.check(&fetched.handshake)?;
        let flight = relay.captured().into_iter();
        let flight = flight.take_while(|datagram| datagram.direction == Direction::ToServer);
        datagrams = datagrams.max(flight.count());
        kem_operations = kem_operations.max(fetched.kem_operations);
        times.push(fetched.first_byte.as_secs_f64() * 1e3);
    }
    let (typical, worst) = (median(times.clone()), quantile(times, 1.0));
    Ok([figure(typical, 2), figure(worst, 2), datagrams.to_string(), kem_operations.to_string()])
}

/// The median time, in milliseconds, of one datagram there and back.
async fn ping(delay: Duration) -> anyhow::Result<f64> {
    let (client, server) = (UdpSocket::bind(ANY_PORT).await?, UdpSocket::bind(ANY_PORT).await?);
    let relay = Relay::start(server.local_addr()?, Path::with_round_trip(delay))?;
    let (mut times, mut datagram) = (Vec::new(), [0; 1200]);
    for _ in 0..PINGS {
        let start = Instant::now();
        let there_and_back = async {
            client.send_to(&datagram, relay.address()).await?;
            let (_, from) = server.recv_from(&mut datagram).await?;
            server.send_to(&datagram, from).await?;
            client.recv(&mut datagram).await
        };
        tokio::time::timeout(10 * ROUND_TRIP, there_and_back).await??;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(median(times))
}
