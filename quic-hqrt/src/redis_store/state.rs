//! What handshakes and the background tasks share, and what the operator is told of it.

use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::address::Address;
use super::connection::Outage;
use super::shard::{SHARDS, Shard};
use crate::StoreStats;
use crate::resumption::warn;
use crate::sync::lock;
use crate::tcp::Connector;

/// One cause erases many shards, and a node polls them all within this time.
const ERASURE_WARNING_GAP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Untried,
    Up,
    Down,
}

pub(super) struct State {
    pub(super) address: Address,
    pub(super) tls: Option<Connector>,
    pub(super) shards: [Shard; SHARDS],
    /// What the operator was last told.
    pub(super) health: watch::Sender<Health>,
    totals: Mutex<StoreStats>,
    last_erasure_warning: Mutex<Option<Instant>>,
}

impl State {
    pub(super) fn new(address: Address, tls: Option<Connector>) -> Self {
        Self {
            address,
            tls,
            shards: std::array::from_fn(Shard::new),
            health: watch::Sender::new(Health::Untried),
            totals: Mutex::default(),
            last_erasure_warning: Mutex::default(),
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.shards.iter().all(Shard::is_up)
    }

    pub(super) fn count(&self, taken: u64, evicted: u64, expired: u64) {
        let mut totals = lock(&self.totals);
        totals.taken += taken;
        totals.evicted = totals.evicted.saturating_add(evicted);
        totals.expired = totals.expired.saturating_add(expired);
    }

    pub(super) fn stats(&self, capacity: u64) -> StoreStats {
        let held = self.shards.iter().map(|shard| lock(&shard.seen).held);
        let held = held.fold(0, u64::saturating_add);
        StoreStats { held, capacity, ..*lock(&self.totals) }
    }

    pub(super) fn report_up(&self, shards: &[&Shard]) {
        // Under the channel's lock, so that the last of several links sees the others' shards.
        self.health.send_modify(|health| {
            shards.iter().for_each(|shard| shard.is_up.store(true, Ordering::Relaxed));
            if self.is_up() && std::mem::replace(health, Health::Up) == Health::Down {
                // At the level of the outage, so that whoever sees the one sees the other.
                warn(format_args!("the replay store {} is back", self.address));
            }
        });
    }

    /// Says whether this begins an outage.
    pub(super) fn report_down(&self, Outage(cause): Outage) -> bool {
        self.health.send_if_modified(|health| {
            let is_new = !self.is_up() && std::mem::replace(health, Health::Down) != Health::Down;
            if is_new {
                let store = &self.address;
                let how_much = if self.shards.iter().any(Shard::is_up) { "less" } else { "no" };
                warn(format_args!(
                    "{how_much} early data until the replay store {store} works: {cause}"
                ));
            }
            is_new
        })
    }

    pub(super) fn report_erasure(&self) {
        let mut last = lock(&self.last_erasure_warning);
        if last.is_none_or(|last| last.elapsed() > ERASURE_WARNING_GAP) {
            *last = Some(Instant::now());
            warn(format_args!(
                "the replay store {} has restarted, failed over or lost entries; each earlier \
                 ticket that it kept costs a full handshake",
                self.address
            ));
        }
    }
}
