//! What both halves of a stream hold.

use std::fmt;
use std::sync::MutexGuard;

use crate::StreamError;
use crate::quic::connection::{ConnectionRef, State, is_bidirectional};

/// Names a stream, and keeps its connection open.
#[derive(Clone)]
pub(crate) struct StreamRef {
    connection: ConnectionRef,
    pub(super) id: u64,
    generation: u8,
}

impl StreamRef {
    pub(crate) fn new(connection: &ConnectionRef, id: u64, state: &State) -> Self {
        Self { connection: connection.clone(), id, generation: state.streams.generation }
    }

    pub(super) fn lock(&self) -> Result<MutexGuard<'_, State>, StreamError> {
        let state = self.connection.lock();
        (state.streams.generation == self.generation)
            .then_some(state)
            .ok_or(StreamError::AlpnChanged)
    }

    pub(super) fn lock_open(&self) -> Result<MutexGuard<'_, State>, StreamError> {
        let state = self.lock()?;
        match &state.error {
            Some(error) => Err(error.clone().into()),
            None => Ok(state),
        }
    }

    /// A server's first flight waits for a response, not for its own unidirectional streams.
    pub(super) fn wrote(&self, state: &mut State) {
        if is_bidirectional(self.id) { state.wrote() } else { state.wake_driver() }
    }
}

impl fmt::Debug for StreamRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stream {}", self.id)
    }
}
