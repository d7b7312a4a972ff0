//! Where a server remembers the hellos whose early data it has accepted (H16).

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::future::{Future, ready};
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use boringssl_patches::{StoreIdentity, Verdict};

use super::random;
use crate::clock;
use crate::sync::lock;

/// Stands for one ClientHello: the first 16 bytes of its verified binder.
pub type HelloId = [u8; 16];

/// A store's answer, which may have to come across a network.
pub type Recording = Pin<Box<dyn Future<Output = Verdict> + Send>>;

/// Remembers hellos. All servers that present the same name must share the same entries.
pub trait ReplayStore: Send + Sync + 'static {
    /// The store's name and epoch, or `None` while they are not known. Must not block.
    fn identity(&self) -> Option<StoreIdentity>;

    /// Atomically inserts `hello` if it is absent, and keeps it until `expires_at`.
    ///
    /// Only this handshake waits for the answer, and no longer than
    /// [`Limits::replay_store_timeout`](crate::Limits::replay_store_timeout).
    fn record(&self, hello: HelloId, expires_at: SystemTime) -> Recording;
}

/// A smaller step back refuses early data for a second or two at most.
const MAX_CLOCK_STEP: Duration = Duration::from_secs(10);

/// The replay store of one process, which a server has unless it is given another.
///
/// Its name is random, because whatever is kept on a disk can be copied, and a copy that had the name
/// would accept the same flights.
pub struct MemoryReplayStore {
    capacity: usize,
    entries: Mutex<Entries>,
}

struct Entries {
    identity: StoreIdentity,
    /// The epoch's start, on the clock that nobody sets.
    started: Instant,
    hellos: HashSet<HelloId>,
    by_expiry: BTreeMap<SystemTime, Vec<HelloId>>,
    forgotten_through: SystemTime,
}

impl MemoryReplayStore {
    /// An honest hello is kept for about 11 s, so this allows 90,000 early handshakes a second.
    pub const DEFAULT_CAPACITY: usize = 1_000_000;

    /// A store for up to `capacity` hellos. Beyond that, early data is refused.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::new(Entries::new()) }
    }

    /// After a step of the clock the entries' times mean nothing, and the process may be a copy that
    /// was restored from a snapshot. So this becomes another store, which no earlier ticket names.
    fn entries(&self) -> MutexGuard<'_, Entries> {
        let mut entries = lock(&self.entries);
        let age = clock::now().saturating_duration_since(entries.started);
        let step = clock::wall().duration_since(entries.identity.epoch_start + age);
        if step.unwrap_or_else(|back| back.duration()) > MAX_CLOCK_STEP {
            *entries = Entries::new();
        }
        entries
    }

    fn insert(&self, hello: HelloId, expires_at: SystemTime, now: SystemTime) -> Verdict {
        let mut entries = self.entries();
        entries.forget_expired(now);
        if expires_at <= entries.forgotten_through {
            // The clock has gone back, and made a forgotten hello look fresh.
            Verdict::Unavailable
        } else if entries.hellos.contains(&hello) {
            Verdict::Duplicate
        } else if entries.hellos.len() >= self.capacity {
            Verdict::Full
        } else {
            entries.hellos.insert(hello);
            entries.by_expiry.entry(expires_at).or_default().push(hello);
            Verdict::FirstUse
        }
    }
}

impl Entries {
    fn new() -> Self {
        Self {
            identity: StoreIdentity { name: random(), epoch: random(), epoch_start: clock::wall() },
            started: clock::now(),
            hellos: HashSet::new(),
            by_expiry: BTreeMap::new(),
            forgotten_through: UNIX_EPOCH,
        }
    }

    fn forget_expired(&mut self, now: SystemTime) {
        while let Some(oldest) = self.by_expiry.first_entry().filter(|entry| *entry.key() <= now) {
            self.forgotten_through = *oldest.key();
            for hello in oldest.remove() {
                self.hellos.remove(&hello);
            }
        }
    }
}

impl ReplayStore for MemoryReplayStore {
    fn identity(&self) -> Option<StoreIdentity> {
        Some(self.entries().identity)
    }

    fn record(&self, hello: HelloId, expires_at: SystemTime) -> Recording {
        Box::pin(ready(self.insert(hello, expires_at, clock::wall())))
    }
}

impl fmt::Debug for MemoryReplayStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryReplayStore")
            .field("capacity", &self.capacity)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn h16_a_full_store_refuses_and_evicts_nothing_until_entries_expire() {
        let store = MemoryReplayStore::new(2);
        let verdicts = [1, 2, 3, 1].map(|hello| store.insert([hello; 16], at(111), at(100)));
        assert_eq!(
            verdicts,
            [Verdict::FirstUse, Verdict::FirstUse, Verdict::Full, Verdict::Duplicate]
        );
        assert_eq!(store.insert([3; 16], at(121), at(110)), Verdict::Full);
        assert_eq!(store.insert([3; 16], at(122), at(111)), Verdict::FirstUse);
    }

    #[test]
    fn h16_a_clock_that_goes_back_does_not_revive_a_forgotten_hello() {
        let store = MemoryReplayStore::new(10);
        assert_eq!(store.insert([1; 16], at(111), at(100)), Verdict::FirstUse);
        assert_eq!(store.insert([2; 16], at(131), at(120)), Verdict::FirstUse);
        assert_eq!(store.insert([1; 16], at(111), at(100)), Verdict::Unavailable);
    }
}
