//! Explicit Congestion Notification (RFC 9000 §13.4, RFC 9002 §7.1).
//!
//! Marking starts when the handshake is confirmed. So a path that drops marked packets cannot delay
//! a handshake or early data, and only one packet number space has marks to account for.

use std::time::Instant;

use crate::frame::EcnCounts;
use crate::packet::Epoch;
use crate::ranges::RangeSet;
use crate::recovery::RecoveryOps;
use crate::{BufFactory, Connection, RecvInfo, Result, SendInfo};

/// After this many probe timeouts in a row, the marks may be what the path drops.
const MAX_PROBE_TIMEOUTS: u8 = 2;

/// RFC 9000 §A.4: a path that says "congested" of this many packets, and of none otherwise, lies.
const MAX_ONLY_CONGESTED: u64 = 10;

/// Forgetting a range only makes validation more lenient.
const MAX_MARKED_RANGES: usize = 16;

/// The ECN field of an IP header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ecn {
    /// The sender does not use ECN.
    #[default]
    NotEct,
    /// It does, with the mark that we send.
    Ect0,
    /// It does, with the other mark.
    Ect1,
    /// A router was congested.
    Ce,
}

/// Whether the current path carries our marks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EcnState {
    /// Nothing is marked.
    #[default]
    Off,
    /// Packets are marked, and none of them is acknowledged yet.
    Testing,
    /// Marking has stopped, because nothing was getting through.
    Unknown,
    /// The peer's counts match what was sent.
    Capable,
    /// They did not, and marking has stopped.
    Failed,
}

pub(crate) struct EcnTracker {
    /// The mark of the datagram that is being read.
    pub(crate) incoming: Ecn,
    received: [EcnCounts; Epoch::count()],
    state: EcnState,
    /// The marked packets beyond `largest_acked`.
    unreported: RangeSet,
    marked: u64,
    largest_acked: Option<u64>,
    reported: EcnCounts,
    probe_timeouts: u8,
    /// An outage looks like dropped marks, so a path that had passed is tested again.
    had_passed: bool,
}

impl Default for EcnTracker {
    fn default() -> Self {
        Self {
            incoming: Ecn::NotEct,
            received: Default::default(),
            state: EcnState::Off,
            unreported: RangeSet::new(MAX_MARKED_RANGES),
            marked: 0,
            largest_acked: None,
            reported: EcnCounts::default(),
            probe_timeouts: 0,
            had_passed: false,
        }
    }
}

impl EcnTracker {
    /// Call for each packet that was processed, and so for no duplicate.
    pub(crate) fn count_received(&mut self, epoch: Epoch) {
        let counts = &mut self.received[epoch];
        match self.incoming {
            Ecn::NotEct => (),
            Ecn::Ect0 => counts.ect0_count += 1,
            Ecn::Ect1 => counts.ect1_count += 1,
            Ecn::Ce => counts.ecn_ce_count += 1,
        }
    }

    pub(crate) fn counts_for_ack(&self, epoch: Epoch) -> Option<EcnCounts> {
        Some(self.received[epoch].clone()).filter(|counts| *counts != EcnCounts::default())
    }

    /// Takes an ACK frame's counts. Gives how many marked packets it newly acknowledges and how many
    /// congestion marks it newly reports, if it passes RFC 9000 §13.4.2.1.
    fn validate(&mut self, acked: &RangeSet, counts: Option<&EcnCounts>) -> Option<(u64, u64)> {
        let mut newly_acked = 0;
        for marked in self.unreported.iter() {
            for acked in acked.iter() {
                newly_acked +=
                    acked.end.min(marked.end).saturating_sub(acked.start.max(marked.start));
            }
        }
        self.unreported.remove_until(acked.last()?);
        let Some(counts) = counts else { return (newly_acked == 0).then_some((0, 0)) };

        let before = std::mem::replace(&mut self.reported, counts.clone());
        let ect0 = counts.ect0_count.checked_sub(before.ect0_count)?;
        let congested = counts.ecn_ce_count.checked_sub(before.ecn_ce_count)?;
        let is_plausible = counts.ect1_count == before.ect1_count
            && ect0 + congested >= newly_acked
            && counts.ect0_count + counts.ecn_ce_count <= self.marked
            && (counts.ect0_count > 0 || counts.ecn_ce_count < MAX_ONLY_CONGESTED);
        is_plausible.then_some((newly_acked, congested))
    }
}

impl<F: BufFactory> Connection<F> {
    /// Promises that each datagram leaves with the mark that [`ecn_mark`](Self::ecn_mark) gives.
    ///
    /// It does nothing under `Bbr2Gcongestion`, which would not answer a congestion mark.
    pub fn enable_ecn(&mut self) {
        if self.gcongestion_enabled() == Some(false) {
            self.ecn.state = EcnState::Testing;
        }
    }

