//! A server's part of the driver: admission, the replay store, tickets and tokens.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Context;
use std::time::Instant;

use boringssl_patches::ConnectionExt;
use quiche::WireErrorCode;
use tokio::sync::mpsc;

use super::driver::{Io, Role};
use super::shared::ConnectionRef;
use super::state::State;
use super::stream_table::Dir;
use super::ticket_hold::{Progress, TicketHold};
use crate::config::{ConnectionSlot, HandshakeSlot, ServerSettings};
use crate::net::canonical;
use crate::quic::routing::Registration;
use crate::resumption::SavedPaths;
use crate::tls::{ReplayCheck, poll_replay_check};
use crate::{ConnectionError, Handshake, Mode};

pub(crate) struct Server {
    config: Arc<ServerSettings>,
    /// The application's handle, until there is early data or the handshake has finished.
    unaccepted: Option<(ConnectionRef, mpsc::Sender<ConnectionRef>)>,
    is_acceptable: bool,
    handshake_slot: Option<HandshakeSlot>,
    /// What the `on_hello` callback is yet to be told.
    unobserved: Option<Box<(Handshake, SocketAddr)>>,
    was_observed: bool,
    sent_tokens: bool,
    ticket_hold: TicketHold,
    _connection_slot: ConnectionSlot,
}

impl Server {
    pub(crate) fn new(
        config: Arc<ServerSettings>,
        unaccepted: (ConnectionRef, mpsc::Sender<ConnectionRef>),
        (connection_slot, handshake_slot): (ConnectionSlot, HandshakeSlot),
    ) -> Self {
        Self {
            config,
            unaccepted: Some(unaccepted),
            is_acceptable: false,
            handshake_slot: Some(handshake_slot),
            unobserved: None,
            was_observed: false,
            sent_tokens: false,
            ticket_hold: TicketHold::Released,
            _connection_slot: connection_slot,
        }
    }

    pub(crate) fn stateless_reset_token(
        config: &ServerSettings,
        id: &[u8],
        registration: &Registration,
    ) -> u128 {
        let endpoint = &registration.bound().group.name;
        u128::from_be_bytes(config.persistent.node.reset_token(endpoint, id))
    }

    fn on_handshake_decided(&mut self, state: &mut State, now: Instant) {
        let handshake = state.describe_handshake();
        let has_ciphertexts = handshake.hqrt == Some(Mode::Kem);
        self.ticket_hold = TicketHold::new(has_ciphertexts, state.quic.is_established(), now);
        state.set_handshake(handshake);
        self.is_acceptable = true;
        if state.streams.has_incoming(Dir::Bi) || state.quic.dgram_recv_queue_len() > 0 {
            state.cork();
        }
    }

    /// Ends a handshake or a connection that has to make room for another.
    fn close_if_evicted(&mut self, state: &mut State, io: &mut Io, cx: &mut Context<'_>) {
        let is_shed = state.buffers.account.poll_shed(cx, false).is_ready();
        let is_evicted = |slot: &mut HandshakeSlot| slot.poll_evicted(cx).is_ready();
        let (code, reason, error) = match state.quic.is_established() {
            // Not CONNECTION_REFUSED, which would say that no request has run.
            true if is_shed => (
                WireErrorCode::InternalError,
                "the server needs the room",
                ConnectionError::LocallyClosed,
            ),
            false if is_shed || self.handshake_slot.as_mut().is_some_and(is_evicted) => {
                (WireErrorCode::ConnectionRefused, "", ConnectionError::HandshakeTimeout)
            }
            _ => return,
        };
        tracing::debug!("closing the connection with {} to make room", state.addresses.peer);
        let _ = state.quic.close(false, code as u64, reason.as_bytes());
        state.fail(error);
        io.skip_draining();
    }

