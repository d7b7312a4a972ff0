//! The verdict of a run.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::events::{
    AUDITED, CLASSICAL_EARLY_DATA, CLASSICAL_HANDSHAKE, CRASH, EARLY_POST, FAILED_CONNECTION,
    KILLED_NODE, KILLED_STORE, SECRET_KEPT, UNSAFE_AND_EARLY, WRONG_RESPONSE,
};
use crate::footprint::Footprint;
use crate::soak::Soak;

const FIRST_COPY: &str = "attack: copies that came first, and ran";
const REFUSED_COPY: &str = "attack: hellos that the steady node refused as replays";

/// A run without one of these would pass for the wrong reason.
const NEEDED: [&str; 7] = [
    "early data: accepted",
    EARLY_POST,
    FIRST_COPY,
    REFUSED_COPY,
    KILLED_NODE,
    KILLED_STORE,
    AUDITED,
];

#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(rename = "visits")]
    connections: u64,
    seconds: u64,
    events: BTreeMap<String, u64>,
    /// Each must be zero.
    broken: BTreeMap<&'static str, u64>,
    footprint: Option<Footprint>,
    #[serde(rename = "complaints")]
    failures: Vec<String>,
}

impl Report {
    pub(crate) async fn new(
        soak: &Soak,
        footprint: Option<Footprint>,
        elapsed: Duration,
        own_panics: u64,
    ) -> anyhow::Result<Self> {
        let Soak { fleet, ledger, .. } = soak;
        for node in &fleet.nodes {
            let log = node.log()?;
            let panics = log.lines().filter(|line| line.contains("panicked"));
            panics.for_each(|line| ledger.record_failure(CRASH, line.into()));
            if node.has_crashed() {
                ledger.record_failure(CRASH, format!("{} has ended by itself", node.address));
            }
        }
        let steady = &fleet.nodes[0];
        let mut events = ledger.events();
        events.insert(FIRST_COPY.into(), ledger.connections_where(|entry| entry.copy_runs > 0));
        events.insert(
            REFUSED_COPY.into(),
            steady.metric("hqrt_handshakes_total", "\"replay\"").await?,
        );

        let mut broken = BTreeMap::from([
            ("flights accepted twice", ledger.connections_where(|entry| entry.acceptances() > 1)),
            ("unsafe requests run twice", ledger.connections_where(|entry| entry.unsafe_runs > 1)),
            ("reloads that failed", steady.metric("hqrt_reloads_total", "failed").await?),
        ]);
        for event in [
            WRONG_RESPONSE,
            FAILED_CONNECTION,
            UNSAFE_AND_EARLY,
            CLASSICAL_EARLY_DATA,
            CLASSICAL_HANDSHAKE,
            SECRET_KEPT,
            CRASH,
        ] {
            broken.insert(event, events.remove(event).unwrap_or(0));
        }
        *broken.entry(CRASH).or_default() += own_panics;
        let missing = NEEDED.iter().filter(|event| events.get(**event).is_none_or(|n| *n == 0));
        broken.insert("kinds of event that never happened", missing.count() as u64);
        if let Some(Footprint { trends, connections_left, descriptors_left }) = &footprint {
            let rising = trends.iter().filter(|trend| !trend.is_flat());
            broken.insert("footprints that grew", rising.count() as u64);
            broken.insert("connections left at rest", *connections_left);
            broken.insert("descriptors left at rest", *descriptors_left);
        }
        let (connections, seconds, failures) =
            (ledger.connections(), elapsed.as_secs(), ledger.failures());
        Ok(Self { connections, seconds, events, broken, footprint, failures })
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.broken.values().all(|count| *count == 0)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} connections in {} s\n", self.connections, self.seconds)?;
        self.events.iter().try_for_each(|(event, count)| writeln!(out, "{count:>9}  {event}"))?;
        match &self.footprint {
            None => writeln!(out, "\nMemory and descriptors are not judged in so short a run.")?,
            Some(footprint) => {
                writeln!(out, "\nMedians, by quarter of the run")?;
                for trend in &footprint.trends {
                    trend.quarters.iter().try_for_each(|value| write!(out, "{value:>9.1}"))?;
                    writeln!(out, "  {}", trend.what)?;
                }
            }
        }
        writeln!(out)?;
        self.broken.iter().try_for_each(|(what, count)| writeln!(out, "{count:>9}  {what}"))?;
        write!(out, "\nThe soak {}.", if self.has_passed() { "passed" } else { "FAILED" })
    }
}
