//! Messages to and from one peer.

use std::net::SocketAddr;

use bytes::Bytes;

use super::Over;
use crate::budget::Account;
use crate::dtls::Association;
use crate::{Connection, ConnectionError, DatagramError, Handshake, MaybeReplayed};

/// Messages to and from one peer. When the last clone is dropped, it sends what is queued and closes.
#[derive(Clone, Debug)]
pub struct Channel(pub(super) Over<Connection, Association>);

impl Channel {
    /// Queues a message, waiting if the queue is full.
    ///
    /// One that is too large for early data waits for the handshake.
    ///
    /// # Errors
    /// If the message exceeds [`Limits::message_payload`](crate::Limits::message_payload), the peer
    /// takes none, the channel has ended, or the message is empty on DTLS.
    ///
    /// # Cancel safety
    /// If the future is dropped before it completes, the message is not sent.
    pub async fn send(&self, message: impl Into<Bytes>) -> Result<(), DatagramError> {
        let message = message.into();
        match &self.0 {
            Over::Dtls(association) => association.send(message).await,
            Over::Quic(connection) => match connection.send_datagram(message.clone()).await {
                // QUIC's packets are small until then.
                Err(DatagramError::TooLarge(_)) if !connection.is_established() => {
                    connection.established().await?;
                    connection.send_datagram(message).await
                }
                result => result,
            },
        }
    }

    /// The peer's next message.
    ///
    /// # Errors
    /// If the channel has ended.
    ///
    /// # Cancel safety
    /// Cancel safe: no message is lost.
    pub async fn recv(&self) -> Result<MaybeReplayed<Bytes>, ConnectionError> {
        match &self.0 {
            Over::Quic(connection) => connection.recv_datagram().await,
            Over::Dtls(association) => association.recv().await,
        }
    }

    /// The largest message that can be sent now, or `None` if the peer takes none.
    pub fn max_size(&self) -> Option<usize> {
        match &self.0 {
            Over::Quic(connection) => connection.max_datagram_size(),
            Over::Dtls(association) => Some(association.max_size()),
        }
    }

    /// Waits for the handshake, and gives back the early messages that the server refused.
    ///
    /// # Errors
    /// If the handshake fails.
    ///
    /// # Cancel safety
    /// Cancel safe: the messages stay for the next call.
    #[doc(alias = "lost_early_datagrams")]
    pub async fn take_refused(&self) -> Result<Vec<Bytes>, ConnectionError> {
        match &self.0 {
            Over::Quic(connection) => connection.lost_early_datagrams().await,
            Over::Dtls(association) => association.take_refused().await,
        }
    }

    /// Waits for the handshake, sends the refused early messages again, and says how many there were.
    ///
    /// The server may have refused them because it had just accepted a copy (H17).
    ///
    /// # Errors
    /// As [`take_refused`](Self::take_refused) and [`send`](Self::send).
    ///
    /// # Cancel safety
    /// Not cancel safe: the messages that are not yet queued again are lost.
    pub async fn resend_refused(&self) -> Result<usize, DatagramError> {
        let refused = self.take_refused().await?;
        for message in &refused {
            self.send(message.clone()).await?;
        }
        Ok(refused.len())
    }

    /// What was negotiated. A server knows from the start, and a client once it is established.
    pub fn handshake(&self) -> Option<Handshake> {
        match &self.0 {
            Over::Quic(connection) => connection.handshake(),
            Over::Dtls(association) => association.handshake(),
        }
    }

    /// The application protocol, or nothing if there is none. While a client sends early data, it is
    /// the ticket's, and a server that refuses that data may choose another.
    pub fn alpn(&self) -> Vec<u8> {
        match &self.0 {
            Over::Quic(connection) => connection.alpn(),
            Over::Dtls(association) => association.alpn(),
        }
    }

    /// Waits for the handshake to finish.
    ///
    /// # Errors
    /// If the handshake fails.
    ///
    /// # Cancel safety
    /// Cancel safe: it only waits.
    pub async fn established(&self) -> Result<Handshake, ConnectionError> {
        match &self.0 {
            Over::Quic(connection) => connection.established().await,
            Over::Dtls(association) => association.established().await,
        }
    }

    /// Waits a few round trips at most for the handshake's confirmation and new tickets, and says
    /// whether there are any. A client that is about to sleep calls this first.
    ///
    /// # Cancel safety
    /// Cancel safe: it only waits.
    pub async fn wait_for_tickets(&self) -> bool {
        match &self.0 {
            Over::Quic(connection) => connection.wait_for_tickets().await,
            Over::Dtls(association) => association.wait_for_tickets().await,
        }
    }

    /// The peer's address. Until the handshake has finished, it may not be validated.
    pub fn remote_address(&self) -> SocketAddr {
        match &self.0 {
            Over::Quic(connection) => connection.remote_address(),
            Over::Dtls(association) => association.remote_address(),
        }
    }

    /// What this channel holds of its server's [budget](crate::budget).
    pub fn account(&self) -> Account {
        match &self.0 {
            Over::Quic(connection) => connection.account(),
            Over::Dtls(association) => association.account(),
        }
    }

    /// Sends what is queued, tells the peer, and returns when that is done.
    ///
    /// # Cancel safety
    /// Once polled, the close goes on in the background.
    pub async fn close(&self) {
        match &self.0 {
            Over::Quic(connection) => connection.close_when_delivered(0),
            Over::Dtls(association) => association.close_when_sent(),
        }
        self.closed().await;
    }

    /// Waits until the channel has ended, and says why it did.
    ///
    /// # Cancel safety
    /// Cancel safe: it only waits.
    pub async fn closed(&self) -> ConnectionError {
        match &self.0 {
            Over::Quic(connection) => connection.closed().await,
            Over::Dtls(association) => association.closed().await,
        }
    }
}
