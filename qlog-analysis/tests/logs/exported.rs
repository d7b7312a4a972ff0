//! Exports are qlog 0.3, and say what their sources said.

use std::path::Path;

use qlog_analysis::{analyse, export};
use serde_json::Value;

use crate::dialects::old_draft;
use crate::script::*;

fn check(source: &Path) {
    let mut bytes = Vec::new();
    let exported = export([source], &mut bytes).unwrap();
    let document: Value = serde_json::from_slice(&bytes).unwrap();
    let traces = document["traces"].as_array().unwrap();
    assert_eq!((document["qlog_version"].as_str(), traces.len()), (Some("0.3"), exported.traces));

    for event in traces.iter().flat_map(|trace| trace["events"].as_array().unwrap()) {
        let name = event["name"].as_str().unwrap();
        assert!(
            event["time"].is_number() && !name.starts_with("quic:") && !name.starts_with("http3:"),
            "{event}"
        );
        if !name.ends_with("packet_sent") && !name.ends_with("packet_received") {
            continue;
        }
        // Another implementation's types for qlog 0.3 take what qvis draws from.
        let data = &event["data"];
        serde_json::from_value::<qlog_0_3::events::quic::PacketType>(
            data["header"]["packet_type"].clone(),
        )
        .unwrap();
        for frame in data["frames"].as_array().into_iter().flatten() {
            if ["stream", "crypto", "ack"].contains(&frame["frame_type"].as_str().unwrap()) {
                serde_json::from_value::<qlog_0_3::events::quic::QuicFrame>(frame.clone()).unwrap();
            }
        }
    }

    let answers = |path: &Path| {
        analyse([path]).connections.iter().map(|one| (causes(one), one.ttlb_ms)).collect::<Vec<_>>()
    };
    assert!(!answers(source).is_empty());
    assert_eq!(answers(folder([bytes]).path()), answers(source), "{}", source.display());
}

#[test]
fn an_old_draft_is_brought_up() {
    let script = Script::new(0, 30.0);
    check(folder(["client", "server"].map(|side| old_draft(&script, side))).path());
}

#[test]
fn each_stacks_dialect_is_brought_down() {
    for name in ["quic-go", "aioquic", "ngtcp2", "quinn"] {
        check(&recorded(name));
    }
}
