//! Keeps a connection going while its peer's address changes: path validation that survives loss,
//! and the removal of old paths.

use std::iter::from_fn;
use std::time::{Duration, Instant};

use crate::packet::Epoch;
use crate::path::Path;
use crate::recovery::RecoveryOps;
use crate::{clock, BufFactory, Connection, Result};

/// The path in use, one that is being validated, and two that were recently active.
const MAX_PATHS: usize = 4;

impl<F: BufFactory> Connection<F> {
    /// Makes the connection retransmit unanswered path challenges, check that the peer has really
    /// left a path, and remove a path three probe timeouts after its last use.
    pub fn enable_path_management(&mut self) {
        self.manages_paths = true;
        self.paths.raise_limit(MAX_PATHS);
    }

    /// Removes the paths that have expired. After
    /// [`enable_path_management`](Self::enable_path_management), a timer does this.
    pub fn forget_old_path(&mut self) -> Result<()> {
        let now = clock::now();
        let is_due = |conn: &Self, path| conn.expiry_of(path).is_some_and(|end| end <= now);
        while let Some(id) = self.paths.iter().map(|(id, _)| id).find(|id| is_due(self, *id)) {
            self.forget_path(id)?;
        }
        Ok(())
    }

    fn expiry_of(&self, path_id: usize) -> Option<Instant> {
        let (active, path) = (self.paths.get_active().ok()?, self.paths.get(path_id).ok()?);
        if path.active() || self.is_migrating_to(path) {
            return None;
        }
        if path.validation_failed() {
            return Some(path.last_used);
        }
        // RFC 9000 §9.6.2: until a server has validated the new path, it sends only on this one.
        if !self.is_server && path.newest_non_probing == Some(self.newest_non_probing()) {
            return None;
        }
        // Until the new path is validated, the old one is the fallback. Late packets come on it too.
        let pto = active.recovery.pto().max(path.recovery.pto());
        // The peer gives a new ID only for one that is retired.
        let id_is_needed = path.active_dcid_seq.is_some()
            && self.paths.iter().any(|(_, newer)| newer.active_dcid_seq.is_none());
        let grace = if id_is_needed { Duration::ZERO } else { 3 * pto };
        (active.validated() || !path.validated()).then(|| path.last_used + grace)
    }

    fn newest_non_probing(&self) -> u64 {
        self.pkt_num_spaces[Epoch::Application].largest_rx_non_probing_pkt_num
    }

    /// Call for each non-probing packet, once it has been counted.
    pub(crate) fn note_non_probing(&mut self, path_id: usize, epoch: Epoch, pn: u64) -> Result<()> {
        if epoch == Epoch::Application && pn == self.newest_non_probing() {
            self.paths.get_mut(path_id)?.newest_non_probing = Some(pn);
        }
        Ok(())
    }

    fn forget_path(&mut self, path_id: usize) -> Result<()> {
        let (status, active_id) = (self.handshake_status(), self.paths.get_active_path_id()?);
        let path = self.paths.get_mut(path_id)?;
        let (dcid, old) = (path.active_dcid_seq, &mut path.recovery);
        // Requeueing forgets what was lost before.
        let mut frames: Vec<_> = from_fn(|| old.next_lost_frame(Epoch::Application)).collect();
        old.requeue_unacked(Epoch::Application, status, clock::now());
        frames.extend(from_fn(|| old.next_lost_frame(Epoch::Application)));
        let active = &mut self.paths.get_mut(active_id)?.recovery;
        frames.into_iter().for_each(|frame| active.requeue_frame(Epoch::Application, frame));

        self.paths.remove_path(path_id);
        self.ids.relink_to_path(path_id, active_id);
        // RFC 9000 §9.5: an ID that was used on one path is not used on another.
        let is_still_used =
            |seq| self.paths.iter().any(|(_, path)| path.active_dcid_seq == Some(seq));
        match dcid.filter(|seq| !is_still_used(*seq)) {
            Some(seq) if self.ids.get_dcid(seq).is_ok() => self.ids.retire_dcid(seq).map(drop),
            _ => Ok(()),
        }
    }

    pub(crate) fn path_timer(&self) -> Option<Instant> {
        if !self.manages_paths || (self.paths.len() == 1 && self.migration.is_none()) {
            return None;
        }
        let timers = |(id, path): (usize, &Path)| [self.expiry_of(id), path.challenge_due()];
        self.paths.iter().flat_map(timers).chain([self.migration_deadline()]).flatten().min()
    }

