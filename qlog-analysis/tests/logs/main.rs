//! The analyser on files: recorded ones, and ones that are written here with a known answer.

mod bad_input;
mod dialects;
mod exported;
mod many;
mod old_drafts;
mod peers;
mod script;
