//! One model of a bad link, with delay, rate, queue, loss, duplication, corruption, reordering and
//! scripted drops. [`Relay`] puts it between UDP sockets. `Network`, with the feature `network`, puts
//! it between endpoints in memory, in real or virtual time.

mod link;
#[cfg(feature = "network")]
mod network;
mod relay;
mod wire;

pub use link::{Link, Path};
#[cfg(feature = "network")]
pub use network::{Network, NetworkSocket};
pub use relay::Relay;
pub use wire::{Captured, Direction};

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
