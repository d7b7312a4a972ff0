//! Says why a QUIC connection's first byte took as long as it did, from any stack's qlog.
//!
//! ```no_run
//! let analysis = qlog_analysis::analyse(["logs"]);
//! for connection in &analysis.connections {
//!     println!("{:?} ms: {}", connection.ttfb_ms, connection.advice);
//! }
//! analysis.problems.iter().for_each(|problem| eprintln!("{problem}"));
//! ```
//!
//! docs/reference/qlog.md has the method and the formats. Strings in the results may come
//! from the logs, so escape them before they reach a terminal or a page.

mod analysis;
mod careful_resume;
mod cause;
mod compare;
mod connection;
mod explain;
mod export;
#[cfg(test)]
mod fuzzing;
mod handshake;
pub mod limits;
mod pairing;
mod problem;
mod read;
mod report;
mod summary;
mod table;
mod text;
mod time;
mod trace;

pub use analysis::{Analysis, analyse};
pub use careful_resume::{CarefulResume, ResumeOutcome};
pub use cause::{Cause, Evidence, Side};
pub use compare::{
    CauseChange, Change, Comparison, KindChange, PercentileChange, Threshold, compare,
};
pub use connection::{Connection, Interval, Share};
pub use export::{EXPORT_START, Exported, export};
pub use handshake::Handshake;
pub use problem::{Problem, Severity};
pub use summary::{Group, MeanShare, Percentiles, Summary};
