//! `hqrt dns query`.

mod arguments;
mod exchange;
#[cfg(test)]
mod fuzzing;
mod rdata;
mod report;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;

use self::arguments::Question;
use self::exchange::{Client, Transport};
use self::report::Report;
use crate::peer_flags::ClientFlags;
use crate::terminal::{print, printable_json, report, show_logs};

const USAGE: u8 = 2;

/// dig's code.
const NO_REPLY: u8 = 9;

#[derive(clap::Args)]
#[command(after_help = "Options in dig's style: +dnssec, +short, +norecurse, +cdflag, +noadflag, \
                        +noedns, +nopadding.\nExit codes: 0 an answer with any status, 1 a local \
                        failure, 2 bad usage, 9 no answer.")]
pub(super) struct Options {
    /// @HOST[:PORT], NAME, TYPE (A by default), CLASS and +OPTIONs
    #[arg(required = true, value_name = "@HOST:PORT NAME [TYPE]")]
    words: Vec<String>,
    /// Ask for the name of this address
    #[arg(short = 'x', value_name = "ADDRESS")]
    reverse: Option<std::net::IpAddr>,
    /// What carries the query
    #[arg(long, value_enum, default_value = "quic")]
    transport: Transport,
    /// The URL's path, with --transport h3
    #[arg(long, default_value = super::DOH_PATH)]
    path: String,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = super::seconds)]
    timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientFlags,
}

#[tokio::main(flavor = "current_thread")]
pub(super) async fn run(options: &Options) -> anyhow::Result<ExitCode> {
    show_logs(false);
    let question = match Question::parse(options) {
        Ok(question) => question,
        Err(error) => {
            report(format_args!("hqrt: {error}; see --help"));
            return Ok(USAGE.into());
        }
    };
    let (query, client) = (question.to_message()?, Client::new(options)?);

    let start = Instant::now();
    let reply = tokio::time::timeout(options.timeout, client.ask(&question.server, &query)).await;
    let too_late = |_| anyhow::anyhow!("no answer within {:?}", options.timeout);
    let reply = match reply.map_err(too_late).flatten() {
        Ok(reply) => reply,
        Err(error) => {
            report(format_args!("hqrt: {}: {error:#}", question.server));
            return Ok(NO_REPLY.into());
        }
    };

    let report = Report::new(&reply, options.transport, reply.received_at - start);
    let text = match (options.json, question.is_short) {
        (true, _) => printable_json(&report) + "\n",
        (_, true) => report.short(),
        _ => report.to_string(),
    };
    let written = print(|out| out.write_all(text.as_bytes()));
    client.close(reply, options.client.ssl_sessions.is_some()).await;
    written.map(|()| ExitCode::SUCCESS).context("cannot write the answer")
}
