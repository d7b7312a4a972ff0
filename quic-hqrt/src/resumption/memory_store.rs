//! The store of one process: ticket secrets in the order of their issue.

use std::collections::VecDeque;
use std::fmt;
use std::future::ready;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use boringssl_patches::{SecretId, TicketSecret, Verdict};
use zeroize::{Zeroize, Zeroizing};

use super::{KEY_MAINTENANCE_PERIOD, ReplayStore, StoreStats, Taking};
use crate::clock;
use crate::random::random;
use crate::sync::lock;

/// A larger step may mean that the process is a copy, restored from a snapshot.
const MAX_CLOCK_STEP: Duration = Duration::from_secs(10);

/// A spent ticket keeps its slot, so that a replay is known as one. There are this many slots for
/// each secret of the capacity.
const SLOTS_PER_SECRET: u64 = 2;

/// Slots come in blocks that never move, since a move would leave a copy that nobody wipes.
const BLOCK: u64 = 1024;

/// An ID is the store's random name and a slot's number.
const NAME_LEN: usize = 6;
const NUMBER_LEN: usize = 6;

/// The secret, which is zeros once it is erased, and the POSIX time of its expiry.
const SLOT_LEN: usize = 36;

#[derive(Clone, Copy, Default)]
struct Slot {
    secret: [u8; 32],
    expires: u32,
}

/// The replay store of one process, which a server has unless it is given another.
pub struct MemoryReplayStore(Mutex<Slots>);

struct Slots {
    name: [u8; NAME_LEN],
    /// The number of the oldest slot, which is in the first block, and of the next.
    oldest: u64,
    next: u64,
    blocks: VecDeque<Box<[Slot]>>,
    stats: StoreStats,
    /// One moment on both clocks.
    started: (Instant, SystemTime),
    /// The period of the last sweep for expired secrets.
    swept_in: u64,
    is_closed: bool,
}

impl MemoryReplayStore {
    /// A full store of this size takes 36 to 72 MB.
    pub const DEFAULT_CAPACITY: usize = 1_000_000;

    /// A store for the secrets of `capacity` unspent tickets. Beyond that, the oldest is evicted.
    pub fn new(capacity: usize) -> Self {
        let stats = StoreStats { capacity: capacity as u64, ..StoreStats::default() };
        Self(Mutex::new(Slots::new(stats)))
    }

    pub(crate) fn set_capacity(&self, capacity: usize) {
        let mut slots = self.slots();
        slots.stats.capacity = capacity as u64;
        slots.make_room(0);
    }

    /// Erases every secret that has expired. Issuing a ticket does that only for the oldest.
    fn erase_expired(&self) {
        let (mut number, now) = (0, clock::posix_seconds());
        // Each socket asks, and one sweep serves them all.
        let period = now / KEY_MAINTENANCE_PERIOD.as_secs();
        if std::mem::replace(&mut self.slots().swept_in, period) == period {
            return;
        }
        loop {
            // A block at a time, so that handshakes do not wait.
            let mut slots = self.slots();
            number = number.max(slots.oldest);
            if number >= slots.next {
                return slots.make_room(0);
            }
            for number in number..slots.next.min(number + BLOCK) {
                if slots.at(number).has_expired(now) {
                    slots.stats.expired += u64::from(slots.erase(number));
                }
            }
            number += BLOCK;
        }
    }

    /// Moves all out, behind `header`. From then on the store takes and gives nothing.
    pub(super) fn close(&self, header: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let mut slots = self.slots();
        if std::mem::replace(&mut slots.is_closed, true) || slots.oldest == slots.next {
            return None;
        }
        let size = header.len() + NAME_LEN + 8 + (slots.next - slots.oldest) as usize * SLOT_LEN;
        let mut bytes = Zeroizing::new(Vec::with_capacity(size));
        bytes.extend([header, &slots.name, &slots.oldest.to_be_bytes()].concat());
        for number in slots.oldest..slots.next {
            let slot = slots.at(number);
            bytes.extend(&slot.secret);
            bytes.extend(slot.expires.to_be_bytes());
            slots.erase(number);
        }
        Some(bytes)
    }

    /// Becomes the store that [`close`](Self::close) wrote. Call it while this one is empty.
    pub(super) fn resume(&self, bytes: &[u8]) -> Option<()> {
        let (name, rest) = bytes.split_first_chunk()?;
        let (oldest, rest) = rest.split_first_chunk()?;
        let (oldest, (saved, [])) = (u64::from_be_bytes(*oldest), rest.as_chunks::<SLOT_LEN>())
        else {
            return None;
        };
        if oldest >> (8 * NUMBER_LEN - 1) != 0 {
            return None;
        }
        let mut slots = self.slots();
        (slots.name, slots.oldest, slots.next) = (*name, oldest, oldest);
        for bytes in saved {
            slots.push(bytes.first_chunk()?, u32::from_be_bytes(*bytes.last_chunk()?));
        }
        slots.make_room(0);
        Some(())
    }

