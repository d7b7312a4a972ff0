//! The sequence diagram: time runs down, between the client on the left and the server on the right.

use maud::{Markup, html};

use super::drawing::{Arrow, Delivery, Drawing};
use crate::cause::{Cause, Side};
use crate::time::{self, Micros, to_ms};

const WIDTH: f64 = 960.0;
const LIFELINES: [f64; 2] = [330.0, 650.0];
const TOP: f64 = 40.0;
const LINE_HEIGHT: f64 = 15.0;

struct Scale {
    end: Micros,
    height: f64,
}

impl Scale {
    fn y(&self, time: Micros) -> f64 {
        (TOP + self.height * time.max(0) as f64 / self.end as f64).round()
    }
}

pub(super) fn diagram(drawing: &Drawing) -> Markup {
    let scale =
        Scale { end: drawing.end, height: (LINE_HEIGHT * drawing.arrows.len() as f64).max(300.0) };
    let labels = [Side::Client, Side::Server].map(|side| labels(drawing, side, &scale));
    let lowest = labels.iter().flatten().map(|label| label.y).fold(scale.y(drawing.end), f64::max);
    let is_drawn = |cause: &&Cause| {
        drawing.sides.iter().flat_map(|side| &side.blocked).any(|span| span.cause == **cause)
    };
    html! {
        div.scroll { svg.sequence viewBox=(format!("0 0 {WIDTH} {}", lowest + 20.0)) role="img" aria-label="Packets between the client and the server" {
            @for ((side, x), labels) in [Side::Client, Side::Server].into_iter().zip(LIFELINES).zip(labels) {
                @let lifeline = &drawing.sides[side as usize];
                @let (outward, anchor) = if side == Side::Client { (-1.0, "end") } else { (1.0, "start") };
                text.head x=(x) y="20" text-anchor="middle" { (side) @if !lifeline.is_logged { " (inferred)" } }
                line.lifeline x1=(x) x2=(x) y1=(TOP - 8.0) y2=(lowest + 12.0) {}
                @for span in &lifeline.blocked {
                    @let (top, bottom) = (scale.y(span.start), scale.y(span.end));
                    rect class={ "blocked " (span.cause) } x=(x - 5.0) y=(top) width="10" height=((bottom - top).max(1.0)) {
                        title { (span.cause) (format!(", {:.1} ms", to_ms(span.end - span.start))) }
                    }
                }
                @for time in &lifeline.timeouts { circle.timeout cx=(x) cy=(scale.y(*time)) r="5" {} }
                @for label in labels {
                    line.leader x1=(x + 7.0 * outward) y1=(scale.y(label.time)) x2=(x + 24.0 * outward) y2=(label.y) {}
                    text class=(label.class) x=(x + 28.0 * outward) y=(label.y + 4.0) text-anchor=(anchor) {
                        (format!("{:.1} ms: {}", to_ms(label.time), label.text))
                    }
                }
            }
            @for one in &drawing.arrows { (arrow(one, drawing, &scale)) }
        } }
        p.legend {
            span { span.lost { "✕" } " lost or unreadable" }
            span { "dashed: no log shows its arrival" }
            @for cause in Cause::ALL.iter().filter(is_drawn) { span { (swatch(*cause)) } }
            @if drawing.is_partial { span { "Later packets are left out." } }
        }
    }
}

fn arrow(arrow: &Arrow, drawing: &Drawing, scale: &Scale) -> Markup {
    let (from, to) = (LIFELINES[arrow.from as usize], LIFELINES[arrow.from.peer() as usize]);
    let usual = arrow.sent + drawing.connection.rtt_ms.and_then(time::from_ms).unwrap_or(0) / 2;
    let (arrival, reach, class) = match arrow.delivery {
        Delivery::Read(time) => (time, 1.0, "packet"),
        Delivery::Unknown => (usual, 1.0, "packet unknown"),
        Delivery::Lost => (usual, 0.6, "packet lost"),
    };
    // One that is still on its way at the end stops short.
    let reach =
        f64::min(reach, (drawing.end - arrow.sent) as f64 / (arrival - arrow.sent).max(1) as f64)
            .max(0.0);
    let start = scale.y(arrow.sent);
    let (x, y) = (
        (from + (to - from) * reach).round(),
        (start + (scale.y(arrival) - start) * reach).round(),
    );
    html! {
        g class={ (class) " from-" (arrow.from) } {
            line x1=(from) y1=(start) x2=(x) y2=(y) {}
            @if arrow.delivery == Delivery::Lost {
                path d=(format!("M{} {}l10 10m0 -10l-10 10", x - 5.0, y - 5.0)) {}
            } @else if x == to {
                circle cx=(x) cy=(y) r="2.5" {}
            }
        }
    }
}

struct Label {
    time: Micros,
    y: f64,
    text: String,
    class: &'static str,
}

/// In order of time, each pushed down until it is clear of the one before.
fn labels(drawing: &Drawing, side: Side, scale: &Scale) -> Vec<Label> {
    let label = |time, text: String, class| Label { time, y: scale.y(time), text, class };
    let mut timeouts = drawing.sides[side as usize].timeouts.clone();
    timeouts.dedup_by_key(|time| scale.y(*time));
    let mut labels: Vec<_> =
        timeouts.into_iter().map(|time| label(time, "probe timeout".into(), "lost")).collect();
    if side == Side::Client {
        let first_byte =
            drawing.connection.ttfb_ms.and_then(time::from_ms).filter(|time| *time <= drawing.end);
        labels.extend(first_byte.map(|time| label(time, "first byte".into(), "head")));
    }
    labels.extend(drawing.arrows.iter().filter(|arrow| arrow.from == side).map(|arrow| {
        let named = arrow.contents.iter().filter(|what| {
            arrow.contents.len() == 1 || !["ACK", "1RTT", "0RTT", "initial"].contains(what)
        });
        let named: Vec<_> = named.copied().collect();
        let mut text = if named.is_empty() { arrow.contents.join(", ") } else { named.join(", ") };
        if arrow.packets > 1 {
            text += &format!(" ×{}", arrow.packets);
        }
        label(arrow.sent, text, if arrow.delivery == Delivery::Lost { "lost" } else { "note" })
    }));
    labels.sort_by_key(|label| label.time);
    let mut free = 0.0;
    for label in &mut labels {
        label.y = label.y.max(free);
        free = label.y + LINE_HEIGHT;
    }
    labels
}

pub(super) fn swatch(cause: Cause) -> Markup {
    html! { span class={ "swatch " (cause) } {} (cause) }
}
