//! Admission control: a server's connection and handshake counts, and whom it evicts.

use std::future::Future;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, mpsc, oneshot};

use super::Limits;
use crate::ConnectionError;
use crate::budget::{Account, Budget, CONNECTION_COST, Claim, Ledger, Quota, Source, Usage};
use crate::clock;
use crate::sync::lock;

/// A younger handshake is evicted only for an address that holds far fewer. Otherwise an overloaded
/// server would finish none.
const EVICTION_GRACE: Duration = Duration::from_millis(500);

/// The backlog of one socket may be this many times `Limits::handshakes`.
const BACKLOG_FACTOR: usize = 4;

/// What a server holds on one transport, and what it has refused since it started.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Load {
    /// Open connections, handshakes included.
    pub connections: usize,
    /// Handshakes in progress.
    pub handshakes: usize,
    /// QUIC's Retry packets, or DTLS's cookies, sent.
    pub retries: u64,
    /// Clients refused at a limit.
    pub refused: u64,
    /// Handshakes ended to make room for newer ones.
    pub evicted: u64,
    /// Handshakes that the policy refused.
    pub below_policy: u64,
    /// Handshakes that timed out, or failed for another reason.
    pub failed: u64,
}

#[derive(Clone)]
pub(crate) struct Occupancy(Arc<Shared>);

struct Shared {
    budget: Budget,
    connections: Quota,
    needs_descriptors: bool,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    load: Load,
    /// Dropping a sender tells the handshake that it is evicted.
    handshakes: Ledger<(Instant, oneshot::Sender<()>)>,
    next_id: u64,
}

/// Counts as a connection until it is dropped.
pub(crate) struct ConnectionSlot {
    /// The connection must end when this is shed.
    pub(crate) account: Account,
    _claims: [Claim; 2],
}

/// Counts as a handshake in progress until it is dropped or evicted.
pub(crate) struct HandshakeSlot {
    occupancy: Occupancy,
    key: (Source, u64),
    eviction: oneshot::Receiver<()>,
}

/// The queue of connections for `accept`. [`Occupancy::must_refuse`] bounds it, by a limit that a reload can change.
pub(crate) fn accept_queue<T>() -> (mpsc::Sender<T>, mpsc::Receiver<T>) {
    mpsc::channel(Semaphore::MAX_PERMITS)
}

impl Occupancy {
    /// For QUIC, TCP and DTLS, which share one budget.
    pub(crate) fn for_each_transport() -> [Self; 3] {
        let budget = Budget::default();
        [false, true, false].map(|needs_descriptors| {
            let (budget, connections, table) = (budget.clone(), Quota::new(0), Mutex::default());
            Self(Arc::new(Shared { budget, connections, needs_descriptors, table }))
        })
    }

    pub(crate) fn load(&self) -> Load {
        let (connections, table) = (self.0.connections.in_use() as usize, lock(&self.0.table));
        Load { connections, handshakes: table.handshakes.total() as usize, ..table.load }
    }

    pub(crate) fn usage(&self, limits: &Limits) -> Usage {
        self.apply_limits(limits).budget.usage()
    }

    /// A reload may have changed the limits.
    fn apply_limits(&self, limits: &Limits) -> &Shared {
        self.0.budget.set_limits(limits.memory, limits.descriptors);
        self.0.connections.set_limit(limits.connections as u64);
        &self.0
    }

    /// Whether clients must now validate their address first, so that forged packets displace nobody.
    pub(crate) fn is_busy(&self, limits: &Limits, backlog: usize) -> bool {
        let (Shared { budget, connections, table, .. }, new_connections) =
            (self.apply_limits(limits), backlog as u64 + 1);
        let handshakes = lock(table).handshakes.total() as usize;
        handshakes + backlog >= limits.handshakes.div_ceil(4)
            || connections.is_full_for(new_connections)
            || budget.memory().is_full_for(new_connections * CONNECTION_COST)
    }

    /// Whether there is no room for a connection from `peer`. That counts as a refusal.
    pub(crate) fn must_refuse<T>(
        &self,
        limits: &Limits,
        peer: IpAddr,
        backlog: usize,
        accept_queue: &mpsc::Sender<T>,
    ) -> bool {
        let connections = &self.apply_limits(limits).connections;
        // Connections that have ended stay in that queue.
        let unaccepted = accept_queue.max_capacity() - accept_queue.capacity();
        let is_full = (connections.is_full_for(backlog as u64 + 1)
            && !connections.may_evict_for(peer.into(), 1))
            || unaccepted + backlog >= limits.connections
            || backlog >= BACKLOG_FACTOR * limits.handshakes;
        lock(&self.0.table).load.refused += u64::from(is_full);
        is_full
    }

