//! `hqrt dns`: a forwarder for DNS over QUIC, TLS and HTTPS, and its client.

mod framing;
#[cfg(test)]
mod fuzzing;
mod message;
mod names;
mod protocols;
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

pub(crate) fn run(options: Options) -> anyhow::Result<ExitCode> {
    match options.command {
        Command::Serve(options) => serve::run(&options).map(|()| ExitCode::SUCCESS),
        Command::Query(options) => query::run(&options),
    }
}
