//! Server CPU, ours beside the others', under one client.

use std::num::NonZero;
use std::time::Duration;

use anyhow::{Context, ensure};
use itertools::Itertools;
use quic_hqrt::Policy;

use super::peer_servers::{Kind, LARGE, Server, Site};
use super::table::Table;
use crate::load::{Crowd, Until};
use crate::scheme::SMALL;
use crate::statistics::{median, quantile};

const ROUNDS: usize = 9;
const CLIENTS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Work {
    HqrtVisit,
    HybridVisit,
    KeptAlive,
    Bulk,
}

/// What we do, what the peer does, and the most that we aim to cost against it.
const TARGETS: [(Work, Work, Kind, f64); 6] = [
    (Work::HqrtVisit, Work::HybridVisit, Kind::Quinn, 0.6),
    (Work::HybridVisit, Work::HybridVisit, Kind::Quinn, 0.85),
    (Work::HybridVisit, Work::HybridVisit, Kind::Caddy, 0.5),
    (Work::KeptAlive, Work::KeptAlive, Kind::Quinn, 1.25),
    (Work::KeptAlive, Work::KeptAlive, Kind::Caddy, 0.4),
    (Work::Bulk, Work::Bulk, Kind::Quinn, 1.0),
];

impl Work {
    const ALL: [Self; 4] = [Self::HqrtVisit, Self::HybridVisit, Self::KeptAlive, Self::Bulk];

    fn name(self) -> &'static str {
        match self {
            Self::HqrtVisit => "HQRT visit, µs",
            Self::HybridVisit => "Hybrid 0-RTT visit, µs",
            Self::KeptAlive => "Kept-alive 1 kB, µs",
            Self::Bulk => "Bulk, ms for each GB",
        }
    }

    fn cost(self, site: &Site, server: &Server) -> anyhow::Result<f64> {
        let (policy, size, clients, requests, visits) = match self {
            // 33 visits each, so that one of them rekeys.
            Self::HqrtVisit => (Policy::Require, SMALL, CLIENTS, 1, 4 * 33 * CLIENTS),
            Self::HybridVisit => (Policy::Off, SMALL, CLIENTS, 1, 4 * 33 * CLIENTS),
            Self::KeptAlive => (Policy::Off, SMALL, CLIENTS, 1000, CLIENTS),
            Self::Bulk => (Policy::Off, LARGE, 1, 4, 1),
        };
        let requests = NonZero::new(requests).context("a visit has requests")?;
        let crowd = Crowd { requests, ..site.crowd(server, policy, size, clients)? };
        let tally = crowd.run(Until::Visits(visits as u64))?;
        // A rare visit finds its predecessor's ticket late.
        let is_as_planned =
            tally.failures() == 0 && 100 * tally.early_visits() >= 99 * tally.visits();
        ensure!(is_as_planned, "{} did not take early data in each visit: {tally}", server.kind);
        Ok(match self {
            Self::Bulk => 1e6 * tally.server_microseconds_for(tally.bytes),
            _ => tally.server_microseconds_for(tally.requests),
        })
    }
}

pub(super) fn measure() -> anyhow::Result<Vec<Table>> {
    let site = Site::new()?;
    let servers: Vec<_> = Kind::ALL.into_iter().map(|kind| site.start(kind)).try_collect()?;
    let mut samples = Vec::new();
    for round in 1..=ROUNDS {
        eprintln!("Server CPU, round {round} of {ROUNDS}");
        for (work, server) in itertools::iproduct!(Work::ALL, &servers) {
            if work != Work::HqrtVisit || server.kind == Kind::Hqrt {
                samples.push((work, server.kind, work.cost(&site, server)?));
            }
        }
    }
    let of = |work, kind| {
        samples.iter().filter(move |one| (one.0, one.1) == (work, kind)).map(|one| one.2)
    };

    let versions: Vec<_> = Kind::ALL.into_iter().map(Kind::version).try_collect()?;
    let note = format!(
        "The process's CPU time, with the kernel's: medians of {ROUNDS} rounds in turn, with {CLIENTS} clients over \
         loopback and early data confirmed. In order: {}.",
        versions.join("; ")
    );
    let columns = ["Work".into()].into_iter().chain(Kind::ALL.map(|kind| kind.to_string()));
    let mut costs = Table::new("Server CPU beside other servers", note, columns);
    for work in Work::ALL {
        let cell = |kind| Some(median(of(work, kind))).filter(|cost| cost.is_finite());
        let cells =
            Kind::ALL.map(|kind| cell(kind).map_or("–".into(), |cost| format!("{cost:.1}")));
        costs.add(work.name(), cells);
    }
    let mut ratios = Table::new(
        "Ours against theirs",
        "The median and quartiles of the rounds' ratios. An HQRT visit is set against a hybrid one.",
        ["Work", "Against", "Ratio", "Quartiles", "Target", "Met"],
    );
    for (ours, theirs, peer, target) in TARGETS {
        let rounds =
            || of(ours, Kind::Hqrt).zip(of(theirs, peer)).map(|(ours, theirs)| ours / theirs);
        let [low, middle, high] = [0.25, 0.5, 0.75].map(|share| quantile(rounds(), share));
        let name = ours.name().split(',').next().unwrap_or_default();
        ratios.add(
            name,
            [
                peer.to_string(),
                format!("{middle:.2}"),
                format!("{low:.2} to {high:.2}"),
                format!("at most {target}"),
                if middle <= target { "yes" } else { "no" }.into(),
            ],
        );
    }
    drop(servers);
    Ok(vec![costs, ratios, crowded(&site)?])
}

fn crowded(site: &Site) -> anyhow::Result<Table> {
    let mut table = Table::new(
        "A crowd",
        "Return visits a second. The target for the last against the first is at least 0.8.",
        ["Server", "100 clients", "10,000 clients", "Ratio", "Failed", "Lost their early data"],
    );
    let server = site.start(Kind::Hqrt)?;
    let run = |clients| {
        site.crowd(&server, Policy::Require, SMALL, clients)?
            .run(Until::Time(Duration::from_secs(10)))
    };
    let (few, many) = (run(100)?, run(10_000)?);
    table.add(
        server.kind,
        [
            format!("{:.0}", few.visits_per_second()),
            format!("{:.0}", many.visits_per_second()),
            format!("{:.2}", many.visits_per_second() / few.visits_per_second()),
            many.failures().to_string(),
            (many.visits() - many.early_visits()).to_string(),
        ],
    );
    Ok(table)
}
