//! quinn's `group_id` is the peer's connection ID, so a client's changes after the server's first
//! packet. This puts the two groups back together.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use super::Event;
use crate::text::clipped;

/// Handshakes that are followed at a time, and new names that are remembered.
const OPENINGS: usize = 1000;
const NAMES: usize = 200_000;

#[derive(Default)]
pub(super) struct Renames {
    first_names: HashMap<String, String>,
    /// Groups with an Initial packet, and whether each is a client that has had no answer.
    openings: VecDeque<(String, bool)>,
    /// The client whose next event will have a new name.
    just_answered: Option<String>,
}

fn is_initial_without_frames(event: &Event<'_>) -> bool {
    matches!(event.name, "packet_sent" | "packet_received")
        && event.data.contains("\"initial\"")
        && event.data::<Value>().is_some_and(|data| data["frames"].is_null())
}

impl Renames {
    /// The name that the event's group had at first, if that was another.
    pub(super) fn first_name(&mut self, event: &Event<'_>) -> Option<&str> {
        let name = event.group?;
        let (is_initial, is_sent) = (is_initial_without_frames(event), event.name == "packet_sent");
        if !self.first_names.contains_key(name) && (is_initial || self.just_answered.is_some()) {
            let opening = self.openings.iter_mut().rfind(|(known, _)| known == name);
            match (opening, is_initial && is_sent) {
                (Some((_, is_waiting)), false) if is_initial && *is_waiting => {
                    (*is_waiting, self.just_answered) = (false, Some(clipped(name)));
                }
                (Some(_), _) => (),
                (None, false) if self.just_answered.is_some() => self.rename(name),
                (None, is_client) => self.open(name, is_client),
            }
        }
        self.first_names.get(name).map(String::as_str)
    }

    fn rename(&mut self, name: &str) {
        if self.first_names.len() == NAMES {
            self.first_names.clear();
        }
        self.first_names.extend(self.just_answered.take().map(|first| (clipped(name), first)));
    }

    fn open(&mut self, name: &str, is_client: bool) {
        if self.openings.len() == OPENINGS {
            self.openings.pop_front();
        }
        self.openings.push_back((clipped(name), is_client));
    }
}
