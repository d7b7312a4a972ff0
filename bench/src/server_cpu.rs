//! The server's CPU time for a whole return visit: handshake, request, new ticket and close.
//!
//! Server and client have a runtime each, and take turns on one thread over a network in memory. So
//! the thread's CPU clock can be read around the server's turns, and no socket is in the figure.

use std::time::Duration;

use link_emulator::{Network, Path};
use quic_hqrt::http3::Client;
use quic_hqrt::{Certificates, Endpoint};
use tokio::runtime::{Builder, Runtime};

use crate::cpu_clock;
use crate::scheme::{HOST, SCHEMES, SMALL, Scheme, Visit, serve_page, visit};
use crate::statistics::{median, quantile};

const ROUNDS: usize = 41;

/// Three whole budgets of 32 compact hops and a rekey.
const VISITS_PER_ROUND: usize = 99;

struct Pair {
    scheme: Scheme,
    server_runtime: Runtime,
    client_runtime: Runtime,
    client: Client,
    /// Microseconds, for each visit.
    samples: Vec<f64>,
}

pub(crate) fn run() -> anyhow::Result<()> {
    let certificates = Certificates::request([HOST]).issue()?;
    let pairs = SCHEMES.into_iter().map(|scheme| Pair::new(scheme, &certificates));
    let mut pairs = pairs.collect::<anyhow::Result<Vec<_>>>()?;
    // In turn, so that whatever else the machine does hits all schemes alike.
    for _ in 0..ROUNDS * VISITS_PER_ROUND {
        for pair in &mut pairs {
            let (visit, time) = pair.visit()?;
            pair.scheme.check(&visit)?;
            pair.samples.push(time.as_secs_f64() * 1e6);
        }
    }

    println!("\nServer CPU for a return visit: {ROUNDS} rounds of {VISITS_PER_ROUND} visits");
    println!("scheme     median µs  × classical   mean µs  × classical (quartiles of rounds)");
    let classical = &pairs[0];
    for pair in &pairs {
        let ratios = || pair.means().zip(classical.means()).map(|(this, base)| this / base);
        println!(
            "{:<10} {:>9.1} {:>12.3} {:>9.1} {:>12.3} ({:.3} to {:.3})",
            pair.scheme.name,
            pair.median(),
            pair.median() / classical.median(),
            median(pair.means()),
            median(ratios()),
            quantile(ratios(), 0.25),
            quantile(ratios(), 0.75),
        );
    }
    println!("HQRT's median is a compact visit. Its mean takes in the rekey of every 33rd.");
    Ok(())
}

impl Pair {
    fn new(scheme: Scheme, certificates: &Certificates) -> anyhow::Result<Self> {
        let network = Network::new(Path::default());
        let runtime = || Builder::new_current_thread().enable_time().build();
        let (server_runtime, client_runtime) = (runtime()?, runtime()?);
        let config = scheme.server(certificates)?;
        server_runtime.block_on(async {
            Endpoint::server_on(config, network.server_socket()).map(serve_page)
        })?;
        let endpoint =
            client_runtime.block_on(async { Endpoint::client_on(network.client_socket()) });
        let client = scheme.client(certificates, Network::SERVER)?.endpoint(endpoint).build()?;
        let pair = Self { scheme, server_runtime, client_runtime, client, samples: Vec::new() };
        pair.visit()?;
        Ok(pair)
    }

    fn visit(&self) -> anyhow::Result<(Visit, Duration)> {
        let visit = self.client_runtime.spawn(visit(self.client.clone(), SMALL));
        let mut time = Duration::ZERO;
        while !visit.is_finished() {
            take_turn(&self.client_runtime);
            let start = cpu_clock::now();
            take_turn(&self.server_runtime);
            time += cpu_clock::now() - start;
        }
        Ok((self.client_runtime.block_on(visit)??, time))
    }

    fn median(&self) -> f64 {
        median(self.samples.iter().copied())
    }

    fn means(&self) -> impl Iterator<Item = f64> {
        let rounds = self.samples.chunks(VISITS_PER_ROUND);
        rounds.map(|round| round.iter().sum::<f64>() / round.len() as f64)
    }
}

/// Runs the tasks that are ready, and those that they wake.
fn take_turn(runtime: &Runtime) {
    runtime.block_on(async {
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
    });
}
