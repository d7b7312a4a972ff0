//! How a server starts a connection, and its part of the driver.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::Context;

use boringssl_patches::ConnectionExt;
use quiche::{Addresses, ConnectionId, RetryConnectionIds, WireErrorCode};
use tokio::sync::mpsc;

use super::acceptor::Admission;
use super::buffers::Buffers;
use super::driver::{Driver, Side};
use super::registration::Registration;
use super::state::State;
use super::waiting_room::Newcomer;
use super::{Connection, ConnectionSlot, HandshakeSlot, Server};
use crate::net::canonical;
use crate::qlog::QlogFile;
use crate::sync::lock;

pub(super) struct ServerSide {
    pub(super) config: Arc<Server>,
    /// The application's handle, until the connection is worth its while.
    pub(super) undelivered: Option<(Connection, mpsc::Sender<Connection>)>,
    pub(super) handshake: Option<HandshakeSlot>,
    was_observed: bool,
    gave_tokens: bool,
    _connection: ConnectionSlot,
}

/// Runs a connection that the router has admitted.
pub(super) async fn serve(
    registration: Registration,
    admission: Box<Admission>,
    to: Option<IpAddr>,
) {
    // Setting up in a function of its own keeps quiche's 9 kB out of this task's state.
    if let Some(driver) = start(registration, *admission, to).map(Driver::run) {
        driver.await;
    }
}

fn start(
    mut registration: Registration,
    admission: Admission,
    local_ip: Option<IpAddr>,
) -> Option<Driver> {
    let Admission { first_id: (peer, first_id), newcomer, connection, handshake } = admission;
    let Newcomer { config, retried_from, last_rtt, accepted, .. } = newcomer;
    let server = &*config;
    let bound = registration.hub().local;
    let addresses =
        Addresses { local: local_ip.map_or(bound, |ip| SocketAddr::new(ip, bound.port())), peer };
    let id = registration.add_id();
    let reset_token = reset_token_for(&id, &registration, server);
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
            &server.quic.quiche,
        )
        .ok()?;
        // H15. quiche has just set a constant.
        quic.as_mut().set_quic_early_data_context(&server.early_data_context).ok()?;
        server.quic.apply(&mut quic, last_rtt).ok()?;
        name_preferred_address(&mut quic, addresses.local, &mut registration, server).ok()?;
        Some(quic)
    });
    let Some(mut quic) = quic else {
        tracing::error!("cannot set up a connection for {peer}");
        return None;
    };

    if last_rtt.is_some() {
        quic.mark_address_validated();
    }

    let qlog = server
        .quic
        .qlog_dir
        .as_ref()
        .map(|folder| QlogFile::attach(&mut quic, folder, &original_id));
    if retried_from.is_some() {
        // quiche leaves these out, and without them a server's log does not show the Retry.
        quic.log_custom("quic:parameters_set", || {
            serde_json::json!({
                "initiator": "local",
                "original_destination_connection_id": format!("{original_id:?}"),
                "retry_source_connection_id": format!("{:?}", ConnectionId::from_ref(&first_id)),
            })
        });
    }
    let mut state = State::new(quic, addresses, &server.limits, registration.inbox.clone());
    state.buffers = Buffers::new(connection.account.clone());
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
    Some(Driver::new(state, registration, Side::Server(side), qlog))
}

fn name_preferred_address(
    quic: &mut quiche::Connection,
    local: SocketAddr,
    registration: &mut Registration,
    server: &Server,
) -> quiche::Result<()> {
    let preferences = lock(&registration.hub().shared.preferences);
    let (hubs, address) = (preferences.hubs(), preferences.for_client_at(local));
    drop(preferences);
    hubs.into_iter().for_each(|hub| registration.also_send_from(hub));
    let Some(address) = address else { return Ok(()) };
    let id = registration.add_id();
    let reset_token = reset_token_for(&id, registration, server);
    quic.set_preferred_address(address, &ConnectionId::from_ref(&id), reset_token)
}

pub(super) fn reset_token_for(id: &[u8], registration: &Registration, server: &Server) -> u128 {
    u128::from_be_bytes(server.persistent.node.reset_token(&registration.hub().shared.name, id))
}

impl ServerSide {
    /// Ends a handshake or a connection that has had to make room, and says whether it has.
    pub(super) fn heed_eviction(&mut self, state: &mut State, cx: &mut Context<'_>) -> bool {
        let is_shed = state.buffers.account.poll_shed(cx, false).is_ready();
        if state.quic.is_established() {
            if is_shed {
                // Not CONNECTION_REFUSED, which would say that no request has run.
                let _ = state.quic.close(
                    false,
                    WireErrorCode::InternalError as u64,
                    b"the server needs the room",
                );
                state.fail(crate::ConnectionError::LocallyClosed);
            }
            return is_shed;
        }
        let is_evicted =
            is_shed || self.handshake.as_mut().is_some_and(|slot| slot.poll_evicted(cx).is_ready());
        if is_evicted {
            let _ = state.quic.close(false, WireErrorCode::ConnectionRefused as u64, b"");
            state.fail(crate::ConnectionError::HandshakeTimeout);
        }
        is_evicted
    }

    /// As many as there are tickets, so that each return visit has one.
    pub(super) fn give_address_tokens(&mut self, state: &mut State) {
        if std::mem::replace(&mut self.gave_tokens, true) {
            return;
        }
        let (after_full, after_resumption) = self.config.tickets_issued;
        for _ in 0..if state.quic.is_resumed() { after_resumption } else { after_full } {
            // The handshake has proved this address, and no other that the client may have by now.
            let token = self.config.persistent.address_tokens.issue(
                state.addresses.peer.ip(),
                state.version(),
                state.rtt(),
            );
            token.into_iter().for_each(|token| state.quic.send_address_token(token));
        }
    }

    pub(super) fn hello_to_observe(&mut self, state: &mut State) -> Option<impl FnOnce() + use<>> {
        let observer = self.config.observer.as_ref().filter(|_| !self.was_observed)?;
        let status = state.quic.as_mut().hqrt_status();
        let is_decided = status.early_data_accepted || status.early_data_reason.is_some();
        (is_decided && state.quic.local_error().is_none()).then(|| {
            self.was_observed = true;
            let (observer, hello, peer) =
                (observer.clone(), state.describe_handshake(), canonical(state.addresses.peer));
            move || observer(&hello, peer)
        })
    }

    /// A server's connection goes to the application once it has early data or a finished handshake.
    pub(super) fn ready_to_deliver(
        &mut self,
        state: &mut State,
    ) -> Option<(Connection, mpsc::Sender<Connection>)> {
        let delivery = self.undelivered.take_if(|_| state.handshake.is_some())?;
        let has_request =
            state.streams.opened_by_peer()[0] > 0 || state.quic.dgram_recv_queue_len() > 0;
        if has_request && !state.quic.is_established() {
            state.cork();
        }
        Some(delivery)
    }
}
