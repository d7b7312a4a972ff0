//! What both sides do for an association: records in, timers, messages and datagrams out.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use boring::ssl::Ssl;
use boringssl_patches::{ConnectionExt, DtlsExt};
use bytes::Bytes;
use tokio::sync::mpsc::error::TryRecvError;

use super::association::Channels;
use super::records::{Kind, OVERHEAD, records};
use super::session::{Event, Session};
use crate::net::CORK_TIME;
use crate::{ConnectionError, Limits, Socket, Transmit, clock};

/// When a flight is first sent again, if the round trip is not known (RFC 9147 §5.8.2).
pub(super) const RETRANSMIT_TIME: Duration = Duration::from_millis(400);

/// RFC 9147 §5.1.
const AMPLIFICATION: usize = 3;

/// How long a closing association waits for its last flight to be acknowledged.
const LINGER: Duration = Duration::from_secs(3);

/// Messages that are sent again with the first flight, as many as a ticket allows.
const MAX_REPEATED_BYTES: usize = 16 << 10;

/// After this many, the task looks at its input again.
const MESSAGES_PER_TURN: usize = 32;

pub(super) struct Driver {
    pub(super) session: Session,
    pub(super) channels: Channels,
    pub(super) socket: Arc<dyn Socket>,
    template: Transmit<'static>,
    limits: Limits,
    /// What may still be sent to an address that is not validated.
    pub(super) amplification_credit: Option<usize>,
    flight_size: usize,
    /// Messages leave this much of that credit, once the client has shown that it lacks the flight.
    reserve: usize,
    /// The first flight waits until then for a message that can share its datagram.
    corked_until: Option<Instant>,
    /// A message that has been taken from the queue, and cannot go yet.
    next: Option<Bytes>,
    /// A client's early messages, until they are accepted or refused.
    early_messages: Vec<Bytes>,
    pub(super) early_bytes: u64,
    /// Records that went with the first flight. The peer's replay window drops a second copy.
    repeated: Vec<Bytes>,
    pub(super) has_retransmitted: bool,
    records_under_key: u64,
    handshake_deadline: Instant,
    last_message: Instant,
    /// When the peer last sent a message, or was probed.
    last_contact: Instant,
    closing_since: Option<Instant>,
}

