//! What one connection holds of the server's budget.

use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use tokio::sync::Notify;

use super::quota::Holder;
use super::{Budget, Claim, Quota, Source};
use crate::sync::lock;

/// The minimum charge for a connection. An idle HTTP/3 connection measures 36 kB.
pub(crate) const CONNECTION_COST: u64 = 64 << 10;

/// What that covers of its requests and buffers.
const INCLUDED: u64 = 40 << 10;

/// The shared ledgers move in steps of this, so that an ordinary request takes no shared lock.
const STEP: u64 = 32 << 10;

/// What a connection may always have buffered each way: one download, or one window, at full speed.
const SEND_ALLOWANCE: u64 = 192 << 10;
const RECEIVE_ALLOWANCE: u64 = 1 << 20;

/// What connections may buffer between them beyond their allowances.
const SHARED_BUFFERS: u64 = 40 << 20;

/// What an address may have of those even when they are full: about 20 stalled streams.
const MIN_SHARE: u64 = 4 << 20;

/// One connection's part of its server's budget. Clones share it.
///
/// The default belongs to no server: it is granted everything, and is never shed.
#[derive(Clone, Default)]
pub struct Account(pub(super) Option<Arc<Open>>);

pub(super) struct Open {
    budget: Budget,
    key: (Source, u64),
    address: IpAddr,
    is_shed: AtomicBool,
    on_shed: Notify,
    /// The connection's reader and writer.
    tasks: [AtomicWaker; 2],
    pub(super) on_room: Notify,
    pub(super) held: Mutex<Held>,
}

#[derive(Default)]
pub(super) struct Held {
    /// By [`Kind`].
    bytes: [u64; 3],
    /// Bytes of responses that have left.
    pub(super) sent: u64,
    /// The minimum of unsent bytes since the connection began to be paced.
    pub(super) paced_at: Option<u64>,
    reported_memory: u64,
    reported_buffers: u64,
}

impl Held {
    pub(super) fn unsent(&self) -> u64 {
        self.bytes[Kind::Unsent as usize]
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Kind {
    #[default]
    State,
    Unsent,
    Unread,
}

/// Bytes that count against a connection's [`Account`] until this is dropped.
#[derive(Default)]
#[must_use]
pub struct Memory {
    pub(super) account: Account,
    kind: Kind,
    bytes: u64,
}

impl Budget {
    /// `None` if there is no room for another connection of this address.
    pub(crate) fn open(&self, address: IpAddr) -> Option<Account> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let open = Arc::new(Open {
            budget: self.clone(),
            key: (address.into(), NEXT_ID.fetch_add(1, Relaxed)),
            address,
            is_shed: false.into(),
            on_shed: Notify::new(),
            tasks: Default::default(),
            on_room: Notify::new(),
            held: Held { reported_memory: CONNECTION_COST, ..Held::default() }.into(),
        });
        self.0.memory.take(&open, CONNECTION_COST, true).then_some(Account(Some(open)))
    }
}

impl Account {
    /// Takes one unit of `quota`. If it is full, a connection of the address that holds the most is
    /// closed to make room, provided that it holds twice as much. Otherwise the answer is `None`.
    ///
    /// The work that holds a claim must end with its connection; see [`shed`](Self::shed).
    pub fn claim(&self, quota: &Quota) -> Option<Claim> {
        let Some(open) = &self.0 else { return Some(Claim::default()) };
        quota.take(open, 1, true).then(|| Claim(Some((quota.clone(), open.key.0, open.key.1))))
    }

    /// [Claims](Self::claim) one of [`Limits::descriptors`](crate::Limits::descriptors). Call it
    /// before opening a file or a socket for this connection.
    pub fn descriptor(&self) -> Option<Claim> {
        self.0
            .as_ref()
            .map_or(Some(Claim::default()), |open| self.claim(&open.budget.0.descriptors))
    }

    /// Counts `bytes` towards [`Limits::memory`](crate::Limits::memory). Past that, the largest
    /// connection of the address that holds the most is closed, which may be this one.
    pub fn memory(&self, bytes: usize) -> Memory {
        self.hold(Kind::State, bytes)
    }

    /// Counts data that has arrived and waits for the application.
    pub(crate) fn unread(&self) -> Memory {
        self.hold(Kind::Unread, 0)
    }

    pub(super) fn hold(&self, kind: Kind, bytes: usize) -> Memory {
        let mut memory = Memory { account: self.clone(), kind, bytes: 0 };
        memory.resize(bytes);
        memory
    }

    /// Completes when the connection is closed to make room. The HTTP servers drop its handlers
    /// then, so only work in a task of its own needs this.
    ///
    /// # Cancel safety
    /// Cancel safe: it only waits.
    pub async fn shed(&self) {
        let Some(open) = &self.0 else { return std::future::pending().await };
        let notified = open.on_shed.notified();
        if !open.is_shed() {
            notified.await;
        }
    }

