//! Several nodes on loopback, with a real Valkey or Redis: `$VALKEY`, or one on the `PATH`.

mod access;
mod failover;
mod harness;
mod key_file;
mod losses;
mod outages;
mod sharing;
mod valkey;
