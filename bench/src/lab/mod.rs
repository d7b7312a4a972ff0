//! `hqrt-bench run`: many visits under each of a plan's conditions. docs/lab.md has the method.

mod agreement;
mod clockwork;
mod dns;
mod outcome;
mod plan;
mod report;
mod samples_file;
mod scheme;
mod signature;
mod stage;
mod studies;
mod trials;
mod workload;

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Context, ensure};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use rayon::prelude::*;

use self::agreement::Agreement;
use self::outcome::Outcome;
use self::plan::{Cell, Plan};
use self::stage::Time;
pub(crate) use self::studies::Study;

/// The exit status of a run whose virtual time differs from real sockets.
const DISAGREES: u8 = 3;

#[derive(Clone, clap::Args)]
pub(crate) struct Options {
    /// What to measure; bench/plans has examples
    #[arg(value_name = "PLAN.toml")]
    plan: PathBuf,
    /// The folder for report.html and samples.csv
    #[arg(long, short, value_name = "DIR", default_value = "target/lab")]
    out: PathBuf,
    /// Cells that run at a time [default: the number of cores]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// Keep the qlogs of each cell's slowest trials, in DIR/qlog
    #[arg(long)]
    keep_qlogs: bool,
}

/// A bar on a terminal, and a line for each tenth elsewhere.
struct Progress {
    bar: ProgressBar,
    what: &'static str,
    total: usize,
    done: AtomicUsize,
    start: Instant,
}

impl Progress {
    fn new(what: &'static str, total: usize) -> anyhow::Result<Self> {
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} trials, {eta} left")?;
        let bar = ProgressBar::new(total as u64).with_style(style).with_message(what);
        Ok(Self { bar, what, total, done: AtomicUsize::new(0), start: Instant::now() })
    }

    fn step(&self) {
        self.bar.inc(1);
        let (done, total) = (self.done.fetch_add(1, Ordering::Relaxed) + 1, self.total);
        if self.bar.is_hidden() && 10 * done / total > 10 * (done - 1) / total {
            let left = self.start.elapsed().mul_f64((total - done) as f64 / done as f64);
            eprintln!("{}: {done}/{total} trials, {} left", self.what, HumanDuration(left));
        }
    }
}

pub(crate) fn run(options: &Options) -> anyhow::Result<ExitCode> {
    quic_hqrt::benchmark_only::allow_hqc();
    let (plan, cells) = Plan::read(&options.plan)?;
    plan.studies.iter().try_for_each(|study| study.check_programs())?;
    let cannot_write = || format!("cannot write to {}", options.out.display());
    std::fs::create_dir_all(&options.out)
        .and_then(|()| tempfile::tempfile_in(&options.out))
        .with_context(cannot_write)?;
    let qlog_dir = options.out.join("qlog");
    let is_mixed = options.keep_qlogs && qlog_dir.exists();
    ensure!(!is_mixed, "{} has an earlier run's logs; move or remove it", qlog_dir.display());
    let workers = rayon::ThreadPoolBuilder::new()
        .num_threads(options.jobs.map_or(0, NonZero::get))
        .build()?;
    // Every cell has the same seeds, so schemes meet the same luck.
    let mut random = fastrand::Rng::with_seed(plan.seed);
    let seeds: Vec<_> = (0..plan.trials).map(|_| random.u32(..).into()).collect();

    // A cell that cannot work is found now, and not in an hour.
    let rehearse = |cell| trials::run(cell, Time::Virtual, &seeds[..1], None, &|| ()).map(drop);
    workers.install(|| cells.par_iter().try_for_each(rehearse))?;

    let progress = Progress::new("In virtual time", cells.len() * seeds.len())?;
    let measure = |cell: &Cell| {
        let name = format!("{} {cell}", cell.grid + 1).replace(", ", "_").replace([' ', ':'], "-");
        let folder = options.keep_qlogs.then(|| qlog_dir.join(name));
        Outcome::measure(cell, &seeds, folder.as_deref(), &|| progress.step())
    };
    let outcomes: Vec<_> = workers
        .install(|| cells.par_iter().with_max_len(1).map(measure).collect::<anyhow::Result<_>>())?;
    progress.bar.finish_and_clear();
    samples_file::write(&options.out.join("samples.csv"), &plan, &outcomes)
        .with_context(cannot_write)?;

    let sample = agreement::sample(&outcomes, plan.real_cells);
    let progress =
        Progress::new("Over real sockets", sample.len() * agreement::TRIALS.min(seeds.len()))?;
    let check = |outcome| Agreement::measure(outcome, &|| progress.step());
    let agreements: Vec<_> =
        workers.install(|| sample.into_par_iter().map(check).collect::<anyhow::Result<_>>())?;
    progress.bar.finish_and_clear();

    // Written after each study, so that one which fails loses nothing.
    let mut tables = Vec::new();
    let write_report = |tables: &[_]| {
        let page = report::page(&plan, &outcomes, &agreements, tables)?;
        std::fs::write(options.out.join("report.html"), page).with_context(cannot_write)
    };
    write_report(&tables)?;
    for study in &plan.studies {
        tables.extend(study.run()?);
        write_report(&tables)?;
    }
    println!("Wrote report.html and samples.csv in {}", options.out.display());
    let mut status = ExitCode::SUCCESS;
    for Agreement { cell, difference_ms, .. } in agreements.iter().filter(|one| !one.holds()) {
        eprintln!(
            "Real sockets differ by {difference_ms:+.1} ms in the cell {cell}. Was the machine busy?"
        );
        status = DISAGREES.into();
    }
    Ok(status)
}
