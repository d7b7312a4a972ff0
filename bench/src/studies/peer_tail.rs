//! The first byte of a resumed connection on a lossy link, server beside server, over real sockets.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use itertools::Itertools;
use link_emulator::{Path, Relay};
use quic_hqrt::Endpoint;
use quic_hqrt::http3::Client;
use tokio::runtime::{Builder, Runtime};

use crate::scheme::{ANY_PORT, CLASSICAL, HOST, HQRT, HYBRID, SMALL, Scheme, url};
use crate::servers::{Program, Site};
use crate::size::Size;
use crate::statistics::{Estimate, mean};
use crate::table::{Table, figure, interval};

const ROUND_TRIP: Duration = Duration::from_millis(50);
const LOSS: f64 = 0.1;
const DEADLINE: Duration = Duration::from_secs(30);

/// The server, and our client's scheme, or none for unpatched quiche's client.
const PAIRS: [(Program, Option<Scheme>); 7] = [
    (Program::Hqrt, Some(HQRT)),
    (Program::Hqrt, Some(CLASSICAL)),
    (Program::Hqrt, Some(HYBRID)),
    (Program::Quinn, Some(HYBRID)),
    (Program::Caddy, Some(HYBRID)),
    (Program::StockQuiche, Some(HYBRID)),
    (Program::StockQuiche, None),
];

struct Trial {
    /// Infinite if it failed.
    first_byte_ms: f64,
    is_early: bool,
}

enum TailClient {
    Ours(Scheme, Client, Runtime),
    /// It connects once for each line that it reads, and ends with its input.
    Stock(Child, Lines<BufReader<ChildStdout>>),
}

impl TailClient {
    fn new(site: &Site, scheme: Option<Scheme>, address: SocketAddr) -> anyhow::Result<Self> {
        let Some(scheme) = scheme else {
            let mut process = Command::new(Program::StockQuiche.path()?)
                .args(["fetch", &address.to_string(), HOST, "/"])
                .current_dir(site.directory())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?;
            let lines = BufReader::new(process.stdout.take().context("no output")?).lines();
            return Ok(Self::Stock(process, lines));
        };
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let endpoint = runtime.block_on(async { Endpoint::client(ANY_PORT) })?;
        let client = scheme.client(&site.certificates, address)?.endpoint(endpoint);
        Ok(Self::Ours(scheme, client.build()?, runtime))
    }

    fn fetch(&mut self, at_first_byte: impl Fn()) -> anyhow::Result<Trial> {
        match self {
            Self::Ours(scheme, client, runtime) => runtime.block_on(async {
                let start = Instant::now();
                let response = tokio::time::timeout(DEADLINE, client.get(url(SMALL))).await;
                let time = 1e3 * start.elapsed().as_secs_f64();
                at_first_byte();
                let response = response.ok().and_then(Result::ok);
                let is_early = response
                    .filter(|response| response.status().is_success())
                    .map(|response| scheme.check(response.handshake()).is_ok());
                client.close().await;
                let first_byte_ms = is_early.map_or(f64::INFINITY, |_| time);
                Ok(Trial { first_byte_ms, is_early: is_early == Some(true) })
            }),
            Self::Stock(process, lines) => {
                writeln!(process.stdin.as_mut().context("no input")?)?;
                let mut line = || anyhow::Ok(lines.next().context("stock-quiche has ended")??);
                let first_byte_ms = line()?.parse()?;
                at_first_byte();
                Ok(Trial { first_byte_ms, is_early: line()? == "early" })
            }
        }
    }
}

impl Drop for TailClient {
    fn drop(&mut self) {
        if let Self::Stock(process, _) = self {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}

/// One client behind a relay of its own, which makes trials while there are seeds.
fn run_client(
    site: &Site,
    server: SocketAddr,
    scheme: Option<Scheme>,
    seeds: impl Iterator<Item = u64>,
) -> anyhow::Result<Vec<Trial>> {
    let lossless = || Path::with_round_trip(ROUND_TRIP);
    let relay = Relay::start(server, lossless())?;
    let mut client = TailClient::new(site, scheme, relay.address())?;
    // So that the clients do not all want the processor at once.
    std::thread::sleep(ROUND_TRIP.mul_f64(10.0 * fastrand::f64()));
    let trial = |seed| {
        // So that no trial inherits a missing ticket or a swollen round trip from the last.
        ensure!(client.fetch(|| ())?.first_byte_ms.is_finite(), "a connection without loss failed");
        std::thread::sleep(ROUND_TRIP);
        let mut path = lossless().each_way(|link| link.loss = LOSS);
        path.seed = fastrand::Rng::with_seed(seed).u32(..).into();
        relay.set_path(path);
        client.fetch(|| relay.set_path(lossless()))
    };
    seeds.map(trial).collect()
}

pub(super) fn measure(size: Size) -> anyhow::Result<Table> {
    // The clients mostly wait.
    let (site, (count, clients)) = (&Site::new()?, size.pick((4000, 100), (100, 25)));
    let method = format!(
        "Milliseconds to the first byte of 1,000 bytes over real sockets, at 50 ms and 10 % loss each way: {count} \
         0-RTT connections in each row, {clients} at a time, with the same seeds. HQRT's include its rekeys. A failure counts \
         as slower than any success. Times fall into steps of whole probe timeouts, so P99 can jump a step: \
         read it with its 95 % interval."
    );
    let columns = [
        "Server",
        "Client",
        "0-RTT",
        "Mean of successes",
        "P50",
        "P90",
        "P99",
        "Interval of P99",
        "Failed",
        "Not 0-RTT",
    ];
    let mut table = Table::new("A lossy link beside other servers", method, columns);
    for (program, scheme) in PAIRS {
        let (client, kind) =
            scheme.map_or(("unpatched quiche", HYBRID.name), |one| ("ours", one.name));
        let pair = format!("{program}, with {kind} 0-RTT and {client} as the client");
        eprintln!("At 10 % loss: {pair}");
        let server = match kind == CLASSICAL.name {
            true => site.serve(&["--workers=1", "--classical-early-data"])?,
            false => site.start(program)?,
        };
        let next = AtomicU64::new(0);
        let seed = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < count);
        let trials: Vec<_> = std::thread::scope(|scope| {
            let run = || run_client(site, server.address, scheme, std::iter::from_fn(seed));
            let threads = (0..clients).map(|_| scope.spawn(run)).collect_vec().into_iter();
            let finished = threads.map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            finished.flatten_ok().try_collect()
        })
        .with_context(|| pair.clone())?;
        // Loss can delay early data until it is stale, or fail a connection.
        let early = trials.iter().filter(|trial| trial.is_early).count() as u64;
        ensure!(
            100 * early >= 95 * count,
            "{pair}: only {early} of {count} connections were 0-RTT"
        );

        let times =
            trials.iter().map(|trial| trial.first_byte_ms).sorted_by(f64::total_cmp).collect_vec();
        let successes = &times[..times.partition_point(|time| time.is_finite())];
        let [p50, p90, p99] = [50.0, 90.0, 99.0].map(|at| Estimate::of(&times, at));
        let figures = [mean(successes.iter().copied()), p50.value, p90.value, p99.value];
        let cells = [client.into(), kind.into()].into_iter().chain(figures.map(|ms| figure(ms, 0)));
        let not_early = trials
            .iter()
            .filter(|trial| trial.first_byte_ms.is_finite() && !trial.is_early)
            .count();
        let counts = [times.len() - successes.len(), not_early].map(|count| count.to_string());
        table.add(program, cells.chain([interval(p99.low, p99.high, 0)]).chain(counts));
    }
    Ok(table)
}
