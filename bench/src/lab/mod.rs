//! Grids: many connections under each set of conditions, over an emulated link.

mod agreement;
pub(crate) mod cell;
mod dns;
pub(crate) mod grids;
mod outcome;
mod paper;
mod plots;
mod report;
mod samples_file;
pub(crate) mod scheme;
pub(crate) mod signature;
pub(crate) mod sweep;
mod tables;
mod testbed;
pub(crate) mod trials;
mod virtual_time;
pub(crate) mod workload;
