//! Writing qlog files.

mod file;
mod folder;

pub(crate) use file::QlogFile;
pub(crate) use folder::QlogFolder;
