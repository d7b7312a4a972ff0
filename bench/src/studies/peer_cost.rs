//! Server CPU, ours beside the others', under a quic-go client.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use itertools::Itertools;
use serde::Deserialize;

use crate::load::{Generator, Until};
use crate::process::ThreadTimes;
use crate::scheme::{BIG, HQRT, HYBRID, SMALL, Scheme, url};
use crate::servers::Program::{self, Caddy, Hqrt, Library, QuicGoLoad, Quinn, StockQuiche};
use crate::servers::{Server, Site};
use crate::size::Size;
use crate::statistics::{median, quantile};
use crate::table::{Table, figure, interval};

/// Both of ours run next to quinn, so that a change in the machine's speed hits them alike.
const SERVERS: [Program; 5] = [Hqrt, Quinn, Library, Caddy, StockQuiche];
const CLIENTS: u64 = 8;
/// Longer than a closed connection's draining period, whose end is part of its cost.
const DRAINING: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, PartialEq)]
enum Load {
    Request,
    Hybrid,
    Download,
    /// From our own client, since no other speaks HQRT.
    Hqrt,
    HybridFromOurs,
}

const LOADS: [Load; 5] =
    [Load::Request, Load::Hybrid, Load::Download, Load::Hqrt, Load::HybridFromOurs];

/// What quic-go-load prints.
#[derive(Deserialize)]
struct Counts {
    requests: u64,
    sent_early: u64,
}

impl Load {
    fn name(self) -> &'static str {
        match self {
            Self::Request => "A request on an open connection",
            Self::Hybrid => "A hybrid 0-RTT connection",
            Self::Download => "A download of 100 MB",
            Self::Hqrt => "An HQRT connection from our client",
            Self::HybridFromOurs => "A hybrid 0-RTT connection from our client",
        }
    }

    fn runs_on(self, server: Program) -> bool {
        match self {
            Self::Hqrt => matches!(server, Hqrt | Library),
            Self::HybridFromOurs => matches!(server, Hqrt | Quinn),
            _ => true,
        }
    }

    fn count(self, size: Size) -> u64 {
        match self {
            Self::Request => size.pick(10_000, 200),
            Self::Download => 1,
            // Each client rekeys every 33rd HQRT connection.
            _ => size.pick(4, 1) * 33 * CLIENTS,
        }
    }

    /// Microseconds of the server's CPU for each of `count`.
    fn cost(self, site: &Site, server: &Server, count: u64) -> anyhow::Result<f64> {
        let before = ThreadTimes::read(server.process_id())?;
        match self {
            Self::Hqrt => from_our_client(HQRT, site, server, count),
            Self::HybridFromOurs => from_our_client(HYBRID, site, server, count),
            _ => self.run_quic_go(site, server, count),
        }
        .with_context(|| format!("{}, with {}", self.name(), server.program))?;
        std::thread::sleep(DRAINING);
        let time = ThreadTimes::read(server.process_id())?.since(&before);
        Ok(1e6 * time.as_secs_f64() / count as f64)
    }

    fn run_quic_go(self, site: &Site, server: &Server, count: u64) -> anyhow::Result<()> {
        let bytes = if self == Self::Download { BIG } else { SMALL };
        let output = Command::new(QuicGoLoad.path()?)
            .args(["-address", &server.address.to_string(), "-url", &url(bytes), "-cacert=ca.pem"])
            .args([format!("-size={bytes}"), format!("-requests={count}")])
            .arg(format!("-clients={}", CLIENTS.min(count)))
            .args((self == Self::Hybrid).then_some("-resume"))
            .current_dir(site.directory())
            .output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        let Counts { requests, sent_early } = serde_json::from_slice(&output.stdout)?;
        ensure!(requests == count, "only {requests} of {count} requests were answered");
        // quic-go has checked that every connection accepted early data. On loopback its request can
        // still lose the race with the handshake.
        let is_early = self != Self::Hybrid || 4 * sent_early > count;
        ensure!(is_early, "only {sent_early} of {count} requests were sent as early data");
        Ok(())
    }
}

