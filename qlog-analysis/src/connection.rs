//! The explanation of one connection.

use serde::Serialize;

use crate::careful_resume::CarefulResume;
use crate::cause::{Cause, Evidence, Side};
use crate::handshake::Handshake;
use crate::time::rounded;

/// Where one connection's time went. Times count from the client's first event.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Connection {
    /// The original destination connection ID, or what else the log calls the connection.
    pub id: Option<String>,
    /// The file with the client's side. Without one, the client's times are estimates.
    pub client_log: Option<String>,
    /// The file with the server's side.
    pub server_log: Option<String>,
    /// To the first byte of a response on a request stream, if the logs show one.
    pub ttfb_ms: Option<f64>,
    /// To the last byte of that response, if the logs show its end.
    pub ttlb_ms: Option<f64>,
    /// To the client's having all of the server's handshake.
    pub handshake_ms: Option<f64>,
    /// The path's shortest round trip.
    pub rtt_ms: Option<f64>,
    /// How far the server's clock is ahead of the client's, if the path is as long each way.
    pub clock_offset_ms: Option<f64>,
    /// The length of the response's stream.
    pub response_bytes: Option<u64>,
    /// What kind of handshake it was.
    #[serde(flatten)]
    pub handshake: Handshake,
    /// Whether the server began from an earlier connection's window, if its log says.
    pub careful_resume: Option<CarefulResume>,
    /// What to do about the first byte, in a sentence or two.
    pub advice: String,
    /// Each cause's part of `ttfb_ms`, largest first.
    pub causes: Vec<Share>,
    /// The same time in order.
    pub intervals: Vec<Interval>,
    /// Each cause's part of `ttlb_ms`, largest first.
    pub last_byte_causes: Vec<Share>,
    /// The same time in order. A long transfer's many waits are gathered into one for each cause.
    pub last_byte_intervals: Vec<Interval>,
}

/// All the time that one cause took.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Share {
    /// What the time went to.
    pub cause: Cause,
    /// How much.
    pub ms: f64,
    /// Measured only if all of it is.
    pub evidence: Evidence,
}

/// One step on the way to a byte.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Interval {
    /// What the time went to.
    pub cause: Cause,
    /// When it began.
    pub start_ms: f64,
    /// How long it took.
    pub ms: f64,
    /// The side that waited, or that sent the packet.
    pub side: Side,
    /// How the cause is known.
    pub evidence: Evidence,
}

impl Connection {
    /// The part of `ttfb_ms` that `cause` took.
    pub fn ms_of(&self, cause: Cause) -> f64 {
        self.causes.iter().find(|share| share.cause == cause).map_or(0.0, |share| share.ms)
    }
}

pub(crate) fn shares(intervals: &[Interval]) -> Vec<Share> {
    let mut shares: Vec<Share> = Vec::new();
    for &Interval { cause, ms, evidence, .. } in intervals {
        match shares.iter_mut().find(|share| share.cause == cause) {
            Some(share) => {
                (share.ms, share.evidence) = (rounded(share.ms + ms), share.evidence.max(evidence))
            }
            None => shares.push(Share { cause, ms, evidence }),
        }
    }
    shares.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    shares.shrink_to_fit();
    shares
}
