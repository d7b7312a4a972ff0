//! `hqrt-soak`: mixed connections and faults against two `hqrt serve` nodes and their replay store,
//! all on loopback. docs/reference/security.md has the method.

mod attacker;
mod audit;
mod client;
mod events;
mod faults;
mod fleet;
mod footprint;
mod ledger;
mod origin;
mod report;
mod soak;
mod sync;
mod tap;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Parser;
use futures_util::future::try_join_all;
use tokio::time::timeout;

use crate::attacker::Attacker;
use crate::client::Worker;
use crate::fleet::Fleet;
use crate::ledger::Ledger;
use crate::report::Report;
use crate::soak::Soak;

const WORKERS: u64 = 64;

static OWN_PANICS: AtomicU64 = AtomicU64::new(0);

/// Loads a fleet of two nodes on loopback, with loss, replays, junk, key rotation, reloads and kills.
#[derive(Parser)]
#[command(name = "hqrt-soak", version)]
struct Options {
    /// How many connections to make
    #[arg(long = "visits", value_name = "COUNT", default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1_000..=10_000_000))]
    connections: u64,
    /// Give up after this many minutes
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u64).range(1..=1440))]
    minutes: u64,
    /// Chooses the connections and the losses; timing still differs from run to run
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The server under test, if it is not the `hqrt` beside this program
    #[arg(long, value_name = "PROGRAM")]
    hqrt: Option<PathBuf>,
    /// Valkey's or Redis's server
    #[arg(long, value_name = "PROGRAM", default_value = "valkey-server")]
    store: PathBuf,
    /// The control: break each guarantee on purpose, so that the run must fail
    #[arg(long)]
    sabotage: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    // The clients are under test too, and tokio would swallow a panic in one of their tasks.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        OWN_PANICS.fetch_add(1, Ordering::Relaxed);
        print_panic(panic);
    }));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(&options))) {
        Ok(report) => {
            match options.json {
                true => println!("{}", serde_json::json!(report)),
                false => println!("{report}"),
            }
            if report.has_passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
        Err(error) => {
            eprintln!("hqrt-soak: {error:#}");
            ExitCode::from(2)
        }
    }
}

async fn run(options: &Options) -> anyhow::Result<Report> {
    let ledger = Arc::new(Ledger::new(options.connections));
    let origin = origin::start(ledger.clone(), options.sabotage).await?;
    let beside = std::env::current_exe()?.with_file_name("hqrt");
    let fleet =
        Fleet::start(options.hqrt.as_ref().unwrap_or(&beside), &options.store, origin).await?;
    let attacker = Arc::new(Attacker::new(fleet.addresses(), ledger.clone())?);
    let soak = Arc::new(Soak { fleet, ledger, attacker, is_sabotaged: options.sabotage });

    let mut seeds = fastrand::Rng::with_seed(options.seed);
    let workers: Vec<_> =
        (0..WORKERS).map(|_| Worker::new(soak.clone(), seeds.fork())).collect::<Result<_, _>>()?;
    let start = Instant::now();
    let work = async {
        let connections = try_join_all(workers.into_iter().map(|one| tokio::spawn(one.run())));
        let (_, (), samples) = tokio::try_join!(
            async { Ok(connections.await?) },
            faults::inject(&soak),
            footprint::watch(&soak)
        )?;
        soak.attacker.finish().await;
        audit::check(&soak, &audit::spent(&soak).await?).await?;
        anyhow::Ok(samples)
    };
    let samples =
        timeout(Duration::from_secs(options.minutes * 60), work).await.with_context(|| {
            format!("only {} connections began in {} minutes", soak.ledger.begun(), options.minutes)
        })??;
    let elapsed = start.elapsed();
    let footprint = footprint::judge(&soak, &samples).await?;
    Report::new(&soak, footprint, elapsed, OWN_PANICS.load(Ordering::Relaxed)).await
}