    /// For the connection's own task. A writer may be another one.
    pub(crate) fn poll_shed(&self, cx: &mut Context<'_>, is_writer: bool) -> Poll<()> {
        let Some(open) = &self.0 else { return Poll::Pending };
        open.tasks[usize::from(is_writer)].register(cx.waker());
        if open.is_shed() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(crate) fn may_receive_more(&self) -> bool {
        self.may_buffer_more(Kind::Unread, RECEIVE_ALLOWANCE)
    }

    pub(super) fn may_send_more(&self) -> bool {
        self.may_buffer_more(Kind::Unsent, SEND_ALLOWANCE)
    }

    /// Past its allowance, a connection needs room in the shared buffers, or an address that has less
    /// than an even share of them.
    fn may_buffer_more(&self, kind: Kind, allowance: u64) -> bool {
        let is_past = |open: &&Arc<Open>| lock(&open.held).bytes[kind as usize] >= allowance;
        let Some(open) = self.0.as_ref().filter(is_past) else { return true };
        let buffers = lock(&open.budget.0.buffers);
        let share = SHARED_BUFFERS / buffers.source_count().max(1) as u64;
        buffers.total() < SHARED_BUFFERS || buffers.held_by(open.key.0) < share.max(MIN_SHARE)
    }
}

impl Holder for Open {
    fn key(&self) -> (Source, u64) {
        self.key
    }

    fn is_shed(&self) -> bool {
        self.is_shed.load(SeqCst)
    }

    fn shed(&self) {
        if !self.is_shed.swap(true, SeqCst) {
            tracing::debug!("closing a connection of {} to make room", self.address);
            self.budget.0.shed.fetch_add(1, Relaxed);
            self.on_shed.notify_waiters();
            self.tasks.iter().for_each(AtomicWaker::wake);
        }
    }
}

impl Open {
    fn change(self: &Arc<Self>, kind: Kind, from: u64, to: u64) {
        let ((source, id), pools, mut held) = (self.key, &self.budget.0, lock(&self.held));
        held.bytes[kind as usize] = held.bytes[kind as usize] + to - from;
        let [state, unsent, unread] = held.bytes;

        let memory = CONNECTION_COST
            + (state + unsent + unread).saturating_sub(INCLUDED).next_multiple_of(STEP);
        if memory > held.reported_memory {
            pools.memory.take(self, memory - held.reported_memory, false);
            held.reported_memory = memory;
        } else if memory <= held.reported_memory / 2
            || (memory <= CONNECTION_COST && memory < held.reported_memory)
        {
            pools.memory.release(self.key, held.reported_memory - memory);
            held.reported_memory = memory;
        }

        let excess =
            unsent.saturating_sub(SEND_ALLOWANCE) + unread.saturating_sub(RECEIVE_ALLOWANCE);
        let excess = excess / STEP * STEP;
        if std::mem::replace(&mut held.reported_buffers, excess) != excess {
            let mut buffers = lock(&pools.buffers);
            buffers.remove(source, id);
            buffers.add(source, id, excess, ());
        }
        if kind == Kind::Unsent && to < from && (unsent < SEND_ALLOWANCE || held.paced_at.is_some())
        {
            self.on_room.notify_one();
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.budget.0.memory.release(self.key, u64::MAX);
    }
}

impl Memory {
    /// Counts `bytes` in place of what it counted.
    pub fn resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes as u64);
        if let Some(open) = self.account.0.as_ref().filter(|_| before != self.bytes) {
            open.change(self.kind, before, self.bytes);
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes as usize
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.resize(0);
    }
}

opaque_debug::implement!(Account);

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memory({})", self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn connect(budget: &Budget, host: u8) -> Option<Account> {
        budget.open([192, 0, 2, host].into())
    }

    fn is_shed(account: &Account) -> bool {
        account.shed().now_or_never().is_some()
    }

    fn budget(memory: u64) -> Budget {
        let budget = Budget::default();
        budget.set_limits(Some(memory), None);
        budget
    }

    #[test]
    fn one_address_may_fill_a_quota_until_another_asks() {
        let (budget, quota) = (budget(u64::MAX), Quota::new(5));
        let [small, large, other] = [1, 1, 2].map(|host| connect(&budget, host).unwrap());
        let claims = [&small, &small, &large, &large, &large].map(|account| account.claim(&quota));
        assert!(claims.iter().all(Option::is_some) && small.claim(&quota).is_none());
        assert_eq!(budget.usage().shed, 0);

        let claim = other.claim(&quota).unwrap();
        assert_eq!([&small, &large, &other].map(is_shed), [false, true, false]);
        assert!(large.claim(&quota).is_none());
        drop((claims, claim));
        assert_eq!(quota.in_use(), 0);
    }

    #[test]
    fn equals_are_refused_and_close_nobody() {
        let (budget, quota) = (budget(u64::MAX), Quota::new(2));
        let claims = [1, 2, 3]
            .map(|host| connect(&budget, host).unwrap())
            .map(|account| (account.claim(&quota), account));
        assert_eq!(claims.each_ref().map(|(claim, _)| claim.is_some()), [true, true, false]);
        assert_eq!(budget.usage().shed, 0);
    }

    #[test]
    fn growth_past_the_limit_sheds_from_the_largest_address_and_all_comes_back() {
        let budget = budget(4 << 20);
        let [first, second, other] = [1, 1, 2].map(|host| connect(&budget, host).unwrap());
        let held = [first.memory(1 << 20), second.memory(1300 << 10)];
        let more = other.memory(2 << 20);
        assert_eq!([&first, &second, &other].map(is_shed), [false, true, false]);
        drop((held, more));
        assert_eq!(budget.usage().memory, 2 * CONNECTION_COST);
        drop((first, second, other));
        assert_eq!(budget.usage().memory, 0);
    }
}
