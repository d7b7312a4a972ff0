//! The task that runs one connection: packets in, timers, packets out.

use std::future::{Future, poll_fn};
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use boringssl_patches::{ConnectionExt, KEM_KEY_LIFETIME};
use quiche::{Addresses, Backlog, ConnectionId, RetryConnectionIds};
use tokio::sync::mpsc;
use tokio::time::{Sleep, sleep_until};

use super::acceptor::{Admission, Counted};
use super::config::ServerConfig;
use super::connecting::ClientSide;
use super::endpoint::Registration;
use super::logs::QlogFile;
use super::state::State;
use super::transmitter::{Pause, Transmitter};
use super::{Connection, ConnectionError};
use crate::clock;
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
}

pub(super) enum Side {
    Client(ClientSide),
    Server(ServerSide),
}

pub(super) struct ServerSide {
    config: ServerConfig,
    /// The application's handle, until the connection is worth its while.
    undelivered: Option<(Connection, mpsc::Sender<Connection>)>,
    handshake: Option<Counted>,
    was_observed: bool,
    gave_tokens: bool,
    _connection: Counted,
}

#[derive(Clone, Copy)]
enum Phase {
    Handshaking { deadline: Instant },
    Established { erase_kem_key: Option<Instant> },
    Ended { deadline: Instant },
}