    /// As many as there are tickets, so that each resumed connection has one.
    fn send_address_tokens(&self, state: &mut State) {
        let (after_full, after_resumption) = self.config.tickets_issued;
        for _ in 0..if state.quic.is_resumed() { after_resumption } else { after_full } {
            // The handshake has validated this address, and no other that the client may have by now.
            let (address, rtt) = (state.addresses.peer.ip(), state.quic.active_path().rtt);
            let token = self.config.persistent.address_tokens.issue(address, state.version(), rtt);
            token.into_iter().for_each(|token| state.quic.send_address_token(token));
        }
    }

    fn note_hello(&mut self, state: &mut State) {
        let status = state.quic.ssl().hqrt_status();
        let is_decided = status.early_data_accepted || status.early_data_reason.is_some();
        if is_decided && state.quic.local_error().is_none() {
            self.was_observed = true;
            let peer = canonical(state.addresses.peer);
            self.unobserved = Some(Box::new((state.describe_handshake(), peer)));
        }
    }
}

impl Role for Server {
    fn saved_paths(&self) -> Option<Arc<SavedPaths>> {
        self.config.quic.saved_paths.clone()
    }

    fn after_receive(&mut self, state: &mut State, io: &mut Io, cx: &mut Context<'_>) {
        if state.handshake.is_some() || state.error.is_some() {
            return;
        }
        match poll_replay_check(state.quic.ssl(), self.config.limits.replay_store_timeout, cx) {
            ReplayCheck::NothingToDo => (),
            ReplayCheck::WaitUntil(deadline) => io.wake_at(deadline),
            ReplayCheck::ResumeHandshake => {
                let result = state.quic.advance_handshake();
                state.check(result);
            }
        }
    }

    fn after_advance(&mut self, state: &mut State, io: &mut Io, cx: &mut Context<'_>) {
        if state.is_handshake_decided() {
            self.on_handshake_decided(state, io.now);
        }
        state.detect_close();
        if !self.sent_tokens && state.quic.is_confirmed() && state.error.is_none() {
            (self.sent_tokens, self.handshake_slot) = (true, None);
            self.send_address_tokens(state);
        }
        self.close_if_evicted(state, io, cx);
        if !self.was_observed && self.config.observer.is_some() {
            self.note_hello(state);
        }
    }

    fn while_unlocked(&mut self) {
        if let (Some(hello), Some(observe)) = (self.unobserved.take(), &self.config.observer) {
            observe(&hello.0, hello.1);
        }
        if let Some((handle, queue)) = self.unaccepted.take_if(|_| self.is_acceptable) {
            // It fails only if the endpoint is gone, and dropping the handle then closes.
            let _ = queue.try_send(handle);
        }
    }

    fn feed(&mut self, state: &mut State, now: Instant) {
        // What is fed now has yet to be put in a packet.
        let has_written = state.streams.has_fed_any;
        state.feed();
        let progress = || Progress {
            established_at: state.established_at,
            rtt: state.quic.active_path().rtt,
            has_responded: state.streams.has_ended_one || state.datagrams.has_sent_one,
            has_written,
            has_unsent_data: state.streams.has_backlog()
                || state.quic.stream_bytes_buffered() > 0
                || state.quic.dgram_send_queue_len() > 0,
        };
        self.ticket_hold.update(progress, now);
        state.quic.hold_tickets(!matches!(self.ticket_hold, TicketHold::Released));
    }

    fn after_transmit(&mut self, _: &mut State, io: &mut Io, _: &mut Context<'_>) {
        // A deadline that has passed waits for whatever stopped the transmitter.
        let now = io.now;
        io.wake_at(self.ticket_hold.deadline().filter(|deadline| *deadline > now));
    }

    fn reset_token(&self, id: &[u8], registration: &Registration) -> u128 {
        Self::stateless_reset_token(&self.config, id, registration)
    }

    fn on_end(&mut self, error: &ConnectionError) {
        self.handshake_slot.take().into_iter().for_each(|unfinished| unfinished.fail(error));
    }
}
