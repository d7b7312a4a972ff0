//! `hqrt-bench run`: measures a plan part by part, and saves each part, so that a failure loses no other.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, ensure};
use itertools::Itertools;

use crate::lab::grids::Grids;
use crate::pages;
use crate::part::{GRIDS, Part};
use crate::plan::Plan;
use crate::size::Size;

/// The exit status of a run whose virtual time differs from real sockets.
const DISAGREES: u8 = 3;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure; bench/plans has examples
    #[arg(value_name = "PLAN.toml")]
    plan: PathBuf,
    /// The directory for report.html, samples.csv and the saved parts
    #[arg(long, short, value_name = "DIR", default_value = "target/lab")]
    out: PathBuf,
    /// Measure only these parts, `grids` or a study's name, and keep the others' saved results
    #[arg(long, value_name = "PART,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Also write the results as Markdown, with the plots beside it
    #[arg(long, value_name = "FILE")]
    page: Option<PathBuf>,
    /// Make only a few trials, to check that everything works
    #[arg(long)]
    quick: bool,
    /// Cells that run at a time [default: the number of cores]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// Keep the qlogs of each cell's slowest trials, in DIR/qlog
    #[arg(long)]
    keep_qlogs: bool,
}

impl Options {
    fn includes(&self, part: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == part)
    }

    /// Each plan has its own, so that a short plan does not replace a long one's results.
    fn parts_directory(&self) -> PathBuf {
        self.out.join("parts").join(self.plan.file_stem().unwrap_or_default())
    }

    fn file_of(&self, part: &str) -> PathBuf {
        self.parts_directory().join(format!("{part}.json"))
    }
}

pub(crate) fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let plan = Plan::read(&options.plan)?;
    let grids = (!plan.cells.is_empty()).then(|| GRIDS.to_string());
    let names = grids.into_iter().chain(plan.studies.iter().map(ToString::to_string)).collect_vec();
    prepare(options, &plan, &names)?;

    let (mut failed, mut status) = (Vec::new(), ExitCode::SUCCESS);
    for name in names.iter().filter(|name| options.includes(name)) {
        let (start, file) = (Instant::now(), options.file_of(name));
        // After a failure, an earlier run's figures must not pass for this one's.
        if file.exists() {
            std::fs::remove_file(&file)?;
        }
        let outcome = match name.as_str() {
            GRIDS => measure_grids(options, &plan, &file),
            study => measure_study(study, options.quick, &file).map(|()| true),
        };
        match outcome {
            Ok(true) => {}
            Ok(false) => status = DISAGREES.into(),
            Err(error) => {
                eprintln!("hqrt-bench: {name} failed: {error:#}");
                failed.push(name);
            }
        }
        eprintln!("{name} took {} s.", start.elapsed().as_secs());
        write_pages(options, &names)?;
    }
    println!("Wrote {}", options.out.join("report.html").display());
    ensure!(
        failed.is_empty(),
        "some parts failed; repeat them with --only {}",
        failed.iter().join(",")
    );
    Ok(status)
}

/// Finds what would fail later, before anything is measured.
fn prepare(options: &Options, plan: &Plan, names: &[String]) -> anyhow::Result<()> {
    for name in &options.only {
        ensure!(names.contains(name), "the plan has no part {name:?}, only {}", names.join(", "));
    }
    for study in plan.studies.iter().filter(|study| options.includes(&study.to_string())) {
        study.programs().iter().try_for_each(|program| program.path().map(drop))?;
    }
    std::fs::create_dir_all(options.parts_directory())
        .and_then(|()| tempfile::tempfile_in(&options.out))
        .with_context(|| format!("cannot write to {}", options.out.display()))?;
    let qlogs = options.out.join("qlog");
    let is_mixed = options.keep_qlogs && qlogs.exists();
    ensure!(!is_mixed, "{} has an earlier run's logs; move or remove it", qlogs.display());
    Ok(())
}

/// Whether virtual time agrees with real sockets.
fn measure_grids(options: &Options, plan: &Plan, file: &Path) -> anyhow::Result<bool> {
    let grids = Grids {
        cells: &plan.cells,
        seed: plan.seed,
        real_cells: plan.real_cells,
        size: Size::new(options.quick),
        jobs: options.jobs,
        samples_file: options.out.join("samples.csv"),
        qlog_dir: options.keep_qlogs.then(|| options.out.join("qlog")),
    };
    let (part, agrees) = grids.measure()?;
    part.save(file)?;
    Ok(agrees)
}

/// In a process of its own, so that it inherits no heap or peak memory, and a crash ends only it.
fn measure_study(name: &str, is_quick: bool, file: &Path) -> anyhow::Result<()> {
    let mut study = Command::new(std::env::current_exe()?);
    study.args(["study", name, "--save"]).arg(file).args(is_quick.then_some("--quick"));
    let status = study.status()?;
    ensure!(status.success(), "{status}");
    Ok(())
}

fn write_pages(options: &Options, names: &[String]) -> anyhow::Result<()> {
    let load = |name: &String| anyhow::Ok((name.clone(), Part::load(&options.file_of(name))?));
    let parts: Vec<_> = names.iter().map(load).try_collect()?;
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    let report = options.out.join("report.html");
    std::fs::write(&report, pages::report(&parts)).with_context(|| cannot_write(&report))?;
    let mut page = options.page.iter();
    page.try_for_each(|page| pages::write_results(page, &parts).with_context(|| cannot_write(page)))
}
