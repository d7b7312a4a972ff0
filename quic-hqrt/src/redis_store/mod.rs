//! A replay store that several nodes share, on Valkey or Redis (H16). The rules are in `script.lua`.

mod address;
mod connection;
#[cfg(test)]
mod fuzzing;
mod link;
mod script;
mod shard;
mod state;
mod topology;

use std::fmt;
use std::future::ready;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use boringssl_patches::{SecretId, TicketSecret, Verdict};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use self::address::Address;
use self::shard::{Request, SHARDS, Shard};
use self::state::{Health, State};
use crate::random::random;
use crate::tcp::Connector;
use crate::{ClientConfig, ReplayStore, SetupError, StoreStats, Taking, Trust};

/// A store that hangs delays a server's start by this much.
const START_TIMEOUT: Duration = Duration::from_secs(1);

/// The replay store of a fleet. Whatever goes wrong with it, requests are served: a ticket whose
/// secret is out of reach costs a full handshake, and new ones get neither early data nor hops.
///
/// ```no_run
/// use quic_hqrt::{RedisReplayStore, ServerConfigBuilder, TicketKeys, Trust};
/// # async fn run(server: ServerConfigBuilder) -> Result<(), Box<dyn std::error::Error>> {
/// let store = RedisReplayStore::new("rediss://:password@store.internal", &Trust::system())?;
/// store.start().await;
/// let config = server
///     .ticket_keys(TicketKeys::from_fleet_file("/etc/hqrt/ticket-keys.json")?)
///     .replay_store(std::sync::Arc::new(store))
///     .build()?;
/// # Ok(()) }
/// ```
pub struct RedisReplayStore {
    state: Arc<State>,
    capacity: u64,
    /// Starts at random, so that the IDs of two nodes do not collide.
    counter: AtomicU64,
    task: OnceLock<JoinHandle<()>>,
}

impl RedisReplayStore {
    /// How many unspent tickets' secrets the store keeps, unless it is told otherwise.
    pub const DEFAULT_CAPACITY: usize = 1_000_000;

    /// Checks a URL, and touches no network. `trust` is for the certificates of `rediss` servers.
    ///
    /// `redis[s]://[[USER]:PASSWORD@]HOSTS[/DATABASE]` names one server, or some nodes of a Cluster.
    /// `redis[s]+sentinel://[[USER]:PASSWORD@]HOSTS/NAME[/DATABASE]` names Sentinels and their
    /// primary. `HOSTS` is one `HOST[:PORT]`, or several with commas between them.
    ///
    /// # Errors
    /// If the URL has another form, or the trusted roots cannot be read.
    pub fn new(url: &str, trust: &Trust) -> Result<Self, SetupError> {
        let address = Address::parse(url)?;
        let connector = || Connector::new(ClientConfig::builder().trust(trust.clone()), &[]);
        let tls = address.is_tls.then(connector).transpose()?;
        Ok(Self {
            state: Arc::new(State::new(address, tls)),
            capacity: Self::DEFAULT_CAPACITY as u64,
            counter: u64::from_be_bytes(random()).into(),
            task: OnceLock::new(),
        })
    }

    /// Keeps the secrets of this many unspent tickets, from all nodes together, rounded up to a
    /// multiple of 16. Beyond that, the oldest are evicted.
    #[must_use]
    pub fn with_capacity(mut self, tickets: usize) -> Self {
        self.capacity = tickets as u64;
        self
    }

    /// Starts a task on this runtime that keeps the store connected until it is dropped. Returns
    /// when the first attempt has succeeded or failed, or after a second. A failure is a warning.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    ///
    /// # Cancel safety
    /// Cancel safe: once polled, the task keeps running.
    pub async fn start(&self) {
        self.task.get_or_init(|| tokio::spawn(topology::maintain(self.state.clone())));
        let mut health = self.state.health.subscribe();
        let tried = health.wait_for(|health| *health != Health::Untried);
        let _ = tokio::time::timeout(START_TIMEOUT, tried).await;
    }

    /// Whether each of the store's primaries passed its last check, of which there are four a
    /// second. It is false while the task that checks is not running.
    pub fn is_up(&self) -> bool {
        self.state.is_up()
    }

    fn shard_of(&self, id: SecretId) -> &Shard {
        &self.state.shards[usize::from(id[id.len() - 1]) % SHARDS]
    }
}

impl ReplayStore for RedisReplayStore {
    fn put(&self, secret: &TicketSecret, expires_at: SystemTime) -> Option<SecretId> {
        let expiry = u32::try_from(expires_at.duration_since(UNIX_EPOCH).ok()?.as_secs()).ok()?;
        let capacity = Some(self.capacity.div_ceil(SHARDS as u64)).filter(|each| *each > 0)?;
        // Round robin over the shards that are up.
        (0..SHARDS).find_map(|_| {
            let mut id = SecretId::default();
            id[..4].copy_from_slice(&expiry.to_be_bytes());
            id[4..].copy_from_slice(&self.counter.fetch_add(1, Ordering::Relaxed).to_be_bytes());
            let shard = Some(self.shard_of(id)).filter(|shard| shard.is_up())?;
            shard.queue.try_reserve().ok()?.send(Request::Put {
                id,
                secret: secret.clone(),
                capacity,
            });
            Some(id)
        })
    }

    fn take(&self, id: SecretId) -> Taking {
        let (shard, (answer, verdict)) = (self.shard_of(id), oneshot::channel());
        // It is queued even if nobody can wait for it, so that the secret is erased in the end.
        if shard.queue.try_send(Request::Take(id, answer)).is_ok() && shard.is_up() {
            return Box::pin(async { verdict.await.unwrap_or(Verdict::Unavailable) });
        }
        Box::pin(ready(Verdict::Unavailable))
    }

    /// `held` is the whole fleet's, as of this node's last calls. The totals are this node's part.
    fn stats(&self) -> StoreStats {
        self.state.stats(self.capacity)
    }
}

impl Drop for RedisReplayStore {
    fn drop(&mut self) {
        if let Some(task) = self.task.get() {
            task.abort();
        }
    }
}

/// The URL without its credentials.
impl fmt::Display for RedisReplayStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state.address.fmt(f)
    }
}

impl fmt::Debug for RedisReplayStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisReplayStore")
            .field("url", &self.to_string())
            .field("is_up", &self.is_up())
            .finish_non_exhaustive()
    }
}
