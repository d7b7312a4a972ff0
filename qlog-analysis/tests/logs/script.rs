//! One connection as events, for tests to write out in any dialect.

use std::path::{Path, PathBuf};

use qlog_analysis::{Analysis, Cause, Connection, analyse};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) struct Script {
    pub(crate) id: String,
    /// A time in milliseconds, a name and data each.
    pub(crate) client: Vec<(f64, &'static str, Value)>,
    pub(crate) server: Vec<(f64, &'static str, Value)>,
}

pub(crate) fn stream(offset: u64, length: u64, fin: bool) -> Value {
    json!({ "frame_type": "stream", "stream_id": 0, "offset": offset, "length": length, "fin": fin })
}

pub(crate) fn ack(number: u64) -> Value {
    json!({ "frame_type": "ack", "acked_ranges": [[number]] })
}

fn crypto(length: u64) -> Value {
    json!({ "frame_type": "crypto", "offset": 0, "length": length })
}

impl Script {
    /// A full handshake with a 100 ms round trip, and a server that thinks for `think` ms.
    pub(crate) fn new(number: u64, think: f64) -> Self {
        let mut script = Self::up_to_request(number);
        script.send(false, 150.0 + think, "1RTT", 1, json!([stream(0, 500, true)]));
        script
    }

    /// The request reaches the server at 150 ms.
    pub(crate) fn up_to_request(number: u64) -> Self {
        let mut script =
            Self { id: format!("{:016x}", 0xc0ffee + number), client: vec![], server: vec![] };
        script.send(true, 0.0, "initial", 0, json!([crypto(300)]));
        script.send(false, 50.0, "initial", 0, json!([ack(0), crypto(90)]));
        script.send(false, 50.0, "handshake", 0, json!([crypto(900)]));
        script.send(true, 100.0, "handshake", 0, json!([ack(0), crypto(36)]));
        script.send(true, 100.0, "1RTT", 0, json!([stream(0, 40, true)]));
        script.send(false, 150.0, "1RTT", 0, json!([ack(0)]));
        script
    }

    pub(crate) fn send(
        &mut self,
        by_client: bool,
        time: f64,
        kind: &str,
        number: u64,
        frames: Value,
    ) {
        let header = json!({ "packet_type": kind, "packet_number": number });
        let packet = json!({ "header": header, "raw": { "length": 600 }, "frames": frames });
        let (from, to) = match by_client {
            true => (&mut self.client, &mut self.server),
            false => (&mut self.server, &mut self.client),
        };
        from.push((time, "packet_sent", packet.clone()));
        to.push((time + 50.0, "packet_received", packet));
    }

    pub(crate) fn events(&self, side: &str) -> &[(f64, &'static str, Value)] {
        if side == "client" { &self.client } else { &self.server }
    }

    pub(crate) fn records(&self, side: &str) -> Vec<Value> {
        let common = json!({ "group_id": self.id, "reference_time": 1.8e12 });
        let trace = json!({ "vantage_point": { "type": side }, "common_fields": common });
        let events = self.events(side).iter().map(|(time, name, data)| {
            json!({ "time": time, "name": format!("transport:{name}"), "data": data })
        });
        [json!({ "qlog_version": "0.3", "trace": trace })].into_iter().chain(events).collect()
    }

    pub(crate) fn log(&self, side: &str) -> String {
        sequence(self.records(side))
    }
}

pub(crate) fn sequence(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| format!("\x1e{record}\n")).collect()
}

/// The files are named 00000, 00001 and so on.
pub(crate) fn folder(files: impl IntoIterator<Item = impl AsRef<[u8]>>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (index, bytes) in files.into_iter().enumerate() {
        std::fs::write(folder.path().join(format!("{index:05}")), bytes).unwrap();
    }
    folder
}

pub(crate) fn analysed(files: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Analysis {
    analyse([folder(files).path()])
}

pub(crate) fn only(mut analysis: Analysis) -> Connection {
    assert_eq!((analysis.connections.len(), &analysis.problems[..]), (1, &[][..]));
    analysis.connections.remove(0)
}

pub(crate) fn causes(connection: &Connection) -> Vec<(Cause, f64)> {
    connection.causes.iter().map(|share| (share.cause, share.ms)).collect()
}

/// What a connection with 30 ms of thinking comes to.
pub(crate) const ANSWER: [(Cause, f64); 2] =
    [(Cause::Propagation, 200.0), (Cause::Application, 30.0)];

pub(crate) fn recorded(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recorded").join(name)
}