    pub(crate) fn count_failure(&self, error: &ConnectionError) {
        let load = &mut lock(&self.0.table).load;
        match error {
            ConnectionError::PeerIsClassical | ConnectionError::PeerLacksHqrt => {
                load.below_policy += 1;
            }
            _ => load.failed += 1,
        }
    }

    pub(crate) fn count_retry(&self) {
        lock(&self.0.table).load.retries += 1;
    }

    /// Makes room at the cost of the address that holds the most. Only a client whose address is
    /// validated may get this far on a busy server.
    pub(crate) fn admit(
        &self,
        limits: &Limits,
        peer: IpAddr,
    ) -> Option<(ConnectionSlot, HandshakeSlot)> {
        let shared = self.apply_limits(limits);
        let (mut table, source, now) = (lock(&shared.table), Source::from(peer), clock::now());
        let handshakes = &table.handshakes;
        let victim =
            handshakes.largest().filter(|_| handshakes.total() >= limits.handshakes as u64);
        let has_room = victim.as_ref().is_none_or(|victim| {
            victim.value.0 + EVICTION_GRACE <= now || handshakes.may_evict_for(source, 1)
        });
        let victim = victim.map(|victim| (victim.source, victim.id));
        let Some(connection) = has_room.then(|| shared.slot_for(peer)).flatten() else {
            table.load.refused += 1;
            return None;
        };
        if let Some((source, id)) = victim {
            table.handshakes.remove(source, id);
            table.load.evicted += 1;
        }
        let (id, (evict, eviction)) = (table.next_id, oneshot::channel());
        table.next_id += 1;
        table.handshakes.add(source, id, 1, (now, evict));
        Some((connection, HandshakeSlot { occupancy: self.clone(), key: (source, id), eviction }))
    }
}

impl Shared {
    fn slot_for(&self, peer: IpAddr) -> Option<ConnectionSlot> {
        let account = self.budget.open(peer)?;
        let claim = account.claim(&self.connections)?;
        let descriptor =
            if self.needs_descriptors { account.descriptor()? } else { Claim::default() };
        Some(ConnectionSlot { account, _claims: [claim, descriptor] })
    }
}

impl HandshakeSlot {
    pub(crate) fn poll_evicted(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.eviction.is_terminated() {
            return Poll::Ready(());
        }
        Pin::new(&mut self.eviction).poll(cx).map(drop)
    }

    pub(crate) fn fail(self, error: &ConnectionError) {
        if !self.eviction.is_terminated() {
            self.occupancy.count_failure(error);
        }
    }
}

impl Drop for HandshakeSlot {
    fn drop(&mut self) {
        lock(&self.occupancy.0.table).handshakes.remove(self.key.0, self.key.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_holds_four_times_the_handshakes_or_the_connections() {
        for (connections, longest) in [(1000, 40), (25, 25)] {
            let limits = Limits { handshakes: 10, connections, ..Limits::default() };
            let refusals = [longest - 1, longest].map(|backlog| {
                Occupancy::for_each_transport()[0].must_refuse(
                    &limits,
                    [192, 0, 2, 1].into(),
                    backlog,
                    &accept_queue::<()>().0,
                )
            });
            assert_eq!(refusals, [false, true]);
        }
    }

    #[test]
    fn one_address_cannot_keep_others_from_a_handshake_or_a_connection() {
        for limits in [
            Limits { handshakes: 4, ..Limits::default() },
            Limits { connections: 4, ..Limits::default() },
        ] {
            let [occupancy, ..] = Occupancy::for_each_transport();
            let admit = |host| occupancy.admit(&limits, [192, 0, 2, host].into());
            let slots = [1, 1, 1, 1, 1, 2].map(admit);
            assert_eq!(
                slots.each_ref().map(Option::is_some),
                [true, true, true, true, false, true]
            );
            assert_eq!(occupancy.load().handshakes.min(occupancy.load().connections), 4);
        }
    }
}
