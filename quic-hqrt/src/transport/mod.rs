//! QUIC on tokio, over quiche's sans-IO core.
//!
//! An endpoint has one task for each socket, which routes datagrams. Each connection has one task, the driver, and one
//! bounded inbox. Handles share the connection's state with the driver under a mutex.

mod acceptor;
mod address_tokens;
mod buffers;
mod client_config;
mod client_side;
mod config;
mod connecting;
mod connection;
mod datagrams;
mod dial;
mod driver;
mod endpoint;
mod error;
mod inbox;
mod limits;
mod logs;
mod maybe_replayed;
mod migration;
mod occupancy;
mod pacer;
mod preferred;
mod qlog_file;
mod qlog_folder;
mod registration;
mod retry_tokens;
mod routes;
mod server_config;
mod serving;
mod socket;
mod state;
mod stats;
mod stream_table;
mod streams;
mod ticket_hold;
mod transmitter;
mod udp;
#[cfg(target_os = "linux")]
mod udp_send;
mod waiting_room;

pub(crate) use address_tokens::octets as address_octets;
pub use client_config::{ClientConfig, ClientConfigBuilder};
pub use connecting::Connecting;
pub use connection::Connection;
pub(crate) use connection::ticket_patience;
pub(crate) use dial::Dialer;
pub use endpoint::Endpoint;
pub(crate) use endpoint::bind;
pub use error::{ConnectionError, DatagramError, MigrationError, StreamError};
pub use limits::Limits;
pub(crate) use limits::MAX_DATAGRAM_SIZE;
pub use logs::Logs;
pub(crate) use maybe_replayed::Confirms;
pub use maybe_replayed::MaybeReplayed;
pub use occupancy::Load;
pub(crate) use occupancy::{ConnectionSlot, HandshakeSlot, accept_queue};
pub(crate) use server_config::Server;
pub use server_config::{Retry, ServerConfig, ServerConfigBuilder};
pub use socket::{Datagram, Ecn, Socket, Transmit};
pub(crate) use state::CORK_TIME;
pub use stats::{EcnState, Stats};
pub(crate) use stream_table::Direction;
pub use streams::{RecvStream, SendStream};
pub(crate) use udp::canonical as canonical_address;
