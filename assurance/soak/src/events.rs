//! The names of the events that a run is judged by.

// Each of these fails the run.
pub(crate) const WRONG_RESPONSE: &str = "wrong responses";
pub(crate) const FAILED_CONNECTION: &str = "connections that failed without a kill";
pub(crate) const UNSAFE_AND_EARLY: &str = "unsafe requests run before the handshake";
pub(crate) const CLASSICAL_EARLY_DATA: &str = "early data on a classical ticket";
pub(crate) const CLASSICAL_HANDSHAKE: &str = "classical handshakes of post-quantum clients";
pub(crate) const SECRET_KEPT: &str = "spent secrets left in the store";
pub(crate) const CRASH: &str = "panics and crashes";

// Each of these must happen.
pub(crate) const AUDITED: &str = "audit: spent secrets looked for in the store";
pub(crate) const KILLED_NODE: &str = "fault: node killed";
pub(crate) const KILLED_STORE: &str = "fault: store killed";
pub(crate) const EARLY_POST: &str = "request: POST in accepted early data";
