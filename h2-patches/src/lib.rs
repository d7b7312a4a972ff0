//! h2 0.4.21 with the patches in `series/`.

// Upstream's tests need fixtures that its package leaves out. Those of the patches are in interop/.
#![cfg(not(test))]
// Upstream's code is not ours to lint.
#![allow(clippy::all, unexpected_cfgs, rustdoc::all)]

include!(concat!(env!("OUT_DIR"), "/patched/src/lib.rs"));
