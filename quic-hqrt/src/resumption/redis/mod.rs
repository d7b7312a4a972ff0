//! A replay store that several nodes share, on Valkey or Redis (H16). The rules are in `script.lua`.

mod address;
mod connection;
#[cfg(test)]
mod fuzzing;
mod link;

use std::fmt;
use std::future::ready;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use boringssl_patches::{StoreIdentity, Verdict};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use self::address::Address;
use self::connection::{Entry, Question};
use self::link::{Health, Link};
use crate::tcp::Connector;
use crate::{ClientConfig, HelloId, Recording, ReplayStore, SetupError, Trust};

/// A store that hangs delays a server's start by this much.
const START_PATIENCE: Duration = Duration::from_secs(1);

/// The replay store of a fleet. Whatever goes wrong with it costs early data and nothing else.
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
    link: Arc<Link>,
    capacity: usize,
    task: OnceLock<JoinHandle<()>>,
}

impl RedisReplayStore {
    /// An honest hello is kept for about 14 s. A full store takes up to 130 MB.
    pub const DEFAULT_CAPACITY: usize = 1_000_000;

    /// Checks a URL of the form `redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, and touches
    /// no network. `trust` is for the certificate of a `rediss://` server.
    pub fn new(url: &str, trust: &Trust) -> Result<Self, SetupError> {
        let address = Address::parse(url)?;
        let connector = || Connector::new(ClientConfig::builder().trust(trust.clone()), &[]);
        let tls = address.is_tls.then(connector).transpose()?;
        let (status, witness) = Default::default();
        let link = Arc::new(Link { address, tls, status, witness });
        Ok(Self { link, capacity: Self::DEFAULT_CAPACITY, task: OnceLock::new() })
    }

    /// Refuses early data while the store holds this many hellos, from all nodes together.
    #[must_use]
    pub fn with_capacity(mut self, hellos: usize) -> Self {
        self.capacity = hellos;
        self
    }

    /// Starts a task on this runtime that keeps the store connected until it is dropped. Returns
    /// when the first attempt has succeeded or failed, or after a second. A failure is a warning.
    pub async fn start(&self) {
        let link = self.link.clone();
        self.task.get_or_init(|| tokio::spawn(async move { link.run().await }));
        let mut status = self.link.status.subscribe();
        let tried = status.wait_for(|status| !matches!(status.health, Health::Untried));
        let _ = tokio::time::timeout(START_PATIENCE, tried).await;
    }

    /// Whether the store passed its last check, of which there are four a second. It is false while
    /// the task that checks is not running.
    pub fn is_up(&self) -> bool {
        matches!(&self.link.status.borrow().health, Health::Up(queue) if !queue.is_closed())
    }
}

impl ReplayStore for RedisReplayStore {
    fn identity(&self) -> Option<StoreIdentity> {
        self.link.status.borrow().identity
    }

    fn record(&self, hello: HelloId, expires_at: SystemTime) -> Recording {
        let status = self.link.status.borrow();
        if let (Health::Up(queue), Some(identity)) = (&status.health, status.identity) {
            // A first use is then always under an epoch that `identity` has already given, so
            // libssl's second look at the window cannot miss a loss.
            let entry = Entry { store: identity, hello, expires_at };
            let question = Question { entry, capacity: self.capacity };
            let (answer, verdict) = oneshot::channel();
            if queue.try_send((question, answer)).is_ok() {
                return Box::pin(async { verdict.await.unwrap_or(Verdict::Unavailable) });
            }
        }
        Box::pin(ready(Verdict::Unavailable))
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
        self.link.address.fmt(f)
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