fn from_our_client(scheme: Scheme, site: &Site, server: &Server, count: u64) -> anyhow::Result<()> {
    let client = scheme.client(&site.certificates, server.address)?;
    let generator = Generator::new(client, url(SMALL).parse()?, server.address, CLIENTS as usize);
    generator.run(Until::Connections(count))?.require_early(0.0)
}

pub(super) fn measure(size: Size) -> anyhow::Result<Vec<Table>> {
    let (site, rounds) = (Site::new()?, size.pick(5, 1));
    let servers: Vec<_> = SERVERS.into_iter().map(|program| site.start(program)).try_collect()?;
    let runs = itertools::iproduct!(LOADS, &servers);
    let mut runs = runs.filter(|(load, server)| load.runs_on(server.program)).collect_vec();
    // To fill caches and grow heaps.
    for (load, server) in
        runs.iter().filter(|(load, _)| matches!(load, Load::Request | Load::Hybrid))
    {
        load.cost(&site, server, 100)?;
    }
    let mut samples = Vec::new();
    for round in 1..=rounds {
        eprintln!("Server CPU, round {round} of {rounds}");
        for &(load, server) in &runs {
            samples.push((load, server.program, load.cost(&site, server, load.count(size))?));
        }
        runs.reverse();
    }
    let costs = |load, server| {
        samples.iter().filter(|one| (one.0, one.1) == (load, server)).map(|one| one.2).collect_vec()
    };
    Ok(vec![times(&costs, rounds, size)?, ratios(&costs, rounds)])
}

fn times(
    costs: &impl Fn(Load, Program) -> Vec<f64>,
    rounds: usize,
    size: Size,
) -> anyhow::Result<Table> {
    let others = [QuicGoLoad, Quinn, Caddy, StockQuiche];
    let versions: Vec<_> = others.into_iter().map(Program::version).try_collect()?;
    let method = format!(
        "The server's CPU time, with the kernel's, over loopback: the median of {rounds} rounds in which the \
         servers alternate. A round has {} requests, {} connections and one download, with {CLIENTS} clients and \
         1,000-byte responses. The client is quic-go unless ours is named. Versions: {}.",
        Load::Request.count(size),
        Load::Hybrid.count(size),
        versions.join("; ")
    );
    let servers = [Hqrt, Library, Quinn, Caddy, StockQuiche];
    let columns = ["Load".into()].into_iter().chain(servers.map(|server| server.to_string()));
    let mut table = Table::new("Server CPU beside other servers", method, columns);
    for load in LOADS {
        let (unit, microseconds, decimals) = match load {
            Load::Request => ("µs", 1.0, 1),
            Load::Download => ("ms", 1e3, 0),
            _ => ("µs", 1.0, 0),
        };
        let cell = |server| figure(median(costs(load, server)) / microseconds, decimals);
        table.add(format!("{}, {unit}", load.name()), servers.map(cell));
    }
    Ok(table)
}

fn ratios(costs: &impl Fn(Load, Program) -> Vec<f64>, rounds: usize) -> Table {
    let method = format!(
        "Our CPU time over theirs in the same round: the median of {rounds} rounds, and their range. Below 1, ours \
         costs less. An HQRT connection is set against quinn's hybrid 0-RTT from the same client."
    );
    let columns = ["Load", "Our server", "Against quinn", "Range", "Against Caddy", "Range"];
    let mut table = Table::new("Server CPU as a ratio", method, columns);
    for (load, ours) in itertools::iproduct!(LOADS, [Hqrt, Library]) {
        let their_load = if load == Load::Hqrt { Load::HybridFromOurs } else { load };
        let against = |peer| {
            let pairs = costs(load, ours).into_iter().zip(costs(their_load, peer));
            let ratios = pairs.map(|(ours, theirs)| ours / theirs).collect_vec();
            let [low, middle, high] = [0.0, 0.5, 1.0].map(|share| quantile(ratios.clone(), share));
            [figure(middle, 2), interval(low, high, 2)]
        };
        if load.runs_on(ours) {
            let cells = [Quinn, Caddy].into_iter().flat_map(against);
            table.add(load.name(), [ours.to_string()].into_iter().chain(cells));
        }
    }
    table
}
