//! Runs every cell of a plan, and checks a sample of them over real sockets.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::Context;
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use rayon::prelude::*;

use super::agreement::{self, Agreement};
use super::cell::Cell;
use super::outcome::Outcome;
use super::testbed::Time;
use super::{report, samples_file, trials};
use crate::part::Part;
use crate::size::Size;

pub(crate) struct Grids<'a> {
    pub(crate) cells: &'a [Cell],
    pub(crate) seed: u64,
    pub(crate) real_cells: usize,
    pub(crate) size: Size,
    pub(crate) jobs: Option<NonZero<usize>>,
    pub(crate) samples_file: PathBuf,
    pub(crate) qlog_dir: Option<PathBuf>,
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

impl Grids<'_> {
    /// The result, and whether virtual time agrees with real sockets.
    pub(crate) fn measure(&self) -> anyhow::Result<(Part, bool)> {
        quic_hqrt::benchmark_only::allow_hqc();
        let workers = rayon::ThreadPoolBuilder::new()
            .num_threads(self.jobs.map_or(0, NonZero::get))
            .build()?;
        let outcomes = workers.install(|| self.in_virtual_time())?;
        samples_file::write(&self.samples_file, &outcomes)
            .with_context(|| format!("cannot write {}", self.samples_file.display()))?;

        let sample = agreement::sample(&outcomes, self.real_cells);
        let total = sample.iter().map(|outcome| outcome.samples.len().min(agreement::TRIALS)).sum();
        let progress = Progress::new("Over real sockets", total)?;
        let check = |outcome| Agreement::measure(outcome, &|| progress.step());
        let agreements: Vec<_> =
            workers.install(|| sample.into_par_iter().map(check).collect::<anyhow::Result<_>>())?;
        progress.bar.finish_and_clear();
        for Agreement { cell, difference_ms, .. } in agreements.iter().filter(|one| !one.holds()) {
            eprintln!(
                "Real sockets differ by {difference_ms:+.1} ms in the cell {cell}. Was the machine busy?"
            );
        }
        let part = report::part(&outcomes, &agreements, self.seed, self.size)?;
        Ok((part, agreements.iter().all(Agreement::holds)))
    }

    fn in_virtual_time(&self) -> anyhow::Result<Vec<Outcome>> {
        let trials_of = |cell: &Cell| self.size.pick(cell.trials, cell.trials.min(2));
        // Every cell begins with the same seeds, so schemes meet the same losses.
        let mut random = fastrand::Rng::with_seed(self.seed);
        let longest = self.cells.iter().map(trials_of).max().unwrap_or(0);
        let seeds: Vec<_> = (0..longest).map(|_| random.u32(..).into()).collect();

        // A cell that cannot work is found now, and not in an hour.
        let try_once = |cell| trials::run(cell, Time::Virtual, &seeds[..1], None, &|| ()).map(drop);
        self.cells.par_iter().try_for_each(try_once)?;

        let progress = Progress::new("In virtual time", self.cells.iter().map(trials_of).sum())?;
        let measure = |cell: &Cell| {
            let name =
                format!("{} {cell}", cell.grid + 1).replace(", ", "_").replace([' ', ':'], "-");
            let directory = self.qlog_dir.as_ref().map(|all| all.join(name));
            Outcome::measure(cell, &seeds[..trials_of(cell)], directory.as_deref(), &|| {
                progress.step()
            })
        };
        let outcomes = self.cells.par_iter().with_max_len(1).map(measure).collect();
        progress.bar.finish_and_clear();
        outcomes
    }
}
