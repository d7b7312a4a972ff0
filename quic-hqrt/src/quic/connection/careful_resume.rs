//! When a connection borrows its path's saved capacity, and when it gives one back (RFC 9959).

use std::sync::Arc;
use std::time::Instant;

use super::state::State;
use crate::quic::routing::Registration;
use crate::resumption::{PathKey, Saved, SavedPaths};

pub(super) struct CarefulResume {
    paths: Arc<SavedPaths>,
    borrowed: Option<Box<(PathKey, Saved)>>,
}

fn key_of(state: &State, sockets: &Registration) -> PathKey {
    let addresses = state.quic.active_path().addresses;
    (addresses.local.ip(), sockets.real_peer(addresses).ip())
}

impl CarefulResume {
    pub(super) fn new(paths: Arc<SavedPaths>) -> Self {
        Self { paths, borrowed: None }
    }

    /// Call after feeding quiche. Says whether the window may have grown.
    pub(super) fn jump_if_due(
        &mut self,
        state: &mut State,
        sockets: &Registration,
        now: Instant,
    ) -> bool {
        if !(state.streams.has_backlog() && state.quic.may_resume()) {
            return false;
        }
        let key = key_of(state, sockets);
        let saved = self.paths.take(key, now);
        let fits = state.quic.resume_from(saved.map(|saved| saved.path));
        self.borrowed = saved.filter(|_| fits).map(|saved| Box::new((key, saved)));
        fits
    }

    /// Call when the connection is idle or has ended, and so competes with no other.
    pub(super) fn save(&mut self, state: &mut State, sockets: &Registration, now: Instant) {
        if let Some(borrowed) = self.borrowed.take().filter(|_| state.quic.has_upheld_saved_path())
        {
            self.paths.put(borrowed.0, borrowed.1, now);
        }
        if let Some(observed) = state.quic.take_observed_path() {
            self.paths.put(key_of(state, sockets), Saved::new(observed, now), now);
        }
    }
}
