//! Hands a store's secrets from a clean stop to the next start, and to no other.
//!
//! ```text
//! ticket-secrets:        "hqrt-tickets handover 1\n", the binding, and what the store wrote
//! ticket-secrets.claim:  empty
//! ```
//!
//! A copy of the secrets would accept each flight a second time. So the binding is a hash of what no
//! copy has: the kernel's boot ID, and the claim's device, inode and change time. Whoever deletes
//! the claim owns the secrets.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use boring::sha::sha256;

use super::MemoryReplayStore;
use super::node::BOOT_ID;
use crate::secret_file::{self, Durability};

const MAGIC: &[u8] = b"hqrt-tickets handover 1\n";

/// That of the largest store.
const MAX_FILE_SIZE: u64 = 73 << 28;

pub(crate) struct Handover {
    secrets: PathBuf,
    claim: PathBuf,
}

impl Handover {
    pub(crate) fn in_folder(folder: &Path) -> Self {
        Self { secrets: folder.join("ticket-secrets"), claim: folder.join("ticket-secrets.claim") }
    }

    /// Fills `store` if the secrets are this start's to have. The files go in any case.
    pub(crate) fn receive(&self, store: Option<&MemoryReplayStore>) {
        let received = store.filter(|_| self.secrets.exists()).map(|store| self.claim_for(store));
        if let Some(Err(cause)) = received {
            let file = self.secrets.display();
            tracing::warn!("not using {file}: {cause}; each client makes one full handshake");
        }
        let _ = fs::remove_file(&self.claim);
        let _ = self.shred();
    }

    /// Closes `store`. A failure costs each client one full handshake.
    pub(crate) fn give(&self, store: &MemoryReplayStore) {
        let Some(mut contents) = store.close(&[MAGIC, &[0; 32]].concat()) else { return };
        let mut write = || {
            secret_file::replace(&self.claim, b"", Durability::Cached)?;
            contents[MAGIC.len()..][..32].copy_from_slice(&self.binding()?);
            // Not synced, as it is of no use after a reboot.
            secret_file::replace(&self.secrets, &contents, Durability::Cached)
        };
        if let Err(cause) = write() {
            let file = self.secrets.display();
            tracing::warn!(
                "cannot write {file}: {cause}; each client will make one full handshake"
            );
        }
    }

    fn claim_for(&self, store: &MemoryReplayStore) -> io::Result<()> {
        let contents = secret_file::read(&self.secrets, MAX_FILE_SIZE)?;
        let damaged = || io::Error::other("it is damaged, or of another version");
        let rest = contents.strip_prefix(MAGIC).ok_or_else(damaged)?;
        let saved = self.binding().ok().and_then(|binding| rest.strip_prefix(&binding));
        let saved =
            saved.ok_or_else(|| io::Error::other("it is a copy, or from before a reboot"))?;
        fs::remove_file(&self.claim)?;
        store.resume(saved).ok_or_else(damaged)
    }

    fn binding(&self) -> io::Result<[u8; 32]> {
        let (boot, claim) = (fs::read(BOOT_ID)?, fs::symlink_metadata(&self.claim)?);
        let place = [claim.dev(), claim.ino(), claim.ctime() as u64, claim.ctime_nsec() as u64];
        Ok(sha256(&[&boot, place.map(u64::to_be_bytes).as_flattened()].concat()))
    }

    /// Overwrites first, which reaches the disk's blocks on file systems that write in place.
    fn shred(&self) -> io::Result<()> {
        let overwrite = |mut file: File| {
            io::copy(&mut io::repeat(0).take(file.metadata()?.len()), &mut file)?;
            file.sync_data()
        };
        if self.secrets.symlink_metadata()?.is_file() {
            let _ = OpenOptions::new().write(true).open(&self.secrets).and_then(overwrite);
        }
        fs::remove_file(&self.secrets)
    }
}
