//! h2 0.4.21 with the patches in `series/`.

// Upstream's code is not ours to lint.
#![allow(clippy::all, unexpected_cfgs, rustdoc::all)]

include!(concat!(env!("OUT_DIR"), "/patched/src/lib.rs"));
