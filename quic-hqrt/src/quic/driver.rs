//! The task that runs one connection: packets in, timers, packets out.

use std::future::{Future, poll_fn};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use boringssl_patches::{ConnectionExt, KEM_KEY_LIFETIME};
use quiche::{Backlog, ConnectionId, PathEvent};
use tokio::time::{Sleep, sleep_until};

use super::ConnectionError;
use super::client_side::ClientSide;
use super::registration::Registration;
use super::serving::{ServerSide, reset_token_for};
use super::state::State;
use super::transmitter::{Pause, Transmitter};
use crate::clock;
use crate::error::after_colon;
use crate::qlog::QlogFile;
use crate::resumption::random;
use crate::sync::lock;
use crate::tls::{ReplayCheck, poll_replay_check};

/// The longest that an ended connection keeps its routes, to absorb late packets.
const MAX_LINGER: Duration = Duration::from_secs(3);

pub(super) struct Driver {
    state: Arc<Mutex<State>>,
    registration: Registration,
    transmitter: Transmitter,
    side: Side,
    qlog: Option<QlogFile>,
    timer: Pin<Box<Sleep>>,
    phase: Phase,
    last_heard: Option<Instant>,
    last_ping: Instant,
    /// Whether the last turn ended early, for the application's sake.
    has_stood_back: bool,
}

/// The next time at which the driver must run.
#[derive(Default)]
struct Alarm(Option<Instant>);

impl Alarm {
    fn set(&mut self, time: impl Into<Option<Instant>>) {
        self.0 = self.0.into_iter().chain(time.into()).min();
    }
}

pub(super) enum Side {
    Client(ClientSide),
    Server(ServerSide),
}

#[derive(Clone, Copy)]
enum Phase {
    Handshaking { deadline: Instant },
    Established { erase_kem_key: Option<Instant> },
    Ended { deadline: Instant },
}

impl Driver {
    pub(super) fn new(
        state: Arc<Mutex<State>>,
        registration: Registration,
        side: Side,
        qlog: Option<QlogFile>,
    ) -> Self {
        let now = clock::now();
        let deadline = now + lock(&state).limits.handshake_timeout;
        let spare = matches!(&side, Side::Client(client) if client.config.0.spare_first_datagram);
        Self {
            state,
            transmitter: Transmitter::new(spare),
            registration,
            side,
            qlog,
            timer: Box::pin(sleep_until(deadline.into())),
            phase: Phase::Handshaking { deadline },
            last_heard: None,
            last_ping: now,
            has_stood_back: false,
        }
    }

