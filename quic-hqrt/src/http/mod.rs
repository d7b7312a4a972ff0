//! What the HTTP/3 and the TCP servers share.

mod context;
mod early;
pub(crate) mod fields;
mod informational;
mod service;
mod target;

pub use context::RequestContext;
pub use early::EARLY_DATA;
pub(crate) use early::{EarlyPolicy, EarlyVerdict};
pub(crate) use informational::{Expectation, Informational};
pub(crate) use service::{BoxError, HttpService, call, status_only};
pub use target::RequestTarget;
