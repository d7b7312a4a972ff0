//! Makes room for a peer whose address keeps changing.

use crate::packet::Epoch;
use crate::recovery::RecoveryOps;
use crate::{BufFactory, Connection, Result};

impl<F: BufFactory> Connection<F> {
    /// On a server, forgets a path that the peer has left, once nothing on it is outstanding.
    pub fn forget_old_path(&mut self) -> Result<()> {
        let active_id = match self.paths.get_active_with_pid() {
            Some((id, path)) if self.is_server && path.validated() => id,
            _ => return Ok(()),
        };
        let old = self.paths.iter().find(|(id, path)| {
            *id != active_id
                && !path.under_validation()
                && !path.validation_requested()
                && path.recovery.bytes_in_flight() == 0
                && !path.recovery.has_lost_frames(Epoch::Application)
        });
        let Some((old_id, dcid)) = old.map(|(id, path)| (id, path.active_dcid_seq)) else {
            return Ok(());
        };

        self.paths.remove_path(old_id);
        self.ids.move_to_path(old_id, active_id);
        // RFC 9000 §9.5: an ID that was used on one path is not used on another.
        let is_still_used =
            |seq| self.paths.iter().any(|(_, path)| path.active_dcid_seq == Some(seq));
        match dcid.filter(|seq| !is_still_used(*seq)) {
            Some(seq) if self.ids.get_dcid(seq).is_ok() => self.ids.retire_dcid(seq).map(drop),
            _ => Ok(()),
        }
    }
}
