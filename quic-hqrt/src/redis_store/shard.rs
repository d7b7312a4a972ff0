//! A node's view of one of the keys over which the secrets are spread.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use boringssl_patches::{SecretId, TicketSecret, Verdict};
use tokio::sync::{mpsc, oneshot};

/// `script.lua` relies on this number.
pub(super) const SHARDS: usize = 16;

/// Hash tags whose Cluster slots are evenly spaced, so that primaries get equal shares.
const TAGS: [u32; SHARDS] = [
    1768, 20261, 18360, 41271, 3453, 11199, 29098, 8591, 265, 45842, 13409, 17891, 46093, 3635,
    2912, 48623,
];
const SLOTS_PER_SHARD: usize = 16384 / SHARDS;

const MAX_WAITING: usize = 1024;

pub(super) enum Request {
    Put { id: SecretId, secret: TicketSecret, capacity: u64 },
    Take(SecretId, oneshot::Sender<Verdict>),
    Poll,
}

pub(super) struct Shard {
    /// A change to the key's contents needs a new version in its name.
    pub(super) key: String,
    pub(super) slot: u16,
    pub(super) queue: mpsc::Sender<Request>,
    /// Outlasts a connection, so that tickets which came during an outage are spent after it.
    pub(super) waiting: tokio::sync::Mutex<mpsc::Receiver<Request>>,
    pub(super) is_up: AtomicBool,
    pub(super) seen: Mutex<Seen>,
}

/// What the script's answers have reported.
#[derive(Default)]
pub(super) struct Seen {
    /// The script's `born`, which changes when the shard is erased.
    pub(super) epoch: Option<u64>,
    pub(super) held: u64,
    pub(super) witness: Option<Witness>,
}

/// This node's last take. A shard that lacks its tombstone has gone back in time.
#[derive(Clone, Copy)]
pub(super) struct Witness {
    pub(super) id: SecretId,
    pub(super) time: u64,
    pub(super) epoch: u64,
    pub(super) since: Instant,
}

impl Shard {
    pub(super) fn new(number: usize) -> Self {
        let (queue, waiting) = mpsc::channel(MAX_WAITING);
        Self {
            key: format!("hqrt:replay:v2:{{{}}}", TAGS[number]),
            slot: (number * SLOTS_PER_SHARD + SLOTS_PER_SHARD / 2) as u16,
            queue,
            waiting: waiting.into(),
            is_up: AtomicBool::new(false),
            seen: Mutex::default(),
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed)
    }
}
