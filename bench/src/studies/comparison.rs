//! Server CPU for resumed connections, scheme beside scheme.

use std::time::Duration;

use crate::scheme::SCHEMES;
use crate::size::Size;
use crate::statistics::{mean, median, quantile};
use crate::table::{figure, interval};

/// Three whole budgets of 32 compact hops and a rekey.
const CONNECTIONS_PER_ROUND: usize = 99;

pub(super) const COLUMNS: [&str; 4] =
    ["Median, µs", "Mean, µs", "Mean against classical", "Quartiles"];

fn rounds(size: Size) -> usize {
    size.pick(41, 1)
}

pub(super) fn method(size: Size) -> String {
    format!(
        "Server and client take turns on one thread, over a network in memory. The schemes alternate for {} rounds of \
         {CONNECTIONS_PER_ROUND} connections, and the ratio is the median of the rounds'. HQRT's mean includes the rekey \
         of every 33rd connection.",
        rounds(size)
    )
}

/// The cells of each of [`SCHEMES`]. `connect` makes one connection under the scheme at that index.
pub(super) fn compare(
    size: Size,
    mut connect: impl FnMut(usize) -> anyhow::Result<Duration>,
) -> anyhow::Result<[[String; 4]; 3]> {
    let mut microseconds = SCHEMES.map(|_| Vec::new());
    // In turn, so that whatever else the machine does hits all schemes alike.
    for _ in 0..rounds(size) * CONNECTIONS_PER_ROUND {
        for (index, samples) in microseconds.iter_mut().enumerate() {
            samples.push(connect(index)?.as_secs_f64() * 1e6);
        }
    }
    Ok(microseconds.each_ref().map(|samples| {
        let ratios = || {
            means(samples).zip(means(&microseconds[0])).map(|(this, classical)| this / classical)
        };
        [
            figure(median(samples.iter().copied()), 0),
            figure(median(means(samples)), 0),
            figure(median(ratios()), 3),
            interval(quantile(ratios(), 0.25), quantile(ratios(), 0.75), 3),
        ]
    }))
}

fn means(samples: &[f64]) -> impl Iterator<Item = f64> {
    samples.chunks(CONNECTIONS_PER_ROUND).map(|round| mean(round.iter().copied()))
}
