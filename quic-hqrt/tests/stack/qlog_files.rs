//! Reads back the qlog files of a test.

use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::Logs;

pub(crate) struct Qlogs(TempDir);

impl Qlogs {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn logs(&self) -> Logs {
        let mut logs = Logs::default();
        logs.qlog_dir = Some(self.0.path().into());
        logs
    }

    pub(crate) fn files(&self, role: &str) -> Vec<PathBuf> {
        let paths = self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.to_string_lossy().ends_with(&format!("{role}.sqlog"))).collect()
    }

    pub(crate) fn clear(&self) {
        for entry in self.0.path().read_dir().unwrap() {
            std::fs::remove_file(entry.unwrap().path()).unwrap();
        }
    }

    /// The data of each event called `name` in the logs of `role`, or of both if that is empty.
    pub(crate) fn events(&self, role: &str, name: &str) -> Vec<Value> {
        let paths = self.files(role).into_iter();
        let text: String = paths.map(|path| std::fs::read_to_string(path).unwrap()).collect();
        let records =
            text.split('\x1e').skip(1).map(|record| serde_json::from_str(record).unwrap());
        records
            .filter(|event: &Value| event["name"] == name)
            .map(|event| event["data"].clone())
            .collect()
    }

    /// The text at a JSON pointer in each such event that has some.
    pub(crate) fn words(&self, role: &str, name: &str, pointer: &str) -> Vec<String> {
        let events = self.events(role, name);
        events.iter().filter_map(|data| Some(data.pointer(pointer)?.as_str()?.into())).collect()
    }

    pub(crate) fn probe_timeouts(&self) -> usize {
        let timers = self.events("", "quic:timer_updated").into_iter();
        timers
            .filter(|timer| timer["timer_type"] == "pto" && timer["event_type"] == "expired")
            .count()
    }
}
