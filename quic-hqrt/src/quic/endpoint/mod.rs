//! Endpoints, and how a server admits new clients.

mod acceptor;
mod admission;
mod backlog;
mod handle;
mod listener;
mod retry_tokens;

pub use handle::Endpoint;
