//! Round trips to the last byte of a resumed connection, over real sockets.

use std::time::Duration;

use link_emulator::{Direction, Path, Relay};
use quic_hqrt::{Certificates, Endpoint};

use crate::scheme::{HOST, HQRT, SMALL, fetch, serve_page};
use crate::size::Size;
use crate::statistics::median;
use crate::table::{Table, figure};

const ROUND_TRIP: Duration = Duration::from_millis(40);

/// More than a connection has in either direction.
const MAX_DATAGRAMS: u64 = 20;

#[tokio::main(flavor = "current_thread")]
pub(super) async fn measure(size: Size) -> anyhow::Result<Table> {
    let trials = size.pick(5, 1);
    let method = format!(
        "Round trips to the last byte of an HQRT 0-RTT connection, over loopback and a relay with a round trip of \
         {} ms: the median of {trials} trials. The response has 1,000 bytes unless its size is given.",
        ROUND_TRIP.as_millis()
    );
    let mut table = Table::new("On a bad link", method, ["Case", "Round trips"]);
    let clean = Path::with_round_trip(ROUND_TRIP);
    table.add("10 kB without loss", [figure(run(&clean, 10_000, trials).await?.0, 2)]);
    for (direction, sender) in [(Direction::ToServer, "client"), (Direction::ToClient, "server")] {
        for lost in 0..MAX_DATAGRAMS {
            let mut path = clean.clone();
            match direction {
                Direction::ToServer => path.to_server.drops.push(lost),
                Direction::ToClient => path.to_client.drops.push(lost),
            }
            let (round_trips, lost_any) = run(&path, SMALL, trials).await?;
            if !lost_any {
                break;
            }
            table.add(
                format!("The {sender}'s datagram {} is lost", lost + 1),
                [figure(round_trips, 2)],
            );
        }
    }
    Ok(table)
}

/// Each trial has a server and a link of its own, so that nothing is left over from the last.
async fn run(path: &Path, size: usize, trials: usize) -> anyhow::Result<(f64, bool)> {
    let certificates = Certificates::request([HOST]).issue()?;
    let (mut round_trips, mut lost_any) = (Vec::new(), false);
    for _ in 0..trials {
        let endpoint = Endpoint::server(HQRT.server(&certificates)?, ([127, 0, 0, 1], 0).into())?;
        let relay = Relay::start(endpoint.local_address(), Path::with_round_trip(ROUND_TRIP))?;
        serve_page(endpoint);
        let client = HQRT.client(&certificates, relay.address())?.build()?;
        fetch(client.clone(), SMALL).await?;
        tokio::time::sleep(2 * ROUND_TRIP).await;

        relay.set_path(path.clone());
        relay.start_capture();
        let fetched = fetch(client, size).await?;
        HQRT.check(&fetched.handshake)?;
        round_trips.push(fetched.last_byte.div_duration_f64(ROUND_TRIP));
        lost_any |= relay.captured().iter().any(|datagram| datagram.arrives.is_none());
    }
    Ok((median(round_trips), lost_any))
}
