//! What a link does to each datagram. It reads no clock and touches no socket.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The IPv4 and UDP headers, which take up the rate too.
const HEADER_BYTES: u64 = 28;

/// One direction of a path. The default is perfect. Chances are from 0 to 1.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Link {
    /// The one-way delay.
    pub delay: Duration,
    /// The rate in bits a second, and how many datagrams may wait for it.
    pub bottleneck: Option<(u64, usize)>,
    /// The chance that a datagram is lost.
    pub loss: f64,
    /// The chance that it arrives twice.
    pub duplication: f64,
    /// The chance that one of its bytes is changed.
    pub corruption: f64,
    /// The chance that it is held back, and by how much at most.
    pub reordering: (f64, Duration),
    /// Datagrams that are lost in any case, counting from 0.
    pub drops: Vec<u64>,
}

/// A link each way.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Path {
    /// From the clients.
    pub to_server: Link,
    /// From the server.
    pub to_client: Link,
    /// The same seed gives the same fates to the same sequence of datagrams.
    pub seed: u64,
}

impl Path {
    /// A path that only delays, by half of `round_trip` each way.
    pub fn with_round_trip(round_trip: Duration) -> Self {
        Self::default().each_way(|link| link.delay = round_trip / 2)
    }

    /// Changes both links alike.
    pub fn each_way(mut self, change: impl Fn(&mut Link)) -> Self {
        change(&mut self.to_server);
        change(&mut self.to_client);
        self
    }
}

/// A [`Link`] in use.
pub(crate) struct ActiveLink {
    link: Link,
    random: fastrand::Rng,
    count: u64,
    /// When each datagram that is still at the bottleneck will have left it.
    departures: VecDeque<Instant>,
}

impl ActiveLink {
    pub(crate) fn new(link: Link, seed: u64) -> Self {
        Self { link, random: fastrand::Rng::with_seed(seed), count: 0, departures: VecDeque::new() }
    }

    /// When the datagram and its duplicate arrive, if they do.
    pub(crate) fn carry(&mut self, payload: &mut [u8], now: Instant) -> [Option<Instant>; 2] {
        // The same draws for every datagram, so that one setting does not shift another's luck.
        let [loss, duplication, corruption, place, reordering, lateness] =
            [(); 6].map(|()| self.random.f64());
        self.count += 1;
        let Some(departure) = self.queue(payload.len(), now) else { return [None; 2] };
        let link = &self.link;
        if loss < link.loss || link.drops.contains(&(self.count - 1)) {
            return [None; 2];
        }
        if corruption < link.corruption && !payload.is_empty() {
            payload[(place * payload.len() as f64) as usize] ^= 0x55;
        }
        let extra = if reordering < link.reordering.0 {
            link.reordering.1.mul_f64(lateness)
        } else {
            Duration::ZERO
        };
        let arrival = departure + link.delay + extra;
        [Some(arrival), (duplication < link.duplication).then_some(arrival)]
    }

    fn queue(&mut self, size: usize, now: Instant) -> Option<Instant> {
        let Some((bits_per_second, capacity)) = self.link.bottleneck else { return Some(now) };
        while self.departures.front().is_some_and(|departure| *departure <= now) {
            self.departures.pop_front();
        }
        if self.departures.len() > capacity {
            return None;
        }
        let on_the_wire = Duration::from_nanos(
            (size as u64 + HEADER_BYTES) * 8_000_000_000 / bits_per_second.max(1),
        );
        let departure = *self.departures.back().unwrap_or(&now) + on_the_wire;
        self.departures.push_back(departure);
        Some(departure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Milliseconds until each of `count` datagrams of 1,222 bytes, all sent at once, arrives.
    fn arrivals(link: Link, seed: u64, count: usize) -> Vec<[Option<u128>; 2]> {
        let (mut link, now) = (ActiveLink::new(link, seed), Instant::now());
        (0..count)
            .map(|_| link.carry(&mut [0; 1222], now).map(|at| at.map(|at| (at - now).as_millis())))
            .collect()
    }

    #[test]
    fn a_bottleneck_spaces_datagrams_and_drops_the_tail() {
        let link = Link {
            delay: Duration::from_millis(10),
            bottleneck: Some((10_000_000, 2)),
            ..Link::default()
        };
        let first: Vec<_> = arrivals(link, 0, 4).iter().map(|copies| copies[0]).collect();
        assert_eq!(first, [Some(11), Some(12), Some(13), None]);
    }

    #[test]
    fn scripted_drops_hit_exactly_those_datagrams() {
        let lost: Vec<_> = arrivals(Link { drops: vec![0, 2], ..Link::default() }, 0, 4)
            .iter()
            .map(|copies| copies[0].is_none())
            .collect();
        assert_eq!(lost, [true, false, true, false]);
    }

    #[test]
    fn chances_hold_and_repeat_from_a_seed() {
        let link = Link {
            loss: 0.2,
            duplication: 0.1,
            reordering: (0.5, Duration::from_secs(1)),
            ..Link::default()
        };
        let fates = arrivals(link.clone(), 7, 10_000);
        let share = |is: fn(&[Option<u128>; 2]) -> bool| {
            (fates.iter().filter(|fate| is(fate)).count() + 100) / 200 * 2
        };
        assert_eq!(share(|fate| fate[0].is_none()), 20);
        assert_eq!(share(|fate| fate[1].is_some()), 8);
        assert_eq!(share(|fate| fate[0] > Some(0)), 40);
        assert_eq!(fates, arrivals(link.clone(), 7, 10_000));
        assert_ne!(fates, arrivals(link, 8, 10_000));
    }

    #[test]
    fn corruption_changes_one_byte() {
        let mut payload = [0; 100];
        ActiveLink::new(Link { corruption: 1.0, ..Link::default() }, 1)
            .carry(&mut payload, Instant::now());
        assert_eq!(payload.iter().filter(|byte| **byte != 0).count(), 1);
    }
}
