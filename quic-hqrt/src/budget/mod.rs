//! One budget of memory and descriptors for a server, shared fairly between client addresses.
//!
//! Each connection has an [`Account`], and what it holds is a [`Claim`] on a [`Quota`]. While there is
//! room, nobody is limited. When a quota is full, the address that holds the most of it (for IPv6,
//! the /64) is refused more, and loses its largest connection when another address asks.
//!
//! A service gives its own resources the same treatment:
//!
//! ```
//! use quic_hqrt::budget::Quota;
//! # fn serve(context: quic_hqrt::http3::RequestContext) -> http::StatusCode {
//! let searches = Quota::new(500); // one for the server
//! let Some(_search) = context.account.claim(&searches) else {
//!     return http::StatusCode::SERVICE_UNAVAILABLE;
//! };
//! # http::StatusCode::OK }
//! ```

mod account;
mod ledger;
mod machine;
mod quota;
mod read_ahead;

use std::sync::{Arc, Mutex};

pub(crate) use self::account::CONNECTION_COST;
pub use self::account::{Account, Memory};
pub(crate) use self::ledger::{Ledger, Source};
pub use self::quota::{Claim, Quota};
pub(crate) use self::read_ahead::{Turn, Unsent};

/// A request's task and state, besides its head and its bodies.
pub(crate) const REQUEST_COST: usize = 12 << 10;

/// What a server's connections hold on all transports, and what they may.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes of memory, as accounted.
    pub memory: u64,
    /// [`Limits::memory`](crate::Limits::memory), or the default for this machine.
    pub memory_limit: u64,
    /// File descriptors.
    pub descriptors: u64,
    /// [`Limits::descriptors`](crate::Limits::descriptors), or the default for this process.
    pub descriptor_limit: u64,
    /// Connections that were closed to make room, since the server started.
    pub shed: u64,
}

#[derive(Clone)]
pub(crate) struct Budget(Arc<Pools>);

struct Pools {
    memory: Quota,
    descriptors: Quota,
    /// What connections hold for a stalled stream or peer, beyond their own allowance.
    buffers: Mutex<Ledger<()>>,
    shed: std::sync::atomic::AtomicU64,
}

impl Default for Budget {
    fn default() -> Self {
        let (buffers, shed) = Default::default();
        Self(Arc::new(Pools { memory: Quota::new(0), descriptors: Quota::new(0), buffers, shed }))
    }
}

impl Budget {
    /// `None` stands for what suits this machine.
    pub(crate) fn set_limits(&self, memory: Option<u64>, descriptors: Option<u64>) {
        self.0.memory.set_limit(memory.unwrap_or_else(machine::memory_budget));
        self.0.descriptors.set_limit(descriptors.unwrap_or_else(machine::descriptor_budget));
    }

    pub(crate) fn memory(&self) -> &Quota {
        &self.0.memory
    }

    pub(crate) fn usage(&self) -> Usage {
        let Pools { memory, descriptors, shed, .. } = &*self.0;
        Usage {
            memory: memory.in_use(),
            memory_limit: memory.limit(),
            descriptors: descriptors.in_use(),
            descriptor_limit: descriptors.limit(),
            shed: shed.load(std::sync::atomic::Ordering::Relaxed),
        }
    }
}
