//! A scripted connection, in the layouts that older releases of other stacks wrote.

use qlog_analysis::{Cause, Connection};
use serde_json::{Value, json};

use crate::dialects::gzip;
use crate::script::*;

/// Before qlog 0.3 the packet's type and size were elsewhere, and a stream's ID was `id`.
fn old_packet(data: &Value) -> Value {
    let frames = data["frames"].to_string().replace("stream_id", "id");
    json!({
        "packet_type": data["header"]["packet_type"],
        "header": { "packet_number": data["header"]["packet_number"], "packet_size": 600 },
        "frames": serde_json::from_str::<Value>(&frames).unwrap(),
    })
}

fn numbers_as_strings(value: Value) -> Value {
    match value {
        Value::Number(number) => number.to_string().into(),
        Value::Array(items) => items.into_iter().map(numbers_as_strings).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, value)| (key, numbers_as_strings(value))).collect()
        }
        other => other,
    }
}

fn is_paired(connection: &Connection) -> bool {
    connection.client_log.is_some() && connection.server_log.is_some()
}

/// Both sides are in one file, each with its own reference time.
#[test]
fn reads_aioquics_draft_01() {
    let script = Script::new(0, 30.0);
    let traces = [("client", 0.0), ("server", 50.0)].map(|(side, start)| {
        let events = script
            .events(side)
            .iter()
            .map(|(time, name, data)| json!([time - start, "transport", name, old_packet(data)]));
        numbers_as_strings(json!({
            "common_fields": { "ODCID": script.id, "reference_time": 1.5e12 + start },
            "event_fields": ["relative_time", "category", "event_type", "data"],
            "events": events.collect::<Vec<_>>(),
            "vantage_point": { "name": "aioquic", "type": side },
        }))
    });
    let log = json!({ "qlog_version": "draft-01", "traces": traces }).to_string();
    let connection = only(analysed([gzip(log.as_bytes())]));
    assert_eq!((connection.ttfb_ms, is_paired(&connection)), (Some(230.0), true));
    assert_eq!(causes(&connection), ANSWER);
}

/// Each side counts whole milliseconds from its own first event, and has no wall clock.
#[test]
fn reads_ngtcp2_0_12() {
    let script = Script::new(0, 30.0);
    let logs = [("client", 0.0), ("server", 50.0)].map(|(side, start)| {
        let mut records = script.records(side);
        records[0]["qlog_format"] = "JSON-SEQ".into();
        records[0]["trace"]["common_fields"] =
            json!({ "time_format": "relative", "reference_time": 0, "group_id": script.id });
        for event in &mut records[1..] {
            event["time"] = ((event["time"].as_f64().unwrap() - start) as u64).into();
        }
        sequence(records)
    });
    let connection = only(analysed(logs));
    assert_eq!((connection.ttfb_ms, is_paired(&connection)), (Some(230.0), true));
    assert_eq!(causes(&connection), ANSWER);
}

/// It observes from the network, and can label the response's packets as sent by the client.
#[test]
fn reads_pcap2qlogs_draft_01() {
    let script = Script::new(0, 30.0);
    for (response_event, ttfb_ms) in [("packet_received", Some(230.0)), ("packet_sent", None)] {
        let mut events = script.events("client").to_vec();
        events.last_mut().unwrap().1 = response_event;
        let events = events
            .iter()
            .map(|(time, name, data)| json!([time, "transport", name, "line", old_packet(data)]));
        let trace = numbers_as_strings(json!({
            "vantage_point": { "type": "network", "flow": "client" },
            "configuration": { "time_offset": 0, "time_units": "ms" },
            "common_fields": { "group_id": script.id, "reference_time": 1_500_000_000.25 },
            "event_fields": ["relative_time", "category", "event", "trigger", "data"],
            "events": events.collect::<Vec<_>>(),
        }));
        let log = json!({ "qlog_version": "draft-01", "traces": [trace] }).to_string();
        let connection = only(analysed([log]));
        assert_eq!((connection.ttfb_ms, is_paired(&connection)), (ttfb_ms, false));
    }
}

/// A server's log in microseconds, with no ID for the connection.
#[test]
fn reads_picoquics_draft_00() {
    let script = Script::new(0, 30.0);
    let events = script.events("server").iter().map(|(time, name, data)| {
        json!([(1e3 * (time - 50.0)) as u64, "transport", name, old_packet(data)])
    });
    let trace = json!({
        "vantage_point": { "type": "server" },
        "event_fields": ["relative_time", "category", "event", "data"],
        "configuration": { "time_units": "us" },
        "common_fields": { "reference_time": "7000" },
        "events": events.collect::<Vec<_>>(),
    });
    let log = json!({ "qlog_version": "draft-00", "traces": [trace] }).to_string();
    let connection = only(analysed([log]));
    assert_eq!((connection.ms_of(Cause::Propagation), connection.client_log), (200.0, None));
}
