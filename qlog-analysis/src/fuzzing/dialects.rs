//! One short connection in each form that the reader knows.

use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use super::gzip;

const HEADER: &str = r#""vantage_point":{"type":"client","name":"a"},"common_fields":
{"group_id":"<script>\u001b","time_format":"relative","reference_time":1800000000000}"#;

const EVENTS: [&str; 5] = [
    r#"{"time":0,"name":"transport:packet_sent","data":{"header":{"packet_type":"0RTT",
"packet_number":0,"dcid":"0a"},"raw":{"length":900},"frames":[{"frame_type":"stream",
"stream_id":0,"offset":0,"length":40,"fin":true}]}}"#,
    r#"{"time":1.5,"name":"hqrt:handshake","data":{"handshake":"resumed","group":"<script>"}}"#,
    r#"{"time":2,"name":"recovery:metrics_updated","data":{"min_rtt":50,"bytes_in_flight":900}}"#,
    r#"{"time":3,"name":"quic:parameters_set","data":{"initiator":"local",
"original_destination_connection_id":"0a"}}"#,
    r#"{"time":80,"name":"quic:packet_received","data":{"header":{"packet_type":"1RTT",
"packet_number":0},"frames":[{"frame_type":"ack","acked_ranges":[[0,0]]},{"frame_type":"stream",
"stream_id":0,"offset":0,"raw":{"length":500},"fin":true}]}}"#,
];

const FIRST_DRAFT: &str = r#"{"qlog_version":"draft-00","traces":[{"vantage_point":
{"type":"NETWORK","flow":"CLIENT"},"events":[["TRANSPORT","PACKET_SENT","0",{"packet_type":"0RTT",
"header":{"packet_number":"0","packet_size":600},"frames":[{"frame_type":"STREAM","id":"0",
"length":"9"}]}],["TRANSPORT","PACKET_RECEIVED","80000",{"packet_type":"1RTT","frames":
[{"frame_type":"STREAM","id":"0","length":"9"}]}]],"configuration":{"time_units":"us"},
"common_fields":{"reference_time":{"wall_clock_time":"2027-01-15T08:00:00Z"}},
"event_fields":["CATEGORY","EVENT_TYPE","delta_time","DATA"]}]}"#;

const NETLOG_EVENTS: [(&str, &str); 11] = [
    ("", r#""connection_id":"0a""#),
    ("_CRYPTO_FRAME_SENT", r#""offset":0,"data_length":300"#),
    ("_PACKET_SENT", r#""encryption_level":"ENCRYPTION_INITIAL","packet_number":1,"size":1200"#),
    ("_COALESCED_PACKET_SENT", r#""info":"ENCRYPTION_INITIAL""#),
    ("_STREAM_FRAME_COALESCED", r#""stream_id":0,"offset":0,"length":40,"fin":true"#),
    ("_PACKET_SENT", r#""transmission_type":"PTO_RETRANSMISSION","packet_number":2"#),
    ("_PACKET_RECEIVED", r#""size":600"#),
    ("_UNAUTHENTICATED_PACKET_HEADER_RECEIVED", r#""packet_number":1"#),
    ("_ACK_FRAME_RECEIVED", r#""largest_observed":3,"smallest_observed":1,"missing_packets":[2]"#),
    ("_WINDOW_UPDATE_FRAME_RECEIVED", r#""stream_id":0,"byte_offset":9"#),
    ("_STREAM_FRAME_RECEIVED", r#""stream_id":0,"offset":0,"length":500,"fin":true"#),
];

fn netlog() -> String {
    let number = |name| NETLOG_EVENTS.iter().position(|(other, _)| *other == name).unwrap();
    let names = NETLOG_EVENTS.map(|(name, _)| format!(r#""QUIC_SESSION{name}":{}"#, number(name)));
    let events = (0..).zip(NETLOG_EVENTS).map(|(time, (name, params))| {
        let kind = number(name);
        format!(r#"{{"time":"{time}0","type":{kind},"source":{{"id":1}},"params":{{{params}}}}}"#)
    });
    let (names, events) = (names.join(","), events.collect::<Vec<_>>().join(",\n"));
    let constants = format!(r#"{{"timeTickOffset":"1800000000000","logEventTypes":{{{names}}}}}"#);
    format!(r#"{{"constants":{constants},"events":[{events}]}}"#)
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let header = format!(r#"{{"qlog_version":"0.3","trace":{{{HEADER}}}}}"#);
    let records = [&header[..]].into_iter().chain(EVENTS);
    let sequence: String =
        records.flat_map(|record| ["\x1e".into(), record.replace('\n', ""), "\n".into()]).collect();
    let events = EVENTS.join(",");
    let document = format!(r#"{{"file_schema":"a","traces":[{{"events":[{events}],{HEADER}}}]}}"#);
    vec![
        gzip(sequence.as_bytes()),
        compress_to_vec(sequence.as_bytes(), CompressionLevel::Fastest),
        format!("\u{feff}{FIRST_DRAFT}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        sequence.replace('\x1e', "").into(),
        sequence.into(),
        document.into(),
        FIRST_DRAFT.into(),
        netlog().into(),
    ]
}
