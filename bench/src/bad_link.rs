//! Round trips to the last byte of a return visit, over real sockets.

use std::time::Duration;

use link_emulator::{Direction, Path, Relay};
use quic_hqrt::{Certificates, Endpoint};

use crate::scheme::{HOST, HQRT, SMALL, serve_page, visit};
use crate::statistics::median;

const ROUND_TRIP: Duration = Duration::from_millis(40);
const TRIALS: usize = 5;

/// More than a visit has in either direction.
const MAX_DATAGRAMS: u64 = 20;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run() -> anyhow::Result<()> {
    println!(
        "\nRound trips to the last byte: {ROUND_TRIP:?} round trip, median of {TRIALS} visits"
    );
    let clean = Path::with_round_trip(ROUND_TRIP);
    println!("10 kB response: {:.2}", measure(&clean, 10_000).await?.0);
    for direction in [Direction::ToServer, Direction::ToClient] {
        print!("1 kB response, each datagram {direction:?} lost in turn:");
        for lost in 0..MAX_DATAGRAMS {
            let mut path = clean.clone();
            match direction {
                Direction::ToServer => path.to_server.drops.push(lost),
                Direction::ToClient => path.to_client.drops.push(lost),
            }
            let (round_trips, lost_any) = measure(&path, SMALL).await?;
            if !lost_any {
                break;
            }
            print!(" {round_trips:.2}");
        }
        println!();
    }
    Ok(())
}

/// Each trial has a server and a link of its own, so that nothing is left over from the last.
async fn measure(path: &Path, size: usize) -> anyhow::Result<(f64, bool)> {
    let certificates = Certificates::request([HOST]).issue()?;
    let (mut round_trips, mut lost_any) = (Vec::new(), false);
    for _ in 0..TRIALS {
        let endpoint = Endpoint::server(HQRT.server(&certificates)?, ([127, 0, 0, 1], 0).into())?;
        let relay = Relay::start(endpoint.local_address(), Path::with_round_trip(ROUND_TRIP))?;
        serve_page(endpoint);
        let client = HQRT.client(&certificates, relay.address())?.build()?;
        visit(client.clone(), SMALL).await?;
        tokio::time::sleep(2 * ROUND_TRIP).await;

        relay.set_path(path.clone());
        relay.start_capture();
        let visit = visit(client, size).await?;
        HQRT.check(&visit.handshake)?;
        round_trips.push(visit.last_byte.div_duration_f64(ROUND_TRIP));
        lost_any |= relay.captured().iter().any(|datagram| datagram.arrives.is_none());
    }
    Ok((median(round_trips), lost_any))
}
