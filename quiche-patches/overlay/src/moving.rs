//! A client's move to another path: prove it, and only then leave the old one (RFC 9000 §9.2).

use std::time::{Duration, Instant};

use crate::path::Path;
use crate::recovery::RecoveryOps;
use crate::{clock, Addresses, BufFactory, Connection, Error, Result};

/// The least time that the server gets to supply a connection ID.
const MIN_WAIT_FOR_ID: Duration = Duration::from_secs(3);

pub(crate) struct Move {
    to: Addresses,
    /// Until the challenge can be sent.
    wait_for_id_until: Option<Instant>,
}

/// How a move has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveOutcome {
    /// The new path is the active one.
    Moved,
    /// There was no unused connection ID for it.
    NoConnectionId,
    /// The server did not answer on it.
    Unanswered,
}

impl<F: BufFactory> Connection<F> {
    /// Starts a client's move, once the handshake is confirmed. It needs
    /// [`tend_paths`](Self::tend_paths), and calls of [`advance_move`](Self::advance_move).
    pub fn start_move(&mut self, to: Addresses) -> Result<()> {
        if self.is_server || !self.handshake_confirmed || !self.tends_paths || self.moving.is_some()
        {
            return Err(Error::InvalidState);
        }
        // After a move, both sides take three probe timeouts to retire their old IDs.
        let patience = MIN_WAIT_FOR_ID.max(8 * self.paths.get_active()?.recovery.pto());
        self.moving = Some(Box::new(Move { to, wait_for_id_until: Some(clock::now() + patience) }));
        Ok(())
    }

    /// Call after receiving, sending and timeouts. Says how the move has ended, if it just has.
    pub fn advance_move(&mut self) -> Option<MoveOutcome> {
        let Move { to: Addresses { local, peer }, wait_for_id_until } = **self.moving.as_ref()?;
        if let Some(deadline) = wait_for_id_until {
            // The server needs an ID of ours to answer with, so that goes first.
            if self.ids.has_new_scids() || self.probe_path(local, peer).is_err() {
                return (deadline <= clock::now())
                    .then(|| self.end_move(MoveOutcome::NoConnectionId));
            }
            self.moving.as_mut()?.wait_for_id_until = None;
        }
        let path = self.paths.path_id_from_addrs(&(local, peer)).map(|id| self.paths.get(id));
        let outcome = match path {
            Some(Ok(path)) if path.is_silent && !path.awaits_response() => MoveOutcome::Unanswered,
            Some(Ok(path)) if path.validated() && !path.awaits_response() => {
                // The server follows only a packet that is more than a probe.
                match self.migrate(local, peer).and_then(|_| self.send_ack_eliciting()) {
                    Ok(()) => MoveOutcome::Moved,
                    Err(_) => MoveOutcome::NoConnectionId,
                }
            }
            Some(Ok(path)) if path.active_dcid_seq.is_none() => MoveOutcome::NoConnectionId,
            Some(Ok(path)) if !path.validation_failed() => return None,
            _ => MoveOutcome::Unanswered,
        };
        Some(self.end_move(outcome))
    }

    /// Whether a move has started and not ended.
    pub fn is_moving(&self) -> bool {
        self.moving.is_some()
    }

    /// Whether a move has a challenge to send.
    pub fn move_wants_to_send(&self) -> bool {
        self.paths.iter().any(|(_, path)| self.is_moving_to(path) && path.validation_requested())
    }

    fn end_move(&mut self, outcome: MoveOutcome) -> MoveOutcome {
        self.moving = None;
        outcome
    }

    pub(crate) fn is_moving_to(&self, path: &Path) -> bool {
        self.moving.as_ref().is_some_and(|moving| {
            (moving.to.local, moving.to.peer) == (path.local_addr(), path.peer_addr())
        })
    }

    pub(crate) fn move_deadline(&self) -> Option<Instant> {
        self.moving.as_ref()?.wait_for_id_until
    }
}
