//! Where a server keeps the secrets of its single-use tickets (H16).

use std::future::Future;
use std::pin::Pin;
use std::time::SystemTime;

use boringssl_patches::{SecretId, TicketSecret, Verdict};

/// A store's answer, which may have to come across a network.
pub type Taking = Pin<Box<dyn Future<Output = Verdict> + Send>>;

/// Gives out each ticket's secret once. That refuses replays, and keeps used tickets secret for good.
///
/// A store that may have gone back in time, or been copied, must forget all that it holds.
pub trait ReplayStore: Send + Sync + 'static {
    /// Keeps `secret` until `expires_at`, under an ID that it never uses again. Must not block, so a
    /// remote store only queues it. With `None`, the ticket gets neither early data nor hops.
    fn put(&self, secret: &TicketSecret, expires_at: SystemTime) -> Option<SecretId>;

    /// Atomically erases the secret of `id`, and gives it.
    ///
    /// Only this handshake waits for the answer, and no longer than
    /// [`Limits::replay_store_timeout`](crate::Limits::replay_store_timeout). The secret should be
    /// erased even if the future is dropped.
    fn take(&self, id: SecretId) -> Taking;

    /// Erases the secrets that have expired. A server calls it at least once a minute.
    fn maintain(&self) {}

    /// What it holds, and what has become of the rest.
    fn stats(&self) -> StoreStats {
        StoreStats::default()
    }
}

/// A store's statistics. The totals are since this server started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreStats {
    /// Secrets of tickets that are unspent.
    pub held: u64,
    /// The maximum number of secrets.
    pub capacity: u64,
    /// Secrets that were erased at their ticket's use.
    pub taken: u64,
    /// Secrets that were erased to make room.
    pub evicted: u64,
    /// Secrets that were erased at their ticket's expiry.
    pub expired: u64,
}
