//! What a link does to each datagram. It reads no clock and touches no socket.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

/// The IPv4 and UDP headers, which take up the rate too.
const HEADER_BYTES: usize = 28;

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
    /// The maximum number of consecutive datagrams that `loss` and `corruption` may hit.
    pub longest_burst: Option<u32>,
    /// Keeps corruption to this many leading bytes, where the headers are. Each bit there has its
    /// own meaning, so the byte then takes any other value, and not a fixed pattern.
    pub corruption_reach: Option<usize>,
    /// Makes `loss` come in runs of this mean length, as in Gilbert's model, and not independently.
    pub mean_burst: Option<f64>,
    /// The maximum extra delay of a datagram. Datagrams stay in order.
    pub jitter: Duration,
    /// The largest IPv4 packet that passes.
    pub mtu: Option<usize>,
    /// A time in which nothing arrives, counted from the link's first datagram.
    pub blackhole: Option<Range<Duration>>,
}

/// A link each way.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Path {
    /// From the clients.
    pub to_server: Link,
    /// From the server.
    pub to_client: Link,
    /// The same seed gives the same outcomes for the same sequence of datagrams.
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

/// What becomes of a packet that the queue accepted.
pub(crate) struct Passage {
    /// When its turn comes, and its first bit leaves.
    pub(crate) start: Instant,
    /// When it and its duplicate arrive, if they do.
    pub(crate) arrivals: [Option<Instant>; 2],
}

/// A [`Link`] in use.
pub(crate) struct ActiveLink {
    link: Link,
    random: fastrand::Rng,
    count: u64,
    hit_in_a_row: u32,
    first_use: Option<Instant>,
    latest_arrival: Option<Instant>,
    /// When each datagram that is still at the bottleneck will have left it.
    departures: VecDeque<Instant>,
}

impl ActiveLink {
    pub(crate) fn new(link: Link, seed: u64) -> Self {
        Self {
            link,
            random: fastrand::Rng::with_seed(seed),
            count: 0,
            hit_in_a_row: 0,
            first_use: None,
            latest_arrival: None,
            departures: VecDeque::new(),
        }
    }

    /// When the datagram and its duplicate arrive, if they do.
    pub(crate) fn carry(&mut self, payload: &mut [u8], now: Instant) -> [Option<Instant>; 2] {
        let size = payload.len() + HEADER_BYTES;
        self.carry_datagram(payload, size, now).map_or([None; 2], |passage| passage.arrivals)
    }

    /// Carries a datagram that takes `size` bytes of the rate. Only `exposed` can be corrupted.
    pub(crate) fn carry_datagram(
        &mut self,
        exposed: &mut [u8],
        size: usize,
        now: Instant,
    ) -> Option<Passage> {
        // The same draws for every datagram, so that one setting does not shift another's outcomes.
        let [loss, duplication, corruption, place, reordering, lateness] =
            [(); 6].map(|()| self.random.f64());
        self.count += 1;
        let mut passage = self.carry_unharmed(size, now)?;
        let link = &self.link;
        let may_hit = link.longest_burst.is_none_or(|longest| self.hit_in_a_row < longest);
        let is_lost = may_hit && loss < self.chance_of_loss();
        let is_corrupted = may_hit && corruption < link.corruption && !exposed.is_empty();
        self.hit_in_a_row =
            if is_lost || is_corrupted { self.hit_in_a_row.saturating_add(1) } else { 0 };
        let is_too_large = link.mtu.is_some_and(|mtu| size > mtu);
        if is_lost || is_too_large || link.drops.contains(&(self.count - 1)) {
            passage.arrivals = [None; 2];
            return Some(passage);
        }
        if is_corrupted {
            corrupt(exposed, place, link.corruption_reach);
        }
        let extra = if reordering < link.reordering.0 {
            link.reordering.1.mul_f64(lateness)
        } else {
            Duration::ZERO
        };
        let mut arrival = passage.arrivals[0];
        if !link.jitter.is_zero() {
            // A draw of its own would change what every seed means.
            let jittered = arrival.map(|arrival| arrival + link.jitter.mul_f64(place));
            self.latest_arrival = self.latest_arrival.max(jittered);
            arrival = jittered.and(self.latest_arrival);
        }
        let arrival = arrival.map(|arrival| arrival + extra);
        passage.arrivals = [arrival, arrival.filter(|_| duplication < link.duplication)];
        Some(passage)
    }

    fn chance_of_loss(&self) -> f64 {
        let loss = self.link.loss;
        match self.link.mean_burst.filter(|_| self.count > 1 && loss > 0.0) {
            None => loss,
            Some(length) if self.hit_in_a_row > 0 => 1.0 - 1.0 / length,
            // Bursts begin just often enough for `loss` to hold in the long run.
            Some(length) => loss / (length * (1.0 - loss)),
        }
    }

