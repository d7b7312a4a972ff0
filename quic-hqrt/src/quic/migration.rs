//! A client's moves: to the server's preferred address, and to a socket that the application names.

use std::net::SocketAddr;
use std::sync::Arc;

use quiche::{Addresses, MigrationOutcome};
use tokio::sync::oneshot;

use super::endpoint::Hub;
use super::registration::Registration;
use super::state::State;
use super::{Endpoint, MigrationError, preferred};
use crate::net::{any_address_for, as_seen_from};

type Reply = oneshot::Sender<Result<(), MigrationError>>;

/// A move that the application has asked for.
pub(super) struct Request {
    pub(super) hub: Arc<Hub>,
    pub(super) reply: Reply,
}

/// A client's part of the driver for moves. They happen one at a time.
pub(super) struct Migration {
    looks_for_preferred: bool,
    /// An application's own socket may be a tunnel, which a socket of ours would bypass.
    may_open_socket: bool,
    /// RFC 9000 §18.2: `disable_active_migration` does not bind a client that has gone there.
    is_at_preferred: bool,
    under_way: Option<UnderWay>,
}

struct UnderWay {
    local: SocketAddr,
    /// `None` on the way to the preferred address.
    reply: Option<Reply>,
}

impl Migration {
    pub(super) fn new(follows_preferred: bool, may_open_socket: bool) -> Self {
        Self {
            looks_for_preferred: follows_preferred,
            may_open_socket,
            is_at_preferred: false,
            under_way: None,
        }
    }

    /// Says whether there is something new to send.
    pub(super) fn advance(&mut self, state: &mut State, registration: &mut Registration) -> bool {
        if state.error.is_some() {
            // Dropping the replies tells their callers to look at the error.
            (self.under_way, state.requested_move) = (None, None);
        }
        if state.error.is_some() || !state.quic.is_confirmed() {
            return false;
        }
        let was_waiting_to_send = state.quic.migration_wants_to_send();
        if std::mem::take(&mut self.looks_for_preferred) {
            self.under_way = start_for_preferred(state, registration, self.may_open_socket);
        }
        let mut has_moved = false;
        loop {
            if let Some(outcome) = state.quic.poll_migration() {
                has_moved |= self.finish(outcome, state);
            }
            let Some(Request { hub, reply }) =
                state.requested_move.take_if(|_| self.under_way.is_none())
            else {
                break;
            };
            match self.start_for_socket(&hub, state, registration) {
                Ok(()) => self.under_way = Some(UnderWay { local: hub.local, reply: Some(reply) }),
                Err(error) => drop(reply.send(Err(error))),
            }
        }
        registration.leave_unused(|local| {
            self.under_way.as_ref().is_some_and(|moving| moving.local == local)
                || state.quic.path_stats().any(|path| path.local_addr == local)
        });
        has_moved || (state.quic.migration_wants_to_send() && !was_waiting_to_send)
    }

    fn start_for_socket(
        &self,
        hub: &Arc<Hub>,
        state: &mut State,
        registration: &mut Registration,
    ) -> Result<(), MigrationError> {
        let is_disabled = state
            .quic
            .peer_transport_params()
            .is_some_and(|theirs| theirs.disable_active_migration);
        if is_disabled && !self.is_at_preferred {
            return Err(MigrationError::Disabled);
        }
        start(hub, registration.real_peer(state.active_addresses()), state, registration)
    }

    fn finish(&mut self, outcome: MigrationOutcome, state: &mut State) -> bool {
        let result = match outcome {
            MigrationOutcome::Migrated => Ok(()),
            MigrationOutcome::NoConnectionId => Err(MigrationError::NoConnectionId),
            MigrationOutcome::Unanswered => Err(MigrationError::Unanswered),
        };
        let has_moved = result.is_ok();
        state.migrations += u64::from(has_moved);
        match (self.under_way.take().and_then(|moving| moving.reply), result) {
            (Some(reply), result) => drop(reply.send(result)),
            (None, Ok(())) => self.is_at_preferred = true,
            (None, Err(error)) => tracing::debug!("staying off the preferred address: {error}"),
        }
        has_moved
    }
}

fn start_for_preferred(
    state: &mut State,
    registration: &mut Registration,
    may_open_socket: bool,
) -> Option<UnderWay> {
    let named = state.quic.preferred_address()?;
    let address = preferred::to_follow(named, registration.real_peer(state.active_addresses()))?;
    let hub = match registration.hub().socket.connected_peer() {
        // Such a socket hears nobody else.
        Some(_) if may_open_socket => Endpoint::client(any_address_for(address)).ok()?.hub,
        Some(_) => return None,
        None => registration.hub().clone(),
    };
    start(&hub, address, state, registration).ok()?;
    Some(UnderWay { local: hub.local, reply: None })
}

fn start(
    hub: &Arc<Hub>,
    server: SocketAddr,
    state: &mut State,
    registration: &mut Registration,
) -> Result<(), MigrationError> {
    let peer = as_seen_from(hub.local, server);
    if peer.is_ipv4() != hub.local.is_ipv4() {
        return Err(MigrationError::AddressFamily);
    }
    let to = Addresses { local: hub.local, peer };
    state.quic.start_migration(to).map_err(|_| MigrationError::InProgress)?;
    registration.join(hub, (peer, Vec::new()));
    Ok(())
}
