//! How far the packets that were not kept reach into each stream.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::record::Flow;

/// A position in each of the first request streams.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Reach(BTreeMap<u64, u64>);

impl Reach {
    const STREAMS: usize = 1000;

    pub(super) fn of(&self, flow: Flow) -> Option<&u64> {
        self.0.get(&flow.request()?)
    }

    pub(super) fn extend(&mut self, flow: Flow, position: u64) {
        if let Some(id) =
            flow.request().filter(|id| self.0.len() < Self::STREAMS || self.0.contains_key(id))
        {
            let reach = self.0.entry(id).or_default();
            *reach = position.max(*reach);
        }
    }
}
