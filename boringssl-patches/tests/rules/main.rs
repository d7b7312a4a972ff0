//! Rules H1 to H16 of docs/protocol.md, against libssl itself, over TCP and over QUIC.

#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

#[cfg(feature = "benchmark-algorithms")]
mod benchmark_signatures;
mod groups;
mod harness;
mod key_schedule;
mod messages;
mod policy;
mod quic_method;
mod replay;
mod resumption;
mod tickets;
mod wire_format;
