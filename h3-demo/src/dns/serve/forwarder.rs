//! What becomes of a query, whichever protocol brought it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use hickory_proto::op::{Header, MessageType, Metadata, ResponseCode};
use hickory_proto::serialize::binary::BinDecodable;
use quic_hqrt::{ConnectionError, Handshake};
use tokio::sync::watch;

use super::log::Entry;
use super::upstream::{Failure, Upstream};
use crate::access_log::AccessLog;
use crate::dns::message::{Message, PADDING, RESPONSE_BLOCK};

/// RFC 8914 §4.
const OTHER_ERROR: u16 = 0;
const NOT_SUPPORTED: u16 = 21;
const NO_REACHABLE_AUTHORITY: u16 = 22;
const NETWORK_ERROR: u16 = 23;

pub(super) struct Forwarder {
    upstream: Upstream,
    log: AccessLog,
    pub(super) idle_timeout: Duration,
    is_draining: watch::Sender<bool>,
}

/// Who asks, and how.
#[derive(Clone)]
pub(super) struct Client {
    pub(super) protocol: &'static str,
    pub(super) address: SocketAddr,
    pub(super) handshake: Arc<Handshake>,
    /// Whether the handshake is unfinished, so that the query may be a replay.
    pub(super) is_early: bool,
}

/// Something with a query's header. Anything less cannot be answered in DNS.
pub(super) struct Request {
    pub(super) header: Metadata,
    pub(super) query: anyhow::Result<Message>,
}

impl Request {
    pub(super) fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let header =
            Header::from_bytes(bytes).ok().context("too short for a DNS message")?.metadata;
        ensure!(header.message_type == MessageType::Query, "a response, not a query");
        Ok(Self { header, query: Message::parse(bytes) })
    }

    pub(super) fn is_replay_safe(&self) -> bool {
        self.query.as_ref().map_or(true, Message::is_replay_safe)
    }
}

impl Forwarder {
    pub(super) fn new(upstream: Upstream, log: AccessLog, idle_timeout: Duration) -> Self {
        Self { upstream, log, idle_timeout, is_draining: watch::Sender::new(false) }
    }

    pub(super) fn begin_drain(&self) {
        self.is_draining.send_replace(true);
    }

    pub(super) fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut is_draining = self.is_draining.subscribe();
        async move { drop(is_draining.wait_for(|is_draining| *is_draining).await) }
    }

    /// `confirmed` is awaited only for a query that must not be replayed. An error means that there
    /// is no answer: nobody is left to take one.
    pub(super) async fn answer(
        &self,
        request: &Request,
        client: Client,
        confirmed: impl Future<Output = Result<(), ConnectionError>>,
    ) -> anyhow::Result<Message> {
        let mut entry = Entry::begin(&self.log, client, request);
        // RFC 9250 §4.5, H17.
        if !request.is_replay_safe() {
            confirmed.await?;
            entry.client.is_early = false;
        }
        let answer = match &request.query {
            Ok(query) => self.resolve(query, &mut entry).await?,
            Err(error) => {
                entry.error = Some(format!("the query is malformed: {error}"));
                let mut header = Metadata::response_from_request(&request.header);
                header.response_code = ResponseCode::FormErr;
                Message::compose(header, None, None)?
            }
        };
        entry.finish(&answer);
        Ok(answer)
    }

    async fn resolve(&self, query: &Message, entry: &mut Entry<'_>) -> anyhow::Result<Message> {
        let mut answer = if query.is_transfer() {
            // The upstream would take the client for us, and may trust our address with its zones.
            let why = "zone transfers are not forwarded";
            entry.error = Some(why.into());
            query.failure(ResponseCode::Refused, (NOT_SUPPORTED, why))?
        } else {
            match self.upstream.ask(query).await {
                Ok((answer, transport)) => {
                    entry.upstream = Some(transport);
                    answer
                }
                Err(failure) => {
                    let (code, why) = match failure {
                        Failure::Busy => (OTHER_ERROR, "too many queries wait for the upstream"),
                        Failure::Silent => (NO_REACHABLE_AUTHORITY, "the upstream did not answer"),
                        Failure::Broken(_) => (NETWORK_ERROR, "the upstream failed"),
                    };
                    // The details are for the operator.
                    entry.error = Some(match failure {
                        Failure::Broken(cause) => format!("{why}: {cause:#}"),
                        _ => why.into(),
                    });
                    query.failure(ResponseCode::ServFail, (code, why))?
                }
            }
        };
        // RFC 7830 §4.
        if query.has_option(PADDING) {
            answer.pad(RESPONSE_BLOCK);
        }
        Ok(answer)
    }
}
