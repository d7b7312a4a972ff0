//! Saves a store's secrets at a clean shutdown, so that exactly one later start can restore them.
//!
//! ```text
//! "hqrt-tickets handover 1\n"
//! opaque key_name[16];
//! opaque tag[16];
//! AES-256-GCM of what the store wrote, with a nonce of zeros
//! ```
//!
//! Whatever is on a disk can be copied or rolled back, and would then accept each flight a second
//! time. So the file's key is in a file system in memory, and whoever deletes it owns the secrets.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use boring::aead::{AeadCtx, Algorithm};
use zeroize::Zeroizing;

use super::MemoryReplayStore;
use crate::random::random;
use crate::secret_file::{self, Durability};

const MAGIC: &[u8] = b"hqrt-tickets handover 1\n";
const NAME_LEN: usize = 16;
const TAG_LEN: usize = 16;

/// Each key seals one file.
const NONCE: [u8; 12] = [0; 12];

/// That of the largest store.
const MAX_FILE_SIZE: u64 = 73 << 28;

pub(crate) struct SavedSecrets(PathBuf);

impl SavedSecrets {
    pub(crate) fn in_folder(folder: &Path) -> Self {
        Self(folder.join("ticket-secrets"))
    }

    /// Fills `store` if no other start has taken the secrets. Deletes the file and its key in any case.
    pub(crate) fn restore(&self, store: Option<&MemoryReplayStore>) {
        match self.open_into(store) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return,
            Err(cause) => tracing::warn!(
                "not using {}: {cause}; each client makes one full handshake",
                self.0.display()
            ),
            Ok(()) => (),
        }
        let _ = fs::remove_file(&self.0);
    }

    /// Closes `store`. A failure costs each client one full handshake.
    pub(crate) fn save(&self, store: &MemoryReplayStore) {
        let name = random();
        let Some(mut contents) = store.close(&[MAGIC, &name, &[0; TAG_LEN]].concat()) else {
            return;
        };
        // Another server on this folder may have left a file, whose key must not stay behind.
        let _ = self.open_into(None);
        if let Err(cause) = self.seal(name, &mut contents) {
            let _ = fs::remove_file(key_path(name));
            tracing::warn!(
                "cannot write {}: {cause}; each client will make one full handshake",
                self.0.display()
            );
        }
    }

    fn seal(&self, name: [u8; NAME_LEN], contents: &mut [u8]) -> io::Result<()> {
        let (key, path) = (Zeroizing::new(random::<32>()), key_path(name));
        let (tag, body) = contents[MAGIC.len() + NAME_LEN..].split_at_mut(TAG_LEN);
        cipher(&*key)?.seal_in_place_mut(&NONCE, body, tag, MAGIC)?;
        // Others can write to that folder, so this follows no link.
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        let written = file.and_then(|mut file| file.write_all(&*key));
        written
            .map_err(|cause| io::Error::other(format!("its key {}: {cause}", path.display())))?;
        // Not synced, as it is of no use after a reboot.
        secret_file::replace(&self.0, contents, Durability::Cached)
    }

    fn open_into(&self, store: Option<&MemoryReplayStore>) -> io::Result<()> {
        let mut contents = secret_file::read(&self.0, MAX_FILE_SIZE)?;
        let damaged = || io::Error::other("it is damaged, or of another version");
        let name =
            contents.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk).ok_or_else(damaged)?;
        let key = take_key(&key_path(*name)).map_err(|_| {
            io::Error::other("it was used before, or is from another machine or boot")
        })?;
        let Some(store) = store else { return Ok(()) };
        let (tag, body) =
            contents[MAGIC.len() + NAME_LEN..].split_at_mut_checked(TAG_LEN).ok_or_else(damaged)?;
        cipher(&key)?.open_in_place_mut(&NONCE, body, tag, MAGIC).map_err(|_| damaged())?;
        store.resume(body).ok_or_else(damaged)
    }
}

/// In systemd's runtime directory, or else in shared memory.
fn key_path(name: [u8; NAME_LEN]) -> PathBuf {
    let folders = std::env::var_os("RUNTIME_DIRECTORY").filter(|folders| !folders.is_empty());
    let folder = folders.and_then(|folders| std::env::split_paths(&folders).next());
    let name = format!("hqrt-handover-{}", hex::encode(name));
    folder.unwrap_or_else(|| "/dev/shm".into()).join(name)
}

/// Of two that race, only one succeeds.
fn take_key(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    // A pipe under that name would block the start.
    if !path.symlink_metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let key = secret_file::read(path, 1 << 20)?;
    fs::remove_file(path).map(|()| key)
}

fn cipher(key: &[u8]) -> io::Result<AeadCtx> {
    Ok(AeadCtx::new_default_tag(&Algorithm::aes_256_gcm(), key)?)
}
