//! What came of a load's connections.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use quic_hqrt::{EarlyData, Handshake};
use serde_json::json;

/// Further causes of failure are counted together.
const MAX_CAUSES: usize = 20;
const MAX_CAUSE_LENGTH: usize = 200;
const PERCENTILES: [f64; 3] = [50.0, 90.0, 99.0];

pub(super) struct Fetched {
    pub(super) first_byte: Duration,
    pub(super) handshake: Handshake,
    pub(super) requests: u64,
    pub(super) bytes: u64,
    pub(super) packets_sent: u64,
}

/// What was negotiated, which need not be what was offered.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    handshake: &'static str,
    hqrt: Option<&'static str>,
    group: String,
    early_data: &'static str,
}

#[derive(Clone)]
pub(crate) struct Tally {
    /// Microseconds to the first byte.
    kinds: BTreeMap<Kind, Histogram<u64>>,
    empty: Histogram<u64>,
    failures: BTreeMap<String, u64>,
    requests: u64,
    bytes: u64,
    /// By the clients, until their last response.
    pub(crate) packets_sent: u64,
    pub(super) elapsed: Duration,
    pub(super) server_time: Option<Duration>,
}

impl Tally {
    pub(super) fn new() -> anyhow::Result<Self> {
        Ok(Self {
            kinds: BTreeMap::new(),
            empty: Histogram::new_with_max(100_000_000, 3)?,
            failures: BTreeMap::new(),
            requests: 0,
            bytes: 0,
            packets_sent: 0,
            elapsed: Duration::ZERO,
            server_time: None,
        })
    }

    pub(super) fn add(&mut self, outcome: &anyhow::Result<Fetched>) {
        match outcome {
            Ok(Fetched { first_byte, handshake, requests, bytes, packets_sent }) => {
                let kind = Kind {
                    handshake: handshake.kind.as_str(),
                    hqrt: handshake.hqrt.map(|mode| mode.as_str()),
                    group: handshake.group.to_string(),
                    early_data: handshake.early_data.as_str(),
                };
                let times = self.kinds.entry(kind).or_insert_with(|| self.empty.clone());
                times.saturating_record(first_byte.as_micros() as u64);
                self.requests += requests;
                self.bytes += bytes;
                self.packets_sent += packets_sent;
            }
            Err(error) => {
                // It can hold the server's words.
                let mut cause: String =
                    format!("{error:#}").escape_debug().take(MAX_CAUSE_LENGTH).collect();
                if self.failures.len() >= MAX_CAUSES && !self.failures.contains_key(&cause) {
                    cause = "other causes".into();
                }
                *self.failures.entry(cause).or_default() += 1;
            }
        }
    }

    /// Those that succeeded.
    pub(crate) fn connections(&self) -> u64 {
        self.kinds.values().map(Histogram::len).sum()
    }

    fn early_connections(&self) -> u64 {
        let early =
            self.kinds.iter().filter(|(kind, _)| kind.early_data == EarlyData::Accepted.as_str());
        early.map(|(_, times)| times.len()).sum()
    }

    /// The share of connections that failed or were not 0-RTT.
    pub(crate) fn missed_share(&self) -> f64 {
        1.0 - self.early_connections() as f64 / (self.connections() + self.failures()) as f64
    }

    /// Keeps a load that was not 0-RTT, or had no connection at all, from giving a figure.
    pub(crate) fn require_early(&self, max_missed_share: f64) -> anyhow::Result<()> {
        let is_early = self.missed_share() <= max_missed_share;
        anyhow::ensure!(is_early, "connections failed, or were not 0-RTT: {self}");
        Ok(())
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.values().sum()
    }

    pub(crate) fn connections_per_second(&self) -> f64 {
        self.per_second(self.connections())
    }

    fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.elapsed.as_secs_f64()
    }

    /// Not a number unless the server's clock was read.
    pub(crate) fn server_microseconds_for(&self, each_of: u64) -> f64 {
        self.server_time.map_or(f64::NAN, |time| 1e6 * time.as_secs_f64() / each_of as f64)
    }

    /// In cores.
    pub(crate) fn server_load(&self) -> f64 {
        self.server_time.map_or(f64::NAN, |time| time.div_duration_f64(self.elapsed))
    }

    pub(super) fn to_json(&self) -> serde_json::Value {
        let kinds = self.kinds.iter().map(|(kind, times)| {
            let [p50, p90, p99] = milliseconds(times);
            json!({
                "handshake": kind.handshake,
                "hqrt": kind.hqrt,
                "group": kind.group,
                "early_data": kind.early_data,
                "visits": times.len(),
                "ttfb_ms": { "p50": p50, "p90": p90, "p99": p99 },
            })
        });
        json!({
            "seconds": self.elapsed.as_secs_f64(),
            "visits": self.connections(),
            "requests": self.requests,
            "bytes": self.bytes,
            "visits_per_second": self.connections_per_second(),
            "server_cpu_seconds": self.server_time.map(|time| time.as_secs_f64()),
            "kinds": kinds.collect::<Vec<_>>(),
            "failed": self.failures(),
            "failures": self.failures,
        })
    }
}

fn milliseconds(times: &Histogram<u64>) -> [f64; 3] {
    PERCENTILES.map(|percentile| times.value_at_percentile(percentile) as f64 / 1e3)
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} connections in {:.1} s, and {} failed. Each second: {:.0} connections, {:.0} requests, {:.1} MB.",
            self.connections(),
            self.elapsed.as_secs_f64(),
            self.failures(),
            self.connections_per_second(),
            self.per_second(self.requests),
            self.per_second(self.bytes) / 1e6,
        )?;
        if self.server_time.is_some() && self.requests > 0 {
            let (load, each) =
                (100.0 * self.server_load(), self.server_microseconds_for(self.requests));
            write!(
                out,
                "\nThe server used {load:.0} % of a core, or {each:.1} µs for each request."
            )?;
        }
        write!(
            out,
            "\nhandshake  hqrt     group               early data      count  first byte P50, P90, P99"
        )?;
        for (Kind { handshake, hqrt, group, early_data }, times) in &self.kinds {
            let (hqrt, connections, [p50, p90, p99]) =
                (hqrt.unwrap_or("-"), times.len(), milliseconds(times));
            write!(
                out,
                "\n{handshake:<10} {hqrt:<8} {group:<19} {early_data:<12} {connections:>8}  {p50:.1}, {p90:.1}, {p99:.1} ms"
            )?;
        }
        self.failures.iter().try_for_each(|(cause, count)| write!(out, "\n{count} failed: {cause}"))
    }
}
