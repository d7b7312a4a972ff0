//! The message, its repeats and the answer, in whichever format the server speaks.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use quic_hqrt::messages::Channel;
use quic_hqrt::{DatagramError, Handshake};
use tokio::time::timeout;

use super::options::Options;
use crate::dgram::wire::{self, HEADER_LEN, Request, Status};
use crate::terminal::report;

/// The minimum time for which a reply is awaited before the message is sent again.
pub(super) const MIN_RETRY_INTERVAL: Duration = Duration::from_secs(1);

const DEFAULT_RETRIES: u32 = 10;

pub(super) struct Exchange<'a> {
    options: &'a Options,
    request: Request,
    pub(super) start: Instant,
    pub(super) sends: u32,
    /// Whether the server speaks `hqrt-dgram/2`, and so delivers a repeated message once.
    has_ids: bool,
    is_delivered: bool,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(options: &'a Options, message: Bytes) -> anyhow::Result<Self> {
        let mut id = wire::MessageId::default();
        getrandom::fill(&mut id).map_err(|error| anyhow!("no random ID: {error}"))?;
        let request = Request { id, wants_reply: !options.no_reply, refused_age: None, message };
        let start = Instant::now();
        Ok(Self { options, request, start, sends: 0, has_ids: false, is_delivered: false })
    }

    /// Gives the reply, if one is wanted.
    pub(super) async fn run(
        &mut self,
        channel: &Channel,
    ) -> anyhow::Result<(Handshake, Option<Bytes>)> {
        let handshake = self.send_first(channel).await?;
        // The handshake took at least a round trip.
        let wait = MIN_RETRY_INTERVAL.max(self.start.elapsed()).min(3 * MIN_RETRY_INTERVAL);
        if self.options.no_reply && !self.has_ids {
            if self.options.link.alpn.is_none() {
                ensure!(
                    matches!(timeout(wait, channel.recv()).await, Ok(Ok(_))),
                    "the message was sent, but this server does not confirm delivery; \
                     --alpn {} accepts that",
                    wire::PLAIN_ALPN
                );
            }
            return Ok((handshake, None));
        }
        for _ in 0..self.retries() {
            match timeout(wait, self.answer(channel)).await {
                Ok(reply) => return Ok((handshake, reply?)),
                Err(_) if self.has_ids && !self.options.verbose => (),
                Err(_) => report("hqrt: no reply yet; sending the message again"),
            }
            self.send(channel).await?;
        }
        Ok((handshake, self.answer(channel).await?))
    }

    /// What is known about delivery, for the message after a timeout.
    pub(super) fn delivery_status(&self) -> &'static str {
        match (self.is_delivered, self.has_ids || self.retries() > 0) {
            (true, _) => "the message was delivered",
            (false, true) => "the message may have been delivered",
            (false, false) => "this server takes a repeat for a new message, so none was sent",
        }
    }

    fn retries(&self) -> u32 {
        self.options.retries.unwrap_or(if self.has_ids { DEFAULT_RETRIES } else { 0 })
    }

    /// Sends the message as early data if it can, and again if that is refused.
    async fn send_first(&mut self, channel: &Channel) -> anyhow::Result<Handshake> {
        let early_alpn = channel.alpn();
        self.has_ids = early_alpn == wire::ALPN.as_bytes();
        // One that waited for the handshake inside `send` could be in the wrong format by then.
        let fits = Some(self.datagram().len()) <= channel.max_size();
        if fits {
            self.send(channel).await?;
        }
        let handshake = channel.established().await?;
        self.has_ids = handshake.alpn == wire::ALPN.as_bytes();
        let was_refused = !channel.take_refused().await?.is_empty();
        if was_refused {
            let refusal = "the server refused the early message, and it was not sent again";
            ensure!(!self.options.no_resend, refusal);
            // Only then does the server refuse a copy of the flight too. A full handshake may mean that
            // a copy has spent the ticket.
            let no_copy_counts = handshake.alpn != early_alpn;
            ensure!(
                self.has_ids || no_copy_counts || self.options.retries.is_some(),
                "{refusal}, since this server may have delivered a copy; --retries takes that risk"
            );
            self.request.refused_age = Some(Duration::ZERO);
        }
        if was_refused || !fits {
            self.send(channel).await?;
        }
        Ok(handshake)
    }

    fn datagram(&self) -> Bytes {
        let refused_age = self.request.refused_age.map(|_| self.start.elapsed());
        match self.has_ids {
            true => Request { refused_age, ..self.request.clone() }.encode(),
            false => self.request.message.clone(),
        }
    }

    async fn send(&mut self, channel: &Channel) -> anyhow::Result<()> {
        self.sends += 1;
        channel.send(self.datagram()).await.map_err(|error| match error {
            DatagramError::TooLarge(limit) => anyhow!(
                "the message has {} bytes, and the limit is {}; shorten it, or raise \
                 --max-payload if the path allows",
                self.request.message.len(),
                limit.saturating_sub(if self.has_ids { HEADER_LEN } else { 0 })
            ),
            other => other.into(),
        })
    }

    /// Cancelling this loses nothing.
    async fn answer(&mut self, channel: &Channel) -> anyhow::Result<Option<Bytes>> {
        loop {
            let datagram = match channel.recv().await {
                Ok(datagram) => datagram.confirmed().await?,
                Err(error) => bail!("no reply came: {error}; {}", self.delivery_status()),
            };
            if !self.has_ids {
                return Ok(Some(datagram));
            }
            match Status::decode(datagram).context("the server's answer is malformed")? {
                Status::NotDelivered(why) => bail!("the message was not delivered: {why}"),
                Status::InDoubt(why) => bail!("the message may have been delivered: {why}"),
                _ if self.options.no_reply => return Ok(None),
                Status::Replied(reply) => return Ok(Some(reply)),
                Status::Delivered => self.is_delivered = true,
                Status::ReplyLost(why) => {
                    bail!("the message was delivered, but its reply was lost: {why}")
                }
            }
        }
    }
}
