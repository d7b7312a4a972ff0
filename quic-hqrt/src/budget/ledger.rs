//! Who holds how much of one resource, ranked by address.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv6Addr};

/// An IPv4 address, or an IPv6 /64, since one subscriber has all of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Source(IpAddr);

impl From<IpAddr> for Source {
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }
}

/// An amount and an ID. IDs rise with time, so of equal amounts the oldest ranks highest.
type Rank = (u64, Reverse<u64>);

pub(crate) struct Ledger<T> {
    total: u64,
    amounts: HashMap<u64, u64>,
    entries: BTreeMap<(Source, Rank), T>,
    sources: HashMap<Source, Rank>,
    ranking: BTreeSet<(Rank, Source)>,
}

/// The largest entry of the address that holds the most.
pub(crate) struct Largest<'a, T> {
    pub(crate) source: Source,
    pub(crate) id: u64,
    pub(crate) value: &'a T,
}

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        let (total, amounts, entries, sources, ranking) = Default::default();
        Self { total, amounts, entries, sources, ranking }
    }
}

impl<T> Ledger<T> {
    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    pub(crate) fn held_by(&self, source: Source) -> u64 {
        self.sources.get(&source).map_or(0, |(amount, _)| *amount)
    }

    pub(crate) fn source_count(&self) -> usize {
        self.sources.len()
    }

    pub(crate) fn add(&mut self, source: Source, id: u64, amount: u64, value: T) {
        let (before, value) = self.remove(source, id).unwrap_or((0, value));
        self.insert(source, id, before + amount, value);
    }

    /// Does nothing if the entry has been removed.
    pub(crate) fn subtract(&mut self, source: Source, id: u64, amount: u64) {
        if let Some((before, value)) = self.remove(source, id) {
            self.insert(source, id, before.saturating_sub(amount), value);
        }
    }

    pub(crate) fn remove(&mut self, source: Source, id: u64) -> Option<(u64, T)> {
        let amount = self.amounts.remove(&id)?;
        self.total -= amount;
        self.rank(source, id, self.held_by(source) - amount);
        Some((amount, self.entries.remove(&(source, (amount, Reverse(id))))?))
    }

    fn insert(&mut self, source: Source, id: u64, amount: u64, value: T) {
        if amount > 0 {
            self.total += amount;
            self.amounts.insert(id, amount);
            self.entries.insert((source, (amount, Reverse(id))), value);
            self.rank(source, id, self.held_by(source) + amount);
        }
    }

    fn rank(&mut self, source: Source, id: u64, amount: u64) {
        let before = self.sources.remove(&source);
        before.inspect(|rank| _ = self.ranking.remove(&(*rank, source)));
        if amount > 0 {
            let rank = (amount, before.map_or(Reverse(id), |(_, first)| first));
            self.sources.insert(source, rank);
            self.ranking.insert((rank, source));
        }
    }

    pub(crate) fn largest(&self) -> Option<Largest<'_, T>> {
        let (_, source) = *self.ranking.last()?;
        let ((_, (_, Reverse(id))), value) =
            self.entries.range(..=(source, (u64::MAX, Reverse(0)))).next_back()?;
        Some(Largest { source, id: *id, value })
    }

    /// Whether another address holds so much that it must make room for `amount` more of `source`'s.
    /// The margin keeps two busy addresses from closing each other's connections in turn.
    pub(crate) fn may_evict_for(&self, source: Source, amount: u64) -> bool {
        self.ranking
            .last()
            .is_some_and(|((largest, _), _)| *largest >= 2 * (self.held_by(source) + amount))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(address: &str) -> Source {
        address.parse::<IpAddr>().unwrap().into()
    }

    #[test]
    fn a_subscriber_is_one_source() {
        assert_eq!(source("2001:db8::1"), source("2001:db8::ffff:0:0:2"));
        assert_ne!(source("2001:db8::1"), source("2001:db8:0:1::1"));
        assert_eq!(source("::ffff:192.0.2.1"), source("192.0.2.1"));
        assert_ne!(source("::ffff:192.0.2.1"), source("::ffff:192.0.2.2"));
    }

    #[test]
    fn the_largest_entry_is_that_of_the_largest_address() {
        let (many, one) = (source("192.0.2.1"), source("192.0.2.2"));
        let mut ledger = Ledger::default();
        for (source, id, amount) in [(one, 0, 9), (many, 1, 2), (many, 2, 4), (many, 3, 4)] {
            ledger.add(source, id, amount, ());
        }
        assert_eq!((ledger.total(), ledger.largest().unwrap().id), (19, 2));
        ledger.subtract(many, 2, 3);
        assert_eq!((ledger.held_by(many), ledger.largest().unwrap().id), (7, 0));
        for (source, id) in [(one, 0), (many, 1), (many, 2), (many, 3)] {
            ledger.subtract(source, id, 9);
        }
        assert!(
            ledger.largest().is_none() && ledger.entries.is_empty() && ledger.sources.is_empty()
        );
    }
}
