//! A fleet's ticket key file: its schedule, and the changes that `hqrt keys` makes to it (H15).

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::key_ring::{Key, MAX_DELAY, Ring};
use super::stored;
use crate::{SetupError, clock, secret_file};

/// A daily rotation, with an hour to spare. After that a key goes on sealing, with a warning.
const DUE_AFTER: u64 = 25 * 3600;

/// Enough to rotate every half hour.
const MAX_KEYS: usize = 64;

/// The end of the year 9999. Later times are damage, and could overflow.
const MAX_TIME: u64 = 253_402_300_799;

/// Makes, rotates and lists the file that [`TicketKeys::from_fleet_file`] reads. Each change
/// replaces it atomically, with mode 0600 and, if root makes the change, with the owner that it had.
///
/// [`TicketKeys::from_fleet_file`]: crate::TicketKeys::from_fleet_file
#[derive(Clone, Debug)]
pub struct TicketKeyFile(PathBuf);

/// All about a key but its secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TicketKeyInfo {
    /// The public name, which each of its tickets carries.
    pub name: [u8; 8],
    /// What it does now.
    pub state: TicketKeyState,
    /// When it starts to seal.
    pub seals_from: SystemTime,
    /// When the next key takes over or, for the newest, when a rotation is due.
    pub seals_until: SystemTime,
    /// When its last ticket expires, if it stops sealing on time.
    pub expires: SystemTime,
}

/// Where a key is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TicketKeyState {
    /// It opens tickets, and will seal later.
    Pending,
    /// It seals new tickets.
    Sealing,
    /// It seals new tickets, but should have been replaced.
    Overdue,
    /// It only opens tickets.
    Opening,
    /// It does nothing, and the next rotation erases it.
    Expired,
}

impl TicketKeyState {
    /// The word that `hqrt keys show` uses.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Sealing => "sealing",
            Self::Overdue => "overdue",
            Self::Opening => "opening",
            Self::Expired => "expired",
        }
    }
}

impl TicketKeyFile {
    /// Time for a new key to reach every node before any of them seals with it.
    pub const DEFAULT_DELAY: Duration = Duration::from_secs(5 * 60);

    /// Names the file, and does not touch it.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Writes a file with one key.
    ///
    /// # Errors
    /// If the file cannot be written, or exists ([`io::ErrorKind::AlreadyExists`]).
    pub fn create(&self) -> Result<(), SetupError> {
        self.change(|now| match self.0.symlink_metadata() {
            Ok(_) => Err(SetupError::file(&self.0)(io::ErrorKind::AlreadyExists.into())),
            Err(_) => Ok(Ring::of_one(now)),
        })
    }

    /// Writes a file with one key, whatever was there. That revokes all earlier keys and tickets.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn overwrite(&self) -> Result<(), SetupError> {
        self.change(|now| Ok(Ring::of_one(now)))
    }

    /// Like [`overwrite`](Self::overwrite), but only for a key file, so that a mistyped path does
    /// not pass for a revocation.
    ///
    /// # Errors
    /// If the file is missing, is not a valid key file or cannot be written.
    pub fn revoke(&self) -> Result<(), SetupError> {
        self.change(|now| read(&self.0).map(|_| Ring::of_one(now)))
    }

    /// Adds a key that opens tickets at once and seals after `delay`, and erases the keys whose last
    /// ticket has expired.
    ///
    /// # Errors
    /// As [`revoke`](Self::revoke), and if `delay` is over 24 hours or 64 keys are in use.
    pub fn rotate(&self, delay: Duration) -> Result<(), SetupError> {
        if delay > MAX_DELAY {
            return Err(SetupError::Setting("a new key's delay can be at most 24 hours".into()));
        }
        self.change(|now| {
            let mut ring = read(&self.0)?;
            ring.add_key_sealing_from(now + delay.as_secs());
            ring.erase_expired(now);
            if ring.keys.len() > MAX_KEYS {
                let problem = format!(
                    "already holds the limit of {MAX_KEYS} keys in use; rotate less often, or \
                     revoke them"
                );
                return Err(SetupError::malformed(self.0.display(), problem));
            }
            Ok(ring)
        })
    }

    /// The keys, oldest first. Warns if others can read the file.
    ///
    /// # Errors
    /// If the file is missing or is not a valid key file.
    pub fn list(&self) -> Result<Vec<TicketKeyInfo>, SetupError> {
        let (ring, now) = (read(&self.0)?, clock::posix_seconds());
        if let Some(warning) = exposure(&self.0) {
            tracing::warn!("{warning}");
        }
        let time = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        let describe = |(index, key): (usize, &Key)| {
            Some(TicketKeyInfo {
                name: key.for_tls()?.name,
                state: ring.state(index, now),
                seals_from: time(key.seals_from),
                seals_until: time(key.seals_until),
                expires: time(key.expires),
            })
        };
        Ok(ring.keys.iter().enumerate().filter_map(describe).collect())
    }

    fn change(&self, next: impl FnOnce(u64) -> Result<Ring, SetupError>) -> Result<(), SetupError> {
        let _lock = secret_file::lock_folder_of(&self.0).map_err(SetupError::file(&self.0))?;
        let json = stored::to_versioned_json(&next(clock::posix_seconds())?);
        secret_file::replace_for_owner(&self.0, &json).map_err(SetupError::file(&self.0))
    }
}

