//! The `hqrt-bench` program. docs/performance.md has the methods and the current figures.

mod bad_link;
mod cpu_clock;
mod first_byte;
mod flood;
mod idle;
mod lab;
mod load;
mod memory;
mod qlog;
mod resident;
mod scheme;
mod served;
mod server_cpu;
mod statistics;
mod turns;
mod unread;
mod wake_ups;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Measures quic-hqrt on this machine. With no command, it runs those from `memory` on.
#[derive(Parser)]
#[command(name = "hqrt-bench", version)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Clone, Subcommand)]
enum Command {
    /// Many visits under each condition of a plan, with a report and the raw samples
    Run(lab::Options),
    /// Full and resumed visits to any HTTP/3 server, as fast as it answers
    Load(Box<load::Options>),
    /// One of the paper's other tables, or a comparison with other servers
    Study { study: lab::Study },
    /// Peak memory while responses of up to 4 GB stream over loopback
    Memory,
    /// A return visit over real sockets and a 100 ms link
    FirstByte,
    /// A large response, and each datagram lost in turn, over real sockets and a 40 ms link
    BadLink,
    /// The server's CPU time for one return visit, in memory
    ServerCpu,
    /// The server's CPU time and the bytes on the air for one message, over QUIC and DTLS
    WakeUps,
    /// The memory that an idle HTTP/3 connection takes in `hqrt serve`
    Idle,
    /// `hqrt serve` under 20,000 abandoned hellos
    Flood,
    /// `hqrt serve` under 10,000 downloads that nobody reads
    Unread,
    /// The time and memory that `hqrt qlog` takes, up to a 1 GB log
    Qlog,
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("hqrt-bench: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> anyhow::Result<ExitCode> {
    // Memory goes first, because the peak that it reads never falls.
    let all = vec![
        Command::Memory,
        Command::FirstByte,
        Command::BadLink,
        Command::ServerCpu,
        Command::WakeUps,
        Command::Idle,
        Command::Flood,
        Command::Unread,
        Command::Qlog,
    ];
    let commands = Arguments::parse().command.map_or(all, |command| vec![command]);
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build. For figures worth quoting, use `make bench`.");
    }
    for command in commands {
        match command {
            Command::Run(options) => return lab::run(&options),
            Command::Load(options) => return load::run(&options),
            Command::Study { study } => drop(study.run()?),
            Command::Memory => memory::run()?,
            Command::FirstByte => first_byte::run()?,
            Command::BadLink => bad_link::run()?,
            Command::ServerCpu => server_cpu::run()?,
            Command::WakeUps => wake_ups::run()?,
            Command::Idle => idle::run()?,
            Command::Flood => flood::run()?,
            Command::Unread => unread::run()?,
            Command::Qlog => qlog::run()?,
        }
    }
    Ok(ExitCode::SUCCESS)
}
