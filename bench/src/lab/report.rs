//! The grids' share of report.html, and their summary for the results page.

use itertools::Itertools;
use maud::{Markup, PreEscaped, html};

use super::agreement::Agreement;
use super::outcome::{Outcome, PERCENTILES};
use super::{paper, plots, tables};
use crate::part::Part;
use crate::size::Size;
use crate::statistics::Estimate;
use crate::table::figure;

/// Of the first grid's plots.
const ON_THE_RESULTS_PAGE: [&str; 3] = ["round-trip", "loss-p90", "violins"];

pub(super) fn part(
    outcomes: &[Outcome],
    agreements: &[Agreement],
    seed: u64,
    size: Size,
) -> anyhow::Result<Part> {
    let (mut sections, mut first_plots) = (Vec::new(), None);
    let section = |outcome: &Outcome| (outcome.cell.grid, outcome.cell.workload);
    for members in outcomes.chunk_by(|a, b| section(a) == section(b)) {
        let members = members.iter().collect_vec();
        let (Outcome { cell, samples, .. }, plots) = (members[0], plots::all(&members)?);
        sections.push(html! {
            h2 { (cell.grid_name) ": " (cell.workload) }
            div.plots { @for plot in &plots { (PreEscaped(&plot.svg)) } }
            details open[members.len() <= 16] {
                summary { "Every cell, with " (samples.len()) " trials" } (cells(&members))
            }
        });
        first_plots.get_or_insert(plots);
    }
    let (losses, real) = (tables::where_hqrt_loses(outcomes), tables::real_sockets(agreements));
    let html = html! {
        p {
            "The grids give the time to the first byte in milliseconds, in virtual time with the measured CPU time "
            "charged to it, from seed " (seed) ". Intervals are 95\u{a0}%, and a failure counts as slower than any success."
        }
        (paper::beside_the_paper(outcomes))
        (losses.to_html())
        @for section in sections { (section) }
        (real.to_html())
    };
    let mut plots = first_plots.unwrap_or_default();
    plots.retain(|plot| ON_THE_RESULTS_PAGE.contains(&plot.name.as_str()));
    let summaries =
        [tables::first_byte(outcomes), tables::tail(outcomes, seed), tables::other_cells(outcomes)];
    let tables =
        summaries.into_iter().filter(|table| !table.is_empty()).chain([losses, real]).collect();
    Ok(Part { plots, html: html.into_string(), ..Part::of_tables(tables, size) })
}

fn estimate(Estimate { value, low, high }: Estimate) -> Markup {
    html! { (figure(value, 1)) " " small { "(" (figure(low, 1)) "–" (figure(high, 1)) ")" } }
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
