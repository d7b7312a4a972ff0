//! The plots of one grid's workload, as SVG.

use std::ops::Range;

use itertools::Itertools;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::outcome::Outcome;
use crate::part::Plot;

/// Okabe and Ito's colours, which most colour-blind readers can tell apart.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(86, 180, 233),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(60, 60, 60),
    RGBColor(190, 180, 40),
];
/// The conditions that a plot is made for, as nearly as the grid has them.
const USUAL_RTT_MS: f64 = 50.0;
const USUAL_LOSS_PCT: f64 = 10.0;
const FONT: (&str, u32) = ("sans-serif", 17);
const WIDTH: usize = 600;
const CHART_HEIGHT: usize = 360;
const LEGEND_ROW: usize = 20;
/// Lines with more points than this are curves, and get no rings.
const MAX_RINGS: usize = 20;

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Series = (String, Vec<(f64, f64)>);

pub(super) fn all(outcomes: &[&Outcome]) -> anyhow::Result<Vec<Plot>> {
    let nearest = |wanted: f64, of: fn(&Outcome) -> f64| {
        let values = outcomes.iter().map(|outcome| of(outcome));
        values.min_by(|a, b| (a - wanted).abs().total_cmp(&(b - wanted).abs())).unwrap_or(wanted)
    };
    let rtt: fn(&Outcome) -> f64 = |outcome| outcome.cell.rtt_ms;
    let loss: fn(&Outcome) -> f64 = |outcome| outcome.cell.loss_pct;
    let (usual_rtt, usual_loss, min_loss) =
        (nearest(USUAL_RTT_MS, rtt), nearest(USUAL_LOSS_PCT, loss), nearest(0.0, loss));
    let select = |keep: &dyn Fn(&Outcome) -> bool| {
        outcomes.iter().copied().filter(|outcome| keep(outcome)).collect_vec()
    };
    let varies =
        |of: fn(&Outcome) -> f64| outcomes.iter().any(|outcome| of(outcome) != of(outcomes[0]));

    let mut plots = Vec::new();
    let mut add = |name: &str, title: &str, svg| {
        plots.push(Plot { name: name.into(), title: title.into(), svg })
    };
    if varies(rtt) {
        let members = select(&|outcome| loss(outcome) == min_loss);
        let title = format!("Median, with {min_loss} % loss");
        add(
            "round-trip",
            &title,
            lines(&title, ["round trip, ms", "ms"], against(&members, rtt, 50.0))?,
        );
    }
    for percentile in [50.0, 90.0, 99.0].into_iter().filter(|_| varies(loss)) {
        let members = select(&|outcome| rtt(outcome) == usual_rtt);
        let title = format!("P{percentile}, with a round trip of {usual_rtt} ms");
        add(
            &format!("loss-p{percentile}"),
            &title,
            lines(&title, ["loss, %", "ms"], against(&members, loss, percentile))?,
        );
    }
    let usual = select(&|outcome| (rtt(outcome), loss(outcome)) == (usual_rtt, usual_loss));
    let title = format!("Up to P99, at {usual_rtt} ms and {usual_loss} % loss");
    for members in usual.chunks(COLOURS.len()) {
        add(
            "cumulative",
            &title,
            lines(
                &title,
                ["ms", "% of connections"],
                members.iter().map(|outcome| cumulative(outcome)).collect(),
            )?,
        );
        add("violins", &title, violins(&title, members)?);
    }
    Ok(plots)
}

fn against(outcomes: &[&Outcome], x: fn(&Outcome) -> f64, percentile: f64) -> Vec<Series> {
    let series = outcomes.iter().map(|outcome| outcome.cell.series()).unique().map(|name| {
        let members = outcomes.iter().filter(|outcome| outcome.cell.series() == name);
        let points = members.map(|outcome| (x(outcome), outcome.at(percentile).value));
        let points =
            points.filter(|(_, y)| y.is_finite()).sorted_by(|a, b| a.0.total_cmp(&b.0)).collect();
        (name, points)
    });
    series.collect()
}

/// The times up to P99, which one slow connection cannot stretch.
fn body(outcome: &Outcome) -> &[f64] {
    let end = outcome.at(99.0).value;
    &outcome.sorted[..outcome.sorted.partition_point(|time| *time <= end && time.is_finite())]
}

fn cumulative(outcome: &Outcome) -> Series {
    let (times, count) = (body(outcome), outcome.sorted.len());
    let ranks = (0..times.len()).step_by(count.div_ceil(250)).chain(times.len().checked_sub(1));
    let points = ranks.map(|rank| (times[rank], 100.0 * (rank + 1) as f64 / count as f64));
    (outcome.cell.series(), points.collect())
}

