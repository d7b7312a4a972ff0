//! A connection's state, which its handles and its driver share. It touches no socket.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use boringssl_patches::ConnectionExt;
use bytes::Buf;
use quiche::{Addresses, RecvInfo};

use super::buffers::Buffers;
use super::datagrams::Datagrams;
use super::inbox::Inbox;
use super::migration;
use super::stream_table::StreamTable;
use super::ticket_hold::{Progress, TicketHold};
use super::{ConnectionError, Datagram, Ecn, Limits};
use crate::net::{CORK_TIME, MIN_DATAGRAM_SIZE};
use crate::{Handshake, Mode, QuicVersion, clock};

/// RFC 9000 §10.2.3: stands in for an application's code while the handshake is unfinished.
const APPLICATION_ERROR: u64 = 0xc;

pub(super) struct State {
    pub(super) quic: quiche::Connection,
    pub(super) addresses: Addresses,
    pub(super) streams: StreamTable,
    pub(super) datagrams: Datagrams,
    pub(super) buffers: Buffers,
    pub(super) limits: Limits,
    pub(super) inbox: Arc<Inbox>,
    pub(super) handshake: Option<Handshake>,
    pub(super) established_at: Option<Instant>,
    pub(super) error: Option<ConnectionError>,
    /// The peer has been told, or cannot be.
    pub(super) closed: bool,
    /// What to close with once everything is delivered.
    pub(super) closing_code: Option<u64>,
    pub(super) corked_until: Option<Instant>,
    pub(super) tickets: Tickets,
    pub(super) ticket_hold: TicketHold,
    /// Set by the client's driver to correct what TLS alone would report.
    pub(super) early_data_withheld: bool,
    pub(super) reconnected: bool,
    pub(super) owes_answer: bool,
    pub(super) requested_move: Option<migration::Request>,
    pub(super) migrations: u64,
    early: Early,
    watchers: Vec<Waker>,
    last_seen: Milestones,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Tickets {
    pub(super) saved: usize,
    pub(super) saving: bool,
}

/// Where a client's early data stands. `alpn` is the protocol that it was written for.
enum Early {
    Settled,
    Sending {
        alpn: Vec<u8>,
    },
    /// Nothing may be written again until the handshake says which protocol is spoken.
    Refused {
        alpn: Vec<u8>,
    },
}

/// Everything that a handle can wait for, other than one stream.
#[derive(Default, PartialEq)]
struct Milestones {
    established: bool,
    confirmed: bool,
    failed: bool,
    closed: bool,
    tickets: Tickets,
    opened_by_peer: [u64; 2],
    streams_left: [u64; 2],
    datagram_waiting: bool,
    datagram_room: bool,
}

impl State {
    pub(super) fn new(
        quic: quiche::Connection,
        addresses: Addresses,
        limits: &Limits,
        inbox: Arc<Inbox>,
    ) -> Self {
        Self {
            streams: StreamTable::new(quic.is_server()),
            datagrams: Datagrams::new(limits.datagram_queue),
            buffers: Buffers::default(),
            quic,
            addresses,
            limits: limits.clone(),
            inbox,
            handshake: None,
            established_at: None,
            error: None,
            closed: false,
            closing_code: None,
            corked_until: None,
            tickets: Tickets::default(),
            ticket_hold: TicketHold::Released,
            early_data_withheld: false,
            reconnected: false,
            owes_answer: false,
            requested_move: None,
            migrations: 0,
            early: Early::Settled,
            watchers: Vec::new(),
            last_seen: Milestones::default(),
        }
    }

    /// Call on a client once the ClientHello is written and offers early data.
    pub(super) fn begin_early_data(&mut self) {
        let alpn = self.quic.as_mut().selected_alpn_protocol().unwrap_or_default().to_vec();
        self.early = Early::Sending { alpn };
        self.streams.begin_early_data();
        self.datagrams.begin_early_data();
        self.datagrams.learn_max_size(&self.quic);
        self.cork();
    }

    pub(super) fn cork(&mut self) {
        self.corked_until = Some(clock::now() + CORK_TIME);
    }

    /// The application has written. A server's flight has waited for just that.
    pub(super) fn wrote(&mut self) {
        self.corked_until = self.corked_until.filter(|_| !self.quic.is_server());
        self.inbox.wake_driver();
    }

    /// The application has found nothing to read. A client has then said all that it has to say.
    pub(super) fn awaits_peer(&mut self) {
        if !self.quic.is_server() {
            self.uncork();
        }
    }

    pub(super) fn uncork(&mut self) {
        if self.corked_until.take().is_some() {
            self.inbox.wake_driver();
        }
    }

