//! The paper's figures beside ours.

use maud::{Markup, html};

use super::outcome::{Outcome, PERCENTILES};
use super::scheme::Scheme;
use crate::table::figure;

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

pub(super) fn mean_ms(scheme: Scheme, rtt_ms: f64) -> Option<f64> {
    let (_, means, _) = PAPER.iter().find(|row| row.0 == scheme)?;
    Some(means[ROUND_TRIPS.iter().position(|listed| *listed == rtt_ms)?])
}

/// Only the schemes that the plan measures as the paper did, and nothing if there is none.
pub(super) fn beside_the_paper(outcomes: &[Outcome]) -> Markup {
    let ours = |scheme: Scheme, rtt_ms: f64| {
        outcomes.iter().find(|Outcome { cell, .. }| {
            cell.is_plain() && (cell.scheme, cell.rtt_ms, cell.loss_pct) == (scheme, rtt_ms, 0.0)
        })
    };
    let is_measured = |scheme| ROUND_TRIPS.iter().any(|rtt_ms| ours(scheme, *rtt_ms).is_some());
    let rows: Vec<_> = PAPER.into_iter().filter(|row| is_measured(row.0)).collect();
    if rows.is_empty() {
        return html! {};
    }
    let mean = |outcome: &Outcome| outcome.sorted.iter().sum::<f64>() / outcome.sorted.len() as f64;
    let ms = |time| figure(time, 1);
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
            @for (scheme, means, percentiles) in rows { tr {
                td.text { (scheme) }
                @for (rtt_ms, theirs) in ROUND_TRIPS.into_iter().zip(means) { (pair(ours(scheme, rtt_ms).map(mean), theirs)) }
                @for (at, theirs) in PERCENTILES.into_iter().zip(percentiles) {
                    (pair(ours(scheme, 50.0).map(|outcome| outcome.at(at).value), theirs))
                }
            } }
        } }
    }
}