fn extent(values: impl Iterator<Item = f64>) -> Range<f64> {
    0.0..1.05 * values.fold(0.01, f64::max)
}

fn plot(
    title: &str,
    [x_title, y_title]: [&str; 2],
    [x, y]: [Range<f64>; 2],
    names: &[String],
    draw: impl FnOnce(&mut Chart<'_, '_>) -> anyhow::Result<()>,
) -> anyhow::Result<String> {
    let entry_width = 30 + 8 * names.iter().map(String::len).max().unwrap_or(0);
    let columns = ((WIDTH - 20) / entry_width).max(1);
    let height = CHART_HEIGHT + LEGEND_ROW * names.len().div_ceil(columns) + 6;
    let mut svg = String::new();
    {
        let size = (WIDTH as u32, height as u32);
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        area.fill(&WHITE)?;
        let (above, legend) = area.split_vertically(CHART_HEIGHT as u32);
        for (at, (name, colour)) in names.iter().zip(COLOURS.into_iter().cycle()).enumerate() {
            let corner = (20 + at % columns * entry_width, at / columns * LEGEND_ROW);
            legend.draw(
                &(EmptyElement::at((corner.0 as i32, corner.1 as i32))
                    + Rectangle::new([(0, 2), (12, 13)], colour.filled())
                    + Text::new(name.clone(), (17, 2), FONT)),
            )?;
        }
        let mut chart = ChartBuilder::on(&above)
            .caption(title, ("sans-serif", 20))
            .margin(10)
            .x_label_area_size(42)
            .y_label_area_size(62)
            .build_cartesian_2d(x, y)?;
        let short = |number: &f64| ((number * 1e3).round() / 1e3).to_string();
        chart
            .configure_mesh()
            .x_labels(if x_title.is_empty() { 0 } else { 8 })
            .x_label_formatter(&short)
            .y_label_formatter(&short)
            .x_desc(x_title)
            .y_desc(y_title)
            .label_style(FONT)
            .bold_line_style(RGBColor(221, 225, 230))
            .max_light_lines(0)
            .draw()?;
        draw(&mut chart)?;
        area.present()?;
    }
    Ok(svg)
}

fn lines(title: &str, axes: [&str; 2], series: Vec<Series>) -> anyhow::Result<String> {
    let points = || series.iter().flat_map(|(_, points)| points);
    let ranges = [extent(points().map(|point| point.0)), extent(points().map(|point| point.1))];
    let names = series.iter().map(|(name, _)| name.clone()).collect_vec();
    plot(title, axes, ranges, &names, |chart| {
        for ((_, points), (colour, radius)) in
            series.iter().zip(COLOURS.into_iter().zip(2..).cycle())
        {
            let style = colour.stroke_width(2);
            chart.draw_series(LineSeries::new(points.iter().copied(), style))?;
            // Schemes often coincide, and rings of different sizes show each of them.
            if points.len() <= MAX_RINGS {
                chart
                    .draw_series(points.iter().map(|point| Circle::new(*point, radius, colour)))?;
            }
        }
        Ok(())
    })
}

fn violins(title: &str, outcomes: &[&Outcome]) -> anyhow::Result<String> {
    let height = extent(outcomes.iter().filter_map(|outcome| body(outcome).last().copied()));
    let bandwidth = height.end / 80.0;
    let width = 0.0..outcomes.len() as f64 + 0.1;
    let names = outcomes.iter().map(|outcome| outcome.cell.series()).collect_vec();
    plot(title, ["", "ms"], [width, height], &names, |chart| {
        for ((outcome, colour), place) in outcomes.iter().zip(COLOURS).zip(0u8..) {
            let times = body(outcome);
            let Some((&low, &high)) = times.first().zip(times.last()) else { continue };
            let kernel = |y: f64, time: &f64| (-0.5 * ((y - time) / bandwidth).powi(2)).exp();
            let heights = (0..=120).map(|step| {
                low - bandwidth + (high - low + 2.0 * bandwidth) * f64::from(step) / 120.0
            });
            // As a square root, so that a thin tail still shows beside a tall peak.
            let widths = heights
                .map(|y| (times.iter().map(|time| kernel(y, time)).sum::<f64>().sqrt(), y))
                .collect_vec();
            let scale = 0.45 / widths.iter().map(|(width, _)| *width).fold(0.0, f64::max);
            let side = |sign: f64| {
                widths
                    .iter()
                    .map(move |(width, y)| (f64::from(place) + 0.55 + sign * scale * width, *y))
            };
            let outline = side(1.0).chain(side(-1.0).rev()).collect_vec();
            chart.draw_series([Polygon::new(outline, colour.filled())])?;
        }
        Ok(())
    })
}
