//! The endpoint's log, on standard error.

use std::io::Write;

/// Unlike `eprintln!`, it does not panic when nobody reads any more.
pub(crate) fn log(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "hqrt-interop: {line}");
}
