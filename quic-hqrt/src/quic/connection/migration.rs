//! A client's migrations: to the server's preferred address, and to a socket that the application names.

use std::net::SocketAddr;
use std::sync::Arc;

use quiche::{Addresses, MigrationOutcome};
use tokio::sync::oneshot;

use super::state::{MigrationRequest, State};
use crate::MigrationError;
use crate::net::{any_address_for, as_seen_from, bind};
use crate::quic::routing::{BoundSocket, Registration, preferred_address_to_follow};

type Reply = oneshot::Sender<Result<(), MigrationError>>;

/// A client's part of the driver for migrations. They happen one at a time.
pub(crate) struct Migration {
    looks_for_preferred: bool,
    /// An application's own socket may be a tunnel, which a socket of ours would bypass.
    may_open_socket: bool,
    /// RFC 9000 §18.2: `disable_active_migration` does not bind a client that has gone there.
    is_at_preferred: bool,
    in_progress: Option<InProgress>,
}

struct InProgress {
    local: SocketAddr,
    /// `None` on the way to the preferred address.
    reply: Option<Reply>,
}

impl Migration {
    pub(crate) fn new(follows_preferred: bool, may_open_socket: bool) -> Self {
        Self {
            looks_for_preferred: follows_preferred,
            may_open_socket,
            is_at_preferred: false,
            in_progress: None,
        }
    }

    pub(crate) fn advance(&mut self, state: &mut State, registration: &mut Registration) {
        if state.error.is_some() {
            // Dropping the replies tells their callers to look at the error.
            (self.in_progress, state.commands.migration) = (None, None);
        }
        if state.error.is_some() || !state.quic.is_confirmed() {
            return;
        }
        let was_waiting_to_send = state.quic.migration_wants_to_send();
        if std::mem::take(&mut self.looks_for_preferred) {
            self.in_progress = start_for_preferred(state, registration, self.may_open_socket);
        }
        let mut has_migrated = false;
        loop {
            if let Some(outcome) = state.quic.poll_migration() {
                has_migrated |= self.finish(outcome, state);
            }
            let Some(MigrationRequest { socket: bound, reply }) =
                state.commands.migration.take_if(|_| self.in_progress.is_none())
            else {
                break;
            };
            match self.start_for_socket(&bound, state, registration) {
                Ok(()) => {
                    self.in_progress = Some(InProgress { local: bound.local, reply: Some(reply) })
                }
                Err(error) => drop(reply.send(Err(error))),
            }
        }
        registration.leave_unused(|local| {
            self.in_progress.as_ref().is_some_and(|migration| migration.local == local)
                || state.quic.path_stats().any(|path| path.local_addr == local)
        });
        if has_migrated || (state.quic.migration_wants_to_send() && !was_waiting_to_send) {
            state.wake_driver();
        }
    }

    fn start_for_socket(
        &self,
        bound: &Arc<BoundSocket>,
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
        start(
            bound,
            registration.real_peer(state.quic.active_path().addresses),
            state,
            registration,
        )
    }

    fn finish(&mut self, outcome: MigrationOutcome, state: &mut State) -> bool {
        let result = match outcome {
            MigrationOutcome::Migrated => Ok(()),
            MigrationOutcome::NoConnectionId => Err(MigrationError::NoConnectionId),
            MigrationOutcome::Unanswered => Err(MigrationError::Unanswered),
        };
        let has_migrated = result.is_ok();
        state.migrations += u64::from(has_migrated);
        match (self.in_progress.take().and_then(|migration| migration.reply), result) {
            (Some(reply), result) => drop(reply.send(result)),
            (None, Ok(())) => self.is_at_preferred = true,
            (None, Err(error)) => tracing::debug!("staying off the preferred address: {error}"),
        }
        has_migrated
    }
}

fn start_for_preferred(
    state: &mut State,
    registration: &mut Registration,
    may_open_socket: bool,
) -> Option<InProgress> {
    let named = state.quic.preferred_address()?;
    let address = preferred_address_to_follow(
        named,
        registration.real_peer(state.quic.active_path().addresses),
    )?;
    let bound = match registration.bound().socket.connected_peer() {
        // Such a socket hears nobody else.
        Some(_) if may_open_socket => {
            BoundSocket::for_client(Arc::new(bind(any_address_for(address)).ok()?))
        }
        Some(_) => return None,
        None => registration.bound().clone(),
    };
    start(&bound, address, state, registration).ok()?;
    Some(InProgress { local: bound.local, reply: None })
}

fn start(
    bound: &Arc<BoundSocket>,
    server: SocketAddr,
    state: &mut State,
    registration: &mut Registration,
) -> Result<(), MigrationError> {
    let peer = as_seen_from(bound.local, server);
    if peer.is_ipv4() != bound.local.is_ipv4() {
        return Err(MigrationError::AddressFamily);
    }
    let to = Addresses { local: bound.local, peer };
    state.quic.start_migration(to).map_err(|_| MigrationError::InProgress)?;
    registration.join(bound, (peer, Vec::new()));
    Ok(())
}
