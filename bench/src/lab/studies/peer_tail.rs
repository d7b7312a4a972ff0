//! The first byte of a return visit on a lossy link, server beside server, over real sockets.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use itertools::Itertools;
use link_emulator::{Path, Relay};
use quic_hqrt::http3::Client;
use quic_hqrt::{EarlyData, Endpoint, Policy};
use tokio::runtime::{Builder, Runtime};

use super::peer_servers::{Kind, Site};
use super::table::Table;
use crate::lab::outcome::Estimate;
use crate::scheme::{ANY_PORT, HOST, SMALL};

const ROUND_TRIP: Duration = Duration::from_millis(50);
const LOSS: f64 = 0.1;
const TRIALS: usize = 1000;
/// Trials that run at a time, each behind a relay of its own. They mostly wait.
const LANES: usize = 50;
const DEADLINE: Duration = Duration::from_secs(30);

/// A name, the server, and our client's policy, or none for unpatched quiche's client.
const PAIRS: [(&str, Kind, Option<Policy>); 6] = [
    ("HQRT, hqrt serve", Kind::Hqrt, Some(Policy::Require)),
    ("Hybrid, hqrt serve", Kind::Hqrt, Some(Policy::Off)),
    ("Hybrid, quinn", Kind::Quinn, Some(Policy::Off)),
    ("Hybrid, Caddy", Kind::Caddy, Some(Policy::Off)),
    ("Hybrid, unpatched quiche", Kind::StockQuiche, Some(Policy::Off)),
    ("Hybrid, unpatched quiche at both ends", Kind::StockQuiche, None),
];

enum Visitor {
    Ours(Client, Runtime),
    /// It visits once for each line that it reads, and ends with its input.
    Stock(Child, Lines<BufReader<ChildStdout>>),
}

impl Visitor {
    fn new(site: &Site, policy: Option<Policy>, address: SocketAddr) -> anyhow::Result<Self> {
        let Some(policy) = policy else {
            let mut process = Command::new(Kind::StockQuiche.program()?)
                .args(["visit", &address.to_string(), HOST, &format!("/{SMALL}")])
                .current_dir(site.folder())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?;
            let lines = BufReader::new(process.stdout.take().context("no output")?).lines();
            return Ok(Self::Stock(process, lines));
        };
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let endpoint = runtime.block_on(async { Endpoint::client(ANY_PORT) })?;
        let client = site.client(policy)?.endpoint(endpoint).resolve(HOST, 443, [address]);
        Ok(Self::Ours(client.build()?, runtime))
    }

    /// Milliseconds to the first byte, at which it calls `calm`, and whether early data was accepted.
    fn visit(&mut self, calm: impl Fn()) -> anyhow::Result<(f64, bool)> {
        match self {
            Self::Ours(client, runtime) => runtime.block_on(async {
                let (start, url) = (Instant::now(), format!("https://{HOST}/{SMALL}"));
                let response = tokio::time::timeout(DEADLINE, client.get(url)).await;
                let time = 1e3 * start.elapsed().as_secs_f64();
                calm();
                let outcome = response
                    .ok()
                    .and_then(Result::ok)
                    .map(|response| (time, response.handshake().early_data == EarlyData::Accepted));
                client.close().await;
                Ok(outcome.unwrap_or((f64::INFINITY, false)))
            }),
            Self::Stock(process, lines) => {
                writeln!(process.stdin.as_mut().context("no input")?)?;
                let mut line = || anyhow::Ok(lines.next().context("stock-quiche has ended")??);
                let time = line()?.parse()?;
                calm();
                Ok((time, line()? == "early"))
            }
        }
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        if let Self::Stock(process, _) = self {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}

fn lane(
    site: &Site,
    server: SocketAddr,
    policy: Option<Policy>,
    number: usize,
) -> anyhow::Result<Vec<(f64, bool)>> {
    let calm_path = || Path::with_round_trip(ROUND_TRIP);
    let relay = Relay::start(server, calm_path())?;
    let mut visitor = Visitor::new(site, policy, relay.address())?;
    // So that the lanes do not all want the processor at once.
    std::thread::sleep(ROUND_TRIP * 10 * number as u32 / LANES as u32);
    let trial = |seed: usize| {
        ensure!(visitor.visit(|| ())?.0.is_finite(), "a visit without loss failed");
        std::thread::sleep(ROUND_TRIP);
        let mut path = calm_path().each_way(|link| link.loss = LOSS);
        path.seed = fastrand::Rng::with_seed(seed as u64).u32(..).into();
        relay.set_path(path);
        visitor.visit(|| relay.set_path(calm_path()))
    };
    (number..TRIALS).step_by(LANES).map(trial).collect()
}

pub(super) fn measure() -> anyhow::Result<Table> {
    let site = &Site::new()?;
    let mut rows = Vec::new();
    for (name, kind, policy) in PAIRS {
        eprintln!("At 10 % loss: {name}");
        let server = site.start(kind)?;
        let samples: Vec<_> = std::thread::scope(|scope| {
            let start = |number| scope.spawn(move || lane(site, server.address, policy, number));
            let lanes = (0..LANES).map(start).collect_vec().into_iter();
            let finished = lanes
                .map(|lane| lane.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            finished.flatten_ok().try_collect()
        })
        .with_context(|| format!("in the pair {name}"))?;
        let early = samples.iter().filter(|sample| sample.1).count();
        ensure!(2 * early > TRIALS, "{name} had early data in only {early} of {TRIALS} visits");
        rows.push((
            name,
            samples.iter().map(|sample| sample.0).sorted_by(f64::total_cmp).collect_vec(),
            early,
        ));
    }

    let note = format!(
        "Milliseconds to the first byte of 1 kB, in {TRIALS} return visits with the same seeds, at 50 ms and 10 % \
         loss each way. The client is ours in all but the last. The target for the first P99 against the last is at most 0.5."
    );
    let columns = [
        "Visit and server",
        "P50",
        "P90",
        "P99",
        "95 % interval",
        "Ours against it",
        "Failed",
        "Early",
    ];
    let mut table = Table::new("A lossy link beside other servers", note, columns);
    let ours = Estimate::of(&rows[0].1, 99.0).value;
    for (name, sorted, early) in rows {
        let [p50, p90, p99] = [50.0, 90.0, 99.0].map(|at| Estimate::of(&sorted, at));
        let cells = [p50, p90, p99].map(|one| format!("{:.0}", one.value)).into_iter().chain([
            format!("{:.0} to {:.0}", p99.low, p99.high),
            format!("{:.2}", ours / p99.value),
            sorted.iter().filter(|time| time.is_infinite()).count().to_string(),
            early.to_string(),
        ]);
        table.add(name, cells);
    }
    Ok(table)
}