    pub(super) fn receive(&mut self, mut datagram: Datagram) {
        let payload = &mut datagram.payload;
        // RFC 9000 §14.1: a server discards an Initial packet in a datagram that is too small.
        while self.quic.is_server()
            && payload.len() < MIN_DATAGRAM_SIZE
            && quiche::packet_type(payload) == quiche::Type::Initial
        {
            let length = quiche::long_packet_len(payload).unwrap_or(payload.len());
            payload.advance(length);
        }
        if payload.is_empty() {
            return;
        }
        let local = datagram.socket.unwrap_or(self.addresses.local);
        let to = datagram
            .to
            .filter(|_| self.quic.is_server())
            .map_or(local, |ip| SocketAddr::new(ip, local.port()));
        self.streams.note_early_flight(&self.quic);
        let was_retried = self.quic.was_retried();
        let mark = match datagram.ecn {
            Ecn::NotEct => quiche::Ecn::NotEct,
            Ecn::Ect0 => quiche::Ecn::Ect0,
            Ecn::Ect1 => quiche::Ecn::Ect1,
            Ecn::Ce => quiche::Ecn::Ce,
        };
        let info = RecvInfo { from: datagram.from, to };
        let result = self.quic.recv_marked(&mut datagram.payload, info, mark);
        if self.quic.was_retried() && !was_retried {
            self.datagrams.retried(&mut self.quic);
        }
        self.check(result.map(drop));
    }

    /// Notes why quiche failed, if it did. It has already begun to close.
    pub(super) fn check(&mut self, result: quiche::Result<()>) {
        let error = match result {
            Ok(()) | Err(quiche::Error::Done) => return,
            Err(quiche::Error::UnknownVersion) => ConnectionError::VersionMismatch,
            Err(quiche::Error::TlsFail) => ConnectionError::from_tls(self.quic.as_mut()),
            Err(_) => ConnectionError::PeerMisbehaved(
                self.quic.local_error().map_or(0, |close| close.error_code),
            ),
        };
        self.fail(error);
    }

    pub(super) fn fail(&mut self, error: ConnectionError) {
        // The driver may meet the same failure at each turn, and must not wake itself for ever.
        if self.error.is_none() {
            self.error = Some(error);
            self.inbox.wake_driver();
        }
        self.corked_until = None;
        self.quic.as_mut().erase_kem_key();
        // This does nothing if a more exact close is under way.
        let _ = self.quic.close(false, 0, b"");
    }

    pub(super) fn close(&mut self, code: u64, reason: &[u8]) {
        // quiche would wait for room that a reason longer than a packet never gets.
        let reason = &reason[..reason.len().min(512)];
        let _ = match self.quic.is_established() {
            true => self.quic.close(true, code.min(octets::MAX_VAR_INT), reason),
            false => self.quic.close(false, APPLICATION_ERROR, b""),
        };
        self.fail(ConnectionError::LocallyClosed);
    }

    /// Draws the consequences of the packets and timers since the last call.
    pub(super) fn advance(&mut self) {
        self.follow_early_data();
        let is_usable =
            self.quic.is_established() || (self.quic.is_server() && self.quic.is_in_early_data());
        // TLS may have finished on the very packet whose transport parameters were refused.
        if is_usable && self.handshake.is_none() && self.error.is_none() {
            let report = self.describe_handshake();
            self.quic
                .log_custom("hqrt:handshake", || serde_json::to_value(&report).unwrap_or_default());
            if self.quic.is_server() {
                let has_ciphertexts = report.hqrt == Some(Mode::Kem);
                self.ticket_hold =
                    TicketHold::new(has_ciphertexts, self.quic.is_established(), clock::now());
            }
            self.handshake = Some(report);
        }
        if self.quic.is_established() {
            self.established_at.get_or_insert_with(clock::now);
        }
        if is_usable {
            self.datagrams.learn_max_size(&self.quic);
        }
        self.streams.notice(&mut self.quic);
        self.buffers.note_unread(&mut self.quic, &self.limits);

        self.notice_key_limit();
        if self.error.is_none() && self.quic.local_error().is_none() {
            if let Some(close) = self.quic.peer_error() {
                self.fail(ConnectionError::from_peer(close));
            } else if self.quic.is_timed_out() {
                self.fail(if is_usable {
                    ConnectionError::IdleTimeout
                } else {
                    ConnectionError::HandshakeTimeout
                });
            } else if self.quic.is_closed() {
                self.fail(ConnectionError::Reset);
            }
        }
    }

    /// quiche closes at an AEAD limit without returning an error.
    fn notice_key_limit(&mut self) {
        let code =
            self.quic.local_error().filter(|close| !close.is_app).map(|close| close.error_code);
        if self.error.is_none() && code == Some(quiche::WireErrorCode::AeadLimitReached as u64) {
            self.fail(ConnectionError::KeyLimit);
        }
    }