    /// Carries a packet that meets only the queue, the delay and the blackhole.
    pub(crate) fn carry_unharmed(&mut self, size: usize, now: Instant) -> Option<Passage> {
        let first_use = *self.first_use.get_or_insert(now);
        let sending = self.queue(size, now)?;
        let arrival = sending.end + self.link.delay;
        let age = arrival.saturating_duration_since(first_use);
        let is_swallowed = self.link.blackhole.as_ref().is_some_and(|time| time.contains(&age));
        Some(Passage { start: sending.start, arrivals: [(!is_swallowed).then_some(arrival), None] })
    }

    /// The time that a packet spends being sent, unless the queue is full.
    fn queue(&mut self, size: usize, now: Instant) -> Option<Range<Instant>> {
        let Some((bits_per_second, capacity)) = self.link.bottleneck else { return Some(now..now) };
        while self.departures.front().is_some_and(|departure| *departure <= now) {
            self.departures.pop_front();
        }
        if self.departures.len() > capacity {
            return None;
        }
        let on_the_wire =
            Duration::from_nanos(size as u64 * 8_000_000_000 / bits_per_second.max(1));
        let start = *self.departures.back().unwrap_or(&now);
        self.departures.push_back(start + on_the_wire);
        Some(start..start + on_the_wire)
    }
}

/// Changes one byte. `place` is from 0 to 1.
fn corrupt(bytes: &mut [u8], place: f64, reach: Option<usize>) {
    let position = place * reach.map_or(bytes.len(), |reach| reach.clamp(1, bytes.len())) as f64;
    // The fraction is as random as the whole, and costs no further draw.
    let change = if reach.is_some() { 1 + (position.fract() * 255.0) as u8 } else { 0x55 };
    bytes[position as usize] ^= change;
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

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
    fn bursts_keep_the_share_of_loss_and_have_their_mean_length() {
        let link = Link { loss: 0.1, mean_burst: Some(4.0), ..Link::default() };
        let fates = arrivals(link, 3, 200_000);
        let bursts = fates.split(|fate| fate[0].is_some()).filter(|burst| !burst.is_empty());
        let (count, lost) =
            bursts.fold((0, 0), |(count, lost), burst| (count + 1, lost + burst.len()));
        assert!(
            (19_000..21_000).contains(&lost) && (4_750..5_250).contains(&count),
            "{lost} in {count}"
        );
    }

    #[test]
    fn jitter_delays_and_keeps_the_order() {
        let link = Link { jitter: Duration::from_millis(50), ..Link::default() };
        let times: Vec<_> = arrivals(link, 1, 100).iter().map(|fate| fate[0].unwrap()).collect();
        assert!(times.is_sorted() && times[0] < times[99] && times[99] < 50, "{times:?}");
    }

    #[test]
    fn the_mtu_counts_the_headers() {
        let passes =
            |mtu| arrivals(Link { mtu: Some(mtu), ..Link::default() }, 0, 1)[0][0].is_some();
        assert_eq!([1249, 1250].map(passes), [false, true]);
    }

    #[test]
    fn corruption_changes_one_byte() {
        let mut payload = [0; 100];
        ActiveLink::new(Link { corruption: 1.0, ..Link::default() }, 1)
            .carry(&mut payload, Instant::now());
        assert_eq!(payload.iter().filter(|byte| **byte != 0).count(), 1);
    }

    #[test]
    fn a_burst_of_loss_ends_at_its_limit() {
        let link = Link { loss: 1.0, longest_burst: Some(3), ..Link::default() };
        let passed: Vec<_> = arrivals(link, 0, 8).iter().map(|fate| fate[0].is_some()).collect();
        assert_eq!(passed, [false, false, false, true, false, false, false, true]);
    }

    #[test]
    fn corruption_keeps_to_its_reach_and_its_burst() {
        let link = Link {
            corruption: 1.0,
            corruption_reach: Some(51),
            longest_burst: Some(3),
            ..Link::default()
        };
        let mut link = ActiveLink::new(link, 1);
        let (mut places, mut values) = (BTreeSet::new(), BTreeSet::new());
        for count in 1..=8_000 {
            let mut payload = [0; 100];
            link.carry(&mut payload, Instant::now());
            let place = payload.iter().position(|byte| *byte != 0);
            assert_eq!(place.is_none(), count % 4 == 0);
            places.extend(place);
            values.extend(place.map(|place| payload[place]));
        }
        assert_eq!(places, (0..51).collect());
        assert_eq!(values, (1..=255).collect());
    }

    #[test]
    fn a_blackhole_swallows_what_would_arrive_in_its_time() {
        let second = Duration::from_secs(1);
        let link =
            Link { delay: second, blackhole: Some(3 * second..5 * second), ..Link::default() };
        let (mut link, start) = (ActiveLink::new(link, 0), Instant::now());
        let passed =
            [0, 1, 2, 3, 4].map(|at| link.carry(&mut [0], start + at * second)[0].is_some());
        assert_eq!(passed, [true, true, false, false, true]);
    }
}
