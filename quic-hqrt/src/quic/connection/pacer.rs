//! Spreads a congestion window over a round trip (RFC 9002 §7.7), at a rate that BBR or a jump may set.

use std::time::{Duration, Instant};

/// tokio's timers fire up to this late, so a burst must be able to cover it.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// The initial window, and room for the acknowledgements that go with it.
const MIN_BURST_DATAGRAMS: f64 = 12.0;

/// A token bucket of bytes.
pub(crate) struct Pacer {
    /// Bytes sent and not yet paid off. Counting this way, the bucket starts full.
    debt: f64,
    updated: Instant,
    bytes_per_second: f64,
    burst: f64,
    datagram: f64,
}

/// The bytes a second for a controller that has only a window.
pub(crate) fn rate_of(window: usize, rtt: Duration, has_lost: bool) -> f64 {
    // Until the first loss the window doubles each round trip, and pacing must keep up.
    let gain = if has_lost { 1.25 } else { 2.0 };
    gain * window as f64 / rtt.as_secs_f64().max(1e-6)
}

impl Pacer {
    pub(crate) fn new(now: Instant) -> Self {
        Self { debt: 0.0, updated: now, bytes_per_second: 1.0, burst: 0.0, datagram: 0.0 }
    }

    /// How many datagrams may leave now.
    pub(crate) fn allowance(&mut self, rate: f64, datagram: usize, now: Instant) -> usize {
        (self.bytes_per_second, self.datagram) = (rate.max(1.0), datagram as f64);
        self.burst = (self.bytes_per_second * TIMER_SLACK.as_secs_f64())
            .max(MIN_BURST_DATAGRAMS * self.datagram);
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.updated, now));
        self.debt =
            (self.debt - elapsed.as_secs_f64() * self.bytes_per_second).clamp(0.0, self.burst);
        ((self.burst - self.debt) / self.datagram) as usize
    }

    pub(crate) fn spend(&mut self, bytes: usize) {
        self.debt += bytes as f64;
    }

    /// When the allowance will be one again.
    pub(crate) fn next_release(&self) -> Instant {
        let short = (self.debt + self.datagram - self.burst).max(0.0) + 1.0;
        self.updated + Duration::from_secs_f64((short / self.bytes_per_second).min(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_leaves_as_one_small_burst_and_then_evenly() {
        let rate = rate_of(120_000, Duration::from_millis(100), true);
        let start = Instant::now();
        let mut pacer = Pacer::new(start);
        let (mut now, mut bursts) = (start, Vec::new());
        while bursts.iter().sum::<usize>() < 100 {
            bursts.push(pacer.allowance(rate, 1200, now));
            pacer.spend(1200 * bursts.last().unwrap());
            now = pacer.next_release();
        }
        assert_eq!(bursts, [&[12][..], &[1; 88]].concat());
        // 89 datagrams at 1.25 windows a round trip.
        assert_eq!((now - start).as_millis(), 71);
    }
}
