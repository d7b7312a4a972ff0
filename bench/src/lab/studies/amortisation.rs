//! What a client pays over a first visit and its returns, with the default budget of compact hellos.

use quic_hqrt::TicketCache;

use super::table::{Table, beside};
use crate::lab::plan::Cell;
use crate::lab::scheme::Scheme;
use crate::lab::trials::{self, Sample};
use crate::statistics::median;

const RETURNS: [usize; 5] = [1, 5, 10, 25, 50];
const CHAINS: usize = 21;
const RTT_MS: f64 = 50.0;

/// For each of `RETURNS`, the sums of the times to the first byte and of the bytes.
fn totals(scheme: Scheme, tickets: fn() -> TicketCache) -> anyhow::Result<[[f64; 2]; 5]> {
    let cell = Cell::plain(scheme, RTT_MS);
    let chains = trials::on_its_own_thread(|| trials::chains(&cell, tickets, 50, CHAINS))?;
    let measures: [fn(&Sample) -> f64; 2] = [Sample::ttfb_ms, |sample| sample.bytes as f64];
    Ok(RETURNS.map(|returns| {
        let typical = |of: fn(&Sample) -> f64, visit: usize| {
            median(chains.iter().map(|chain| of(&chain[visit])))
        };
        measures.map(|of| (0..=returns).map(|visit| typical(of, visit)).sum())
    }))
}

pub(super) fn measure() -> anyhow::Result<Table> {
    let note = format!(
        "The sum over a first visit and N returns at {RTT_MS} ms, less that of classical 0-RTT. Each visit \
         is the median of {CHAINS} clients. The paper's Table 12 is in brackets."
    );
    let columns = ["N".into()].into_iter().chain(RETURNS.map(|returns| returns.to_string()));
    let mut table = Table::new("Amortisation", note, columns);
    let classical = totals(Scheme::ClassicalFull, TicketCache::in_memory)?;
    let mut add = |name: &str, totals: [[f64; 2]; 5], paper: Option<[f64; 5]>| {
        let extra = |at: usize, measure: usize| totals[at][measure] - classical[at][measure];
        let time = |at| beside(format!("{:.1}", extra(at, 0)), paper.map(|paper| paper[at]));
        table.add(format!("{name}, ms"), (0..5).map(time));
        table.add(format!("{name}, kB"), (0..5).map(|at| format!("{:.1}", extra(at, 1) / 1e3)));
    };
    add(
        "HQRT",
        totals(Scheme::HqrtFull, TicketCache::in_memory)?,
        Some([1.3, 1.95, 2.6, 4.55, 7.8]),
    );
    add("mlkem-0rtt", totals(Scheme::MlkemEarly, TicketCache::in_memory)?, None);
    let paper = [77.4, 387.0, 774.0, 1935.0, 3870.0];
    add("pqc-full", totals(Scheme::PqcFull, TicketCache::disabled)?, Some(paper));
    Ok(table)
}
