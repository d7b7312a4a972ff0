//! The flags of `hqrt dgram send`.

use std::ffi::OsString;
use std::time::Duration;

use crate::dgram::link::Link;
use crate::flag_values::{HostAndPort, seconds};
use crate::peer_flags::ClientFlags;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(super) link: Link,
    #[command(flatten)]
    pub(super) client: ClientFlags,
    /// Print one JSON object with the reply and what was negotiated
    #[arg(long)]
    pub(super) json: bool,
    /// Send again this often while no answer comes; a server without hqrt-dgram/2 delivers each
    /// repeat [default: 10, and 0 for such a server]
    #[arg(long, value_name = "N")]
    pub(super) retries: Option<u32>,
    /// Wait only until the message is delivered
    #[arg(long)]
    pub(super) no_reply: bool,
    /// Fail if the server refuses early data, instead of sending the message again
    #[arg(long)]
    pub(super) no_resend: bool,
    /// Give up after this long
    #[arg(short, long, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    pub(super) max_time: Duration,
    /// Show what was negotiated
    #[arg(short, long)]
    pub(super) verbose: bool,
    #[arg(value_name = "HOST:PORT")]
    pub(super) server: HostAndPort,
    /// The message; - reads it from standard input
    pub(super) message: OsString,
}
