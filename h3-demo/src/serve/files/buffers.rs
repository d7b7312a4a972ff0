//! Buffers for reading files. They are reused, because a new one would have to be zeroed first.

use std::sync::{Mutex, PoisonError};

use bytes::Bytes;

pub(super) const FULL_SIZE: usize = 128 << 10;

/// 4 MiB.
const MAX_SPARE: usize = 32;

static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// It may hold another file's bytes, so a read must fill it whole.
pub(super) struct ReadBuffer(Vec<u8>);

impl ReadBuffer {
    pub(super) fn new(size: usize) -> Self {
        let spare = (size == FULL_SIZE).then(|| with_spare(Vec::pop)).flatten();
        Self(spare.unwrap_or_else(|| vec![0; size]))
    }

    /// The buffer comes back once the peer has acknowledged all of it.
    pub(super) fn share(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

fn with_spare<T>(action: impl FnOnce(&mut Vec<Vec<u8>>) -> T) -> T {
    action(&mut SPARE.lock().unwrap_or_else(PoisonError::into_inner))
}

impl Drop for ReadBuffer {
    fn drop(&mut self) {
        if self.0.len() == FULL_SIZE {
            with_spare(|spare| {
                spare.extend((spare.len() < MAX_SPARE).then(|| std::mem::take(&mut self.0)))
            });
        }
    }
}

impl AsRef<[u8]> for ReadBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AsMut<[u8]> for ReadBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
