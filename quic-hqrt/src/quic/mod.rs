//! QUIC on tokio, over quiche's sans-IO core.
//!
//! An endpoint has one task for each socket, which routes datagrams. Each connection has one task, the driver, and one
//! bounded inbox. Handles share the connection's state with the driver under a mutex.

mod acceptor;
mod buffers;
mod client_side;
mod connecting;
mod connection;
mod datagrams;
mod driver;
mod endpoint;
mod inbox;
mod migration;
mod pacer;
mod preferred;
mod registration;
mod retry_tokens;
mod routes;
mod serving;
mod state;
mod stats;
mod stream_table;
mod streams;
mod ticket_hold;
mod transmitter;
mod waiting_room;

pub use connecting::Connecting;
pub use connection::Connection;
pub use endpoint::Endpoint;
pub use stats::{EcnState, Stats};
pub(crate) use stream_table::Direction;
pub use streams::{RecvStream, SendStream};

use crate::config::{ConnectionSlot, HandshakeSlot, ServerSettings as Server};
use crate::maybe_replayed::Confirms;
use crate::*;
