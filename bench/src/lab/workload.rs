//! What a connection asks for, and how both ends go about it.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::ensure;
use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use bytes::Bytes;
use quic_hqrt::http3::{self, Client};
use quic_hqrt::messages::{Channel, Dialing, Listener, Transport};
use quic_hqrt::{
    ClientConfigBuilder, Connecting, Connection, Handshake, Limits, ServerConfigBuilder,
};
use serde::Deserialize;

use super::dns;
use super::testbed::Testbed;
use crate::scheme::HOST;

/// With the size of the response, or of the message each way.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Workload {
    Http3(usize),
    Message(Transport, usize),
    Dns,
}

const MAX_RESPONSE: usize = 10_000_000;
/// What fits in a packet on a path with an MTU of 1,500.
const MAX_MESSAGE: usize = 1400;

impl TryFrom<String> for Workload {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once(':').and_then(|(kind, size)| Some((kind, size.parse().ok()?))) {
            Some(("http3", size @ 1..=MAX_RESPONSE)) => Ok(Self::Http3(size)),
            Some(("datagram", size @ 1..=MAX_MESSAGE)) => Ok(Self::Message(Transport::Quic, size)),
            Some(("dtls", size @ 1..=MAX_MESSAGE)) => Ok(Self::Message(Transport::Dtls, size)),
            _ if text == "dns" => Ok(Self::Dns),
            _ => Err(format!(
                "expected dns, or http3, datagram or dtls and a size, as in \"http3:1000\"; responses go up to \
                 {MAX_RESPONSE} bytes and messages to {MAX_MESSAGE}"
            )),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http3(size) => write!(out, "http3:{size}"),
            Self::Message(Transport::Quic, size) => write!(out, "datagram:{size}"),
            Self::Message(_, size) => write!(out, "dtls:{size}"),
            Self::Dns => write!(out, "dns"),
        }
    }
}

/// A client that is set up and has not yet connected.
pub(super) enum PreparedClient {
    Http3(Client, usize),
    Message(Box<Dialing>, Bytes),
    Dns(Box<Connecting>),
}

/// A connection whose answer is complete.
pub(super) struct Answered {
    pub(super) first_byte: Duration,
    pub(super) last_byte: Duration,
    open: Open,
}

enum Open {
    Http3(Client, Handshake),
    Message(Channel),
    Dns(Connection),
}

impl Workload {
    /// Roughly, the bytes that it moves.
    pub(super) fn size(self) -> usize {
        match self {
            Self::Http3(size) | Self::Message(_, size) => size,
            Self::Dns => 0,
        }
    }

    fn limits(self) -> Limits {
        let mut limits = Limits::default();
        if matches!(self, Self::Message(_, 1100..)) {
            limits.message_payload = 1472;
        }
        limits
    }

    pub(super) fn serve(
        self,
        config: ServerConfigBuilder,
        testbed: &mut Testbed,
    ) -> anyhow::Result<()> {
        let config = if self == Self::Dns { config.alpn(dns::ALPN) } else { config };
        let config = config.limits(self.limits()).build()?;
        match self {
            Self::Http3(_) => {
                static PAGE: LazyLock<Vec<u8>> = LazyLock::new(|| vec![b'x'; MAX_RESPONSE]);
                // Here, so that no trial is charged for it.
                let page = PAGE.as_slice();
                let serve = async move |Path(size): Path<usize>| &page[..size.min(page.len())];
                let router = Router::new().route("/{size}", get(serve));
                tokio::spawn(
                    http3::serve(testbed.endpoint(config)?, router)
                        .allow_early(|_| true)
                        .into_future(),
                );
            }
            Self::Message(transport, _) => {
                drop(tokio::spawn(echo(testbed.listener(transport, config)?)))
            }
            Self::Dns => drop(tokio::spawn(dns::serve(testbed.endpoint(config)?))),
        }
        Ok(())
    }

    pub(super) fn prepare(
        self,
        config: ClientConfigBuilder,
        testbed: &Testbed,
    ) -> anyhow::Result<PreparedClient> {
        let config = config.limits(self.limits());
        Ok(match self {
            Self::Http3(size) => PreparedClient::Http3(
                testbed.route(Client::builder().quic(|_| config)).build()?,
                size,
            ),
            Self::Message(transport, size) => {
                let dialing = testbed.dial(Dialing::new(transport, &config.build()?, HOST, 443));
                PreparedClient::Message(Box::new(dialing), vec![b'x'; size].into())
            }
            Self::Dns => {
                PreparedClient::Dns(Box::new(testbed.connect(&config.alpn(dns::ALPN).build()?)))
            }
        })
    }
}

async fn echo(listener: Listener) {
    while let Some(channel) = listener.accept().await {
        tokio::spawn(async move {
            while let Ok(message) = channel.recv().await {
                // The client fails if the reply stays missing.
                let _ = channel.send(message.assume_replay_safe()).await;
            }
        });
    }
}

impl PreparedClient {
    /// Messages are unreliable, so an unanswered one is sent again after `resend_after`.
    pub(super) async fn call(
        self,
        testbed: &Testbed,
        resend_after: Duration,
    ) -> anyhow::Result<Answered> {
        let start = testbed.now();
        match self {
            Self::Http3(client, size) => {
                let response = client.get(format!("https://{HOST}/{size}")).await?;
                let (first_byte, handshake) = (testbed.now() - start, response.handshake().clone());
                ensure!(response.bytes().await?.len() == size, "the response was cut short");
                Ok(Answered {
                    first_byte,
                    last_byte: testbed.now() - start,
                    open: Open::Http3(client, handshake),
                })
            }
            Self::Message(dialing, message) => {
                let channel = dialing.early().await?.assume_replay_safe();
                let reply = loop {
                    channel.send(message.clone()).await?;
                    if let Ok(reply) = tokio::time::timeout(resend_after, channel.recv()).await {
                        break reply?.assume_replay_safe();
                    }
                };
                let time = testbed.now() - start;
                ensure!(reply == message, "the message came back changed");
                Ok(Answered { first_byte: time, last_byte: time, open: Open::Message(channel) })
            }
            Self::Dns(connecting) => {
                let connection = connecting.early().await?.assume_replay_safe();
                dns::ask(&connection).await?;
                let time = testbed.now() - start;
                Ok(Answered { first_byte: time, last_byte: time, open: Open::Dns(connection) })
            }
        }
    }
}

impl Answered {
    /// Keeps the new ticket, and closes.
    pub(super) async fn close(self) -> anyhow::Result<Handshake> {
        match self.open {
            Open::Http3(client, handshake) => {
                client.close().await;
                Ok(handshake)
            }
            Open::Message(channel) => {
                let handshake = channel.established().await?;
                channel.wait_for_tickets().await;
                channel.close().await;
                Ok(handshake)
            }
            Open::Dns(connection) => {
                let handshake = connection.established().await?;
                connection.wait_for_tickets().await;
                connection.close(0, b"");
                connection.closed().await;
                Ok(handshake)
            }
        }
    }
}
