//! QUIC and HTTP/3 whose 0-RTT is post-quantum and replay-safe.
//!
//! A server for any tower or axum service:
//!
//! ```no_run
//! use quic_hqrt::{Endpoint, Identity, ServerConfig, http3};
//! # async fn run(router: axum::Router) -> Result<(), Box<dyn std::error::Error>> {
//! let config = ServerConfig::builder(Identity::from_pem_files("cert.pem", "key.pem")?).build()?;
//! http3::serve(Endpoint::server(config, "[::]:443".parse()?)?, router)
//!     .allow_early(|request| request.uri().path().starts_with("/static/"))
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! A client, which sends safe requests as early data on each resumed connection:
//!
//! ```no_run
//! use quic_hqrt::{TicketCache, http3};
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let client = http3::Client::builder().tickets(TicketCache::in_file("tickets")).build()?;
//! let response = client.get("https://example.test/").await?;
//! println!("{}", response.handshake());
//! println!("{}", response.text().await?);
//! client.close().await;
//! # Ok(()) }
//! ```
//!
//! [`tcp`] adds HTTP/1.1 and HTTP/2, and [`messages`] has datagrams over QUIC or DTLS. For other
//! protocols, start from [`Endpoint`] or [`Connecting::dial`]. Whatever may be a replay
//! comes as a [`MaybeReplayed`].

pub mod budget;
mod config;
mod dtls;
mod error;
mod http;
pub mod http3;
mod maybe_replayed;
pub mod messages;
mod net;
mod qlog;
mod quic;
mod quic_version;
#[cfg(feature = "redis")]
mod redis_store;
mod resumption;
mod secret_file;
mod setup_error;
mod sync;
pub mod tcp;
mod tls;

pub use boringssl_patches::{
    EarlyDataReason, Mode, Origin, Policy, SecretId, TicketSecret, UnknownPolicy, Verdict,
};
pub use config::{
    ClientConfig, ClientConfigBuilder, Limits, Load, Logs, Retry, ServerConfig, ServerConfigBuilder,
};
pub use error::{ConnectionError, DatagramError, MigrationError, StreamError};
pub use maybe_replayed::MaybeReplayed;
pub use net::{Datagram, Ecn, Socket, Transmit, clock};
pub use quic::{Connecting, Connection, EcnState, Endpoint, RecvStream, SendStream, Stats};
pub use quic_version::QuicVersion;
#[cfg(feature = "redis")]
pub use redis_store::RedisReplayStore;
pub use resumption::{MemoryReplayStore, ReplayStore, StoreStats, Taking, TicketCache, TicketKeys};
pub use resumption::{TicketKeyFile, TicketKeyInfo, TicketKeyState};
pub use setup_error::SetupError;
#[cfg(feature = "benchmark-algorithms")]
pub use tls::benchmark_only;
pub use tls::{
    Algorithm, CertificateRequest, Certificates, CipherSuite, ClientAuth, ClientCertificate,
    EarlyData, Handshake, HandshakeKind, Host, Hosts, Identity, Trust,
};
