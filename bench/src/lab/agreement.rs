//! Checks virtual time against real sockets, on a sample of the cells.

use super::outcome::Outcome;
use super::testbed::Time;
use super::trials::{self, Sample};
use crate::statistics::median;

/// With the cell's first seeds, so that the same datagrams are lost.
pub(super) const TRIALS: usize = 15;
/// Real sockets add system calls, the relay's threads, and cores that have just been idle.
pub(super) const SLACK_MS: f64 = 5.0;
pub(super) const SLACK_SHARE: f64 = 0.05;

pub(super) struct Agreement {
    pub(super) cell: String,
    pub(super) virtual_ms: f64,
    pub(super) real_ms: f64,
    /// The median of each real trial's time less its virtual twin's.
    pub(super) difference_ms: f64,
}

/// `count` of the outcomes, spread over the plan.
pub(super) fn sample(outcomes: &[Outcome], count: usize) -> Vec<&Outcome> {
    let mut sample: Vec<_> = outcomes.iter().collect();
    // Even steps could fall on one scheme every time.
    fastrand::Rng::with_seed(0).shuffle(&mut sample);
    sample.truncate(count);
    sample
}

impl Agreement {
    pub(super) fn measure(
        outcome: &Outcome,
        on_trial: &(impl Fn() + Sync),
    ) -> anyhow::Result<Self> {
        let twins = &outcome.samples[..TRIALS.min(outcome.samples.len())];
        let seeds: Vec<_> = twins.iter().map(|sample| sample.seed).collect();
        let real = trials::run(&outcome.cell, Time::Real, &seeds, None, on_trial)?;
        let difference = |(real, twin): (&Sample, &Sample)| match real.times.or(twin.times) {
            Some(_) => real.ttfb_ms() - twin.ttfb_ms(),
            None => 0.0,
        };
        Ok(Self {
            cell: outcome.cell.to_string(),
            virtual_ms: median(twins.iter().map(Sample::ttfb_ms)),
            real_ms: median(real.iter().map(Sample::ttfb_ms)),
            difference_ms: median(real.iter().zip(twins).map(difference)),
        })
    }

    pub(super) fn holds(&self) -> bool {
        self.difference_ms.abs() <= SLACK_MS.max(SLACK_SHARE * self.virtual_ms.min(self.real_ms))
    }
}
