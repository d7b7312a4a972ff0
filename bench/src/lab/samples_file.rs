//! samples.csv: one row for each trial.

use std::path::Path;

use serde::Serialize;

use super::outcome::Outcome;
use super::scheme::Scheme;

#[derive(Serialize)]
struct Row<'a> {
    scheme: Scheme,
    rtt_ms: f64,
    loss_pct: f64,
    ok: bool,
    ttfb_ms: Option<f64>,
    ttlb_ms: Option<f64>,
    bytes: usize,
    datagrams: usize,
    early_data: Option<&'static str>,
    workload: &'a str,
    group: &'a str,
    signature: &'static str,
    intermediates: usize,
    grid: &'a str,
    seed: u64,
    mbit_s: Option<f64>,
    queue: Option<usize>,
    burst: Option<f64>,
    congestion: String,
    earlier_download: usize,
}

pub(super) fn write(path: &Path, outcomes: &[Outcome]) -> anyhow::Result<()> {
    let mut file = csv::Writer::from_path(path)?;
    for Outcome { cell, samples, .. } in outcomes {
        let workload = cell.workload.to_string();
        for sample in samples {
            let [ttfb_ms, ttlb_ms] =
                [0, 1].map(|end| Some((1e3 * sample.times?[end]).round() / 1e3));
            file.serialize(Row {
                scheme: cell.scheme,
                rtt_ms: cell.rtt_ms,
                loss_pct: cell.loss_pct,
                ok: sample.times.is_some(),
                ttfb_ms,
                ttlb_ms,
                bytes: sample.bytes,
                datagrams: sample.datagrams,
                early_data: sample.early_data.map(|early_data| early_data.as_str()),
                workload: &workload,
                group: &cell.group,
                signature: cell.signature.as_str(),
                intermediates: cell.intermediates,
                grid: &cell.grid_name,
                seed: sample.seed,
                mbit_s: cell.variant.mbit_s,
                queue: cell.variant.queue,
                burst: cell.variant.burst,
                congestion: cell.variant.congestion.to_string(),
                earlier_download: cell.variant.earlier_download,
            })?;
        }
    }
    Ok(file.flush()?)
}
