//! Which store a server uses, from its start to its stop.

use std::path::Path;
use std::sync::Arc;

use super::handover::Handover;
use super::{MemoryReplayStore, ReplayStore, TicketKeys};

/// Dropping it [hands over](Self::hand_over).
pub(crate) struct ServerStore {
    pub(crate) store: Option<Arc<dyn ReplayStore>>,
    /// `store`, if the server made it.
    own: Option<(Arc<MemoryReplayStore>, Option<Handover>)>,
}

impl ServerStore {
    pub(crate) fn open(
        given: Option<Arc<dyn ReplayStore>>,
        keys: &TicketKeys,
        state_dir: Option<&Path>,
        capacity: usize,
    ) -> Self {
        // A fleet's tickets must open on every node, which a secret in one node's memory would prevent.
        let is_needed = given.is_none() && !keys.is_for_fleet();
        let own = is_needed.then(|| Arc::new(MemoryReplayStore::new(capacity)));
        let handover = state_dir.map(Handover::in_folder);
        handover.iter().for_each(|handover| handover.receive(own.as_deref()));
        Self {
            store: given.or(own.clone().map(|own| own as _)),
            own: own.map(|own| (own, handover)),
        }
    }

    pub(crate) fn set_capacity(&self, capacity: usize) {
        self.own.iter().for_each(|(own, _)| own.set_capacity(capacity));
    }

    pub(crate) fn hand_over(&self) {
        if let Some((own, Some(handover))) = &self.own {
            handover.give(own);
        }
    }
}

impl Drop for ServerStore {
    fn drop(&mut self) {
        self.hand_over();
    }
}
