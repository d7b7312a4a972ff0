//! The same connection gives the same answer however it is written.

use std::io::Write;

use qlog_analysis::limits::KEPT_PACKETS;
use qlog_analysis::{Cause, Evidence};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

use crate::script::*;

pub(crate) fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn zstd(text: &[u8]) -> Vec<u8> {
    compress_to_vec(text, CompressionLevel::Fastest)
}

/// As aioquic writes it: the trace says whose it is only after its events.
pub(crate) fn document(script: &Script, side: &str) -> String {
    let events = script.events(side).iter().map(|(time, name, data)| {
        let mut data = data.clone();
        for frame in data["frames"].as_array_mut().unwrap() {
            frame["raw"] =
                json!({ "length": frame.as_object_mut().unwrap().shift_remove("length") });
        }
        json!({ "data": data, "name": format!("quic:{name}"), "time": 1.8e12 + time })
    });
    let trace = json!({
        "common_fields": { "ODCID": script.id },
        "events": events.collect::<Vec<_>>(),
        "vantage_point": { "type": side },
    });
    format!(
        "{:#}",
        json!({ "file_schema": "urn:ietf:params:qlog:file:contained", "traces": [trace] })
    )
}

fn in_strings(value: &Value) -> Value {
    match value {
        Value::Number(number) => number.to_string().into(),
        Value::String(word) => word.to_uppercase().into(),
        Value::Array(items) => items.iter().map(in_strings).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, value)| (key, in_strings(value))).collect()
        }
        _ => value.clone(),
    }
}

/// Draft 00: arrays, delta times in microseconds, capitals, and the columns named last.
pub(crate) fn old_draft(script: &Script, side: &str) -> String {
    let mut last = 0.0;
    let events = script.events(side).iter().map(|(time, name, data)| {
        let header = json!({ "packet_number": data["header"]["packet_number"], "packet_size": 600 });
        let data = json!({ "packet_type": data["header"]["packet_type"], "header": header, "frames": data["frames"] });
        let delta = 1e3 * (time - std::mem::replace(&mut last, *time));
        in_strings(&json!(["transport", name, delta, "line", data]))
    });
    let trace = json!({
        "vantage_point": { "type": "NETWORK", "flow": side.to_uppercase() },
        "events": events.collect::<Vec<_>>(),
        "configuration": { "time_units": "us" },
        "common_fields": { "group_id": script.id.to_uppercase() },
        "event_fields": ["CATEGORY", "EVENT_TYPE", "delta_time", "TRIGGER", "DATA"],
    });
    json!({ "qlog_version": "draft-00", "traces": [trace] }).to_string()
}

