//! What came of a crowd's visits.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use quic_hqrt::{EarlyData, Handshake};
use serde_json::json;

/// Further causes of failure are counted together.
const MOST_CAUSES: usize = 20;
const LONGEST_CAUSE: usize = 200;
const PERCENTILES: [f64; 3] = [50.0, 90.0, 99.0];

pub(super) struct Visit {
    pub(super) first_byte: Duration,
    pub(super) handshake: Handshake,
    pub(super) requests: u64,
    pub(super) bytes: u64,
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
    pub(crate) requests: u64,
    pub(crate) bytes: u64,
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
            elapsed: Duration::ZERO,
            server_time: None,
        })
    }

    pub(super) fn add(&mut self, outcome: &anyhow::Result<Visit>) {
        match outcome {
            Ok(Visit { first_byte, handshake, requests, bytes }) => {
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
            }
            Err(error) => {
                // It can hold the server's words.
                let mut cause: String =
                    format!("{error:#}").escape_debug().take(LONGEST_CAUSE).collect();
                if self.failures.len() >= MOST_CAUSES && !self.failures.contains_key(&cause) {
                    cause = "other causes".into();
                }
                *self.failures.entry(cause).or_default() += 1;
            }
        }
    }

    /// Those that succeeded.
    pub(crate) fn visits(&self) -> u64 {
        self.kinds.values().map(Histogram::len).sum()
    }

    pub(crate) fn early_visits(&self) -> u64 {
        let early =
            self.kinds.iter().filter(|(kind, _)| kind.early_data == EarlyData::Accepted.as_str());
        early.map(|(_, times)| times.len()).sum()
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.values().sum()
    }

    pub(crate) fn visits_per_second(&self) -> f64 {
        self.per_second(self.visits())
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
            "visits": self.visits(),
            "requests": self.requests,
            "bytes": self.bytes,
            "visits_per_second": self.visits_per_second(),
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
            "{} visits in {:.1} s, and {} failed. Each second: {:.0} visits, {:.0} requests, {:.1} MB.",
            self.visits(),
            self.elapsed.as_secs_f64(),
            self.failures(),
            self.visits_per_second(),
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
            "\nhandshake  hqrt     group               early data     visits  first byte P50, P90, P99"
        )?;
        for (Kind { handshake, hqrt, group, early_data }, times) in &self.kinds {
            let (hqrt, visits, [p50, p90, p99]) =
                (hqrt.unwrap_or("-"), times.len(), milliseconds(times));
            write!(
                out,
                "\n{handshake:<10} {hqrt:<8} {group:<19} {early_data:<12} {visits:>8}  {p50:.1}, {p90:.1}, {p99:.1} ms"
            )?;
        }
        self.failures.iter().try_for_each(|(cause, count)| write!(out, "\n{count} failed: {cause}"))
    }
}