/// Gives at least one key, in the order in which they seal.
pub(super) fn read(path: &Path) -> Result<Ring, SetupError> {
    let malformed = |problem: &str| Err(SetupError::malformed(path.display(), problem));
    // A pipe would block, and could be read only once.
    if fs::metadata(path).is_ok_and(|file| !file.is_file()) {
        return malformed("is not a regular file");
    }
    let mut ring = stored::load::<Ring>(path)?.unwrap_or_default();
    if ring.keys.is_empty() {
        return malformed(if path.exists() {
            "holds no ticket keys; make some with `hqrt keys new --force`"
        } else {
            "does not exist; make it with `hqrt keys new`"
        });
    }
    if ring.keys.len() > MAX_KEYS {
        return malformed(&format!("holds more than the limit of {MAX_KEYS} keys"));
    }
    for (index, key) in ring.keys.iter().enumerate() {
        if key.for_tls().is_none() {
            return malformed("holds a key of the wrong size; restore it");
        } else if key.seals_from.max(key.seals_until).max(key.expires) > MAX_TIME {
            return malformed("holds a time that is not in seconds since 1970; restore it");
        } else if ring.keys[..index].iter().any(|other| other.name.0 == key.name.0) {
            return malformed("holds two keys of one name; restore it");
        }
    }
    ring.keys.sort_by_key(|key| key.seals_from);
    Ok(ring)
}

/// A warning, if the file is open to others than its owner.
pub(super) fn exposure(path: &Path) -> Option<String> {
    let mode = fs::metadata(path).ok()?.mode() & 0o777;
    let path = path.display();
    (mode & 0o066 != 0).then(|| {
        format!("others can read or change the ticket keys in {path} (mode {mode:o}); chmod 600 it")
    })
}

/// The schedule of a fleet, whose nodes cannot make keys.
impl Ring {
    fn of_one(now: u64) -> Self {
        Self { keys: vec![Key::new(now, now + DUE_AFTER)] }
    }

    /// The newest key that has started, however old. With a clock that is behind them all, the first.
    pub(super) fn sealing_index(&self, now: u64) -> usize {
        self.keys.iter().rposition(|key| key.seals_from <= now).unwrap_or(0)
    }

    pub(super) fn state(&self, index: usize, now: u64) -> TicketKeyState {
        let (key, sealing) = (&self.keys[index], self.sealing_index(now));
        if index > sealing {
            TicketKeyState::Pending
        } else if index == sealing && now < key.seals_until {
            TicketKeyState::Sealing
        } else if index == sealing {
            TicketKeyState::Overdue
        } else if now < key.expires {
            TicketKeyState::Opening
        } else {
            TicketKeyState::Expired
        }
    }

    pub(super) fn erase_expired(&mut self, now: u64) {
        for index in (0..self.sealing_index(now)).rev() {
            if self.keys[index].expires <= now {
                self.keys.remove(index);
            }
        }
    }

    fn add_key_sealing_from(&mut self, time: u64) {
        // The newest key seals until then even if it is overdue, so its tickets count from then.
        let newest = self.keys.len() - 1;
        for (index, key) in self.keys.iter_mut().enumerate() {
            key.seals_from = key.seals_from.min(time);
            if index == newest || key.seals_until > time {
                key.stop_sealing_at(time);
            }
        }
        self.keys.push(Key::new(time, time + DUE_AFTER));
    }
}
