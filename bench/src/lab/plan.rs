//! A plan's file, and the cells that it spans.

use std::fmt;
use std::path::Path as FilePath;
use std::time::Duration;

use anyhow::{Context, ensure};
use link_emulator::Path;
use serde::Deserialize;

use super::scheme::Scheme;
use super::signature::Signature;
use super::studies::Study;
use super::workload::Workload;

const MOST_CELLS: usize = 100_000;
/// Over all cells. Each takes about 100 bytes until the report is written.
const MOST_TRIALS: usize = 20_000_000;
const LARGEST_FILE: u64 = 1 << 20;
/// Datagrams that may wait at a link's bottleneck.
const QUEUE: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Plan {
    version: u32,
    #[serde(default)]
    pub(super) seed: u64,
    pub(super) trials: usize,
    #[serde(default)]
    pub(super) real_cells: usize,
    #[serde(default)]
    pub(super) studies: Vec<Study>,
    #[serde(rename = "grid")]
    pub(super) grids: Vec<Grid>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Grid {
    pub(super) name: String,
    schemes: Vec<Scheme>,
    workloads: Vec<Workload>,
    groups: Vec<String>,
    signatures: Vec<String>,
    intermediates: Vec<usize>,
    rtt_ms: Vec<f64>,
    loss_pct: Vec<f64>,
    burst: Option<f64>,
    jitter_ms: f64,
    reorder_pct: f64,
    mtu: Option<usize>,
    mbit_s: Option<f64>,
}

/// One set of conditions, which is tried many times.
#[derive(Clone)]
pub(super) struct Cell {
    pub(super) grid: usize,
    pub(super) scheme: Scheme,
    pub(super) workload: Workload,
    pub(super) group: String,
    pub(super) signature: Signature,
    pub(super) intermediates: usize,
    pub(super) rtt_ms: f64,
    pub(super) loss_pct: f64,
    pub(super) path: Path,
}

impl Default for Grid {
    fn default() -> Self {
        Self {
            name: String::new(),
            schemes: Vec::new(),
            workloads: vec![Workload::Http3(1000)],
            groups: Vec::new(),
            signatures: Vec::new(),
            intermediates: vec![0],
            rtt_ms: Vec::new(),
            loss_pct: vec![0.0],
            burst: None,
            jitter_ms: 0.0,
            reorder_pct: 0.0,
            mtu: None,
            mbit_s: None,
        }
    }
}

fn duration(ms: f64) -> Duration {
    Duration::from_secs_f64(ms / 1e3)
}

/// The scheme's own choice, where a plan lists none.
fn or_own<T>(listed: Vec<T>) -> Vec<Option<T>> {
    if listed.is_empty() { vec![None] } else { listed.into_iter().map(Some).collect() }
}

impl Plan {
    pub(super) fn read(path: &FilePath) -> anyhow::Result<(Self, Vec<Cell>)> {
        let read = || {
            ensure!(path.metadata()?.len() <= LARGEST_FILE, "it is larger than the limit of 1 MiB");
            let mut text = String::new();
            let mut file = encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(path)?);
            std::io::Read::read_to_string(&mut file, &mut text)?;
            Self::parse(&text)
        };
        read().with_context(|| format!("cannot use the plan {}", path.display()))
    }

    fn parse(text: &str) -> anyhow::Result<(Self, Vec<Cell>)> {
        let plan: Self = toml::from_str(text)?;
        ensure!(plan.version == 1, "its version is {}, and this program reads 1", plan.version);
        ensure!(
            plan.trials > 0 && !plan.grids.is_empty(),
            "it needs `trials` above 0, and a [[grid]]"
        );
        let mut cells = Vec::new();
        for (index, grid) in plan.grids.iter().enumerate() {
            grid.add_cells(index, &mut cells).with_context(|| format!("in grid {}", index + 1))?;
        }
        let trials = cells.len().saturating_mul(plan.trials);
        ensure!(trials <= MOST_TRIALS, "it has {trials} trials, and the limit is {MOST_TRIALS}");
        Ok((plan, cells))
    }
}

impl Grid {
    fn check(&self) -> anyhow::Result<()> {
        let lists = [
            ("schemes", self.schemes.len()),
            ("workloads", self.workloads.len()),
            ("intermediates", self.intermediates.len()),
            ("rtt_ms", self.rtt_ms.len()),
            ("loss_pct", self.loss_pct.len()),
        ];
        for (key, length) in lists {
            ensure!(length > 0, "`{key}` needs at least one value");
        }
        let within = |key: &str, values: &[f64], least: f64, most: f64| {
            let wrong = values.iter().find(|value| !(least..=most).contains(*value));
            wrong.map_or(Ok(()), |value| {
                Err(anyhow::anyhow!("`{key}` is {value}; expected {least} to {most}"))
            })
        };
        within("rtt_ms", &self.rtt_ms, 0.0, 2000.0)?;
        within("loss_pct", &self.loss_pct, 0.0, 50.0)?;
        within("burst", self.burst.as_slice(), 1.0, 100.0)?;
        within("jitter_ms", &[self.jitter_ms], 0.0, 1000.0)?;
        within("reorder_pct", &[self.reorder_pct], 0.0, 100.0)?;
        within("mbit_s", self.mbit_s.as_slice(), 0.1, 1e6)?;
        within("mtu", self.mtu.map(|mtu| mtu as f64).as_slice(), 576.0, 65_535.0)?;
        within(
            "intermediates",
            &self.intermediates.iter().map(|count| *count as f64).collect::<Vec<_>>(),
            0.0,
            4.0,
        )
    }

