//! The `hqrt` program: its command line, and a module for each command.

mod access_log;
mod cert;
mod completions;
mod core_dumps;
mod demo;
mod dgram;
mod dns;
mod flag_values;
mod get;
mod keys;
mod line_writer;
mod peer_flags;
mod qlog;
mod serve;
mod server_state;
mod signals;
mod sockets;
mod terminal;

use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};

/// HTTP/3 whose 0-RTT is post-quantum and replay-safe.
#[derive(Parser)]
#[command(
    name = "hqrt",
    version,
    after_help = "Start with `hqrt demo`. SSLKEYLOGFILE and QLOGDIR are honoured."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show a first connection, a resumed one and a replay over a 100 ms link
    Demo,
    /// Make a private CA and a certificate under it
    Cert(cert::Options),
    /// Make, rotate and list the ticket keys that several servers share
    Keys(keys::Options),
    /// Serve files or proxy to an origin, over HTTP/3, HTTP/2 and HTTP/1.1
    Serve(Box<serve::Options>),
    /// Fetch URLs over HTTP/3, with curl's flags
    Get(Box<get::Options>),
    /// Serve or send small messages, over QUIC DATAGRAM or DTLS 1.3
    #[command(subcommand)]
    Dgram(Box<dgram::Command>),
    /// Forward or ask DNS over QUIC, HTTPS and TLS
    Dns(Box<dns::Options>),
    /// Explain latency from any QUIC stack's qlog, or Chromium's netlog
    #[command(subcommand)]
    Qlog(qlog::Command),
    /// Print a completion script for a shell
    Completions(completions::Options),
}

/// Runs the command that the process's arguments name, and reports any error on standard error.
pub fn main() -> ExitCode {
    core_dumps::prevent();
    let outcome = match Arguments::try_parse() {
        Ok(arguments) => run(arguments.command),
        Err(error) if error.use_stderr() => Ok(terminal::usage_error(&error)),
        // clap's own exit ignores a failure to write.
        Err(help) => terminal::print(|_| help.print())
            .map(|()| ExitCode::SUCCESS)
            .context("cannot write standard output"),
    };
    let code = outcome.unwrap_or_else(|error| {
        terminal::report(format_args!("hqrt: {error:#}"));
        ExitCode::FAILURE
    });
    terminal::flush_reports();
    code
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo => demo::run()?,
        Command::Cert(options) => cert::run(&options)?,
        Command::Keys(options) => keys::run(&options)?,
        Command::Serve(options) => serve::run(*options)?,
        Command::Dgram(command) => dgram::run(*command)?,
        Command::Completions(options) => completions::run::<Arguments>(&options)?,
        Command::Get(options) => return Ok(get::run(*options)),
        Command::Dns(options) => return dns::run(*options),
        Command::Qlog(command) => return qlog::run(command),
    }
    Ok(ExitCode::SUCCESS)
}
