//! A NAT in front of the clients that forgets its mappings from time to time.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

/// After this many mappings, old and current, the NAT drops what would need another.
const MAX_MAPPINGS: usize = 10_000;

/// When a NAT gives the clients new ports. What is then sent to an old one is lost.
#[derive(Clone, Copy, Debug)]
pub struct Rebinding {
    /// The time from the first datagram to the first change.
    pub first: Duration,
    /// The time between later changes.
    pub interval: Duration,
    /// Whether the last byte of the address changes too.
    pub changes_address: bool,
}

pub(crate) struct Nat {
    rebinding: Rebinding,
    random: fastrand::Rng,
    next_change: Option<Instant>,
    changes: u64,
    outside_of: HashMap<SocketAddr, SocketAddr>,
    used_ports: HashSet<u16>,
}

impl Nat {
    pub(crate) fn new(rebinding: Rebinding, seed: u64) -> Self {
        Self {
            rebinding,
            random: fastrand::Rng::with_seed(seed),
            next_change: None,
            changes: 0,
            outside_of: HashMap::new(),
            used_ports: HashSet::new(),
        }
    }

    /// The address at which the server sees `client`.
    pub(crate) fn outside(&mut self, client: SocketAddr, now: Instant) -> Option<SocketAddr> {
        self.expire(now);
        if let Some(outside) = self.outside_of.get(&client) {
            return Some(*outside);
        }
        if self.used_ports.len() >= MAX_MAPPINGS {
            return None;
        }
        let mut outside = client;
        while !self.used_ports.insert(outside.port()) {
            outside.set_port(self.random.u16(1024..));
        }
        if self.rebinding.changes_address && self.changes > 0 {
            outside.set_ip(neighbour(client.ip(), self.changes));
        }
        self.outside_of.insert(client, outside);
        Some(outside)
    }

    /// The client behind `outside`, while that mapping lasts.
    pub(crate) fn inside(&mut self, outside: SocketAddr, now: Instant) -> Option<SocketAddr> {
        self.expire(now);
        self.outside_of.iter().find(|(_, mapped)| **mapped == outside).map(|(client, _)| *client)
    }

    fn expire(&mut self, now: Instant) {
        let next_change = self.next_change.get_or_insert(now + self.rebinding.first);
        while *next_change <= now {
            *next_change += self.rebinding.interval.max(Duration::from_millis(1));
            self.changes += 1;
            self.outside_of.clear();
        }
    }
}

/// The address `steps` further on, going round among last bytes from 1 to 254.
fn neighbour(address: IpAddr, steps: u64) -> IpAddr {
    fn step<const N: usize>(mut bytes: [u8; N], steps: u64) -> [u8; N] {
        bytes[N - 1] = ((u64::from(bytes[N - 1]) + 253 + steps) % 254 + 1) as u8;
        bytes
    }
    match address {
        IpAddr::V4(address) => step(address.octets(), steps).into(),
        IpAddr::V6(address) => step(address.octets(), steps).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_mapping_changes_on_time_and_the_old_one_stops_working() {
        for changes_address in [false, true] {
            let rebinding = Rebinding { first: SECOND, interval: 5 * SECOND, changes_address };
            let (mut nat, start) = (Nat::new(rebinding, 0), Instant::now());
            let client = "192.0.2.254:5000".parse().unwrap();
            let [first, second, still_second, third] =
                [0, 1, 5, 6].map(|at| nat.outside(client, start + at * SECOND).unwrap());
            assert_eq!((first, second), (client, still_second));
            for (old, new) in [(first, second), (second, third)] {
                assert_ne!(old.port(), new.port());
                assert_eq!(old.ip() != new.ip(), changes_address);
            }
            let behind = [first, second, third].map(|to| nat.inside(to, start + 6 * SECOND));
            assert_eq!(behind, [None, None, Some(client)]);
        }
    }
}
