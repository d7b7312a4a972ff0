//! Careful Resume (RFC 9959): a window that starts from what an earlier connection measured.
//!
//! The caller keeps the [`SavedPath`]s, and lends each to one connection at a time.

use std::time::{Duration, Instant};

use serde_json::{json, Value};

use super::recovery::Acked;
use super::Congestion;
use crate::recovery::RecoveryOps;
use crate::{clock, BufFactory, Connection};

/// A smaller capacity, in initial windows, is not worth saving.
const MIN_SAVED_WINDOWS: usize = 4;

/// A first flight's spread says nothing of the link if it is this short, or the flight this small.
const SPREAD_NOISE: Duration = Duration::from_millis(5);
const MIN_SPREAD_BYTES: usize = 7_200;

/// What is kept of the validated capacity after Safe Retreat. It is CUBIC's factor.
const BETA: f64 = 0.7;

/// What a connection has measured of its path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SavedPath {
    /// The bytes that were delivered in one round trip.
    pub window: usize,
    /// The minimum round trip.
    pub rtt: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Reconnaissance,
    Unvalidated,
    Validating,
    SafeRetreat,
    Normal,
}

#[derive(Default)]
pub(super) struct CarefulResume {
    phase: Phase,
    last_sent: u64,
    largest_acked: u64,
    /// The last packet that was sent before any acknowledgement.
    first_flight_end: Option<u64>,
    first_flight_bytes: usize,
    /// Set once that flight is acknowledged.
    max_jump: Option<usize>,
    jump: Option<Box<Jump>>,
    /// A saved window has been lent to this path, and no congestion has refuted it.
    is_borrowing: bool,
    /// When the present round trip began, and what has been acknowledged since.
    round: Option<(Instant, usize)>,
    observed_window: usize,
    unlogged: Vec<Value>,
}

struct Jump {
    saved: SavedPath,
    start: Instant,
    rtt: Duration,
    window_before: usize,
    /// The window while unvalidated, and its ceiling in Safe Retreat.
    window: usize,
    pipe_size: usize,
    first_unvalidated: u64,
    last_unvalidated: u64,
}

impl Phase {
    fn name(self) -> &'static str {
        match self {
            Self::Reconnaissance => "reconnaissance",
            Self::Unvalidated => "unvalidated",
            Self::Validating => "validating",
            Self::SafeRetreat => "safe_retreat",
            Self::Normal => "normal",
        }
    }
}

impl Jump {
    fn validated(&self) -> usize {
        self.pipe_size.max(self.window_before)
    }
}

impl CarefulResume {
    pub(super) fn on_sent(&mut self, pkt_num: u64) {
        self.last_sent = pkt_num;
        if let (Phase::Unvalidated, Some(jump)) = (self.phase, &mut self.jump) {
            jump.last_unvalidated = pkt_num;
        }
    }

    /// Call before the same frame's losses.
    pub(super) fn on_acked(
        &mut self,
        acked: &[Acked],
        ack_delay: Duration,
        min_rtt: Duration,
        now: Instant,
    ) {
        let Some(last) = acked.last() else { return };
        let bytes = acked.iter().map(|packet| packet.size).sum();
        self.largest_acked = self.largest_acked.max(last.pkt_num);
        self.observe(bytes, min_rtt, now);
        if let Some(jump) = &mut self.jump {
            let unvalidated = jump.first_unvalidated..=jump.last_unvalidated;
            let unvalidated = acked.iter().filter(|packet| unvalidated.contains(&packet.pkt_num));
            jump.pipe_size += unvalidated.map(|packet| packet.size).sum::<usize>();
        } else if self.max_jump.is_none() {
            self.first_flight_bytes += bytes;
            if last.pkt_num >= *self.first_flight_end.get_or_insert(self.last_sent) {
                let spread = last.rtt.saturating_sub(min_rtt + ack_delay + SPREAD_NOISE);
                self.max_jump = Some(self.capacity_from_spread(spread, min_rtt));
            }
        }
    }

    /// A slow link spreads the first flight out, and so shows before any jump what it can take.
    fn capacity_from_spread(&self, spread: Duration, min_rtt: Duration) -> usize {
        match spread.is_zero() || self.first_flight_bytes < MIN_SPREAD_BYTES {
            true => usize::MAX,
            false => (self.first_flight_bytes as f64 * min_rtt.div_duration_f64(spread)) as usize,
        }
    }

