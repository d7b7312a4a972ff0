//! What became of a sender's Careful Resume (RFC 9959).

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::size;

/// A start from the capacity that an earlier connection measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CarefulResume {
    /// The last that the log says of it.
    pub outcome: ResumeOutcome,
    /// The bytes in a round trip that the earlier connection measured.
    pub saved_window: Option<u64>,
    /// The window that this one jumped to.
    pub jump_window: Option<u64>,
}

/// How a jump went.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ResumeOutcome {
    /// There was none, because the round trip had changed or a packet was lost first.
    NotUsed,
    /// No congestion followed it.
    Jumped,
    /// A loss or a congestion mark followed it, and the window fell back.
    Retreated,
}

impl CarefulResume {
    /// Takes the data of a `careful_resume_phase_updated` event.
    pub(crate) fn follow(known: &mut Option<Self>, data: &Value) {
        let first = Self { outcome: ResumeOutcome::NotUsed, saved_window: None, jump_window: None };
        let known = known.get_or_insert(first);
        let saved = data["restored_data"]["saved_congestion_window"].as_u64();
        known.saved_window = saved.or(known.saved_window);
        match data["new"].as_str() {
            Some("unvalidated") => {
                known.outcome = ResumeOutcome::Jumped;
                known.jump_window = data["state_data"]["congestion_window"].as_u64();
            }
            Some("safe_retreat") => known.outcome = ResumeOutcome::Retreated,
            _ => (),
        }
    }
}

impl fmt::Display for CarefulResume {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let to = self.jump_window.map(|window| format!(" to {}", size(window))).unwrap_or_default();
        match self.outcome {
            ResumeOutcome::NotUsed => {
                write!(out, "Careful Resume was not used: the path did not look as it was saved.")
            }
            ResumeOutcome::Jumped => write!(out, "Careful Resume raised the server's window{to}."),
            ResumeOutcome::Retreated => write!(
                out,
                "Careful Resume raised the server's window{to}, and retreated on congestion: the path carries less than it did."
            ),
        }
    }
}
