//! What a connection has counted.

use std::time::{Duration, Instant};

use boringssl_patches::ConnectionExt;

use super::state::State;

/// Counters of a connection so far.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// When the handshake finished.
    pub established_at: Option<Instant>,
    /// The smoothed round-trip time.
    pub rtt: Duration,
    /// QUIC packets sent. A datagram can hold several.
    pub packets_sent: u64,
    /// QUIC packets received.
    pub packets_received: u64,
    /// QUIC packets declared lost.
    pub packets_lost: u64,
    /// This side's KEM key generations, encapsulations and decapsulations.
    pub kem_operations: u32,
    /// Key updates, whichever side started them.
    pub key_updates: u64,
    /// Whether the present path carries ECN marks.
    pub ecn: EcnState,
    /// Our packets that a congested router has marked, as the peer reports them.
    pub congestion_marks: u64,
    /// Completed migrations to another path. A server also counts those that a NAT has caused.
    pub migrations: u64,
}

/// Whether a connection's path carries ECN marks (RFC 9000 §13.4.2).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum EcnState {
    /// Marks are turned off.
    #[default]
    Off,
    /// No marked packet is acknowledged yet. Marking starts when the handshake is confirmed.
    Testing,
    /// The peer's counts match what was sent.
    Capable,
    /// Marking has stopped, because the path or the peer loses, changes or drops marks.
    Failed,
}

impl Stats {
    pub(crate) fn of(state: &mut State) -> Self {
        let totals = state.quic.stats();
        Self {
            established_at: state.established_at,
            rtt: state.quic.active_path().rtt,
            packets_sent: totals.sent as u64,
            packets_received: totals.recv as u64,
            packets_lost: totals.lost as u64,
            kem_operations: state.quic.ssl().hqrt_status().kem_operations,
            key_updates: state.quic.key_update_count(),
            ecn: match state.quic.ecn_state() {
                quiche::EcnState::Off => EcnState::Off,
                quiche::EcnState::Testing => EcnState::Testing,
                quiche::EcnState::Capable => EcnState::Capable,
                quiche::EcnState::Unknown | quiche::EcnState::Failed => EcnState::Failed,
            },
            congestion_marks: state.quic.congestion_marks(),
            migrations: state.migrations,
        }
    }
}