    /// Not `async`, which would hold the driver twice.
    pub(super) fn run(mut self) -> impl Future<Output = ()> {
        poll_fn(move |cx| self.poll(cx))
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let shared = self.state.clone();
        let mut alarm = Alarm::default();

        let mut state = lock(&shared);
        let was_established = state.quic.is_established();
        self.take_in(&mut state, cx, &mut alarm);
        if let Side::Server(server) = &mut self.side
            && server.heed_eviction(&mut state, cx)
        {
            // Its memory is wanted now.
            self.phase = Phase::Ended { deadline: clock::now() };
            tracing::debug!("closing the connection with {} to make room", state.addresses.peer);
        }
        let is_usable = state.quic.is_established() && state.error.is_none();
        if !was_established && is_usable && !state.quic.is_server() {
            // The application goes first: it reads a response sooner, and a request that was
            // waiting can share the datagram of our Finished.
            state.wake_watchers();
            return come_back_last(cx);
        }
        let (hello, undelivered) = match &mut self.side {
            Side::Server(server) => {
                (server.hello_to_observe(&mut state), server.ready_to_deliver(&mut state))
            }
            Side::Client(_) => (None, None),
        };
        let corked_until = state.corked_until.filter(|until| *until > clock::now());
        state.corked_until = corked_until;
        // What the application writes in answer can then share a packet with the ACK.
        let has_news = std::mem::take(&mut state.streams.has_news);
        self.has_stood_back = has_news && !self.has_stood_back && is_usable;
        if self.has_stood_back {
            state.inbox.mute();
            state.wake_watchers();
        }
        // Closing a handle takes the lock.
        drop(state);
        if let Some(observe) = hello {
            observe();
        }
        if let Some((handle, accepted)) = undelivered {
            // It fails only if the endpoint is gone, and dropping the handle then closes.
            let _ = accepted.try_send(handle);
        }
        if self.has_stood_back {
            return come_back_last(cx);
        }

        let pause = corked_until.map_or_else(
            || self.transmitter.transmit(&shared, &self.registration, cx),
            Pause::PacedUntil,
        );

        let mut state = lock(&shared);
        if corked_until.is_none() && !matches!(pause, Pause::Busy) {
            let backlog = match (&pause, state.streams.has_backlog()) {
                (Pause::PacedUntil(_), _) => Backlog::Paced,
                (_, true) => Backlog::Refused,
                (_, false) => Backlog::Empty,
            };
            state.quic.log_pause(backlog);
        }
        match pause {
            Pause::NothingToSend => {
                alarm.set(state.ticket_hold.deadline());
                state.shrink_if_at_rest();
            }
            Pause::Busy => (),
            Pause::PacedUntil(release) => alarm.set(release),
            Pause::Failed(error) if self.last_heard.is_none() => {
                state.fail(ConnectionError::Unreachable(error.into()))
            }
            Pause::Failed(error) => {
                // As good as a loss, which recovery deals with.
                tracing::debug!("cannot send to {}: {error}", state.addresses.peer);
                cx.waker().wake_by_ref();
            }
        }
        state.note_sent();
        state.close_if_delivered();
        if let Side::Client(client) = &mut self.side {
            // A move waits for our new connection IDs to have left.
            if client.migration.advance(&mut state, &mut self.registration) {
                cx.waker().wake_by_ref();
            }
            client.poll_cache(&mut state, cx);
            if client.must_reconnect() {
                self.qlog = client.reconnect(&mut state, &mut self.registration);
            }
        }
        if (state.quic.is_draining() || state.quic.is_closed()) && !state.tickets.saving {
            state.closed = true;
            self.registration.mark_closed();
        }
        self.track_phase(&mut state, &mut alarm);
        if let Some(qlog) = &self.qlog {
            qlog.save(&mut state.quic);
        }
        state.wake_watchers();

        let lingered = matches!(self.phase, Phase::Ended { deadline } if deadline <= clock::now());
        if (state.quic.is_closed() || lingered) && !state.tickets.saving {
            return Poll::Ready(());
        }
        alarm.set(state.quic.timeout_instant());
        drop(state);
        self.sleep_until(alarm.0, cx);
        Poll::Pending
    }

    fn take_in(&mut self, state: &mut State, cx: &mut Context<'_>, alarm: &mut Alarm) {
        for datagram in self.registration.inbox.take(cx.waker()) {
            self.last_heard = Some(clock::now());
            state.receive(datagram);
        }
        if let Some(error) =
            self.registration.inbox.socket_failure().filter(|_| state.error.is_none())
        {
            state.fail(ConnectionError::Unreachable(error.clone()));
        }
        if state.quic.timeout_instant().is_some_and(|due| due <= clock::now()) {
            state.quic.on_timeout();
        }
        if state.quic.is_server() && state.handshake.is_none() && state.error.is_none() {
            match poll_replay_check(state.quic.as_mut(), state.limits.replay_store_timeout, cx) {
                ReplayCheck::NothingToDo => (),
                ReplayCheck::WaitUntil(deadline) => alarm.set(deadline),
                ReplayCheck::ResumeHandshake => {
                    let result = state.quic.advance_handshake();
                    state.check(result);
                }
            }
        }
        if let Side::Client(client) = &mut self.side {
            client.intercept_first_failure(state);
        }
        state.advance();
        if let Side::Client(client) = &mut self.side {
            // Only now is the server's alert known.
            client.intercept_first_failure(state);
        }
        if state.quic.is_confirmed() && state.error.is_none() {
            self.renew_ids(state);
            match &mut self.side {
                Side::Server(server) => server.give_address_tokens(state),
                Side::Client(client) => _ = client.migration.advance(state, &mut self.registration),
            }
        }
    }

    /// Keeps the peer supplied with spare connection IDs, which it needs to change its address.
    fn renew_ids(&mut self, state: &mut State) {
        while let Some(retired) = state.quic.retired_scid_next() {
            self.registration.remove_id(&retired);
        }
        for _ in 0..state.quic.scids_left() {
            let id = self.registration.add_id();
            let token = match &self.side {
                Side::Server(server) => reset_token_for(&id, &self.registration, &server.config),
                Side::Client(_) => u128::from_be_bytes(random()),
            };
            if state.quic.new_scid(&ConnectionId::from_ref(&id), token, false).is_err() {
                self.registration.remove_id(&id);
            }
        }
        // The queue has no limit, so all must be read.
        while let Some(event) = state.quic.path_event_next() {
            state.migrations += u64::from(matches!(event, PathEvent::PeerMigrated(..)));
        }
    }

