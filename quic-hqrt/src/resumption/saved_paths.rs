//! The capacity that connections have measured to each address, for Careful Resume (RFC 9959).
//!
//! It never leaves this process, so a peer cannot forge it. A connection takes an entry away to use
//! it, so several cannot jump on one measurement.

use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use quiche::SavedPath;

use crate::sync::lock;

const LIFETIME: Duration = Duration::from_secs(3600);

/// About 13 MB. Past this, the oldest goes.
const MAX_PATHS: usize = 100_000;

/// Our address and the peer's.
pub(crate) type PathKey = (IpAddr, IpAddr);

#[derive(Default)]
pub(crate) struct SavedPaths(Mutex<LinkedHashMap<PathKey, Saved>>);

#[derive(Clone, Copy)]
pub(crate) struct Saved {
    pub(crate) path: SavedPath,
    expires: Instant,
}

impl Saved {
    pub(crate) fn new(path: SavedPath, now: Instant) -> Self {
        Self { path, expires: now + LIFETIME }
    }
}

impl SavedPaths {
    pub(crate) fn take(&self, key: PathKey, now: Instant) -> Option<Saved> {
        lock(&self.0).remove(&key).filter(|saved| saved.expires > now)
    }

    /// Keeps the larger of two, since a short transfer does not show all that a path can carry.
    pub(crate) fn put(&self, key: PathKey, saved: Saved, now: Instant) {
        let mut paths = lock(&self.0);
        let is_better = |old: &Saved| old.expires > now && old.path.window > saved.path.window;
        if !paths.get(&key).is_some_and(is_better) {
            paths.insert(key, saved);
        }
        if paths.len() > MAX_PATHS || paths.front().is_some_and(|(_, old)| old.expires <= now) {
            paths.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_full_table_forgets_its_oldest_path() {
        let (paths, now) = (SavedPaths::default(), Instant::now());
        let key = |number: u32| (Ipv4Addr::LOCALHOST.into(), Ipv4Addr::from(number).into());
        let saved = Saved::new(SavedPath { window: 1 << 20, rtt: Duration::from_millis(9) }, now);
        (0..=MAX_PATHS as u32).for_each(|number| paths.put(key(number), saved, now));
        assert_eq!([0, 1].map(|number| paths.take(key(number), now).is_some()), [false, true]);
    }
}