    /// Like [`recv`](Self::recv), with the datagram's ECN field, which is reported to the peer.
    pub fn recv_marked(&mut self, buf: &mut [u8], info: RecvInfo, mark: Ecn) -> Result<usize> {
        self.ecn.incoming = mark;
        let result = self.recv(buf, info);
        self.ecn.incoming = Ecn::NotEct;
        result
    }

    /// The mark for the datagram that was just written. Writing more on its path does not change it.
    pub fn ecn_mark(&self, sent: &SendInfo) -> Ecn {
        match self.paths.path_id_from_addrs(&(sent.from, sent.to)) {
            Some(path_id) if self.marks_on(path_id) => Ecn::Ect0,
            _ => Ecn::NotEct,
        }
    }

    /// Whether the current path carries our marks.
    pub fn ecn_state(&self) -> EcnState {
        self.ecn.state
    }

    /// How many of our packets the peer has reported as marked by a congested router.
    pub fn congestion_marks(&self) -> u64 {
        self.ecn.reported.ecn_ce_count
    }

    fn marks_on(&self, path_id: usize) -> bool {
        matches!(self.ecn.state, EcnState::Testing | EcnState::Capable)
            && self.handshake_confirmed
            && self.paths.get(path_id).is_ok_and(|path| path.active())
    }

    pub(crate) fn count_marked(&mut self, path_id: usize, pkt_num: u64) {
        if self.marks_on(path_id) {
            self.ecn.unreported.push_item(pkt_num);
            self.ecn.marked += 1;
        }
    }

    /// Call before recovery sees the frame, so that a congested window does not grow first.
    pub(crate) fn check_ecn_counts(
        &mut self,
        acked: &RangeSet,
        counts: Option<&EcnCounts>,
        now: Instant,
    ) {
        // A reordered frame has old counts.
        let Some(largest) = acked.last().filter(|last| Some(*last) > self.ecn.largest_acked) else {
            return;
        };
        (self.ecn.largest_acked, self.ecn.probe_timeouts) = (Some(largest), 0);
        if self.ecn.marked == 0 {
            return;
        }
        let verdict = self.ecn.validate(acked, counts);
        let next = match (self.ecn.state, verdict) {
            (EcnState::Failed, _) | (_, None) => return self.set_ecn_state(EcnState::Failed, now),
            (_, Some((1.., _))) => EcnState::Capable,
            (EcnState::Unknown, _) if self.ecn.had_passed => EcnState::Testing,
            (state, _) => state,
        };
        self.set_ecn_state(next, now);
        if let (Some((_, 1..)), Ok(path)) = (verdict, self.paths.get_active_mut()) {
            path.recovery.on_congestion_mark(largest, now);
        }
    }

    pub(crate) fn suspect_ecn(&mut self, now: Instant) {
        if self.ecn.marked > 0 && matches!(self.ecn.state, EcnState::Testing | EcnState::Capable) {
            self.ecn.probe_timeouts += 1;
            if self.ecn.probe_timeouts >= MAX_PROBE_TIMEOUTS {
                self.ecn.had_passed = self.ecn.state == EcnState::Capable;
                self.set_ecn_state(EcnState::Unknown, now);
            }
        }
    }

    /// RFC 9000 §9.2: each path is validated anew.
    pub(crate) fn test_ecn_on_new_path(&mut self, now: Instant) {
        if self.ecn.state != EcnState::Off {
            self.ecn.unreported = RangeSet::new(MAX_MARKED_RANGES);
            self.ecn.probe_timeouts = 0;
            self.set_ecn_state(EcnState::Testing, now);
        }
    }

    fn set_ecn_state(&mut self, new: EcnState, now: Instant) {
        let old = std::mem::replace(&mut self.ecn.state, new);
        if old != new && self.is_logging() {
            let [old, new] = [old, new].map(|state| format!("{state:?}").to_lowercase());
            self.log_json(
                "quic:ecn_state_updated",
                serde_json::json!({"old": old, "new": new}),
                now,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_must_cover_what_is_acknowledged_and_no_more_than_was_marked() {
        for (counts, verdict) in [
            (Some([4, 0, 0]), Some((4, 0))),
            (Some([3, 0, 2]), Some((4, 2))),
            (None, None),
            (Some([3, 0, 0]), None),
            (Some([4, 1, 0]), None),
            (Some([4, 0, 3]), None),
            (Some([u64::MAX >> 2; 3]), None),
        ] {
            let mut tracker = EcnTracker { marked: 6, ..EcnTracker::default() };
            tracker.unreported.insert(10..16);
            let mut acked = RangeSet::default();
            [0..12, 13..15].into_iter().for_each(|range| acked.insert(range));
            let counts = counts.map(|[ect0_count, ect1_count, ecn_ce_count]| EcnCounts {
                ect0_count,
                ect1_count,
                ecn_ce_count,
            });
            assert_eq!(tracker.validate(&acked, counts.as_ref()), verdict, "{counts:?}");
        }
    }
}