    fn slots(&self) -> MutexGuard<'_, Slots> {
        let mut slots = lock(&self.0);
        let (instant, wall) = slots.started;
        let step =
            clock::wall().duration_since(wall + clock::now().saturating_duration_since(instant));
        if step.unwrap_or_else(|back| back.duration()) > MAX_CLOCK_STEP && !slots.is_closed {
            *slots = Slots::new(StoreStats { held: 0, ..slots.stats });
        }
        slots
    }

    fn take_now(&self, id: SecretId) -> Verdict {
        let (mut slots, mut number) = (self.slots(), [0; 8]);
        number[8 - NUMBER_LEN..].copy_from_slice(&id[NAME_LEN..]);
        let number = u64::from_be_bytes(number);
        if slots.is_closed {
            return Verdict::Unavailable;
        } else if id[..NAME_LEN] != slots.name || number >= slots.next {
            return Verdict::OtherStore;
        } else if number < slots.oldest {
            return Verdict::Evicted;
        }
        let slot = slots.at(number);
        let (secret, has_expired) =
            (TicketSecret::new(slot.secret), slot.has_expired(clock::posix_seconds()));
        match (slots.erase(number), has_expired) {
            (was_held, true) => {
                slots.stats.expired += u64::from(was_held);
                Verdict::Lost
            }
            (false, false) => Verdict::Duplicate,
            (true, false) => {
                slots.stats.taken += 1;
                Verdict::FirstUse(secret)
            }
        }
    }
}

impl Slot {
    fn has_expired(&self, now: u64) -> bool {
        u64::from(self.expires) <= now
    }

    fn is_held(&self) -> bool {
        // Without an early exit, which would time the secret's first bytes.
        self.secret.iter().fold(0, |bits, byte| bits | byte) != 0
    }
}

impl Slots {
    fn new(stats: StoreStats) -> Self {
        let started = (clock::now(), clock::wall());
        Self {
            name: random(),
            oldest: 0,
            next: 0,
            blocks: VecDeque::new(),
            stats,
            started,
            swept_in: 0,
            is_closed: false,
        }
    }

    fn at(&mut self, number: u64) -> &mut Slot {
        &mut self.blocks[(number / BLOCK - self.oldest / BLOCK) as usize][(number % BLOCK) as usize]
    }

    fn push(&mut self, secret: &[u8; 32], expires: u32) {
        if (self.next / BLOCK - self.oldest / BLOCK) as usize == self.blocks.len() {
            self.blocks.push_back(vec![Slot::default(); BLOCK as usize].into());
        }
        let slot = self.at(self.next);
        slot.secret.copy_from_slice(secret);
        slot.expires = expires;
        self.stats.held += u64::from(slot.is_held());
        self.next += 1;
    }

    /// Says whether there was a secret.
    fn erase(&mut self, number: u64) -> bool {
        let slot = self.at(number);
        let was_held = slot.is_held();
        slot.secret.zeroize();
        self.stats.held -= u64::from(was_held);
        was_held
    }

    /// Drops the oldest slots that have expired, or that leave no room for `more`.
    fn make_room(&mut self, more: u64) {
        let (now, max_slots) =
            (clock::posix_seconds(), (SLOTS_PER_SECRET * self.stats.capacity).max(BLOCK));
        while self.oldest < self.next {
            let has_expired = self.at(self.oldest).has_expired(now);
            if !has_expired
                && self.stats.held + more <= self.stats.capacity
                && self.next - self.oldest + more <= max_slots
            {
                return;
            }
            let was_held = u64::from(self.erase(self.oldest));
            *if has_expired { &mut self.stats.expired } else { &mut self.stats.evicted } +=
                was_held;
            self.oldest += 1;
            if self.oldest.is_multiple_of(BLOCK) {
                self.blocks.pop_front();
            }
        }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.blocks
            .iter_mut()
            .flat_map(|block| block.iter_mut())
            .for_each(|slot| slot.secret.zeroize());
    }
}

