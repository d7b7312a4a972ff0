//! A limited resource that client addresses share.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use super::{Ledger, Source};
use crate::sync::lock;

/// A connection, as a quota sees it.
pub(super) trait Holder: Send + Sync {
    fn key(&self) -> (Source, u64);
    fn is_shed(&self) -> bool;
    fn shed(&self);
}

/// A number of units that connections [claim](super::Account::claim). Clones share them.
#[derive(Clone)]
pub struct Quota(Arc<(AtomicU64, Mutex<Holders>)>);

type Holders = Ledger<Weak<dyn Holder>>;

/// One unit of a [`Quota`], until it is dropped.
#[derive(Default)]
#[must_use]
pub struct Claim(pub(super) Option<(Quota, Source, u64)>);

impl Quota {
    /// A quota of `limit` units.
    pub fn new(limit: u64) -> Self {
        Self(Arc::new((limit.into(), Mutex::default())))
    }

    /// The units that are claimed.
    pub fn in_use(&self) -> u64 {
        lock(&self.0.1).total()
    }

    pub(crate) fn limit(&self) -> u64 {
        self.0.0.load(Relaxed)
    }

    pub(crate) fn set_limit(&self, limit: u64) {
        self.0.0.store(limit, Relaxed);
    }

    pub(crate) fn is_full_for(&self, amount: u64) -> bool {
        self.in_use() + amount > self.limit()
    }

    pub(crate) fn may_evict_for(&self, source: Source, amount: u64) -> bool {
        lock(&self.0.1).may_evict_for(source, amount)
    }

    /// Adds to what `holder` has, and sheds until the rest fits. That may shed `holder` itself,
    /// unless `can_refuse` is set.
    pub(super) fn take(
        &self,
        holder: &Arc<impl Holder + 'static>,
        amount: u64,
        can_refuse: bool,
    ) -> bool {
        let ((source, id), mut ledger) = (holder.key(), lock(&self.0.1));
        let is_full = ledger.total() + amount > self.limit();
        if holder.is_shed() || (is_full && can_refuse && !ledger.may_evict_for(source, amount)) {
            return false;
        }
        ledger.add(source, id, amount, Arc::downgrade(holder) as _);
        let mut victims = Vec::new();
        while ledger.total() > self.limit()
            && let Some((source, id)) = ledger.largest().map(|entry| (entry.source, entry.id))
        {
            victims.extend(ledger.remove(source, id));
        }
        // A holder that is dropped here gives its claims back, which takes the lock.
        drop(ledger);
        victims
            .into_iter()
            .filter_map(|(_, victim)| victim.upgrade())
            .for_each(|victim| victim.shed());
        !holder.is_shed()
    }

    pub(super) fn release(&self, (source, id): (Source, u64), amount: u64) {
        lock(&self.0.1).subtract(source, id, amount);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some((quota, source, id)) = &self.0 {
            quota.release((*source, *id), 1);
        }
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quota({} of {})", self.in_use(), self.limit())
    }
}

opaque_debug::implement!(Claim);
