//! The flags of `hqrt dgram serve`, and the state that its connections share.

use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use quic_hqrt::budget::Quota;

use super::ledger::Ledger;
use crate::access_log::AccessLog;
use crate::dgram::link::Link;
use crate::flag_values::socket_address;
use crate::peer_flags::ServerFlags;

/// Each takes a port, of which Linux hands out 28,232 to all programs together.
const MAX_FORWARD_SOCKETS: u64 = 25_000;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(super) link: Link,
    #[command(flatten)]
    pub(super) server: ServerFlags,
    /// Pass each message to this UDP service, and its replies back, instead of echoing
    #[arg(long, value_name = "ADDR:PORT", value_parser = socket_address)]
    pub(super) forward: Option<SocketAddr>,
    /// Hold early messages until the handshake ends, so that no copy of a flight is delivered
    #[arg(long)]
    pub(super) confirm: bool,
    /// Make every client prove its address first, and not only under load
    #[arg(long)]
    pub(super) retry: bool,
}

pub(super) struct Service {
    pub(super) options: Options,
    pub(super) log: AccessLog,
    ledger: Mutex<Ledger>,
    pub(super) ports: Quota,
}

impl Service {
    pub(super) fn new(options: Options, log: AccessLog) -> Self {
        let ledger = Mutex::new(Ledger::new(Instant::now()));
        Self { options, log, ledger, ports: Quota::new(MAX_FORWARD_SOCKETS) }
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
