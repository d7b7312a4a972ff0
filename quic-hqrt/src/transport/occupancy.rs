//! How full a server is, and who makes room.

use std::future::Future;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{ConnectionError, Limits};
use crate::clock;
use crate::sync::lock;

/// A handshake younger than this is never evicted, or an overloaded server would finish none.
const GRACE: Duration = Duration::from_millis(500);

/// The clients in line on one socket may be this many times `Limits::handshakes`.
const LINE_FACTOR: usize = 4;

/// What a server holds on one transport, and what it has turned away since it started.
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

#[derive(Clone, Default)]
pub(crate) struct Occupancy(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    load: Load,
    /// Oldest first. Dropping a sender tells the handshake that it is evicted.
    handshakes: LinkedHashMap<u64, (Instant, oneshot::Sender<()>)>,
    next_id: u64,
}

/// Counts as a connection until it is dropped.
pub(crate) struct ConnectionSlot(Occupancy);

/// Counts as a handshake in progress until it is dropped or evicted.
pub(crate) struct HandshakeSlot {
    occupancy: Occupancy,
    id: u64,
    eviction: oneshot::Receiver<()>,
}

/// The way to the application. [`Occupancy::refuses_all`] bounds it, by a limit that a reload can change.
pub(crate) fn accept_queue<T>() -> (mpsc::Sender<T>, mpsc::Receiver<T>) {
    mpsc::channel(Semaphore::MAX_PERMITS)
}

impl Occupancy {
    pub(crate) fn load(&self) -> Load {
        let table = lock(&self.0);
        Load { handshakes: table.handshakes.len(), ..table.load }
    }

    /// Whether clients must now prove their address first.
    pub(crate) fn is_busy(&self, limits: &Limits, in_line: usize) -> bool {
        lock(&self.0).handshakes.len() + in_line >= limits.handshakes.div_ceil(4)
    }

    /// Whether there is no room for a connection. That counts as a refusal.
    pub(crate) fn refuses_all<T>(
        &self,
        limits: &Limits,
        in_line: usize,
        accept_queue: &mpsc::Sender<T>,
    ) -> bool {
        let load = &mut lock(&self.0).load;
        // Connections that have ended stay in that queue.
        let unaccepted = accept_queue.max_capacity() - accept_queue.capacity();
        let is_full = load.connections.max(unaccepted) + in_line >= limits.connections
            || in_line >= LINE_FACTOR * limits.handshakes;
        load.refused += u64::from(is_full);
        is_full
    }

    pub(crate) fn count_failure(&self, error: &ConnectionError) {
        let load = &mut lock(&self.0).load;
        match error {
            ConnectionError::PeerIsClassical | ConnectionError::PeerLacksHqrt => {
                load.below_policy += 1;
            }
            _ => load.failed += 1,
        }
    }

    pub(crate) fn count_retry(&self) {
        lock(&self.0).load.retries += 1;
    }

    /// Makes room if the oldest handshake has had its chance. Only a client whose address is proved
    /// may get this far on a busy server, so forged packets evict nobody.
    pub(crate) fn admit(&self, limits: &Limits) -> Option<(ConnectionSlot, HandshakeSlot)> {
        let (mut table, now) = (lock(&self.0), clock::now());
        let is_crowded = table.handshakes.len() >= limits.handshakes;
        let can_evict =
            table.handshakes.front().is_some_and(|(_, (since, _))| *since + GRACE <= now);
        if table.load.connections >= limits.connections || (is_crowded && !can_evict) {
            table.load.refused += 1;
            return None;
        }
        if is_crowded {
            table.handshakes.pop_front();
            table.load.evicted += 1;
        }
        let (id, (evict, eviction)) = (table.next_id, oneshot::channel());
        table.next_id += 1;
        table.handshakes.insert(id, (now, evict));
        table.load.connections += 1;
        Some((
            ConnectionSlot(self.clone()),
            HandshakeSlot { occupancy: self.clone(), id, eviction },
        ))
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
        lock(&self.occupancy.0).handshakes.remove(&self.id);
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        lock(&self.0.0).load.connections -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_ends_at_four_times_the_handshakes_or_at_the_connections() {
        for (connections, longest) in [(1000, 40), (25, 25)] {
            let limits = Limits { handshakes: 10, connections, ..Limits::default() };
            let refusals = [longest - 1, longest].map(|in_line| {
                Occupancy::default().refuses_all(&limits, in_line, &accept_queue::<()>().0)
            });
            assert_eq!(refusals, [false, true]);
        }
    }
}