impl Driver {
    pub(super) fn new(
        ssl: Ssl,
        channels: Channels,
        (socket, template): (Arc<dyn Socket>, Transmit<'static>),
        limits: &Limits,
    ) -> Result<Self, ConnectionError> {
        Ok(Self {
            session: session(ssl, limits)?,
            channels,
            socket,
            template,
            limits: limits.clone(),
            amplification_credit: None,
            flight_size: 0,
            reserve: 0,
            corked_until: None,
            next: None,
            early_messages: Vec::new(),
            early_bytes: 0,
            repeated: Vec::new(),
            has_retransmitted: false,
            records_under_key: 0,
            handshake_deadline: clock::now() + limits.handshake_timeout,
            last_message: clock::now(),
            last_contact: clock::now(),
            closing_since: None,
        })
    }

    /// Starts over under the same handles.
    pub(super) fn restart(&mut self, ssl: Ssl) -> Result<(), ConnectionError> {
        self.early_data_refused();
        self.session = session(ssl, &self.limits)?;
        Ok(())
    }

    pub(super) fn cork(&mut self) {
        self.corked_until = Some(clock::now() + CORK_TIME);
    }

    pub(super) fn credit(&mut self, received: usize) {
        self.amplification_credit =
            self.amplification_credit.map(|bytes| bytes.saturating_add(AMPLIFICATION * received));
    }

    pub(super) fn receive(&mut self, datagram: &[u8]) {
        let is_server = self.session.ssl().is_server();
        for record in records(datagram) {
            match record.kind {
                // A server has its ClientHello already. Another is a copy, or is for a new association.
                Kind::PlainHandshake(_) if is_server => self.reserve = self.flight_size,
                // Anyone could forge an alert, and lose early data that the client takes for accepted.
                Kind::OtherPlain if is_server && self.session.ssl().in_early_data() => (),
                _ => self.session.receive(record),
            }
        }
    }

    /// Processes the records that have been received. Says whether there was a message.
    pub(super) fn process_records(&mut self) -> Result<bool, ConnectionError> {
        let mut has_message = false;
        while let Some(event) = self.session.next_event()? {
            match event {
                Event::Message(message) => {
                    has_message = true;
                    (self.last_message, self.last_contact) = (clock::now(), clock::now());
                    // A full queue loses it, as a socket's would.
                    let _ = self.channels.inbox.try_send((message, !self.session.is_established()));
                }
                Event::EarlyDataRefused => self.early_data_refused(),
            }
        }
        if self.session.is_established() {
            (self.amplification_credit, self.repeated, self.early_messages) = Default::default();
        }
        Ok(has_message)
    }

    /// A copy of the flight may have been accepted, so only the caller can decide to send again.
    fn early_data_refused(&mut self) {
        self.repeated.clear();
        let refused = std::mem::take(&mut self.early_messages);
        self.channels.status.send_modify(|status| status.refused.extend(refused));
    }

    /// Sends all that is due. Fails when the association is over, for whatever reason.
    pub(super) async fn send(&mut self) -> Result<(), ConnectionError> {
        let now = clock::now();
        self.fetch_next();
        if self.next.is_none() && self.corked_until.is_some_and(|until| now < until) {
            return Ok(());
        }
        self.corked_until = None;

        let mut outgoing = self.session.take_outgoing();
        if self.flight_size == 0 {
            self.flight_size = outgoing.iter().map(Bytes::len).sum();
        }
        if self.session.ssl().next_timer().is_some_and(|time| time.is_zero()) {
            self.session.ssl_mut().handle_timers().map_err(|_| self.timeout_error())?;
            self.has_retransmitted = true;
            outgoing.extend(self.session.take_outgoing());
            outgoing.extend(self.repeated.iter().cloned());
        }
        outgoing.retain(|records| self.spend(records.len()));
        for _ in 0..MESSAGES_PER_TURN {
            let Some(record) = self.seal_next()? else { break };
            outgoing.push(record);
        }
        self.transmit(&outgoing).await;

        let is_done = |since| {
            self.session.ssl().is_handshake_idle()
                || (self.session.is_established() && now >= since + LINGER)
        };
        if self.closing_since.is_some_and(is_done) {
            Err(ConnectionError::LocallyClosed)
        } else if now >= self.deadline() {
            Err(self.timeout_error())
        } else {
            Ok(())
        }
    }

    /// Completes when [`send`](Self::send) has something to do. Cancelling it loses nothing.
    pub(super) async fn wait(&mut self) {
        let timer = self.session.ssl().next_timer().map(|time| clock::now() + time);
        let linger = self.closing_since.filter(|_| self.session.is_established());
        let times = [timer, self.corked_until, linger.map(|since| since + LINGER)];
        let wake_at = times.into_iter().flatten().fold(self.deadline(), Instant::min);
        tokio::select! {
            biased;
            next = self.channels.outbox.recv(), if self.next.is_none() && self.closing_since.is_none() => {
                self.next = next;
            }
            () = tokio::time::sleep_until(wake_at.into()) => (),
        }
    }

    /// Tells the peer, with the alert that libssl has written or else with `close_notify`.
    pub(super) async fn send_close(&mut self) {
        if self.session.is_established() {
            self.session.close();
        }
        let mut outgoing = self.session.take_outgoing();
        outgoing.retain(|records| self.spend(records.len()));
        self.transmit(&outgoing).await;
    }

    pub(super) fn end(self, error: ConnectionError) {
        self.channels.status.send_modify(|status| status.error = Some(error));
    }

    fn deadline(&self) -> Instant {
        match self.session.is_established() {
            true => self.last_message + self.limits.idle_timeout,
            false => self.handshake_deadline,
        }
    }

    fn timeout_error(&self) -> ConnectionError {
        match self.session.is_established() {
            true => ConnectionError::IdleTimeout,
            false => ConnectionError::HandshakeTimeout,
        }
    }

    fn spend(&mut self, bytes: usize) -> bool {
        let fits = self
            .amplification_credit
            .is_none_or(|amplification_credit| bytes <= amplification_credit);
        self.amplification_credit = self
            .amplification_credit
            .map(|amplification_credit| amplification_credit - if fits { bytes } else { 0 });
        fits
    }

    fn fetch_next(&mut self) {
        if self.next.is_none() {
            match self.channels.outbox.try_recv() {
                Ok(message) => self.next = Some(message),
                Err(TryRecvError::Empty) => (),
                Err(TryRecvError::Disconnected) => {
                    self.closing_since.get_or_insert_with(clock::now);
                }
            }
        }
    }

    fn seal_next(&mut self) -> Result<Option<Bytes>, ConnectionError> {
        self.fetch_next();
        let room = self
            .amplification_credit
            .map_or(usize::MAX, |bytes| bytes.saturating_sub(self.reserve));
        let fits = |message: &&Bytes| message.len() + OVERHEAD <= room;
        let Some(message) = self.next.as_ref().filter(fits) else { return Ok(None) };
        let Some(record) = self.session.seal(message)? else { return Ok(None) };
        let message = self.next.take().unwrap_or_default();
        self.spend(record.len());
        (self.last_message, self.records_under_key) = (clock::now(), self.records_under_key + 1);

        if !self.session.is_established() {
            if self.repeated.iter().map(Bytes::len).sum::<usize>() < MAX_REPEATED_BYTES {
                self.repeated.push(record.clone());
            }
            if !self.session.ssl().is_server() {
                self.early_bytes += message.len() as u64;
                self.early_messages.push(message);
            }
        } else if self.records_under_key >= self.limits.packets_per_key || self.peer_may_be_gone() {
            // RFC 9147 §4.5.3. If the peer never acknowledges it, the timers end the association.
            (self.records_under_key, self.last_contact) = (0, clock::now());
            self.session.ssl_mut().update_keys().map_err(|_| ConnectionError::KeyLimit)?;
        }
        Ok(Some(record))
    }

    /// Messages are not acknowledged, so a server that keeps sending would never find out.
    fn peer_may_be_gone(&self) -> bool {
        self.session.ssl().is_server()
            && clock::now() >= self.last_contact + self.limits.idle_timeout
    }

    /// Puts as many records in each datagram as the limit allows.
    async fn transmit(&mut self, mut outgoing: &[Bytes]) {
        while let Some((first, rest)) = outgoing.split_first() {
            let mut datagram = first.to_vec();
            outgoing = rest;
            while let Some((next, rest)) = outgoing.split_first()
                && datagram.len() + next.len() <= self.limits.udp_payload
            {
                datagram.extend_from_slice(next);
                outgoing = rest;
            }
            let transmit =
                Transmit { contents: &datagram, segment_size: datagram.len(), ..self.template };
            while let Err(error) = self.socket.try_send(&transmit) {
                if error.kind() != io::ErrorKind::WouldBlock {
                    // As good as a loss.
                    tracing::debug!("cannot send to {}: {error}", transmit.to);
                    break;
                }
                self.socket.writable().await;
            }
        }
    }
}

fn session(mut ssl: Ssl, limits: &Limits) -> Result<Session, ConnectionError> {
    ssl.set_fragment_size(limits.udp_payload as u32)
        .map_err(|error| ConnectionError::Tls(error.to_string()))?;
    Session::new(ssl)
}
