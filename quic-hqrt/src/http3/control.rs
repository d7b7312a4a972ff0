//! What the peer has said outside its messages: on its control, QPACK and unknown streams.

use std::sync::{Arc, Mutex};

use h3::error::Code;

use super::guard::{Guard, MAX_OVERHEAD, Violation, fatal};
use crate::sync::lock;

/// A browser reprioritises a request a few times, and cancels it once.
const OVERHEAD_PER_REQUEST: u64 = 100;

#[derive(Clone, Default)]
pub(super) struct Control(Arc<Mutex<Heard>>);

#[derive(Default)]
struct Heard {
    /// The ID in the last GOAWAY, which `h3` keeps to itself.
    goaway: Option<u64>,
    /// A bit for each type.
    qpack_streams: u8,
    overhead: u64,
    requests: u64,
}

impl Control {
    /// RFC 9114 §5.2: the server has promised not to process this request.
    pub(super) fn excludes(&self, stream_id: u64) -> bool {
        lock(&self.0).goaway.is_some_and(|first_unprocessed| stream_id >= first_unprocessed)
    }

    pub(super) fn note_request(&self) {
        lock(&self.0).requests += 1;
    }

    /// Takes what a unidirectional stream's guard has seen since the last call.
    pub(super) fn note(&self, guard: &mut Guard) -> Result<(), Violation> {
        let mut heard = lock(&self.0);
        heard.goaway = guard.goaway.or(heard.goaway);
        if let Some(kind) = guard.new_qpack_stream.take() {
            // RFC 9204 §4.2.
            if heard.qpack_streams & (1 << kind) != 0 {
                return Err(fatal(Code::H3_STREAM_CREATION_ERROR, "a second QPACK stream"));
            }
            heard.qpack_streams |= 1 << kind;
        }
        // RFC 9114 §10.5.
        heard.overhead += std::mem::take(&mut guard.overhead);
        if heard.overhead > MAX_OVERHEAD + OVERHEAD_PER_REQUEST * heard.requests {
            return Err(fatal(Code::H3_EXCESSIVE_LOAD, "a flood of control frames or streams"));
        }
        Ok(())
    }
}
