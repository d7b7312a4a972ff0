//! Files that hold secrets: mode 0600, replaced atomically, read into memory that is wiped.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use zeroize::Zeroizing;

/// Whether a write must survive a power cut.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Durability {
    Synced,
    /// For caches, where the disk's latency would land on a request.
    Cached,
}

/// Reads a file of at most `limit` bytes.
pub(crate) fn read(path: &Path, limit: u64) -> io::Result<Zeroizing<Vec<u8>>> {
    let file = File::open(path)?;
    // Growing would leave copies behind. A pipe has no length, so allow for a key's worth.
    let expected = file.metadata()?.len().clamp(16 * 1024, limit);
    let mut contents = Zeroizing::new(Vec::with_capacity(expected as usize + 1));
    if file.take(limit + 1).read_to_end(&mut contents)? as u64 > limit {
        let limit = format!("it is larger than the limit of {} MiB", limit >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, limit));
    }
    Ok(contents)
}

/// Like [`read`], but a file that does not exist is empty.
pub(crate) fn read_if_present(path: &Path, limit: u64) -> io::Result<Zeroizing<Vec<u8>>> {
    match read(path, limit) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Zeroizing::default()),
        result => result,
    }
}

pub(crate) fn replace(path: &Path, contents: &[u8], durability: Durability) -> io::Result<()> {
    let path = resolve(path)?;
    let folder = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().prefix(".hqrt-").tempfile_in(folder)?;
    file.write_all(contents)?;
    if durability == Durability::Synced {
        file.as_file().sync_all()?;
    }
    file.persist(&path)?;
    if durability == Durability::Synced {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

/// Follows a link to the file that it names, and refuses to stand in for a device or a folder.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Ok(real) if real.is_file() => Ok(real),
        Ok(_) => Err(io::Error::other("it is not a regular file")),
        Err(_) => Ok(path.into()),
    }
}

pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(crate) fn open_for_append(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

/// `path` with `suffix` added to its name.
pub(crate) fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

/// Takes the lock on `path`, which lasts until the result is dropped. It is on a sibling, because
/// the file itself gets replaced.
pub(crate) fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = open_for_append(&sibling(&resolve(path)?, ".lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Waits for the lock on `path`, but not for a holder that hangs.
pub(crate) fn lock(path: &Path) -> io::Result<File> {
    for _ in 0..2000 {
        if let Some(lock) = try_lock(path)? {
            return Ok(lock);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(io::Error::new(io::ErrorKind::TimedOut, "another process has kept it locked for 2 s"))
}
