//! The secret that makes a restarted server the same node as before.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use boring::hash::hmac_sha256;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::random;
use super::stored::{self, Blob};
use crate::{SetupError, secret_file};

const SECRET_LEN: usize = 32;

/// One running server. Its replay store's name and its stateless reset tokens derive from this.
///
/// Two live servers must never be the same node: each would accept the other's replays (H16), and
/// reset the other's connections (RFC 9000 §21.11).
#[derive(Clone)]
pub(crate) struct Node {
    secret: Zeroizing<[u8; SECRET_LEN]>,
    _lock: Option<Arc<File>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    secret: Blob,
}

impl Node {
    pub(crate) fn new() -> Self {
        Self { secret: Zeroizing::new(random()), _lock: None }
    }

    /// The node that `path` holds, or a new one if a running server is that node.
    pub(crate) fn in_file(path: &Path) -> Result<Self, SetupError> {
        let Some(lock) = secret_file::try_lock(path).map_err(SetupError::file(path))? else {
            tracing::warn!(
                "another server is using {}; earlier tickets will resume here without early data",
                path.display()
            );
            return Ok(Self::new());
        };
        let stored = match stored::load::<Stored>(path)? {
            Some(stored) if stored.secret.0.len() == SECRET_LEN => stored,
            // With a short one, anybody could work out the reset tokens.
            Some(_) => {
                let problem = "holds a secret of the wrong size; restore or remove it";
                return Err(SetupError::malformed(path.display(), problem));
            }
            None => {
                let stored = Stored { secret: Self::new().secret[..].into() };
                stored::save(path, &stored)?;
                stored
            }
        };

        // A copy of the file, in another folder or baked into an image, must be another node.
        let mut place =
            fs::canonicalize(path).map_err(SetupError::file(path))?.as_os_str().as_bytes().to_vec();
        for source in ["/etc/machine-id", "/proc/sys/kernel/hostname"] {
            place.extend(fs::read(source).unwrap_or_default());
        }
        let secret = hmac_sha256(&stored.secret.0, &place).map_err(SetupError::tls)?;
        Ok(Self { secret: Zeroizing::new(secret), _lock: Some(Arc::new(lock)) })
    }

    pub(crate) fn store_name(&self) -> [u8; 8] {
        self.derive(b"store name", &[])
    }

    /// An endpoint resets every ID that it has no route for, so each needs tokens of its own.
    pub(crate) fn reset_token(&self, endpoint: &str, connection_id: &[u8]) -> [u8; 16] {
        self.derive(format!("stateless reset {endpoint} ").as_bytes(), connection_id)
    }

    fn derive<const N: usize>(&self, label: &[u8], input: &[u8]) -> [u8; N] {
        let digest = hmac_sha256(&*self.secret, &[label, input].concat());
        let digest = digest.expect("HMAC fails only when memory runs out");
        std::array::from_fn(|index| digest[index])
    }
}

#[cfg(test)]
mod fuzzing;
