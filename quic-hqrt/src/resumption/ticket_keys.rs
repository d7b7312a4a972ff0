//! The keys that seal a server's tickets (H15).

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boringssl_patches::{KeyName, TicketKey, TicketKeySource};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::random;
use super::stored::{self, Blob};
use crate::sync::lock;
use crate::{SetupError, clock, secret_file};

/// Long enough for a daily visitor, and half of what BoringSSL allows by default.
pub(crate) const TICKET_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// A stolen key opens the tickets of this many seconds.
const SEALING_PERIOD: u64 = 6 * 3600;

/// Ticket keys that rotate by themselves. Each seals for 6 hours, and is erased 24 hours later,
/// when its last ticket has expired. Clones share the keys.
#[derive(Clone)]
pub struct TicketKeys {
    ring: Arc<Mutex<Ring>>,
    file: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Ring {
    keys: Vec<Key>,
}

/// Times are POSIX seconds.
#[derive(Serialize, Deserialize)]
struct Key {
    name: Blob,
    secret: Blob,
    seals_from: u64,
    seals_until: u64,
    expires: u64,
}

impl TicketKeys {
    /// Keys that end with the process.
    pub fn in_memory() -> Self {
        Self { ring: Arc::default(), file: None }
    }

    /// Keys that are kept in a file of mode 0600, which is made if need be.
    pub fn in_file(path: impl Into<PathBuf>) -> Result<Self, SetupError> {
        let (mut ring, path) = (Ring::default(), path.into());
        ring.rotate_in_file(&path, clock::posix_seconds())?;
        Ok(Self { ring: Arc::new(Mutex::new(ring)), file: Some(path) })
    }

    /// Makes and erases keys as they fall due. An idle server calls this from a timer.
    pub(crate) fn maintain(&self) {
        self.with_ring(|_, _| ());
    }

    pub(crate) fn source(&self) -> impl TicketKeySource {
        Source(self.clone())
    }

    fn with_ring<T>(&self, read: impl FnOnce(&Ring, u64) -> T) -> T {
        let (mut ring, now) = (lock(&self.ring), clock::posix_seconds());
        if ring.is_due(now) {
            if let Some(Err(error)) = self.file.as_ref().map(|path| ring.rotate_in_file(path, now))
            {
                tracing::warn!("{error}; new tickets will not survive a restart");
            }
            ring.rotate(now);
        }
        read(&ring, now)
    }
}

impl Ring {
    fn sealing(&self, now: u64) -> Option<&Key> {
        self.keys.iter().rfind(|key| (key.seals_from..key.seals_until).contains(&now))
    }

    fn is_due(&self, now: u64) -> bool {
        self.sealing(now).is_none() || self.keys.iter().any(|key| key.expires <= now)
    }

    fn rotate(&mut self, now: u64) {
        self.keys.retain(|key| key.expires > now);
        if self.sealing(now).is_none() {
            self.keys.push(Key {
                name: random::<8>()[..].into(),
                secret: Zeroizing::new(random::<32>())[..].into(),
                seals_from: now,
                seals_until: now + SEALING_PERIOD,
                expires: now + SEALING_PERIOD + TICKET_LIFETIME.as_secs(),
            });
        }
    }

    /// Merges with the file first, because another process may have rotated it.
    fn rotate_in_file(&mut self, path: &Path, now: u64) -> Result<(), SetupError> {
        let _lock = secret_file::lock(path).map_err(SetupError::file(path))?;
        for key in stored::load::<Self>(path)?.unwrap_or_default().keys {
            if key.for_tls().is_none() {
                let problem = "holds a key of the wrong size; restore or remove it";
                return Err(SetupError::malformed(path.display(), problem));
            }
            if self.keys.iter().all(|known| known.name.0 != key.name.0) {
                self.keys.push(key);
            }
        }
        self.rotate(now);
        stored::save(path, self)
    }
}

impl Key {
    fn for_tls(&self) -> Option<TicketKey> {
        let secret = Zeroizing::new(self.secret.0[..].try_into().ok()?);
        Some(TicketKey { name: self.name.0[..].try_into().ok()?, secret })
    }
}

/// Keeps the trait, which is the patch crate's, out of our public API.
struct Source(TicketKeys);

impl TicketKeySource for Source {
    fn sealing_key(&self) -> Option<TicketKey> {
        self.0.with_ring(|ring, now| ring.sealing(now)?.for_tls())
    }

    fn opening_key(&self, name: &KeyName) -> Option<TicketKey> {
        self.0.with_ring(|ring, _| ring.keys.iter().find(|key| *key.name.0 == name)?.for_tls())
    }
}

impl fmt::Debug for TicketKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TicketKeys").field("file", &self.file).finish_non_exhaustive()
    }
}
