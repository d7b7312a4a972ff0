//! Where a client keeps its tickets.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::cache_file::CacheFile;
use super::known_servers::{Server, Servers};
use crate::clock;
use crate::sync::lock;

/// Where a client keeps its tickets: 8 for each of 1,024 servers, with as many address tokens and
/// the last round trip. Clones share them.
///
/// A ticket is used once, and only for the host name, port, ALPN, trust settings, cipher suites and
/// QUIC version that got it.
#[derive(Clone)]
pub struct TicketCache(Arc<Backing>);

enum Backing {
    Memory(Mutex<Servers>),
    File(CacheFile),
    Nothing,
}

impl TicketCache {
    /// A cache that ends with the process.
    pub fn in_memory() -> Self {
        Self(Arc::new(Backing::Memory(Mutex::default())))
    }

    /// A cache that keeps nothing, so that every handshake is a full one.
    pub fn disabled() -> Self {
        Self(Arc::new(Backing::Nothing))
    }

    /// A cache in a file of mode 0600, which several processes may use at once.
    ///
    /// A file that is damaged or cannot be written costs a `tracing` warning and a full handshake.
    pub fn in_file(path: impl Into<PathBuf>) -> Self {
        Self(Arc::new(Backing::File(CacheFile::new(path.into()))))
    }

    /// Applies `change` to what is remembered about `server`, atomically. If the file then cannot be
    /// written, that has no effect and `change` is applied to a cache in memory.
    pub(crate) async fn update<T: Default + Send + 'static>(
        &self,
        server: &str,
        change: impl Fn(&mut Server) -> T + Send + 'static,
    ) -> T {
        let now = clock::posix_seconds();
        match &*self.0 {
            Backing::Memory(servers) => return lock(servers).update(server, now, change),
            Backing::Nothing => return change(&mut Server::default()),
            Backing::File(_) => (),
        }
        let (backing, server) = (self.0.clone(), server.to_owned());
        let on_disk = tokio::task::spawn_blocking(move || match &*backing {
            Backing::File(file) => file.update(&server, now, change),
            Backing::Memory(_) | Backing::Nothing => T::default(),
        });
        on_disk.await.unwrap_or_default()
    }
}

opaque_debug::implement!(TicketCache);
