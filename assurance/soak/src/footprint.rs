//! Whether memory and descriptors stay flat, from Linux's /proc.

use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use tokio::time::sleep;

use crate::soak::Soak;

/// A shorter run ends while tables and pools are still filling.
const MIN_CONNECTIONS: u64 = 200_000;

/// The last quarter of the run may need this many times what the second quarter did.
const MAX_GROWTH: f64 = 1.2;

/// Longer than the idle timeouts of QUIC and of connections to the origin.
const IDLE_SECONDS: u32 = 90;

pub(crate) struct Sample {
    connections: u64,
    node: Usage,
    clients: Usage,
}

struct Usage {
    megabytes: f64,
    descriptors: f64,
}

#[derive(Serialize)]
pub(crate) struct Footprint {
    pub(crate) trends: Vec<Trend>,
    /// What the node that was never killed still holds when all clients have gone.
    pub(crate) connections_left: u64,
    pub(crate) descriptors_left: u64,
}

#[derive(Serialize)]
pub(crate) struct Trend {
    pub(crate) what: &'static str,
    /// The median in each quarter of the connections.
    pub(crate) quarters: [f64; 4],
}

impl Trend {
    fn of(what: &'static str, points: &[(u64, f64)], connections: u64) -> Self {
        let quarters = [0, 1, 2, 3].map(|quarter| {
            let within =
                points.iter().filter(|(connection, _)| connection * 4 / connections == quarter);
            let mut values: Vec<f64> = within.map(|(_, value)| *value).collect();
            values.sort_by(f64::total_cmp);
            values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
        });
        Self { what, quarters }
    }

    pub(crate) fn is_flat(&self) -> bool {
        self.quarters[3] <= self.quarters[1] * MAX_GROWTH
    }
}

impl Usage {
    fn of(process: Option<u32>) -> anyhow::Result<Self> {
        let folder = format!("/proc/{}", process.context("the node is down")?);
        let status = std::fs::read_to_string(format!("{folder}/status"))?;
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
        Ok(Self {
            megabytes: resident.context("the node has ended")?.trim().parse::<f64>()? * 1024e-6,
            descriptors: std::fs::read_dir(format!("{folder}/fd"))?.count() as f64,
        })
    }
}

/// Takes a sample each second until the last connection has begun. The first is from before any load.
pub(crate) async fn watch(soak: &Soak) -> anyhow::Result<Vec<Sample>> {
    let (mut samples, all) = (Vec::<Sample>::new(), soak.ledger.connections());
    while all >= MIN_CONNECTIONS && soak.ledger.begun() < all {
        let node = Usage::of(soak.fleet.nodes[0].pid()).with_context(|| {
            format!("cannot measure the node: {}", soak.fleet.nodes[0].log().unwrap_or_default())
        })?;
        let (connections, clients) = (soak.ledger.begun(), Usage::of(Some(std::process::id()))?);
        if samples.last().is_none_or(|last| last.connections * 20 / all < connections * 20 / all) {
            let Usage { megabytes, descriptors } = node;
            eprintln!(
                "{connections} connections; the node has {megabytes:.0} MB and {descriptors} descriptors"
            );
        }
        samples.push(Sample { connections, node, clients });
        sleep(Duration::from_secs(1)).await;
    }
    Ok(samples)
}

/// `None` if the run is too short to tell.
pub(crate) async fn judge(soak: &Soak, samples: &[Sample]) -> anyhow::Result<Option<Footprint>> {
    let Some(before) = samples.first() else { return Ok(None) };
    let trend = |what, value: fn(&Sample) -> f64| {
        let points: Vec<_> =
            samples.iter().map(|sample| (sample.connections, value(sample))).collect();
        Trend::of(what, &points, soak.ledger.connections())
    };
    let trends = vec![
        trend("the node's MB", |sample| sample.node.megabytes),
        trend("the node's descriptors", |sample| sample.node.descriptors),
        trend("the clients' MB", |sample| sample.clients.megabytes),
        trend("the clients' descriptors", |sample| sample.clients.descriptors),
    ];
    let (node, mut left) = (&soak.fleet.nodes[0], (0, 0));
    for _ in 0..IDLE_SECONDS {
        let descriptors = Usage::of(node.pid())?.descriptors - before.node.descriptors;
        left = (node.metric("hqrt_connections", "").await?, descriptors as u64);
        if left == (0, 0) {
            break;
        }
        sleep(Duration::from_secs(1)).await;
    }
    Ok(Some(Footprint { trends, connections_left: left.0, descriptors_left: left.1 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_flat(megabytes: impl Fn(f64) -> f64) -> bool {
        let points: Vec<_> = (0..1000).map(|n| (n * 1000, megabytes(n as f64 * 1000.0))).collect();
        Trend::of("", &points, 1_000_000).is_flat()
    }

    #[test]
    fn a_warm_up_and_spikes_are_flat_and_a_leak_of_32_bytes_a_connection_is_not() {
        assert!(is_flat(|connections| 10.0 + connections.min(200_000.0) * 200e-6));
        assert!(is_flat(|connections| if connections > 950_000.0 { 500.0 } else { 50.0 }));
        assert!(!is_flat(|connections| 50.0 + connections * 32e-6));
        assert!(!Trend::of("", &[], 1_000_000).is_flat(), "nothing was measured");
    }
}
