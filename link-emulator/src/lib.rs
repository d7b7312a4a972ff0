//! One model of a bad link, with delay, jitter, rate, queue, MTU, loss, bursts, duplication,
//! corruption, reordering and scripted drops.
//!
//! [`Relay`] puts it between UDP sockets. `Network`, with the feature `network`, puts
//! it between endpoints in memory, in real or virtual time. [`IpPath`] carries whole IP packets
//! over it, which the program `tun-link` takes from two TUN devices.

mod flight;
mod ip_packet;
mod ip_path;
mod link;
mod nat;
#[cfg(feature = "network")]
mod network;
mod relay;
mod wire;

pub use ip_path::{IpPath, Observation};
pub use link::{Link, Path};
pub use nat::Rebinding;
#[cfg(feature = "network")]
pub use network::{Network, NetworkSocket};
pub use relay::Relay;
pub use wire::{Captured, Direction};

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
