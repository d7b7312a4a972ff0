//! What became of each connection, as its client and the origin saw it. Nothing here comes from the servers.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::sync::lock;

/// Further failures are only counted.
const MAX_FAILURES: usize = 20;

pub(crate) struct Ledger {
    connections: u64,
    begun: AtomicU64,
    entries: Mutex<Vec<Entry>>,
    events: Mutex<BTreeMap<String, u64>>,
    failures: Mutex<Vec<String>>,
}

/// A connection has one first flight, and one request that carries its number.
#[derive(Clone, Copy, Default)]
pub(crate) struct Entry {
    /// The client was told that its early data was accepted.
    pub(crate) was_accepted: bool,
    /// Requests from the client's address that reached the origin marked `Early-Data`.
    pub(crate) early_runs: u8,
    /// Requests that reached the origin from the attacker's address.
    pub(crate) copy_runs: u8,
    pub(crate) unsafe_runs: u8,
}

impl Entry {
    /// A request can be accepted early and still be forwarded after the handshake, without the mark.
    pub(crate) fn acceptances(self) -> u8 {
        self.early_runs.max(self.was_accepted.into()).saturating_add(self.copy_runs)
    }
}

impl Ledger {
    pub(crate) fn new(connections: u64) -> Self {
        Self {
            connections,
            begun: AtomicU64::new(0),
            entries: Mutex::new(vec![Entry::default(); connections as usize]),
            events: Mutex::default(),
            failures: Mutex::default(),
        }
    }

    pub(crate) fn connections(&self) -> u64 {
        self.connections
    }

    pub(crate) fn begun(&self) -> u64 {
        self.begun.load(Ordering::Relaxed).min(self.connections)
    }

    /// The next connection's number, until all have begun.
    pub(crate) fn begin(&self) -> Option<u64> {
        Some(self.begun.fetch_add(1, Ordering::Relaxed))
            .filter(|connection| *connection < self.connections)
    }

    pub(crate) fn update(&self, connection: u64, change: impl FnOnce(&mut Entry)) {
        lock(&self.entries).get_mut(connection as usize).map(change);
    }

    pub(crate) fn connections_where(&self, is_counted: impl Fn(Entry) -> bool) -> u64 {
        lock(&self.entries).iter().filter(|entry| is_counted(**entry)).count() as u64
    }

    pub(crate) fn count(&self, event: impl Into<String>) {
        *lock(&self.events).entry(event.into()).or_default() += 1;
    }

    pub(crate) fn record_failure(&self, event: &str, detail: String) {
        self.count(event);
        let mut failures = lock(&self.failures);
        if failures.len() < MAX_FAILURES {
            eprintln!("{event}: {detail}");
            failures.push(format!("{event}: {detail}"));
        }
    }

    pub(crate) fn events(&self) -> BTreeMap<String, u64> {
        lock(&self.events).clone()
    }

    pub(crate) fn failures(&self) -> Vec<String> {
        lock(&self.failures).clone()
    }
}