    fn follow_early_data(&mut self) {
        match (&self.early, self.quic.early_data()) {
            (Early::Sending { .. }, quiche::EarlyData::Accepted) => {
                self.streams.early_data_accepted();
                self.datagrams.early_data_accepted();
                self.early = Early::Settled;
            }
            (Early::Sending { .. }, quiche::EarlyData::Refused) => self.early_data_refused(),
            _ => (),
        }
        if let Early::Refused { alpn } = &self.early
            && self.quic.is_established()
        {
            if alpn != self.quic.application_proto() {
                self.streams.void();
                self.datagrams.void();
            }
            self.early = Early::Settled;
        }
    }

    pub(super) fn early_data_refused(&mut self) {
        if let Early::Sending { alpn } = &mut self.early {
            self.early = Early::Refused { alpn: std::mem::take(alpn) };
            self.streams.rewind();
            self.datagrams.early_data_refused();
        }
    }

    pub(super) fn describe_handshake(&mut self) -> Handshake {
        let mut report = Handshake::of(self.quic.as_mut());
        report.retry = self.quic.was_retried();
        report.quic_version = Some(self.version());
        report.early_bytes = self.streams.early_bytes + self.datagrams.early_bytes;
        report.early_bytes_sent = self.streams.early_bytes_sent + self.datagrams.early_bytes;
        report.correct_for_client(self.early_data_withheld, self.reconnected);
        report
    }

    pub(super) fn note_sent(&mut self) {
        self.buffers.note_sent(&self.quic, || self.streams.total_backlog());
    }

    pub(super) fn close_if_delivered(&mut self) {
        if let Some(code) = self.closing_code
            && self.error.is_none()
            && !self.streams.has_backlog()
            && self.datagrams.is_empty()
            && self.quic.dgram_send_queue_len() == 0
            && self.quic.stream_data_delivered()
            && !matches!(self.early, Early::Sending { .. } | Early::Refused { .. })
        {
            self.close(code, b"");
        }
    }

    /// Most of a busy server's connections are idle, so what they hold decides its size.
    pub(super) fn shrink_if_at_rest(&mut self) {
        if self.streams.is_at_rest()
            && self.quic.is_confirmed()
            && self.quic.stream_data_delivered()
        {
            self.quic.shrink_to_fit();
            self.streams.shrink_to_fit();
        }
    }

    /// Whether quiche's streams are the ones that will count.
    pub(super) fn may_write(&self) -> bool {
        self.error.is_none() && !matches!(self.early, Early::Refused { .. })
    }

    pub(super) fn feed(&mut self) {
        // What is fed now has yet to be put in a packet.
        let has_spoken = self.streams.has_fed_any;
        if self.may_write() {
            self.streams.feed(&mut self.quic);
            self.datagrams.feed(&mut self.quic);
        }
        let progress = || Progress {
            established_at: self.established_at,
            rtt: rtt_of(&self.quic),
            has_responded: self.streams.has_ended_one || self.datagrams.has_sent_one,
            has_spoken,
            has_unsent_data: self.streams.has_backlog()
                || self.quic.stream_bytes_buffered() > 0
                || self.quic.dgram_send_queue_len() > 0,
        };
        self.ticket_hold.update(progress, clock::now());
        self.quic.hold_tickets(!matches!(self.ticket_hold, TicketHold::Released));
    }

    pub(super) fn version(&self) -> QuicVersion {
        QuicVersion::from_code(self.quic.version()).unwrap_or_default()
    }

    /// The ends of the path in use. `addresses` are those of the handshake.
    pub(super) fn active_addresses(&self) -> Addresses {
        let active = self.quic.path_stats().find(|path| path.active);
        active.map_or(self.addresses, |path| Addresses {
            local: path.local_addr,
            peer: path.peer_addr,
        })
    }

    /// The smoothed round-trip time.
    pub(super) fn rtt(&self) -> Duration {
        rtt_of(&self.quic)
    }

    pub(super) fn watch(&mut self, waker: &Waker) {
        // Catch up first: the caller may have used up something whose return must count as news.
        self.wake_watchers();
        if !self.watchers.iter().any(|known| known.will_wake(waker)) {
            self.watchers.push(waker.clone());
        }
    }

    fn milestones(&self) -> Milestones {
        Milestones {
            established: self.quic.is_established(),
            confirmed: self.quic.is_confirmed(),
            failed: self.error.is_some(),
            closed: self.closed,
            tickets: self.tickets,
            opened_by_peer: self.streams.opened_by_peer(),
            streams_left: [self.quic.peer_streams_left_bidi(), self.quic.peer_streams_left_uni()],
            datagram_waiting: self.quic.dgram_recv_queue_len() > 0,
            datagram_room: self.datagrams.has_room(),
        }
    }

    pub(super) fn wake_watchers(&mut self) {
        let now = self.milestones();
        if now != self.last_seen {
            if now.failed {
                self.streams.wake_all();
            }
            self.last_seen = now;
            self.watchers.drain(..).for_each(Waker::wake);
        }
    }
}

fn rtt_of(quic: &quiche::Connection) -> Duration {
    quic.path_stats().find(|path| path.active).map(|path| path.rtt).unwrap_or_default()
}
