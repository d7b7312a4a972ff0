//! The HTTP/3 server.

mod abandoned;
mod connection;
mod request;
mod serve;
mod unread;

pub use serve::{Serve, serve};
