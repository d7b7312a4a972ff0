//! Runs one cell's trials.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use quic_hqrt::{EarlyData, Handshake, Logs, TicketCache};
use tokio::time::{sleep, timeout};

use super::plan::Cell;
use super::scheme;
use super::signature::Credentials;
use super::stage::{Stage, Time};
use super::workload::Answered;

/// A visit that takes longer has failed.
const DEADLINE: Duration = Duration::from_secs(30);
const IPV4_AND_UDP_HEADERS: usize = 28;

#[derive(Clone)]
pub(super) struct Sample {
    pub(super) seed: u64,
    /// To the first byte and to the last, in milliseconds, unless it failed.
    pub(super) times: Option<[f64; 2]>,
    pub(super) early_data: Option<EarlyData>,
    /// Both ways, to the close, with what was lost.
    pub(super) bytes: usize,
    pub(super) datagrams: usize,
}

impl Sample {
    /// A failure is slower than any success.
    pub(super) fn ttfb_ms(&self) -> f64 {
        self.times.map_or(f64::INFINITY, |[first, _]| first)
    }
}

struct Rig<'a> {
    cell: &'a Cell,
    stage: Stage,
    credentials: Credentials,
    tickets: TicketCache,
    logs: Logs,
}

/// One trial for each seed. With `qlog_dir`, the trials' clients and the server write qlogs there.
pub(super) fn run(
    cell: &Cell,
    time: Time,
    seeds: &[u64],
    qlog_dir: Option<&Path>,
    on_trial: &(impl Fn() + Sync),
) -> anyhow::Result<Vec<Sample>> {
    on_its_own_thread(|| {
        with_rig(cell, time, qlog_dir, async |rig| {
            let mut samples = Vec::new();
            for &seed in seeds {
                samples.push(rig.trial(seed).await?);
                on_trial();
            }
            Ok(samples)
        })
    })
}

/// `count` times over, one client's first visit and its `returns` more.
pub(super) fn chains(
    cell: &Cell,
    tickets: fn() -> TicketCache,
    returns: usize,
    count: usize,
) -> anyhow::Result<Vec<Vec<Sample>>> {
    with_rig(cell, Time::Virtual, None, async |rig| {
        let mut chains = vec![Vec::new(); count];
        for chain in &mut chains {
            rig.tickets = tickets();
            for _ in 0..=returns {
                chain.push(rig.visit(0).await?.0);
            }
        }
        Ok(chains)
    })
}

/// Virtual time stays with its thread.
pub(super) fn on_its_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let result = std::thread::scope(|scope| scope.spawn(work).join());
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn with_rig<T>(
    cell: &Cell,
    time: Time,
    qlog_dir: Option<&Path>,
    work: impl AsyncFnOnce(&mut Rig<'_>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let credentials = cell.signature.issue(cell.intermediates)?;
    let (mut stage, runtime) = Stage::new(time)?;
    let mut logs = Logs::default();
    logs.qlog_dir = qlog_dir.map(Into::into);
    let result = runtime.block_on(async {
        cell.workload.serve(scheme::server(cell, &credentials).logs(logs.clone()), &mut stage)?;
        work(&mut Rig { cell, stage, credentials, tickets: TicketCache::in_memory(), logs }).await
    });
    result.with_context(|| format!("in the cell {cell}"))
}

impl Rig<'_> {
    async fn trial(&mut self, seed: u64) -> anyhow::Result<Sample> {
        let cell = self.cell;
        if cell.scheme.is_resumed() {
            // So that no trial inherits a missing ticket or a swollen round trip from the last.
            let visit = self.call(cell.calm_path(), Logs::default()).await?;
            visit.context("a visit without loss failed")?.leave().await?;
            self.settle().await;
        } else {
            self.tickets = TicketCache::in_memory();
        }
        let (sample, handshake) = self.visit(seed).await?;
        handshake.iter().try_for_each(|handshake| scheme::check(cell, handshake))?;
        Ok(sample)
    }

    async fn visit(&self, seed: u64) -> anyhow::Result<(Sample, Option<Handshake>)> {
        let cell = self.cell;
        let mut path = cell.path.clone();
        path.seed = seed;
        let answered = self.call(path, self.logs.clone()).await?.ok();
        let times = answered
            .as_ref()
            .map(|visit| [visit.first_byte, visit.last_byte].map(|time| 1e3 * time.as_secs_f64()));
        self.stage.set_path(cell.calm_path());
        let handshake = match answered {
            Some(visit) => visit.leave().await.ok(),
            None => None,
        };
        self.settle().await;
        let captured = self.stage.take_capture();
        let sample = Sample {
            seed,
            times,
            early_data: handshake.as_ref().map(|handshake| handshake.early_data),
            bytes: captured.iter().map(|one| one.payload.len() + IPV4_AND_UDP_HEADERS).sum(),
            datagrams: captured.len(),
        };
        Ok((sample, handshake))
    }

    /// The outer error is in the set-up, and the inner one is the visit's.
    async fn call(
        &self,
        path: link_emulator::Path,
        logs: Logs,
    ) -> anyhow::Result<anyhow::Result<Answered>> {
        let config =
            scheme::client(self.cell, &self.credentials).tickets(self.tickets.clone()).logs(logs);
        let caller = self.cell.workload.caller(config, &self.stage)?;
        self.stage.set_path(path);
        self.stage.take_capture();
        let patience = (3 * self.cell.round_trip()).max(Duration::from_millis(100));
        Ok(timeout(DEADLINE, caller.call(&self.stage, patience))
            .await
            .unwrap_or_else(|late| Err(late.into())))
    }

    /// Waits until the last visit is off the link, or its datagrams would take the next one's luck.
    async fn settle(&self) {
        sleep(self.cell.round_trip() + self.cell.path.to_server.jitter + Duration::from_millis(5))
            .await;
    }
}
