//! report.html, which needs no network.

mod claims;
mod plots;

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::agreement::{self, Agreement};
use super::outcome::{Estimate, Outcome, PERCENTILES};
use super::plan::Plan;
use super::studies::Table;

const STYLE: &str = "body{max-width:75rem;margin:auto;padding:1rem;font:15px/1.45 system-ui,sans-serif;\
    color:#1b1f24;background:#fff}table{border-collapse:collapse;font-variant-numeric:tabular-nums}\
    td,th{padding:.15rem .6rem;text-align:right;white-space:nowrap;border-bottom:1px solid #dde1e6}\
    .text{text-align:left}small{color:#57606a}summary{cursor:pointer}.scroll{overflow-x:auto}\
    .plots{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(100%,28rem),1fr));gap:1rem}\
    svg{width:100%;height:auto}";

pub(super) fn page(
    plan: &Plan,
    outcomes: &[Outcome],
    agreements: &[Agreement],
    tables: &[Table],
) -> anyhow::Result<String> {
    let mut sections = Vec::new();
    for (index, grid) in plan.grids.iter().enumerate() {
        let members: Vec<_> =
            outcomes.iter().filter(|outcome| outcome.cell.grid == index).collect();
        let name =
            if grid.name.is_empty() { format!("Grid {}", index + 1) } else { grid.name.clone() };
        for workload in members.iter().map(|outcome| outcome.cell.workload).dedup() {
            let members: Vec<_> = members
                .iter()
                .copied()
                .filter(|outcome| outcome.cell.workload == workload)
                .collect();
            sections.push(html! {
                h2 { (name) ": " (workload) }
                div.plots { @for svg in plots::all(&members)? { (PreEscaped(svg)) } }
                details open[members.len() <= 16] { summary { "Every cell" } (cells(&members)) }
            });
        }
    }
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "quic-hqrt over lossy links" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "quic-hqrt over lossy links" }
                p {
                    "Time to the first byte in milliseconds, in virtual time with the measured CPU time "
                    "charged to it. Each cell has " (plan.trials) " trials, from seed " (plan.seed) ". Intervals "
                    "are 95\u{a0}%, and a failure counts as slower than any success."
                }
                p { (provenance()) }
                (claims::beside_the_paper(outcomes))
                (claims::where_hqrt_loses(plan, outcomes))
                @for section in sections { (section) }
                (real_sockets(agreements))
                @for table in tables { (table.to_html()) }
            }
        }
    };
    Ok(page.into_string())
}

fn provenance() -> String {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let lock = include_str!("../../../../Cargo.lock");
    let version = |name: &str| {
        let entry = lock.split_once(&format!("name = \"{name}\"\nversion = \""));
        format!(
            "{name} {}",
            entry.and_then(|(_, rest)| rest.split('"').next()).unwrap_or("unknown")
        )
    };
    format!(
        "{}. {} build on {} {}, with {cores} cores of {}.",
        ["quic-hqrt", "quiche", "boring-sys", "oqs-sys", "tokio"].map(version).join(", "),
        if cfg!(debug_assertions) { "A debug" } else { "A release" },
        std::env::consts::OS,
        std::env::consts::ARCH,
        model.unwrap_or("an unknown processor"),
    )
}

fn ms(time: f64) -> String {
    if time.is_finite() { format!("{time:.1}") } else { "failed".into() }
}

fn estimate(Estimate { value, low, high }: Estimate) -> Markup {
    html! { (ms(value)) " " small { "(" (ms(low)) "–" (ms(high)) ")" } }
}

fn cells(outcomes: &[&Outcome]) -> Markup {
    html! {
        div.scroll { table {
            tr {
                th.text { "Scheme" } th { "Round trip" } th { "Loss %" }
                @for percentile in PERCENTILES { th { "P" (percentile) } }
                th { "Last byte, P50" } th { "P99" } th { "Failed" } th { "Bytes" } th { "Datagrams" } th.text { "The slowest 1 %" }
            }
            @for outcome in outcomes {
                @let causes = outcome.tail.iter().filter(|(_, share)| *share >= 1.0);
                tr {
                    td.text { (outcome.cell.series()) } td { (outcome.cell.rtt_ms) } td { (outcome.cell.loss_pct) }
                    @for percentile in PERCENTILES { td { (estimate(outcome.at(percentile))) } }
                    @for percentile in [50.0, 99.0] { td { (estimate(outcome.last_byte_at(percentile))) } }
                    td { (outcome.failures()) }
                    td { (outcome.mean(|sample| sample.bytes).round()) }
                    td { (format!("{:.1}", outcome.mean(|sample| sample.datagrams))) }
                    td.text { (causes.map(|(cause, share)| format!("{cause} {share:.0} %")).join(", ")) }
                }
            }
        } }
    }
}

fn real_sockets(agreements: &[Agreement]) -> Markup {
    html! {
        h2 { "Over real sockets" }
        @if agreements.is_empty() {
            p { "The plan has no real cells, so this run's virtual time is not checked." }
        } @else {
            p {
                "Medians of up to " (agreement::TRIALS) " trials with the same seeds, on loopback. They agree within "
                (agreement::SLACK_MS) " ms or " (100.0 * agreement::SLACK_SHARE) " %."
            }
            div.scroll { table {
                tr { th.text { "Cell" } th { "Virtual" } th { "Real" } th { "Difference" } th { "Agrees" } }
                @for one in agreements { tr {
                    td.text { (one.cell) } td { (ms(one.virtual_ms)) } td { (ms(one.real_ms)) }
                    td { (format!("{:+.1}", one.difference_ms)) } td { @if one.holds() { "yes" } @else { b { "no" } } }
                } }
            } }
        }
    }
}
