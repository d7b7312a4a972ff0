//! The IDs of messages that went as early data, which two connections may bring: a copy of the first
//! flight, and the client's own.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::dgram::wire::{MessageId, Status};

/// Two such sets are kept. When the newer is full, the older is forgotten.
const IDS_PER_SET: usize = 1 << 19;

/// More than the network can delay a datagram that still counts: 10 s for a stale ClientHello, 15 s for
/// the handshake and 30 s of silence.
const MAX_DELAY: Duration = Duration::from_secs(60);

/// `None` until there is something to say.
pub(super) type Progress = watch::Sender<Option<Status>>;

pub(super) struct Ledger {
    /// Each has a connection that waits for it, so the limit on connections bounds these.
    open: HashMap<MessageId, Progress>,
    newer: HashSet<MessageId>,
    older: HashSet<MessageId>,
    ids_per_set: usize,
    /// An earlier process may have delivered what was sent before this.
    started: Instant,
    newer_since: Option<Instant>,
    /// What was delivered before this is forgotten.
    forgotten_until: Option<Instant>,
}

pub(super) enum Record {
    Open(watch::Receiver<Option<Status>>),
    /// Its connections have ended, and its status with them.
    Closed,
    Absent,
}

impl Ledger {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            open: HashMap::new(),
            newer: HashSet::new(),
            older: HashSet::new(),
            ids_per_set: IDS_PER_SET,
            started: now,
            newer_since: None,
            forgotten_until: None,
        }
    }

    pub(super) fn find(&self, id: &MessageId) -> Record {
        match self.open.get(id) {
            Some(progress) => Record::Open(progress.subscribe()),
            None if self.newer.contains(id) || self.older.contains(id) => Record::Closed,
            None => Record::Absent,
        }
    }

    /// Whether a message that was first sent `age` ago would be here, had it been delivered.
    pub(super) fn covers(&self, age: Duration, now: Instant) -> bool {
        let is_recent = |until| now.duration_since(until) > age.saturating_add(MAX_DELAY);
        now.duration_since(self.started) >= age && self.forgotten_until.is_none_or(is_recent)
    }

    pub(super) fn open(&mut self, id: MessageId, progress: Progress, now: Instant) {
        if self.newer.len() >= self.ids_per_set {
            self.older = std::mem::take(&mut self.newer);
            self.forgotten_until = self.newer_since.replace(now);
        }
        self.newer.insert(id);
        self.open.insert(id, progress);
    }

    pub(super) fn close(&mut self, id: &MessageId) {
        self.open.remove(id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn it_does_not_cover_the_time_before_its_start() {
        let start = Instant::now();
        let ledger = Ledger::new(start);
        assert!(ledger.covers(2 * SECOND, start + 3 * SECOND));
        assert!(!ledger.covers(4 * SECOND, start + 3 * SECOND));
        assert!(!ledger.covers(Duration::MAX, start + 3 * SECOND));
    }

    #[test]
    fn it_is_bounded_and_never_covers_what_it_has_forgotten() {
        let start = Instant::now();
        let mut ledger = Ledger { ids_per_set: 100, ..Ledger::new(start) };
        let sent_at = |number: u8| start + SECOND * number.into();
        for number in 0..250 {
            ledger.open([number; 12], Progress::new(None), sent_at(number));
            ledger.close(&[number; 12]);
        }
        assert_eq!((ledger.open.len(), ledger.older.len() + ledger.newer.len()), (0, 150));
        let now = sent_at(250);
        for number in 0..250 {
            let is_known = matches!(ledger.find(&[number; 12]), Record::Closed);
            let vouches = ledger.covers(now - sent_at(number), now);
            assert_eq!((is_known, vouches), (number >= 100, number > 160), "{number}");
        }
    }
}
