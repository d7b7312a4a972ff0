//! Writes well-formed logs from a few bytes for each event, so that changes reach the analysis and
//! do not stop at the JSON.

use fuzz_harness::Input;
use serde_json::{Value, json};

const PACKET_TYPES: [&str; 6] = ["initial", "handshake", "1RTT", "0RTT", "retry", "unknown"];
const REASONS: [&str; 5] =
    ["amplification_protection", "congestion_control", "pacing", "stream_flow_control", "other"];

/// Mostly small, so that numbers meet. The last few bytes stand for the extremes.
fn number(script: &mut Input) -> u64 {
    let extremes = [u32::MAX.into(), 9_000_000_000_000, (1 << 62) - 1, u64::MAX];
    let byte = script.byte();
    byte.checked_sub(252).map_or(byte.into(), |index| extremes[usize::from(index)])
}

fn frame(script: &mut Input) -> Value {
    let (kind, a, b) = (script.byte(), number(script), number(script));
    match kind % 5 {
        0 => json!({ "frame_type": "crypto", "offset": a, "length": b }),
        1 => json!({ "frame_type": "ack", "acked_ranges": [[a, b]] }),
        2 => {
            let (id, fin) = (kind / 10 % 5, kind / 5 % 2 == 1);
            json!({ "frame_type": "stream", "stream_id": id, "offset": a, "length": b, "fin": fin })
        }
        3 => json!({ "frame_type": "max_data" }),
        _ => json!({ "frame_type": "data_blocked" }),
    }
}

fn packet(script: &mut Input) -> Value {
    let (kind, number, shape) = (script.pick(&PACKET_TYPES), number(script), script.byte());
    let frames: Vec<_> = (0..shape % 4).map(|_| frame(script)).collect();
    let id = if shape < 128 { "0a0a0a0a0a0a0a0a" } else { "0b" };
    let header = json!({ "packet_type": kind, "packet_number": number, "dcid": id });
    json!({ "header": header, "raw": { "length": 1200 >> (shape / 4 % 8) }, "frames": frames })
}

fn other_event(kind: u8, script: &mut Input) -> (&'static str, Value) {
    match kind {
        1 => ("recovery:packet_lost", packet(script)),
        2 => ("transport:packet_dropped", packet(script)),
        3 => {
            let names =
                ["min_rtt", "latest_rtt", "smoothed_rtt", "cwnd", "bytes_in_flight", "pto_count"];
            ("recovery:metrics_updated", json!({ script.pick(&names): number(script) }))
        }
        4 => {
            ("recovery:loss_timer_updated", json!({ "event_type": "expired", "timer_type": "pto" }))
        }
        5 => {
            let (new, reason) = (script.pick(&["blocked", "unblocked"]), script.pick(&REASONS));
            ("quic:connection_data_blocked_updated", json!({ "new": new, "reason": reason }))
        }
        6 => {
            ("http3:frame_created", json!({ "stream_id": 0, "frame": { "frame_type": "headers" } }))
        }
        7 => {
            ("hqrt:flight_repeated", json!({ "trigger": script.pick(&["probe_timeout", "other"]) }))
        }
        8 => ("hqrt:tls_cpu", json!({ "duration": number(script) })),
        _ => {
            let (kind, early_data) =
                (script.pick(&["full", "resumed"]), script.pick(&["accepted", "refused"]));
            ("hqrt:handshake", json!({ "handshake": kind, "early_data": early_data }))
        }
    }
}

/// The client's log, the server's, or both.
pub(super) fn logs(mut script: Input) -> Vec<String> {
    let sides = script.pick(&[[true, true], [true, false], [false, true]]);
    let mut logs = ["client", "server"].map(|side| {
        let common = json!({ "group_id": "0a0a0a0a0a0a0a0a", "reference_time": 1.8e12 });
        let trace = json!({ "vantage_point": { "type": side }, "common_fields": common });
        format!("\x1e{}\n", json!({ "qlog_version": "0.3", "trace": trace }))
    });
    let mut log = |side: usize, time: f64, name: &str, data: &Value| {
        logs[side] += &format!("\x1e{}\n", json!({ "time": time, "name": name, "data": data }));
    };
    let mut time = 0.0;
    while !script.is_empty() {
        let step = script.byte();
        let (side, kind) = (usize::from(step & 1), step / 2 % 10);
        time += number(&mut script) as f64 * if step < 240 { 1.0 } else { -1.0 };
        if kind > 0 {
            let (name, data) = other_event(kind, &mut script);
            log(side, time, name, &data);
            continue;
        }
        let (delay, packet) = (number(&mut script), packet(&mut script));
        log(side, time, "transport:packet_sent", &packet);
        // Otherwise it is lost.
        if delay > 0 {
            log(1 - side, time + delay as f64, "transport:packet_received", &packet);
        }
    }
    logs.into_iter().zip(sides).filter_map(|(log, is_kept)| is_kept.then_some(log)).collect()
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    // The side, the wait, the delay, the type, the number, the count of frames, and the frames.
    let hello: &[u8] = &[0, 0, 50, 0, 0, 1, 0, 0, 200];
    let flight: &[u8] = &[1, 50, 50, 0, 0, 2, 1, 0, 0, 0, 0, 90, 1, 0, 50, 1, 0, 1, 0, 0, 240];
    let finished: &[u8] = &[0, 50, 50, 1, 0, 2, 1, 0, 0, 0, 0, 36];
    let request: &[u8] = &[0, 0, 50, 2, 0, 1, 7, 0, 40];
    let early_request: &[u8] = &[0, 0, 50, 3, 0, 1, 7, 0, 40, 18, 0, 1, 0];
    let lost_start: &[u8] = &[1, 80, 0, 2, 0, 2, 1, 0, 0, 2, 0, 100, 9, 200, 3, 0, 2, 0, 0];
    let response: &[u8] = &[1, 80, 50, 2, 1, 2, 1, 0, 0, 2, 0, 100];
    let held_end: &[u8] = &[11, 0, 0, 1, 7, 0, 0, 100, 11, 90, 1, 1, 1, 0, 50, 2, 2, 1, 7, 100, 9];
    let scripts = [
        [hello, flight, finished, request, response, held_end].concat(),
        [hello, early_request, flight, finished, lost_start, response, held_end].concat(),
    ];
    (0..3)
        .flat_map(|sides| scripts.iter().map(move |script| [&[sides], &script[..]].concat()))
        .collect()
}
