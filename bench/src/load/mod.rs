//! `hqrt-bench load`: a load generator for any HTTP/3 server. docs/lab.md has the method.

mod generator;
mod tally;

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use axum::http::Uri;
use quic_hqrt::http3::Client;
use quic_hqrt::{Policy, Trust};

pub(crate) use self::generator::{Generator, Until};
pub(crate) use self::tally::Tally;
use crate::cpu_clock::CpuClock;

#[derive(Clone, clap::Args)]
pub(crate) struct Options {
    /// What each request asks for, on a server that is yours to load
    url: Uri,
    /// Clients that connect at a time, each with its own socket and tickets
    #[arg(long, short, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..=50_000))]
    clients: u32,
    /// How long connections are counted
    #[arg(long, short, value_name = "TIME", default_value = "10s")]
    duration: humantime::Duration,
    /// Run for this long first, without counting
    #[arg(long, value_name = "TIME", default_value = "0s", conflicts_with = "connections")]
    warm_up: humantime::Duration,
    /// Make this many connections instead
    #[arg(long = "visits", short = 'n', value_name = "N", conflicts_with = "duration")]
    connections: Option<NonZero<u64>>,
    /// The percentage of connections that offer a ticket; the rest are full handshakes
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u8).range(0..=100))]
    resumed: u8,
    /// Requests in each connection, one after another
    #[arg(long, value_name = "N", default_value = "1")]
    requests: NonZero<u64>,
    /// off, prefer, require-pq or require; with off, the clients resume as browsers do
    #[arg(long, default_value = "prefer")]
    policy: Policy,
    /// The key exchange groups, separated by colons
    #[arg(long, value_name = "LIST")]
    groups: Option<String>,
    /// Resume without early data
    #[arg(long)]
    no_early_data: bool,
    /// Send early data on classical tickets too
    #[arg(long, conflicts_with = "no_early_data")]
    classical_early_data: bool,
    /// Trust these certificates instead of the system's
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Do not verify the server's certificate
    #[arg(long, short = 'k', conflicts_with = "cacert")]
    insecure: bool,
    /// Connect here instead of resolving the URL's host
    #[arg(long, value_name = "ADDR:PORT")]
    address: Option<SocketAddr>,
    /// Threads that the clients share
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: u16,
    /// Report the CPU time of this process, if the server is on this machine
    #[arg(long, value_name = "PID")]
    server_pid: Option<NonZero<u32>>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Options {
    fn address(&self) -> anyhow::Result<SocketAddr> {
        let host = self.url.host().filter(|_| self.url.scheme_str() == Some("https"));
        let host = host.context("the URL must begin with https:// and a host")?;
        if let Some(address) = self.address {
            return Ok(address);
        }
        let name = (host.trim_matches(['[', ']']), self.url.port_u16().unwrap_or(443));
        let found = name.to_socket_addrs().with_context(|| format!("cannot resolve {host}"))?;
        // `localhost` is both, and servers mostly listen on IPv4.
        found.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{host} has no address"))
    }
}

pub(crate) fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let (address, duration) = (options.address()?, *options.duration);
    ensure!((1..=86_400_000).contains(&duration.as_millis()), "the duration must be 1 ms to a day");
    ensure!(options.warm_up.as_secs() <= 86_400, "the warm-up must be at most a day");
    let trust = match &options.cacert {
        Some(path) => Trust::from_pem_file(path)?,
        None if options.insecure => Trust::dangerously_anyone(),
        None => Trust::system(),
    };
    let client = Client::builder().trust(trust).policy(options.policy).quic(|config| {
        let config = options.groups.iter().fold(config, |config, groups| config.groups(groups));
        config.early_data(!options.no_early_data).classical_early_data(options.classical_early_data)
    });
    let generator = Generator {
        resumed_share: f64::from(options.resumed) / 100.0,
        requests: options.requests,
        threads: options.threads.into(),
        server_clock: options.server_pid.map(|id| CpuClock::of_process(id.get())).transpose()?,
        warm_up: *options.warm_up,
        shows_progress: true,
        ..Generator::new(client, options.url.clone(), address, options.clients as usize)
    };
    let tally = generator.run(
        options.connections.map_or(Until::Time(duration), |count| Until::Connections(count.get())),
    )?;
    match options.json {
        true => println!("{}", tally.to_json()),
        false => println!("{tally}"),
    }
    Ok(if tally.failures() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
