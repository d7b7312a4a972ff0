//! The paper's figures beside ours, and the cells in which HQRT is slower.

use maud::{Markup, html};

use super::{estimate, ms};
use crate::lab::outcome::{Outcome, PERCENTILES};
use crate::lab::plan::Plan;
use crate::lab::scheme::Scheme;
use crate::lab::workload::Workload;

const ROUND_TRIPS: [f64; 5] = [0.0, 20.0, 50.0, 100.0, 150.0];

/// From Abdul and Ramana: Table 5's means at those round trips, and Table 7's percentiles at 50 ms.
const PAPER: [(Scheme, [f64; 5], [f64; 6]); 4] = [
    (Scheme::ClassicalEarly, [1.2, 21.4, 51.3, 101.2, 151.4], [50.8, 51.3, 51.9, 52.4, 52.8, 54.1]),
    (Scheme::HqrtEarly, [1.3, 22.1, 52.6, 102.8, 153.1], [52.0, 52.6, 53.2, 53.8, 54.3, 55.6]),
    (
        Scheme::PqcFull,
        [28.4, 76.3, 128.7, 228.5, 328.9],
        [126.1, 128.7, 131.4, 134.2, 136.8, 142.5],
    ),
    (
        Scheme::HybridFull,
        [31.2, 84.9, 134.9, 184.9, 205.6],
        [132.3, 134.9, 137.6, 140.8, 143.1, 149.7],
    ),
];

/// Less than this is noise in the CPU time, or does not matter.
const NOTABLE_RATIO: f64 = 1.02;

pub(super) fn beside_the_paper(outcomes: &[Outcome]) -> Markup {
    let ours = |scheme: Scheme, rtt_ms: f64| {
        outcomes.iter().find(|Outcome { cell, .. }| {
            let link = &cell.path.to_server;
            let is_plain = link.jitter.is_zero()
                && link.reordering.0 == 0.0
                && link.mtu.is_none()
                && link.bottleneck.is_none();
            (cell.rtt_ms, cell.loss_pct, cell.workload) == (rtt_ms, 0.0, Workload::Http3(1000))
                && is_plain
                && cell.series() == scheme.to_string()
        })
    };
    let mean = |outcome: &Outcome| outcome.sorted.iter().sum::<f64>() / outcome.sorted.len() as f64;
    let pair = |ours: Option<f64>, theirs: f64| html! { td { (ours.map_or("–".into(), ms)) " " small { "(" (ms(theirs)) ")" } } };
    html! {
        h2 { "Beside the paper" }
        p {
            "The paper's Tables 5 and 7 are in brackets. It measured TLS over TCP on other machines, without "
            "loss; ours is the first byte of 1 kB over HTTP/3. It does not name its full handshakes' key "
            "exchange, and ours is X25519MLKEM768."
        }
        div.scroll { table {
            tr {
                th.text { "Scheme" }
                @for rtt_ms in ROUND_TRIPS { th { "Mean at " (rtt_ms) } }
                @for percentile in PERCENTILES { th { "P" (percentile) " at 50" } }
            }
            @for (scheme, means, percentiles) in PAPER { tr {
                td.text { (scheme) }
                @for (rtt_ms, theirs) in ROUND_TRIPS.into_iter().zip(means) { (pair(ours(scheme, rtt_ms).map(mean), theirs)) }
                @for (at, theirs) in PERCENTILES.into_iter().zip(percentiles) {
                    (pair(ours(scheme, 50.0).map(|outcome| outcome.at(at).value), theirs))
                }
            } }
        } }
    }
}

pub(super) fn where_hqrt_loses(plan: &Plan, outcomes: &[Outcome]) -> Markup {
    let mut losses = Vec::new();
    // A grid's cells come with the schemes innermost.
    let conditions = |Outcome { cell, .. }: &Outcome| {
        (cell.grid, cell.workload, cell.rtt_ms, cell.loss_pct, cell.intermediates)
    };
    for alike in outcomes.chunk_by(|a, b| conditions(a) == conditions(b)) {
        for (ours, other) in itertools::iproduct!(alike, alike) {
            let is_rival = matches!(
                (ours.cell.scheme, other.cell.scheme),
                (
                    Scheme::HqrtEarly | Scheme::HqrtRekey,
                    Scheme::ClassicalEarly | Scheme::MlkemEarly
                ) | (Scheme::HqrtFull, Scheme::ClassicalFull)
            );
            let is_slower = |at: &f64| ours.at(*at).low > NOTABLE_RATIO * other.at(*at).high;
            let ratio = |at: &f64| ours.at(*at).value / other.at(*at).value;
            let worst = PERCENTILES
                .into_iter()
                .filter(is_slower)
                .max_by(|a, b| ratio(a).total_cmp(&ratio(b)));
            let is_comparable = is_rival && ours.cell.signature == other.cell.signature;
            losses.extend(worst.filter(|_| is_comparable).map(|at| (ours, other, at)));
        }
    }
    html! {
        h2 { "Where HQRT loses" }
        p { "Cells in which an HQRT scheme is over 2 % slower than its plain counterpart, beyond both intervals, at its worst percentile." }
        details open[losses.len() <= 16] {
            summary { (losses.len()) " found" }
            div.scroll { table {
                tr { th.text { "Grid" } th.text { "Cell" } th { "At" } th { "HQRT" } th.text { "Against" } th { "That" } }
                @for (ours, other, at) in losses { tr {
                    td.text { (plan.grids[ours.cell.grid].name) } td.text { (ours.cell) } td { "P" (at) }
                    td { (estimate(ours.at(at))) } td.text { (other.cell.series()) } td { (estimate(other.at(at))) }
                } }
            } }
        }
    }
}