fn forms(script: &Script, side: &str) -> Vec<(&'static str, Vec<u8>)> {
    let log = script.log(side);
    let (head, tail) = log.as_bytes().split_at(log.len() / 2);
    let mut backwards = script.records(side);
    backwards[1..].reverse();
    let utf16 = format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let skippable = [0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 7].to_vec();
    vec![
        ("JSON-SEQ", log.clone().into()),
        ("a document", document(script, side).into()),
        ("an old draft", old_draft(script, side).into()),
        ("lines", log.replace('\x1e', "").into()),
        ("a BOM and CRLF", format!("\u{feff}{}", log.replace('\n', "\r\n")).into()),
        ("UTF-16", utf16),
        ("gzip in two parts", [gzip(head), gzip(tail)].concat()),
        ("zstd in three frames", [skippable, zstd(head), zstd(tail)].concat()),
        ("out of order", sequence(backwards).into()),
        ("no vantage point", log.replace("vantage_point", "other").into()),
        ("odd fields", log.replace(r#""raw":"#, r#""type":[{}],"new":{"a":null},"raw":"#).into()),
    ]
}

#[test]
fn every_form_reads_alone_and_pairs_with_every_other() {
    let script = Script::new(0, 30.0);
    for (name, client) in forms(&script, "client") {
        assert_eq!(causes(&only(analysed([&client]))), ANSWER, "{name}");
        for (other, server) in forms(&script, "server") {
            let connection = only(analysed([&server, &client]));
            assert_eq!(causes(&connection), ANSWER, "{name} with {other}");
            assert_eq!(connection.causes[0].evidence, Evidence::Measured);
        }
    }
}

#[test]
fn one_side_alone_gives_the_same_answer_as_an_inference() {
    for side in ["client", "server"] {
        let connection = only(analysed([Script::new(0, 30.0).log(side)]));
        assert_eq!(causes(&connection), ANSWER);
        assert_eq!(connection.causes[0].evidence, Evidence::Inferred);
        assert_eq!((connection.rtt_ms, connection.clock_offset_ms), (Some(100.0), None));
        assert_eq!(
            connection.handshake.to_string(),
            "full handshake, X25519, early data not-offered (inferred)"
        );
    }
}

#[test]
fn finds_the_clock_offset() {
    for offset in [0.0, 12.5, -86_400_000.0] {
        let mut script = Script::new(0, 30.0);
        script.server.iter_mut().for_each(|(time, ..)| *time += offset);
        let connection = only(analysed([script.log("client"), script.log("server")]));
        assert_eq!(
            (causes(&connection), connection.clock_offset_ms),
            (ANSWER.into(), Some(offset))
        );
    }
}

#[test]
fn a_slow_packet_is_queueing_and_a_wait_with_no_event_is_unexplained() {
    let mut script = Script::new(0, 30.0);
    script.client.last_mut().unwrap().0 += 7.0;
    let connection = only(analysed([script.log("client"), script.log("server")]));
    assert_eq!(connection.ms_of(Cause::Queueing), 7.0);

    // The client sits on its Finished.
    let mut script = Script::new(0, 30.0);
    for events in [&mut script.client, &mut script.server] {
        events[3..].iter_mut().for_each(|(time, ..)| *time += 20.0);
    }
    let mut early_ack = script.client[3].clone();
    early_ack.2 =
        json!({ "header": { "packet_type": "initial", "packet_number": 1 }, "frames": [ack(0)] });
    script.client.push((100.0, early_ack.1, early_ack.2));
    let connection = only(analysed([script.log("client"), script.log("server")]));
    assert_eq!(causes(&connection), [ANSWER[0], ANSWER[1], (Cause::Unexplained, 20.0)]);
}

#[test]
fn a_response_counts_only_on_a_request_stream_and_from_its_start() {
    let mut script = Script::up_to_request(0);
    let mut control = stream(0, 9, false);
    control["stream_id"] = 3.into();
    script.send(false, 150.0, "1RTT", 1, json!([control]));
    script.send(false, 160.0, "1RTT", 3, json!([stream(500, 500, true)]));
    let connection = only(analysed([script.log("client")]));
    assert_eq!((connection.ttfb_ms, connection.causes.len()), (None, 0));
    assert_eq!(connection.advice, "The log shows no response on a request stream.");

    script.send(false, 260.0, "1RTT", 4, json!([stream(0, 500, false)]));
    let connection = only(analysed([script.log("client")]));
    assert_eq!((connection.ttfb_ms, connection.ms_of(Cause::LossDetection)), (Some(310.0), 100.0));
}

#[test]
fn connections_that_share_a_file_are_told_apart() {
    let scripts = [Script::new(1, 10.0), Script::new(2, 20.0)];
    let mut mixed = Vec::new();
    for script in &scripts {
        for mut event in script.records("client").split_off(1) {
            event["group_id"] = script.id.as_str().into();
            mixed.push(event);
        }
    }
    mixed.sort_by_key(|event| event["time"].as_f64().unwrap() as u64);
    let clients =
        sequence([json!({ "qlog_version": "0.3", "trace": {} })].into_iter().chain(mixed));
    let servers = scripts[1].log("server") + &scripts[0].log("server");
    let analysis = analysed([clients, servers]);
    let found = analysis
        .connections
        .iter()
        .map(|one| (one.ms_of(Cause::Application), one.server_log.is_some()));
    assert_eq!(found.collect::<Vec<_>>(), [(10.0, true), (20.0, true)]);
}

#[test]
fn a_transfer_longer_than_what_is_kept_still_has_both_its_ends() {
    let (mut script, packets) = (Script::up_to_request(0), 3 * KEPT_PACKETS as u64);
    for number in 0..packets {
        let frames = json!([stream(500 * number, 500, number + 1 == packets)]);
        script.send(false, 180.0 + number as f64, "1RTT", number + 1, frames);
    }
    let logs = [script.log("client"), script.log("server")];
    for logs in [&logs[..], &logs[..1], &logs[1..]] {
        let connection = only(analysed(logs));
        assert_eq!(causes(&connection), ANSWER);
        assert_eq!(connection.ttlb_ms, Some(229.0 + packets as f64));
        assert_eq!(connection.response_bytes, Some(500 * packets));
    }
}

#[test]
fn an_upload_longer_than_what_is_kept_is_the_clients_time() {
    let (mut script, packets) = (Script::up_to_request(0), 2 * KEPT_PACKETS as u64 + 1000);
    [&mut script.client, &mut script.server].into_iter().for_each(|events| events.truncate(4));
    for number in 0..packets {
        script.send(
            true,
            100.0 + number as f64,
            "1RTT",
            number,
            json!([stream(500 * number, 500, number + 1 == packets)]),
        );
    }
    script.send(false, 179.0 + packets as f64, "1RTT", 0, json!([stream(0, 500, true)]));
    let connection = only(analysed([script.log("client"), script.log("server")]));
    assert_eq!(connection.ms_of(Cause::Application), 30.0);
}

#[test]
fn packets_that_were_not_kept_are_not_taken_for_lost() {
    let (mut script, others) = (Script::up_to_request(0), KEPT_PACKETS as u64 + 1000);
    script.send(false, 180.0, "1RTT", 1, json!([stream(0, 500, false)]));
    for number in 0..others {
        let mut other = stream(500 * number, 500, false);
        other["stream_id"] = 4.into();
        script.send(false, 181.0 + number as f64, "1RTT", number + 2, json!([other]));
    }
    script.send(false, 181.0 + others as f64, "1RTT", others + 2, json!([stream(500, 500, true)]));
    let causes = only(analysed([script.log("client")])).last_byte_causes;
    assert!(!causes.iter().any(|share| share.cause == Cause::ProbeTimeout), "{causes:?}");
}

#[test]
fn packet_numbers_are_not_needed() {
    let logs = ["client", "server"]
        .map(|side| Script::new(0, 30.0).log(side).replace("packet_number", "other"));
    assert_eq!(
        [&logs[..], &logs[..1], &logs[1..]].map(|logs| causes(&only(analysed(logs)))),
        [ANSWER; 3]
    );
}

#[test]
fn a_client_that_is_never_answered_has_no_round_trip() {
    let guess =
        json!({ "time": 0, "name": "recovery:metrics_updated", "data": { "min_rtt": 333 } });
    let log = sequence(Script::new(0, 0.0).records("client").into_iter().take(2).chain([guess]));
    let connection = only(analysed([log]));
    assert_eq!((connection.rtt_ms, &connection.advice[..24]), (None, "The client heard nothing"));
}
