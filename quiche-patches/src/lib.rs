//! quiche 0.30.0 with the patches in `series/` and the files in `overlay/`.

// Upstream's code is not ours to lint. The modules from `overlay/` turn clippy back on.
#![allow(clippy::all, unexpected_cfgs, rustdoc::all)]

// Links our libssl in place of the stock one.
use boringssl_patches as _;

include!(concat!(env!("OUT_DIR"), "/patched/src/lib.rs"));

#[doc(hidden)]
#[warn(clippy::all)]
pub mod fuzz_hooks;