    fn add_cells(&self, grid: usize, cells: &mut Vec<Cell>) -> anyhow::Result<()> {
        self.check()?;
        let signatures = self
            .signatures
            .iter()
            .map(|name| name.parse().with_context(|| format!("`signatures` has {name:?}")));
        let signatures = or_own(signatures.collect::<anyhow::Result<_>>()?);
        let groups = or_own(self.groups.clone());
        let crossed = itertools::iproduct!(
            &self.workloads,
            &self.rtt_ms,
            &self.loss_pct,
            &groups,
            &signatures,
            &self.intermediates,
            &self.schemes
        );
        for (&workload, &rtt_ms, &loss_pct, group, signature, &intermediates, &scheme) in crossed {
            ensure!(
                cells.len() < MOST_CELLS,
                "the plan has more than the limit of {MOST_CELLS} cells"
            );
            cells.push(Cell {
                grid,
                scheme,
                workload,
                group: group.clone().unwrap_or(scheme.group().into()),
                signature: signature.unwrap_or(scheme.signature()),
                intermediates,
                rtt_ms,
                loss_pct,
                path: self.path(rtt_ms, loss_pct),
            });
        }
        Ok(())
    }

    fn path(&self, rtt_ms: f64, loss_pct: f64) -> Path {
        Path::with_round_trip(duration(rtt_ms)).each_way(|link| {
            (link.loss, link.mean_burst) = (loss_pct / 100.0, self.burst);
            (link.jitter, link.mtu) = (duration(self.jitter_ms), self.mtu);
            link.reordering = (self.reorder_pct / 100.0, duration(rtt_ms / 2.0));
            link.bottleneck = self.mbit_s.map(|rate| ((rate * 1e6) as u64, QUEUE));
        })
    }
}

impl Cell {
    /// The scheme as it stands, with 1 kB over HTTP/3 and no loss.
    pub(super) fn plain(scheme: Scheme, rtt_ms: f64) -> Self {
        Self {
            grid: 0,
            scheme,
            workload: Workload::Http3(1000),
            group: scheme.group().into(),
            signature: scheme.signature(),
            intermediates: 0,
            rtt_ms,
            loss_pct: 0.0,
            path: Path::with_round_trip(duration(rtt_ms)),
        }
    }

    /// The same link without its chances, for what comes before and after a trial.
    pub(super) fn calm_path(&self) -> Path {
        Path::with_round_trip(self.round_trip())
            .each_way(|link| link.bottleneck = self.path.to_server.bottleneck)
    }

    pub(super) fn round_trip(&self) -> Duration {
        duration(self.rtt_ms)
    }

    /// The scheme, and what the plan changes of it.
    pub(super) fn series(&self) -> String {
        let changes = [
            (self.group != self.scheme.group()).then(|| self.group.clone()),
            (self.signature != self.scheme.signature()).then(|| self.signature.to_string()),
            (self.intermediates > 0).then(|| format!("+{} CA", self.intermediates)),
        ];
        changes
            .into_iter()
            .flatten()
            .fold(self.scheme.to_string(), |name, change| format!("{name} {change}"))
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}, {}, {} ms, {} % loss",
            self.series(),
            self.workload,
            self.rtt_ms,
            self.loss_pct
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: &str = "version = 1\ntrials = 5\n[[grid]]\nschemes = ['hqrt-0rtt', 'pqc-full']\nrtt_ms = [20, 31.1]\n";

    #[test]
    fn a_grid_crosses_its_lists_and_schemes_fill_in_the_rest() {
        let (_, cells) =
            Plan::parse(&format!("{PLAN}intermediates = [0, 1]\nloss_pct = [3]")).unwrap();
        assert_eq!(cells.len(), 8);
        assert_eq!(cells[7].to_string(), "pqc-full +1 CA, http3:1000, 31.1 ms, 3 % loss");
        assert_eq!(
            (cells[7].signature.as_str(), cells[7].path.to_client.loss),
            ("ml-dsa-44", 0.03)
        );
    }

    #[test]
    fn a_mistake_is_named() {
        for (plan, cause) in [
            (format!("{PLAN}los_pct = [1]"), "unknown field `los_pct`"),
            (format!("{PLAN}loss_pct = [nan]"), "`loss_pct` is NaN; expected 0 to 50"),
            (format!("{PLAN}workloads = ['ftp:1']"), "expected dns, or http3"),
            (format!("{PLAN}signatures = ['dsa']"), "expected one of ecdsa-p256"),
            (PLAN.replace("pqc-full", "fast"), "unknown variant `fast`"),
            (PLAN.replace("version = 1", "version = 2"), "this program reads 1"),
            (PLAN.replace("trials = 5", "trials = 9000000"), "the limit is 20000000"),
        ] {
            let error = format!("{:#}", Plan::parse(&plan).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn the_plans_that_ship_are_valid() {
        let plans = FilePath::new(env!("CARGO_MANIFEST_DIR")).join("plans").read_dir().unwrap();
        let plans: Vec<_> = plans.map(|plan| Plan::read(&plan.unwrap().path()).unwrap()).collect();
        assert_eq!(plans.len(), 3);
    }
}
