//! A client's migration: validate the new path, and only then leave the old one (RFC 9000 §9.2).

use std::time::{Duration, Instant};

use crate::path::Path;
use crate::recovery::RecoveryOps;
use crate::{clock, Addresses, BufFactory, Connection, Error, Result};

/// The minimum time that the server gets to supply a connection ID.
const MIN_WAIT_FOR_ID: Duration = Duration::from_secs(3);

pub(crate) struct Migration {
    to: Addresses,
    /// Until the challenge can be sent.
    wait_for_id_until: Option<Instant>,
}

/// How a migration has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MigrationOutcome {
    /// The new path is the active one.
    Migrated,
    /// There was no unused connection ID for it.
    NoConnectionId,
    /// The server did not answer on it.
    Unanswered,
}

impl<F: BufFactory> Connection<F> {
    /// Starts a client's migration, once the handshake is confirmed. It needs
    /// [`enable_path_management`](Self::enable_path_management), and calls of
    /// [`poll_migration`](Self::poll_migration).
    pub fn start_migration(&mut self, to: Addresses) -> Result<()> {
        if self.is_server
            || !self.handshake_confirmed
            || !self.manages_paths
            || self.migration.is_some()
        {
            return Err(Error::InvalidState);
        }
        // After a migration, both sides take three probe timeouts to retire their old IDs.
        let timeout = MIN_WAIT_FOR_ID.max(8 * self.paths.get_active()?.recovery.pto());
        self.migration =
            Some(Box::new(Migration { to, wait_for_id_until: Some(clock::now() + timeout) }));
        Ok(())
    }

    /// Call after receiving, sending and timeouts. Returns the outcome once, when there is one.
    pub fn poll_migration(&mut self) -> Option<MigrationOutcome> {
        let Migration { to: Addresses { local, peer }, wait_for_id_until } =
            **self.migration.as_ref()?;
        if let Some(deadline) = wait_for_id_until {
            // The server needs an ID of ours to answer with, so that goes first.
            if self.ids.has_new_scids() || self.probe_path(local, peer).is_err() {
                return (deadline <= clock::now())
                    .then(|| self.end_migration(MigrationOutcome::NoConnectionId));
            }
            self.migration.as_mut()?.wait_for_id_until = None;
        }
        let path = self.paths.path_id_from_addrs(&(local, peer)).map(|id| self.paths.get(id));
        let outcome = match path {
            Some(Ok(path)) if path.is_silent && !path.awaits_response() => {
                MigrationOutcome::Unanswered
            }
            Some(Ok(path)) if path.validated() && !path.awaits_response() => {
                // The server follows only a non-probing packet.
                match self.migrate(local, peer).and_then(|_| self.send_ack_eliciting()) {
                    Ok(()) => MigrationOutcome::Migrated,
                    Err(_) => MigrationOutcome::NoConnectionId,
                }
            }
            Some(Ok(path)) if path.active_dcid_seq.is_none() => MigrationOutcome::NoConnectionId,
            Some(Ok(path)) if !path.validation_failed() => return None,
            _ => MigrationOutcome::Unanswered,
        };
        Some(self.end_migration(outcome))
    }

    /// Whether a migration has started and not ended.
    pub fn is_migrating(&self) -> bool {
        self.migration.is_some()
    }

    /// Whether a migration has a challenge to send.
    pub fn migration_wants_to_send(&self) -> bool {
        self.paths.iter().any(|(_, path)| self.is_migrating_to(path) && path.validation_requested())
    }

    fn end_migration(&mut self, outcome: MigrationOutcome) -> MigrationOutcome {
        self.migration = None;
        outcome
    }

    pub(crate) fn is_migrating_to(&self, path: &Path) -> bool {
        self.migration.as_ref().is_some_and(|migration| {
            (migration.to.local, migration.to.peer) == (path.local_addr(), path.peer_addr())
        })
    }

    pub(crate) fn migration_deadline(&self) -> Option<Instant> {
        self.migration.as_ref()?.wait_for_id_until
    }
}