    /// Call before a failed path is replaced.
    pub(crate) fn retransmit_challenges(&mut self, now: Instant) {
        for (_, path) in self.paths.iter_mut() {
            if self.manages_paths && path.challenge_due().is_some_and(|due| due <= now) {
                path.on_challenge_unanswered();
            }
        }
    }

    /// Call before `new_id` becomes the active path.
    pub(crate) fn leave_path_for(&mut self, new_id: usize, now: Instant) -> Result<()> {
        let is_unvalidated = !self.paths.get(new_id)?.validated();
        if let Ok(old) = self.paths.get_active_mut() {
            (old.last_used, old.was_left) = (now, true);
            // RFC 9000 §9.3.3: if someone has only copied a packet, the answer brings us back.
            if self.manages_paths && self.is_server && is_unvalidated {
                old.request_validation();
            }
        }
        Ok(())
    }

    /// No later packet will be acknowledged on a path that was left, so what is acknowledged on the
    /// active one has to show its losses.
    pub(crate) fn detect_losses_on_old_paths(&mut self, now: Instant) {
        if !self.manages_paths || self.paths.len() == 1 {
            return;
        }
        let status = self.handshake_status();
        let active = self.paths.get_active().map(|path| &path.recovery).ok();
        let Some(largest) =
            active.and_then(|path| path.get_largest_acked_on_epoch(Epoch::Application))
        else {
            return;
        };
        for (_, path) in self.paths.iter_mut().filter(|(_, path)| path.was_left && !path.active()) {
            let (packets, bytes) = path.recovery.on_ack_elsewhere(largest, status, now);
            self.lost_count += packets;
            self.lost_bytes += bytes as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::frame::Frame;
    use crate::packet::Type;
    use crate::test_utils::{create_cid_and_reset_token, emit_flight, process_flight, Pipe};

    #[test]
    fn late_packets_and_frames_for_a_retired_id_are_ignored() {
        let mut pipe = Pipe::new("cubic").unwrap();
        pipe.handshake().unwrap();
        let (second, reset_token) = create_cid_and_reset_token(16);
        pipe.server.new_scid(&second, reset_token, false).unwrap();
        pipe.advance().unwrap();
        pipe.client.send_ack_eliciting().unwrap();
        let overtaken = emit_flight(&mut pipe.client).unwrap();
        pipe.client.retire_dcid(0).unwrap();
        pipe.advance().unwrap();

        let mut buf = [0; 1500];
        process_flight(&mut pipe.server, overtaken).unwrap();
        let again = [Frame::RetireConnectionId { seq_num: 0 }];
        pipe.send_pkt_to_server(Type::Short, &again, &mut buf).unwrap();
        assert_eq!(pipe.server.local_error(), None);

        let (third, other_token) = create_cid_and_reset_token(16);
        let ids = &mut pipe.client.ids;
        ids.new_dcid(third, 2, other_token, 0, &mut Default::default()).unwrap();
        ids.retire_dcid(1).unwrap();
        ids.new_dcid(second, 1, reset_token, 0, &mut Default::default()).unwrap();
        assert!(ids.get_dcid(1).is_err());
    }

    #[test]
    fn an_id_that_two_paths_share_is_retired_on_both() {
        let mut pipe = Pipe::new("cubic").unwrap();
        pipe.handshake().unwrap();
        let (second, reset_token) = create_cid_and_reset_token(16);
        pipe.server.new_scid(&second, reset_token, false).unwrap();
        pipe.advance().unwrap();
        pipe.client.send_ack_eliciting().unwrap();
        let mut rebound = emit_flight(&mut pipe.client).unwrap();
        rebound.iter_mut().for_each(|(_, info)| info.from.set_port(9));
        process_flight(&mut pipe.server, rebound).unwrap();
        let ids = |pipe: &Pipe| {
            let paths = pipe.server.paths.iter();
            paths.map(|(_, path)| (path.active_scid_seq, path.active_dcid_seq)).collect::<Vec<_>>()
        };
        assert_eq!(ids(&pipe), [(Some(0), Some(0)); 2]);

        pipe.client.retire_dcid(0).unwrap();
        let (conn_id, reset_token) = (vec![7; 16], [7; 16]);
        let new_id =
            Frame::NewConnectionId { seq_num: 1, retire_prior_to: 1, conn_id, reset_token };
        let frames = [Frame::RetireConnectionId { seq_num: 0 }, new_id];
        pipe.send_pkt_to_server(Type::Short, &frames, &mut [0; 1500]).unwrap();
        let ids = ids(&pipe);
        assert!(ids.iter().all(|(ours, theirs)| *ours != Some(0) && *theirs != Some(0)), "{ids:?}");
    }
}
