//! The last byte of a page and of a download on a lossy link, server beside server, over real sockets.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use itertools::Itertools;
use link_emulator::{Path, Relay};
use quic_hqrt::http3::Client;
use tokio::time::{sleep, timeout};

use crate::scheme::{HYBRID, PAGES, SMALL, url};
use crate::servers::{Program, Site};
use crate::size::Size;
use crate::statistics::Estimate;
use crate::table::{Table, figure, interval};

const ROUND_TRIP: Duration = Duration::from_millis(50);
/// Bits a second, and a queue of about one round trip.
const BOTTLENECK: (u64, usize) = (50_000_000, 200);
const DEADLINE: Duration = Duration::from_secs(60);

/// The loss in percent, and the clients at a time. With more loss they wait more, and need less CPU.
const LOSSES: [(u32, usize); 3] = [(0, 3), (1, 6), (5, 12)];

/// A row's name, its server and flags, and what the connection before each trial fetches.
const ROWS: [(&str, Program, &[&str], usize); 5] = [
    ("hqrt serve, after 1 MB", Program::Hqrt, &[], PAGES[1]),
    ("hqrt serve, cold", Program::Hqrt, &["--no-careful-resume"], SMALL),
    (
        "hqrt serve with BBR, cold",
        Program::Hqrt,
        &["--no-careful-resume", "--congestion-control=bbr"],
        SMALL,
    ),
    ("quinn", Program::Quinn, &[], SMALL),
    ("Caddy", Program::Caddy, &[], SMALL),
];

fn link(loss_pct: u32, seed: u64) -> Path {
    let mut path = Path::with_round_trip(ROUND_TRIP).each_way(|link| {
        (link.loss, link.bottleneck) = (f64::from(loss_pct) / 100.0, Some(BOTTLENECK))
    });
    path.seed = fastrand::Rng::with_seed(seed).u32(..).into();
    path
}

/// Milliseconds to the last byte, or infinity.
async fn download(client: &Client, size: usize) -> f64 {
    let start = Instant::now();
    let body = timeout(DEADLINE, async { client.get(url(size)).await?.bytes().await }).await;
    let is_whole = matches!(body, Ok(Ok(body)) if body.len() == size);
    if is_whole { 1e3 * start.elapsed().as_secs_f64() } else { f64::INFINITY }
}

#[tokio::main(flavor = "current_thread")]
async fn run_client(
    site: &Site,
    server: SocketAddr,
    [earlier, size]: [usize; 2],
    paths: impl Iterator<Item = Path>,
) -> anyhow::Result<Vec<f64>> {
    let relay = Relay::start(server, link(0, 0))?;
    let (client, mut times) =
        (HYBRID.client(&site.certificates, relay.address())?.build()?, Vec::new());
    // So that the clients do not all want the processor at once.
    sleep(ROUND_TRIP.mul_f64(10.0 * fastrand::f64())).await;
    for path in paths {
        ensure!(download(&client, earlier).await.is_finite(), "a connection without loss failed");
        client.close().await;
        sleep(ROUND_TRIP).await;
        relay.set_path(path);
        times.push(download(&client, size).await);
        relay.set_path(link(0, 0));
        client.close().await;
    }
    Ok(times)
}

pub(super) fn measure(size: Size) -> anyhow::Result<Table> {
    let (site, trials) = (&Site::new()?, size.pick(24, 3));
    let method = format!(
        "Milliseconds to the last byte over real sockets, at 50 ms and 50 Mbit/s with a queue of 200 datagrams and loss \
         each way: {trials} hybrid 0-RTT connections of our client in each row, with the same seeds. Each follows a \
         connection without loss, which fetches 1,000 bytes unless the row says 1 MB. Only that row uses Careful Resume."
    );
    let columns = ["Server", "Size, kB", "Loss, %", "P50", "Interval of P50", "P90"];
    let mut table = Table::new("Whole responses beside other servers", method, columns);
    for (page, (loss_pct, clients), (name, program, flags, earlier)) in
        itertools::iproduct!(PAGES, LOSSES, ROWS)
    {
        let row = format!("{name}, {page} bytes, {loss_pct} % loss");
        eprintln!("To the last byte: {row}");
        // All clients have one address, so each needs a server of its own to be remembered by.
        let count = if earlier == SMALL { 1 } else { clients.min(trials) };
        let start = |_| match program {
            Program::Hqrt => site.serve(&[&["--workers=1"], flags].concat()),
            _ => site.start(program),
        };
        let servers: Vec<_> = (0..count).map(start).try_collect()?;
        let mut times: Vec<_> = std::thread::scope(|scope| {
            let spawn = |client: usize| {
                let paths =
                    (client..trials).step_by(clients).map(|seed| link(loss_pct, seed as u64));
                let server = servers[client % count].address;
                scope.spawn(move || run_client(site, server, [earlier, page], paths))
            };
            let threads = (0..clients.min(trials)).map(spawn).collect_vec().into_iter();
            let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.map(join).flatten_ok().try_collect()
        })
        .context(row)?;
        times.sort_by(f64::total_cmp);
        let [p50, p90] = [50.0, 90.0].map(|at| Estimate::of(&times, at));
        let figures = [figure(p50.value, 0), interval(p50.low, p50.high, 0), figure(p90.value, 0)];
        table.add(
            name,
            [(page / 1000).to_string(), loss_pct.to_string()].into_iter().chain(figures),
        );
    }
    Ok(table)
}