    fn track_phase(&mut self, state: &mut State, alarm: &mut Alarm) {
        let now = clock::now();
        match self.phase {
            Phase::Ended { .. } => (),
            _ if state.error.is_some() => {
                self.phase = Phase::Ended { deadline: now + MAX_LINGER };
                explain_end(state, self.registration.real_peer(state.addresses));
            }
            Phase::Handshaking { .. } if state.quic.is_established() => {
                let holds_key = state.quic.as_mut().hqrt_status().holds_kem_key;
                self.phase =
                    Phase::Established { erase_kem_key: holds_key.then(|| now + KEM_KEY_LIFETIME) };
                if let Side::Server(server) = &mut self.side {
                    server.handshake = None;
                }
            }
            Phase::Handshaking { deadline } if deadline <= now => {
                state.fail(ConnectionError::HandshakeTimeout)
            }
            Phase::Established { erase_kem_key: Some(due) } if due <= now => {
                // H5.
                state.quic.as_mut().erase_kem_key();
                self.phase = Phase::Established { erase_kem_key: None };
            }
            Phase::Handshaking { .. } | Phase::Established { .. } => (),
        }
        match self.phase {
            Phase::Handshaking { deadline } | Phase::Ended { deadline } => alarm.set(deadline),
            Phase::Established { erase_kem_key } => {
                alarm.set(erase_kem_key);
                alarm.set(self.keep_alive(state, now));
            }
        }
    }

    /// A slow answer must not let the connection idle out. Returns when to look again.
    fn keep_alive(&mut self, state: &mut State, now: Instant) -> Option<Instant> {
        let is_client = !state.quic.is_server();
        if !(state.owes_answer || (is_client && state.streams.is_waiting_for_peer())) {
            return None;
        }
        let theirs = state
            .quic
            .peer_transport_params()
            .map(|params| Duration::from_millis(params.max_idle_timeout));
        let idle_timeout = theirs
            .filter(|theirs| !theirs.is_zero())
            .unwrap_or(Duration::MAX)
            .min(state.limits.idle_timeout);
        let period = (idle_timeout / 3).max(Duration::from_millis(100));
        if self.last_heard?.max(self.last_ping) + period <= now {
            self.last_ping = now;
            let _ = state.quic.send_ack_eliciting();
            state.inbox.wake_driver();
        }
        Some(self.last_heard?.max(self.last_ping) + period)
    }

    fn sleep_until(&mut self, deadline: Option<Instant>, cx: &mut Context<'_>) {
        let Some(deadline) = deadline.map(tokio::time::Instant::from_std) else { return };
        // Bringing a timer forward costs a system call, so one that is too early is left to fire.
        if deadline < self.timer.deadline() || self.timer.is_elapsed() {
            self.timer.as_mut().reset(deadline);
        }
        if self.timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}

/// Logs a failed handshake or a broken rule when it happens, and not when the connection is gone.
fn explain_end(state: &State, peer: SocketAddr) {
    let Some(error) = &state.error else { return };
    let is_violation = matches!(error, ConnectionError::PeerMisbehaved(_));
    let close = state.quic.local_error().filter(|_| is_violation);
    let rule = close.map(|close| after_colon(&String::from_utf8_lossy(&close.reason)));
    let rule = rule.unwrap_or_default();
    if !state.quic.is_established() {
        tracing::debug!("no connection with {peer}: {error}{rule}");
    } else if is_violation {
        tracing::debug!("the connection with {peer} ended: {error}{rule}");
    }
}

/// Asks for another turn, after the tasks that are ready have had theirs.
fn come_back_last(cx: &mut Context<'_>) -> Poll<()> {
    let _ = pin!(tokio::task::yield_now()).poll(cx);
    Poll::Pending
}

impl Drop for Driver {
    /// Also runs on a panic, and when the runtime stops, so that no handle waits for ever.
    fn drop(&mut self) {
        if !std::thread::panicking() && !lock(&self.state).closed {
            // The peer would otherwise wait for its idle timeout.
            lock(&self.state).fail(ConnectionError::LocallyClosed);
            self.transmitter.transmit(
                &self.state,
                &self.registration,
                &mut Context::from_waker(Waker::noop()),
            );
        }
        let mut state = lock(&self.state);
        let error = state.error.get_or_insert(ConnectionError::LocallyClosed);
        if let Side::Server(server) = &mut self.side
            && let Some(unfinished) = server.handshake.take()
        {
            unfinished.fail(error);
        }
        (state.closed, state.requested_move) = (true, None);
        state.wake_watchers();
    }
}
