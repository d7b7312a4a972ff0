//! Measures a server's CPU time for return visits, scheme beside scheme.
//!
//! Server and client have a runtime each, and take turns on one thread over a network in memory. So
//! the thread's CPU clock can be read around the server's turns, and no socket is in the figure.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::cpu_clock;
use crate::scheme::SCHEMES;
use crate::statistics::{median, quantile};

const ROUNDS: usize = 41;

/// Three whole budgets of 32 compact hops and a rekey.
const VISITS_PER_ROUND: usize = 99;

pub(crate) struct Turns {
    pub(crate) server: Runtime,
    pub(crate) client: Runtime,
}

impl Turns {
    pub(crate) fn new() -> anyhow::Result<Self> {
        let runtime = || Builder::new_current_thread().enable_time().build();
        Ok(Self { server: runtime()?, client: runtime()? })
    }

    /// Runs `visit` as the client, and says how much CPU time the server took meanwhile.
    pub(crate) fn time<T: Send + 'static>(
        &self,
        visit: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> anyhow::Result<(T, Duration)> {
        let visit = self.client.spawn(visit);
        let mut time = Duration::ZERO;
        while !visit.is_finished() {
            take_turn(&self.client);
            let start = cpu_clock::now();
            take_turn(&self.server);
            time += cpu_clock::now() - start;
        }
        Ok((self.client.block_on(visit)??, time))
    }
}

/// Prints a table. `visit` makes one visit under the scheme at that place in [`SCHEMES`].
pub(crate) fn compare(
    what: &str,
    mut visit: impl FnMut(usize) -> anyhow::Result<Duration>,
) -> anyhow::Result<()> {
    let mut microseconds = SCHEMES.map(|_| Vec::new());
    // In turn, so that whatever else the machine does hits all schemes alike.
    for _ in 0..ROUNDS * VISITS_PER_ROUND {
        for (index, samples) in microseconds.iter_mut().enumerate() {
            samples.push(visit(index)?.as_secs_f64() * 1e6);
        }
    }

    println!("\nServer CPU for {what}: {ROUNDS} rounds of {VISITS_PER_ROUND} visits");
    println!("scheme     median µs  × classical   mean µs  × classical (quartiles of rounds)");
    let classical = &microseconds[0];
    let middle = |samples: &[f64]| median(samples.iter().copied());
    for (scheme, samples) in SCHEMES.iter().zip(&microseconds) {
        let ratios = || means(samples).zip(means(classical)).map(|(this, base)| this / base);
        println!(
            "{:<10} {:>9.1} {:>12.3} {:>9.1} {:>12.3} ({:.3} to {:.3})",
            scheme.name,
            middle(samples),
            middle(samples) / middle(classical),
            median(means(samples)),
            median(ratios()),
            quantile(ratios(), 0.25),
            quantile(ratios(), 0.75),
        );
    }
    println!("HQRT's median is a compact visit. Its mean takes in the rekey of every 33rd.");
    Ok(())
}

fn means(samples: &[f64]) -> impl Iterator<Item = f64> {
    samples.chunks(VISITS_PER_ROUND).map(|round| round.iter().sum::<f64>() / round.len() as f64)
}

/// Runs the tasks that are ready, and those that they wake.
fn take_turn(runtime: &Runtime) {
    runtime.block_on(async {
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
    });
}
