//! Small unreliable messages, over QUIC DATAGRAM (RFC 9221) or DTLS 1.3 (RFC 9147), for peers that
//! wake, send one message and sleep. A resumed connection is one datagram out, and the reply one round trip
//! later.
//!
//! ```no_run
//! use quic_hqrt::messages::{Dialing, Listener, Transport};
//! # async fn run(server: quic_hqrt::ServerConfig, client: quic_hqrt::ClientConfig) -> Result<(), Box<dyn std::error::Error>> {
//! let listener = Listener::bind(Transport::Dtls, server, "[::]:5684".parse()?)?;
//! tokio::spawn(async move {
//!     let channel = listener.accept().await?;
//!     // Echoing twice would do no harm. Otherwise: `.confirmed().await`.
//!     let message = channel.recv().await.ok()?.assume_replay_safe();
//!     channel.send(message).await.ok()
//! });
//!
//! let dialing = Dialing::new(Transport::Dtls, &client, "sensors.test", 5684);
//! let channel = dialing.early().await?.assume_replay_safe();
//! channel.send("21.5 °C").await?;
//! channel.resend_refused().await?;
//! println!("{:?}", channel.recv().await?.confirmed().await?);
//! channel.wait_for_tickets().await;
//! channel.close().await;
//! # Ok(()) }
//! ```
//!
//! Messages may be lost or come out of order. A copy that the network makes is delivered once.

mod channel;
mod dialing;
mod listener;

use std::fmt;
use std::str::FromStr;

pub use channel::Channel;
pub use dialing::Dialing;
pub use listener::Listener;

use crate::SetupError;

/// What carries the messages. Both have the same policies, ticket keys and replay store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// It has congestion control and follows a peer whose address changes. A first flight is padded
    /// to 1,200 bytes.
    Quic,
    /// It has neither, and sends the fewest bytes.
    Dtls,
}

impl Transport {
    /// Its name on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Quic => "quic",
            Self::Dtls => "dtls",
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Transport {
    type Err = SetupError;

    fn from_str(name: &str) -> Result<Self, SetupError> {
        let known = [Self::Quic, Self::Dtls].into_iter().find(|known| known.as_str() == name);
        known.ok_or_else(|| SetupError::Setting("expected quic or dtls".into()))
    }
}

/// The same thing on each transport.
#[derive(Clone, Debug)]
enum Over<Q, D> {
    Quic(Q),
    Dtls(D),
}