    /// Counts by the minimum round trip, so that a queue does not pass for capacity.
    fn observe(&mut self, bytes: usize, min_rtt: Duration, now: Instant) {
        let (start, delivered) = self.round.get_or_insert((now, 0));
        if now - *start > min_rtt {
            (*start, *delivered) = (now, 0);
        }
        *delivered += bytes;
        self.observed_window = self.observed_window.max(*delivered);
    }
}

impl Congestion {
    fn enter(&mut self, phase: Phase, trigger: &str) {
        let old = std::mem::replace(&mut self.resume.phase, phase);
        // A connection that was lent nothing has nothing to tell.
        let Some(jump) = &self.resume.jump else { return };
        self.resume.unlogged.push(json!({
            "old": old.name(),
            "new": phase.name(),
            "trigger": trigger,
            "state_data": {
                "pipesize": jump.pipe_size,
                "first_unvalidated_packet": jump.first_unvalidated,
                "last_unvalidated_packet": jump.last_unvalidated,
                "congestion_window": self.congestion_window,
            },
            "restored_data": {
                "saved_congestion_window": jump.saved.window,
                "saved_rtt": jump.saved.rtt.as_secs_f64() * 1000.0,
            },
        }));
    }

    /// Says whether the path looks as it was saved.
    fn jump(&mut self, saved: SavedPath, in_flight: usize, rtt: Duration, now: Instant) -> bool {
        let resume = &mut self.resume;
        let window = (saved.window / 2).min(resume.max_jump.unwrap_or(0));
        let is_same_rtt = rtt > saved.rtt / 2 && rtt <= saved.rtt * 10;
        resume.is_borrowing = is_same_rtt;
        if window <= self.congestion_window {
            resume.phase = Phase::Normal;
            return is_same_rtt;
        }
        resume.jump = Some(Box::new(Jump {
            saved,
            start: now,
            rtt,
            window_before: self.congestion_window,
            window,
            pipe_size: in_flight,
            first_unvalidated: resume.last_sent + 1,
            last_unvalidated: resume.last_sent + 1,
        }));
        if is_same_rtt {
            self.congestion_window = window;
            self.enter(Phase::Unvalidated, "congestion_window_limited");
        } else {
            self.enter(Phase::Normal, "rtt_not_validated");
        }
        is_same_rtt
    }

    /// Call after the controller has seen a packet leave, or an acknowledgement.
    pub(super) fn advance_resume(&mut self, in_flight: usize, now: Instant) {
        let Some(jump) = &self.resume.jump else { return };
        let is_all_acked = self.resume.largest_acked >= jump.last_unvalidated;
        match self.resume.phase {
            Phase::Unvalidated => {
                self.congestion_window = jump.window;
                let trigger = if self.resume.largest_acked >= jump.first_unvalidated {
                    "first_unvalidated_packet_acknowledged"
                } else if in_flight + self.max_datagram_size > jump.window {
                    "last_unvalidated_packet_sent"
                } else if now - jump.start > jump.rtt {
                    "rtt_exceeded"
                } else {
                    return;
                };
                // What was not used is not validated.
                self.congestion_window = in_flight.max(jump.validated());
                match in_flight > jump.validated() {
                    true => self.enter(Phase::Validating, trigger),
                    false => self.enter(Phase::Normal, "rate_limited"),
                }
            }
            Phase::Validating if is_all_acked => {
                self.enter(Phase::Normal, "last_unvalidated_packet_acknowledged")
            }
            Phase::SafeRetreat => {
                self.congestion_window = self.congestion_window.min(jump.window);
                if is_all_acked {
                    let threshold = (jump.validated() as f64 * BETA) as usize;
                    self.ssthresh.update(threshold.max(self.congestion_window), false);
                    self.enter(Phase::Normal, "exit_recovery");
                }
            }
            Phase::Reconnaissance | Phase::Validating | Phase::Normal => (),
        }
        // Datagrams may have grown since the jump's figures were set.
        self.congestion_window = self.congestion_window.max(self.minimum_window);
    }

