//! Time to the first byte of a return visit, over real sockets.

use std::time::{Duration, Instant};

use link_emulator::{Direction, Path, Relay};
use quic_hqrt::{Certificates, Endpoint};
use tokio::net::UdpSocket;

use crate::scheme::{ANY_PORT, HOST, SCHEMES, SMALL, Scheme, serve_page, visit};
use crate::statistics::{median, quantile};

const ROUND_TRIP: Duration = Duration::from_millis(100);

/// Within one budget of compact hops.
const VISITS: usize = 30;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run() -> anyhow::Result<()> {
    println!("\nFirst byte of a return visit: {ROUND_TRIP:?} round trip, {VISITS} visits");
    // Waking the relay's threads takes time, so its delay is set to what makes a ping take 100 ms.
    let raw = Duration::from_secs_f64(ping(ROUND_TRIP).await? / 1e3);
    let delay = ROUND_TRIP.saturating_sub(raw.saturating_sub(ROUND_TRIP));
    let link = ping(delay).await?;
    println!("With a delay of {delay:.2?}, a bare UDP echo takes {link:.2} ms.");
    println!("scheme     median ms  worst ms  × link  first flight  client's KEM operations");
    for scheme in SCHEMES {
        measure(scheme, delay, link).await?;
    }
    Ok(())
}

async fn measure(scheme: Scheme, delay: Duration, link: f64) -> anyhow::Result<()> {
    let certificates = Certificates::request([HOST]).issue()?;
    let endpoint = Endpoint::server(scheme.server(&certificates)?, ANY_PORT)?;
    let relay = Relay::start(endpoint.local_address(), Path::with_round_trip(delay))?;
    serve_page(endpoint);
    let client = scheme.client(&certificates, relay.address())?.build()?;
    visit(client.clone(), SMALL).await?;

    let (mut times, mut datagrams, mut kem_operations) = (Vec::new(), 0, 0);
    for _ in 0..VISITS {
        // The last visit must be off the link before the capture starts.
        tokio::time::sleep(ROUND_TRIP * 3 / 2).await;
        relay.start_capture();
        let visit = visit(client.clone(), SMALL).await?;
        scheme.check(&visit.handshake)?;
        let flight = relay.captured().into_iter();
        let flight = flight.take_while(|datagram| datagram.direction == Direction::ToServer);
        datagrams = datagrams.max(flight.count());
        kem_operations = kem_operations.max(visit.kem_operations);
        times.push(visit.first_byte.as_secs_f64() * 1e3);
    }
    let (typical, worst) = (median(times.clone()), quantile(times, 1.0));
    println!(
        "{:<10} {typical:>9.2} {worst:>9.2} {:>7.3} {datagrams:>13} {kem_operations:>24}",
        scheme.name,
        typical / link
    );
    Ok(())
}

/// The median time, in milliseconds, of one datagram there and back.
async fn ping(delay: Duration) -> anyhow::Result<f64> {
    let (client, server) = (UdpSocket::bind(ANY_PORT).await?, UdpSocket::bind(ANY_PORT).await?);
    let relay = Relay::start(server.local_addr()?, Path::with_round_trip(delay))?;
    let (mut times, mut datagram) = (Vec::new(), [0; 1200]);
    for _ in 0..VISITS {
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