/// Runs a connection that the router has admitted.
pub(super) async fn serve(
    mut registration: Registration,
    admission: Admission,
    local_ip: Option<IpAddr>,
) {
    let Admission {
        config,
        first_id: (peer, first_id),
        retried_from,
        last_rtt,
        accepted,
        connection,
        handshake,
        ..
    } = admission;
    let server = &config.0;
    let bound = registration.hub.socket.local_address();
    let addresses =
        Addresses { local: local_ip.map_or(bound, |ip| SocketAddr::new(ip, bound.port())), peer };
    let id = registration.add_id();
    let reset_token = u128::from_be_bytes(server.node.reset_token(&id));
    let original_id = ConnectionId::from_ref(retried_from.as_deref().unwrap_or(&first_id));
    let retry = RetryConnectionIds {
        original_destination_cid: &original_id,
        retry_source_cid: &ConnectionId::from_ref(&first_id),
    };

    let quic = server.tls.accept().ok().and_then(|ssl| {
        let (id, retry) = (ConnectionId::from_ref(&id), retried_from.is_some().then_some(retry));
        let mut quic = quiche::Connection::accept_with_ssl(
            ssl,
            &id,
            reset_token,
            retry,
            addresses,
            &server.transport.quiche,
        )
        .ok()?;
        // H15. quiche has just set a constant.
        quic.as_mut().set_quic_early_data_context(&server.early_data_context).ok()?;
        Some(quic)
    });
    let Some(mut quic) = quic else {
        return tracing::error!("cannot set up a connection for {peer}");
    };

    server.transport.limits.apply(&mut quic, last_rtt);
    if last_rtt.is_some() {
        quic.mark_address_validated();
    }

    let qlog = server
        .transport
        .qlog_dir
        .as_deref()
        .and_then(|folder| QlogFile::attach(&mut quic, folder, &original_id));
    let state = State::new(quic, addresses, &server.transport.limits, registration.inbox.clone());
    let handle = Connection::new(state, &registration);
    let state = handle.state().clone();
    let side = ServerSide {
        config,
        undelivered: Some((handle, accepted)),
        handshake: Some(handshake),
        was_observed: false,
        gave_tokens: false,
        _connection: connection,
    };
    Driver::new(state, registration, Side::Server(side), qlog).run().await;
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
            transmitter: Transmitter::new(registration.hub.socket.clone(), spare),
            registration,
            side,
            qlog,
            timer: Box::pin(sleep_until(deadline.into())),
            phase: Phase::Handshaking { deadline },
            last_heard: None,
            last_ping: now,
        }
    }

    pub(super) async fn run(mut self) {
        poll_fn(|cx| self.poll(cx)).await;
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let shared = self.state.clone();
        let mut wake_at = Vec::with_capacity(4);

        let mut state = lock(&shared);
        self.take_in(&mut state, cx, &mut wake_at);
        let hello = self.side.hello_to_observe(&mut state);
        let undelivered = self.side.ready_to_deliver(&mut state);
        let corked_until = state.corked_until.filter(|until| *until > clock::now());
        state.corked_until = corked_until;
        // Closing a handle takes the lock.
        drop(state);
        if let Some(observe) = hello {
            observe();
        }
        if let Some((handle, accepted)) = undelivered {
            // It fails only if the endpoint is gone, and dropping the handle then closes.
            let _ = accepted.try_send(handle);
        }

        let pause =
            corked_until.map_or_else(|| self.transmitter.transmit(&shared, cx), Pause::PacedUntil);

        let mut state = lock(&shared);
        if corked_until.is_none() && !matches!(pause, Pause::Busy) {
            let backlog = match (&pause, state.streams.has_backlog()) {
                (Pause::PacedUntil(_), _) => Backlog::Paced,
                (_, true) => Backlog::Refused,
                (_, false) => Backlog::Empty,
            };
            state.quic.log_pause(backlog);
        }
        wake_at.extend(state.ticket_hold.deadline().filter(|deadline| *deadline > clock::now()));
        match pause {
            Pause::NothingToSend | Pause::Busy => (),
            Pause::PacedUntil(release) => wake_at.push(release),
            Pause::Failed(error) if self.last_heard.is_none() => {
                state.fail(ConnectionError::Unreachable(error.into()))
            }
            Pause::Failed(error) => {
                // As good as a loss, which recovery deals with.
                tracing::debug!("cannot send to {}: {error}", state.addresses.peer);
                cx.waker().wake_by_ref();
            }
        }
        state.close_if_delivered();
        if let Side::Client(client) = &mut self.side {
            client.poll_cache(&mut state, cx);
            if client.must_reconnect() {
                self.qlog = client.reconnect(&mut state, &mut self.registration);
            }
        }
        if (state.quic.is_draining() || state.quic.is_closed()) && !state.tickets.saving {
            state.closed = true;
            self.registration.mark_closed();
        }
        self.track_phase(&mut state, &mut wake_at);
        if let Some(qlog) = &mut self.qlog {
            let _ = qlog.flush();
        }
        state.wake_watchers();

        let lingered = matches!(self.phase, Phase::Ended { deadline } if deadline <= clock::now());
        if (state.quic.is_closed() || lingered) && !state.tickets.saving {
            return Poll::Ready(());
        }
        wake_at.extend(state.quic.timeout_instant());
        drop(state);
        self.sleep_until(wake_at.into_iter().min(), cx);
        Poll::Pending
    }

    fn take_in(&mut self, state: &mut State, cx: &mut Context<'_>, wake_at: &mut Vec<Instant>) {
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
                ReplayCheck::WaitUntil(deadline) => wake_at.push(deadline),
                ReplayCheck::ResumeHandshake => {
                    let result = state.quic.advance_handshake();
                    state.check(result);
                }
            }
        }
        if let Side::Client(client) = &mut self.side {
            client.intercept_downgrade(state);
        }
        state.advance();
        if state.quic.is_confirmed() && state.error.is_none() {
            self.renew_ids(state);
            self.side.give_address_tokens(state);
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
                Side::Server(server) => server.config.0.node.reset_token(&id),
                Side::Client(_) => random(),
            };
            if state
                .quic
                .new_scid(&ConnectionId::from_ref(&id), u128::from_be_bytes(token), false)
                .is_err()
            {
                self.registration.remove_id(&id);
            }
        }
        let result = state.quic.forget_old_path();
        state.check(result);
        // Nobody else reads these, and the queue has no limit.
        while state.quic.path_event_next().is_some() {}
    }

    fn track_phase(&mut self, state: &mut State, wake_at: &mut Vec<Instant>) {
        let now = clock::now();
        match self.phase {
            Phase::Ended { .. } => (),
            _ if state.error.is_some() => self.phase = Phase::Ended { deadline: now + MAX_LINGER },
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
            Phase::Handshaking { deadline } | Phase::Ended { deadline } => wake_at.push(deadline),
            Phase::Established { erase_kem_key } => {
                wake_at.extend(erase_kem_key.into_iter().chain(self.keep_alive(state, now)))
            }
        }
    }

    /// A client that awaits a slow answer must not idle out. Returns when to look again.
    fn keep_alive(&mut self, state: &mut State, now: Instant) -> Option<Instant> {
        if state.quic.is_server() || !state.streams.is_waiting_for_peer() {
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
        if self.timer.deadline() != deadline {
            self.timer.as_mut().reset(deadline);
        }
        if self.timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}

impl Side {
    /// As many as there are tickets, so that each return visit has one.
    fn give_address_tokens(&mut self, state: &mut State) {
        let Self::Server(server) = self else { return };
        if std::mem::replace(&mut server.gave_tokens, true) {
            return;
        }
        for _ in 0..if state.quic.is_resumed() { 1 } else { 2 } {
            // The handshake has proved this address, and no other that the client may have by now.
            let token =
                server.config.0.address_tokens.issue(state.addresses.peer.ip(), state.rtt());
            token.into_iter().for_each(|token| state.quic.send_address_token(token));
        }
    }

    fn hello_to_observe(&mut self, state: &mut State) -> Option<impl FnOnce() + use<>> {
        let Self::Server(server) = self else { return None };
        let observer = server.config.0.observer.as_ref().filter(|_| !server.was_observed)?;
        let status = state.quic.as_mut().hqrt_status();
        let is_decided = status.early_data_accepted || status.early_data_reason.is_some();
        (is_decided && state.quic.local_error().is_none()).then(|| {
            server.was_observed = true;
            let (observer, hello, peer) =
                (observer.clone(), state.describe_handshake(), state.addresses.peer);
            move || observer(&hello, peer)
        })
    }

    /// A server's connection goes to the application once it has early data or a finished handshake.
    fn ready_to_deliver(
        &mut self,
        state: &mut State,
    ) -> Option<(Connection, mpsc::Sender<Connection>)> {
        let Self::Server(server) = self else { return None };
        let delivery = server.undelivered.take_if(|_| state.handshake.is_some())?;
        let has_request =
            state.streams.opened_by_peer()[0] > 0 || state.quic.dgram_recv_queue_len() > 0;
        if has_request && !state.quic.is_established() {
            state.cork();
        }
        Some(delivery)
    }
}

impl Drop for Driver {
    /// Also runs on a panic, and when the runtime stops, so that no handle waits for ever.
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        let error = state.error.get_or_insert(ConnectionError::LocallyClosed);
        if matches!(&self.side, Side::Server(server) if server.undelivered.is_some()) {
            let error = error.clone();
            tracing::debug!("no connection with {}: {error}", state.addresses.peer);
        }
        state.closed = true;
        state.wake_watchers();
    }
}