    /// Call after the controller's congestion event. Says whether Safe Retreat began, which is final.
    pub(super) fn retreat(&mut self, trigger: &str) -> bool {
        self.resume.is_borrowing = false;
        match (self.resume.phase, &mut self.resume.jump) {
            (Phase::Unvalidated | Phase::Validating, Some(jump)) => {
                jump.window = (jump.validated() / 2).max(self.minimum_window);
                self.congestion_window = jump.window;
                self.ssthresh.update(jump.window, false);
                // The jump was never a capacity for CUBIC to return to.
                self.cubic_state = Default::default();
                self.enter(Phase::SafeRetreat, trigger);
                return true;
            }
            (Phase::Reconnaissance, _) => self.enter(Phase::Normal, trigger),
            _ => (),
        }
        false
    }

    /// In bytes a second. A jump is spread over a round trip, and BBR keeps that up until it has a
    /// measure of its own.
    pub(crate) fn pacing_rate(&self) -> Option<u64> {
        let of_bbr = self.bbr.as_ref().and_then(|bbr| bbr.pacing_rate);
        let of_jump = |jump: &Jump| (jump.window as f64 / jump.rtt.as_secs_f64().max(1e-6)) as u64;
        match self.resume.phase {
            Phase::Unvalidated => self.resume.jump.as_deref().map(of_jump),
            Phase::Validating => of_bbr.and(of_bbr.max(self.resume.jump.as_deref().map(of_jump))),
            _ => of_bbr,
        }
    }
}

impl<F: BufFactory> Connection<F> {
    /// Whether the path is confirmed and the window is all that holds data back. It stays so only
    /// until [`resume_from`](Self::resume_from).
    pub fn may_resume(&self) -> bool {
        let Ok(path) = self.paths.get_active() else { return false };
        let Some(recovery) = path.recovery.legacy() else { return false };
        let Congestion { resume, congestion_window, max_datagram_size, .. } = &recovery.congestion;
        let wanted = recovery.bytes_in_flight() + self.streams.tx_buffered() + max_datagram_size;
        resume.phase == Phase::Reconnaissance
            && resume.max_jump.is_some()
            && wanted > *congestion_window
            && self.is_established()
            && path.validated()
    }

    /// Ends reconnaissance, with a jump if `saved` fits the path. Says whether it does.
    pub fn resume_from(&mut self, saved: Option<SavedPath>) -> bool {
        let (now, path) = (clock::now(), self.paths.get_active_mut());
        let Some(recovery) = path.ok().and_then(|path| path.recovery.legacy_mut()) else {
            return false;
        };
        let (Some(saved), Some(rtt)) = (saved, recovery.min_rtt()) else {
            recovery.congestion.resume.phase = Phase::Normal;
            return false;
        };
        let fits = recovery.congestion.jump(saved, recovery.bytes_in_flight(), rtt, now);
        self.update_tx_cap();
        self.log_resume(now);
        fits
    }

    /// Whether the active path was lent a window, and has delivered what it sent without congestion.
    /// A peer may close before it acknowledges the last few packets.
    pub fn has_upheld_saved_path(&self) -> bool {
        let recovery = self.paths.get_active().ok().and_then(|path| path.recovery.legacy());
        recovery.is_some_and(|recovery| {
            let cc = &recovery.congestion;
            cc.resume.is_borrowing && recovery.bytes_in_flight() <= 2 * cc.minimum_window
        })
    }

    /// What the active path has delivered since the last call, if that is worth saving.
    pub fn take_observed_path(&mut self) -> Option<SavedPath> {
        let path = self.paths.get_active_mut().ok().filter(|path| path.validated())?;
        let recovery = path.recovery.legacy_mut()?;
        let (rtt, cc) = (recovery.min_rtt()?, &mut recovery.congestion);
        cc.resume.round = None;
        let window = std::mem::take(&mut cc.resume.observed_window).min(cc.congestion_window);
        let initial = super::initial_window(cc.initial_congestion_window_packets, 1200);
        (window >= MIN_SAVED_WINDOWS * initial).then_some(SavedPath { window, rtt })
    }

    /// A path has at most four of these events, so they can wait if there is no log.
    pub(crate) fn log_resume(&mut self, now: Instant) {
        let is_logging = self.is_logging();
        let path = self.paths.get_active_mut().ok().filter(|_| is_logging);
        let Some(recovery) = path.and_then(|path| path.recovery.legacy_mut()) else { return };
        for event in std::mem::take(&mut recovery.congestion.resume.unlogged) {
            self.log_json("quic:careful_resume_phase_updated", event, now);
        }
    }
}