impl ReplayStore for MemoryReplayStore {
    fn put(&self, secret: &TicketSecret, expires_at: SystemTime) -> Option<SecretId> {
        let expires = expires_at.duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok()?;
        let mut slots = self.slots();
        if slots.is_closed || slots.stats.capacity == 0 {
            return None;
        }
        slots.make_room(1);
        let mut id = SecretId::default();
        id[..NAME_LEN].copy_from_slice(&slots.name);
        id[NAME_LEN..].copy_from_slice(&slots.next.to_be_bytes()[8 - NUMBER_LEN..]);
        slots.push(secret.expose(), expires);
        Some(id)
    }

    fn take(&self, id: SecretId) -> Taking {
        Box::pin(ready(self.take_now(id)))
    }

    fn maintain(&self) {
        self.erase_expired();
    }

    fn stats(&self) -> StoreStats {
        self.slots().stats
    }
}

impl fmt::Debug for MemoryReplayStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MemoryReplayStore").field(&self.stats()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn put(store: &MemoryReplayStore, byte: u8, lifetime: Duration) -> SecretId {
        store.put(&TicketSecret::new([byte; 32]), clock::wall() + lifetime).unwrap()
    }

    fn first_use(byte: u8) -> Verdict {
        Verdict::FirstUse(TicketSecret::new([byte; 32]))
    }

    fn holds(store: &MemoryReplayStore, byte: u8) -> bool {
        store
            .slots()
            .blocks
            .iter()
            .flat_map(|block| block.iter())
            .any(|slot| slot.secret == [byte; 32])
    }

    #[test]
    fn h16_a_secret_is_given_once_and_wiped() {
        let store = MemoryReplayStore::new(10);
        let id = put(&store, 1, HOUR);
        assert_eq!(MemoryReplayStore::new(10).take_now(id), Verdict::OtherStore);
        assert!(holds(&store, 1));
        assert_eq!([store.take_now(id), store.take_now(id)], [first_use(1), Verdict::Duplicate]);
        assert!(!holds(&store, 1));
    }

    #[test]
    fn h16_a_full_store_evicts_the_oldest_that_is_unspent() {
        let store = MemoryReplayStore::new(2);
        let [oldest, spent] = [1, 2].map(|byte| put(&store, byte, HOUR));
        store.take_now(spent);
        let kept = put(&store, 3, HOUR);
        assert!(holds(&store, 1), "a spent ticket takes no place");
        put(&store, 4, HOUR);
        assert!(!holds(&store, 1));
        assert_eq!(
            [oldest, spent, kept].map(|id| store.take_now(id)),
            [Verdict::Evicted, Verdict::Duplicate, first_use(3)]
        );
        assert_eq!(
            store.stats(),
            StoreStats { held: 1, capacity: 2, taken: 2, evicted: 1, expired: 0 }
        );
    }

    #[test]
    fn h16_spent_tickets_cannot_grow_the_store() {
        let store = MemoryReplayStore::new(1500);
        for _ in 0..10_000 {
            assert_eq!(store.take_now(put(&store, 1, HOUR)), first_use(1));
        }
        assert_eq!((store.slots().blocks.len(), size_of::<Slot>()), (4, SLOT_LEN));
    }

    #[tokio::test(start_paused = true)]
    async fn h16_a_secret_is_wiped_at_its_expiry() {
        clock::follow_tokio();
        let store = MemoryReplayStore::new(10);
        let [long, short] = [(1, 3 * HOUR), (2, HOUR)].map(|(byte, time)| put(&store, byte, time));
        tokio::time::sleep(2 * HOUR).await;
        store.maintain();
        assert_eq!((holds(&store, 2), store.stats().expired), (false, 1));
        assert_eq!([long, short].map(|id| store.take_now(id)), [first_use(1), Verdict::Lost]);
    }

    #[test]
    fn h16_a_closed_store_lives_on_in_one_successor() {
        let (store, successor) = (MemoryReplayStore::new(1500), MemoryReplayStore::new(1500));
        let ids: Vec<_> = (0..3000).map(|_| put(&store, 1, HOUR)).collect();
        store.take_now(ids[2000]);
        let bytes = store.close(b"").unwrap();
        assert_eq!((store.take_now(ids[2999]), holds(&store, 1)), (Verdict::Unavailable, false));
        assert!(
            store.close(b"").is_none() && successor.resume(&bytes[..bytes.len() - 1]).is_none()
        );
        successor.resume(&bytes).unwrap();
        let verdicts = [1499, 1500, 2000, 2999].map(|index| successor.take_now(ids[index]));
        assert_eq!(verdicts, [Verdict::Evicted, first_use(1), Verdict::Duplicate, first_use(1)]);
        assert!(!ids.contains(&put(&successor, 2, HOUR)));
    }
}
