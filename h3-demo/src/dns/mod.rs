//! `hqrt dns`: a forwarder for DNS over QUIC, TLS and HTTPS, and its client.

mod framing;
#[cfg(test)]
mod fuzzing;
mod message;
mod names;
mod query;
mod serve;

use std::process::ExitCode;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Forward DNS over QUIC, TLS and HTTPS to an ordinary resolver
    Serve(serve::Options),
    /// Ask one question, and print the answer as dig does
    Query(query::Options),
}

/// RFC 8484 §6.
const MEDIA_TYPE: &str = "application/dns-message";
const DOH_PATH: &str = "/dns-query";

/// RFC 9250 §4.3.
const DOQ_NO_ERROR: u64 = 0;
const DOQ_PROTOCOL_ERROR: u64 = 2;
const DOQ_REQUEST_CANCELLED: u64 = 3;

pub(crate) fn run(options: Options) -> anyhow::Result<ExitCode> {
    match options.command {
        Command::Serve(options) => serve::run(&options).map(|()| ExitCode::SUCCESS),
        Command::Query(options) => query::run(&options),
    }
}

/// Whether a Content-Type is that of a DNS message.
fn is_dns_message(headers: &http::HeaderMap) -> bool {
    let value = headers.get(http::header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let essence = value.and_then(|value| value.split(';').next());
    essence.is_some_and(|essence| essence.trim().eq_ignore_ascii_case(MEDIA_TYPE))
}

fn seconds(text: &str) -> Result<std::time::Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds));
    seconds.map(std::time::Duration::from_secs_f64).ok_or("expected seconds, from 0.001 to 3600")
}
