//! HTTP/3: a server for any tower or axum service, and a client. Both stream their bodies.
//!
//! Early data follows RFC 8470 (H17). The server acts on an early request only if its method is safe
//! and the application allows it, and the client sends only safe requests early.

mod abandoned;
mod adapter;
mod body;
mod client;
mod context;
mod control;
mod error;
pub(crate) mod fields;
mod guard;
pub(crate) mod heads;
mod outgoing;
mod pool;
mod request;
mod response;
mod server;
mod target;
mod unread;

pub use body::Body;
pub use client::{Client, ClientBuilder};
pub use context::RequestContext;
pub use error::Error;
pub use outgoing::RequestBody;
pub use response::Response;
pub use server::{Serve, serve};
pub use target::RequestTarget;

/// The header with which an intermediary marks a request that it got as early data (RFC 8470 §5.1).
pub const EARLY_DATA: http::HeaderName = http::HeaderName::from_static("early-data");

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
