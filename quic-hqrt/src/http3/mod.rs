//! HTTP/3: a server for any tower or axum service, and a client. Both stream their bodies.
//!
//! Early data follows RFC 8470 (H17). The server acts on an early request only if its method is safe
//! and the application allows it, and the client sends only safe requests early.

mod abandoned;
mod adapter;
mod body;
mod client;
mod control;
mod error;
mod fields;
mod guard;
mod outgoing;
mod pool;
mod request;
mod response;
mod server;
mod target;
mod unread;

pub use body::Body;
pub use client::{Client, ClientBuilder};
pub use error::Error;
pub use outgoing::RequestBody;
pub use response::Response;
pub use server::{Serve, serve};

use crate::http::BoxError;
pub use crate::http::{EARLY_DATA, RequestContext, RequestTarget};
