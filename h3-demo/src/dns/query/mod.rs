//! `hqrt dns query`.

mod arguments;
mod exchange;
#[cfg(test)]
mod fuzzing;
mod options;
mod rdata;
mod report;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Context;

use self::arguments::Question;
use self::exchange::Client;
pub(super) use self::options::Options;
use self::report::Report;
use crate::terminal::{print, printable_json, report, show_logs};

const USAGE: u8 = 2;

/// dig's code.
const NO_REPLY: u8 = 9;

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
