//! The queue from the router to one connection's driver.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;

use futures_util::task::AtomicWaker;

use super::Datagram;
use crate::sync::lock;

/// A few milliseconds at several Gbit/s. More is dropped, which the sender sees as congestion.
const MAX_BYTES: usize = 2 << 20;

/// What a datagram costs besides its payload, so that tiny ones fill the queue too.
const OVERHEAD: usize = 128;

#[derive(Default)]
pub(super) struct Inbox {
    queue: Mutex<(Vec<Datagram>, usize)>,
    driver: AtomicWaker,
    socket_failure: OnceLock<Arc<io::Error>>,
}

impl Inbox {
    pub(super) fn push(&self, datagram: Datagram) {
        let (datagrams, bytes) = &mut *lock(&self.queue);
        if *bytes < MAX_BYTES {
            *bytes += datagram.payload.len() + OVERHEAD;
            datagrams.push(datagram);
        }
        self.wake_driver();
    }

    pub(super) fn take(&self, driver: &Waker) -> Vec<Datagram> {
        self.driver.register(driver);
        std::mem::take(&mut *lock(&self.queue)).0
    }

    pub(super) fn wake_driver(&self) {
        self.driver.wake();
    }

    /// Nothing wakes the driver until its next `take`.
    pub(super) fn mute(&self) {
        self.driver.take();
    }

    pub(super) fn fail(&self, error: Arc<io::Error>) {
        self.socket_failure.get_or_init(|| error);
        self.wake_driver();
    }

    pub(super) fn socket_failure(&self) -> Option<&Arc<io::Error>> {
        self.socket_failure.get()
    }
}
