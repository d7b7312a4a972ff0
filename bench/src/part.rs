//! The saved result of a plan's grids, or of one study, from which the pages are written.

use std::path::Path;
use std::time::SystemTime;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::size::Size;
use crate::table::Table;

/// The name of the part that holds all of a plan's grids.
pub(crate) const GRIDS: &str = "grids";

#[derive(Deserialize, Serialize)]
pub(crate) struct Part {
    /// The date, the build and the machine.
    pub(crate) conditions: String,
    /// For the results page.
    pub(crate) tables: Vec<Table>,
    pub(crate) plots: Vec<Plot>,
    /// For report.html.
    pub(crate) html: String,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Plot {
    /// Fit for a file's name.
    pub(crate) name: String,
    pub(crate) title: String,
    pub(crate) svg: String,
}

impl Part {
    pub(crate) fn of_tables(tables: Vec<Table>, size: Size) -> Self {
        let html = tables.iter().map(|table| table.to_html().into_string()).collect();
        Self { conditions: conditions(size), tables, plots: Vec::new(), html }
    }

    pub(crate) fn save(&self, path: &Path) -> anyhow::Result<()> {
        std::fs::write(path, serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// `None` if it has not been measured.
    pub(crate) fn load(path: &Path) -> anyhow::Result<Option<Self>> {
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
        let part = path.exists().then(read).transpose();
        part.with_context(|| format!("cannot read {}; remove it", path.display()))
    }
}

fn conditions(size: Size) -> String {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
    let version = |name: &str| {
        let entry =
            include_str!("../../Cargo.lock").split_once(&format!("\"{name}\"\nversion = \""));
        format!(
            "{name} {}",
            entry.and_then(|(_, rest)| rest.split('"').next()).unwrap_or("unknown")
        )
    };
    format!(
        "Measured on {:.10} with {} build of {}{}. The machine is {} {} with {} {}cores of {}.",
        humantime::format_rfc3339(SystemTime::now()).to_string(),
        if cfg!(debug_assertions) { "a debug" } else { "a release" },
        ["quic-hqrt", "quiche", "boring-sys", "oqs-sys", "tokio"].map(version).join(", "),
        size.pick("", ", and too few trials to quote"),
        std::env::consts::OS,
        std::env::consts::ARCH,
        std::thread::available_parallelism().map_or(1, usize::from),
        if cpus.contains(" hypervisor") { "virtual " } else { "" },
        model.unwrap_or("an unknown processor"),
    )
}
