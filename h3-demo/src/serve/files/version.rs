//! Tells one version of a file from the next, even if its size and its time are the same.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use boring::sha::Sha256;
use quick_cache::sync::Cache;

use super::secrets::{PEM_REACH, has_pem_key, secret_in};

/// A file up to this size is hashed whole, so that every node gives it the same tag. That takes about
/// 10 ms, once for each version.
const HASHED_WHOLE: u64 = 16 << 20;

const PIECE: u64 = 64 << 10;

/// Versions and dates that are remembered.
const REMEMBERED: usize = 16_384;

/// The kernel's file times move in ticks, so a file this young may change again unnoticed.
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fingerprint {
    /// The start of a SHA-256.
    digest: u64,
    /// As in a gzip file's trailer, if all was read.
    pub(super) crc: Option<u32>,
    pub(super) secret: Option<&'static str>,
}

/// What the kernel says of a file. No program can keep `changed` as it was.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    inode: (u64, u64),
    pub(super) length: u64,
    pub(super) modified: SystemTime,
    pub(super) changed: SystemTime,
}

pub(super) struct Versions {
    fingerprints: Cache<Stamp, Fingerprint>,
    /// The date and the tag that each path last had.
    dates: Cache<PathBuf, (u64, String)>,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> io::Result<Self> {
        let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        let (inode, length) = ((metadata.dev(), metadata.ino()), metadata.len());
        Ok(Self { inode, length, modified: metadata.modified()?, changed: UNIX_EPOCH + changed })
    }

    /// For an `ETag`.
    pub(super) fn tag(&self, fingerprint: &Fingerprint) -> String {
        let Self { length, changed, .. } = self;
        match fingerprint.crc {
            Some(_) => format!("{:x}-{length:x}", fingerprint.digest),
            None => {
                format!("{:x}-{length:x}-{:x}", fingerprint.digest, since_1970(*changed).as_nanos())
            }
        }
    }

    /// Whether `file` still has the contents that it had. Being renamed or replaced is no change.
    pub(super) fn is_current(&self, file: &File, fingerprint: &Fingerprint) -> io::Result<bool> {
        let now = Self::of(&file.metadata()?)?;
        Ok(now == *self
            || (now.modified == self.modified
                && Fingerprint::read(file, now.length)? == *fingerprint))
    }
}

impl Fingerprint {
    pub(super) fn of(contents: &[u8]) -> Self {
        let mut hash = Sha256::new();
        hash.update(contents);
        Self {
            digest: shorten(hash),
            crc: Some(crc32fast::hash(contents)),
            secret: secret_in(contents),
        }
    }

    /// Of a file that is too large to read whole, this covers the first and the last 64 KiB.
    fn read(file: &File, length: u64) -> io::Result<Self> {
        let mut buffer = vec![0; PIECE.min(length) as usize];
        let (mut hash, mut crc, mut secret) = (Sha256::new(), crc32fast::Hasher::new(), None);
        for offset in [0, length.saturating_sub(PIECE)] {
            file.read_exact_at(&mut buffer, offset)?;
            secret = secret.or_else(|| secret_in(&buffer));
            if length > HASHED_WHOLE {
                hash.update(&buffer);
            }
        }
        if length > HASHED_WHOLE {
            return Ok(Self { digest: shorten(hash), crc: None, secret });
        }
        // Pieces overlap, for a key that lies across two.
        let step = PIECE as usize - 2 * PEM_REACH;
        for offset in (0..length).step_by(step) {
            let piece = &mut buffer[..PIECE.min(length - offset) as usize];
            file.read_exact_at(piece, offset)?;
            secret = secret.or_else(|| has_pem_key(piece).then_some("a private key"));
            let new = &piece[..step.min(piece.len())];
            hash.update(new);
            crc.update(new);
        }
        Ok(Self { digest: shorten(hash), crc: Some(crc.finalize()), secret })
    }
}

impl Default for Versions {
    fn default() -> Self {
        Self { fingerprints: Cache::new(REMEMBERED), dates: Cache::new(REMEMBERED) }
    }
}

impl Versions {
    pub(super) fn fingerprint(&self, file: &File, stamp: &Stamp) -> io::Result<Fingerprint> {
        let read = || Fingerprint::read(file, stamp.length);
        match stamp.changed + TICK < SystemTime::now() {
            true => self.fingerprints.get_or_insert_with(stamp, read),
            false => read(),
        }
    }

    /// For `Last-Modified`, in whole seconds. Two versions at one path never get the same.
    pub(super) fn date(&self, path: &Path, stamp: &Stamp, tag: String) -> SystemTime {
        let mut second = since_1970(stamp.changed).as_secs();
        if let Some((given, known)) = self.dates.get(path) {
            // A file that changes many times a second must not run far ahead of the clock.
            let next = since_1970(SystemTime::now()).as_secs() + 1;
            second = second.max(next.min(given + u64::from(known != tag)));
        }
        self.dates.insert(path.into(), (second, tag));
        UNIX_EPOCH + Duration::from_secs(second)
    }
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn shorten(hash: Sha256) -> u64 {
    let digest = hash.finish();
    u64::from_be_bytes(std::array::from_fn(|index| digest[index]))
}
