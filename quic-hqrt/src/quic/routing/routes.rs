//! Which connection a datagram belongs to.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;

use super::inbox::Inbox;
use crate::random::random;

/// Random, so that an ID can be neither guessed nor linked to another; 96 bits never collide.
pub(crate) const ID_LEN: usize = 12;

/// For a client that asks for it. Only a few connections share its socket.
pub(crate) const SHORT_ID_LEN: usize = 4;

/// A connection ID of ours.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Id {
    bytes: [u8; ID_LEN],
    len: u8,
}

impl Id {
    pub(crate) fn random(len: usize) -> Self {
        Self::first_of(&random::<ID_LEN>(), len)
    }

    fn first_of(source: &[u8], len: usize) -> Self {
        let (mut bytes, len) = ([0; ID_LEN], len.min(source.len()));
        bytes[..len].copy_from_slice(&source[..len]);
        Self { bytes, len: len as u8 }
    }
}

impl Deref for Id {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

/// The destination ID that a client made up. With its address, it cannot claim another's route.
pub(crate) type FirstId = (SocketAddr, Vec<u8>);

#[derive(Default)]
pub(crate) struct Routes {
    pub(super) by_id: foldhash::HashMap<Id, Arc<Inbox>>,
    /// A server has one connection for each key. A client's all have the empty ID.
    by_first_id: HashMap<FirstId, Vec<Arc<Inbox>>>,
}

impl Routes {
    /// The inbox, and the ID of ours that led to it, if one did.
    pub(super) fn find(
        &self,
        destination: Destination<'_>,
        from: SocketAddr,
    ) -> Option<(&Arc<Inbox>, Option<Id>)> {
        let ours = destination.ids().find_map(|id| Some((self.by_id.get(&id)?, Some(id))));
        let is_first_flight = destination.version.is_some() && !destination.id.is_empty();
        let first = || self.by_first_id.get(&(from, destination.id.into()))?.first();
        ours.or_else(|| Some((is_first_flight.then(first)??, None)))
    }

    pub(super) fn remove_id(&mut self, id: &Id) {
        self.by_id.remove(id).into_iter().for_each(|inbox| inbox.note_route_removed());
    }

    /// The connections that we made to `server`.
    pub(crate) fn to_peer(&self, server: SocketAddr) -> impl Iterator<Item = &Arc<Inbox>> {
        self.by_first_id.get(&(server, Vec::new())).into_iter().flatten()
    }

    pub(crate) fn add_first(&mut self, key: &FirstId, inbox: &Arc<Inbox>) {
        self.by_first_id.entry(key.clone()).or_default().push(inbox.clone());
    }

    pub(crate) fn remove_first(&mut self, key: &FirstId, inbox: &Arc<Inbox>) {
        if let Some(inboxes) = self.by_first_id.get_mut(key) {
            inboxes.retain(|other| !Arc::ptr_eq(other, inbox));
            if inboxes.is_empty() {
                self.by_first_id.remove(key);
            }
        }
    }
}

/// One router's copies of the routes that it has used, so that routers share no lock for a datagram.
#[derive(Default)]
pub(super) struct RouteCache(foldhash::HashMap<Id, (Arc<Inbox>, u32)>);

impl RouteCache {
    pub(super) fn find(&self, destination: Destination<'_>) -> Option<&Inbox> {
        let (inbox, version) = destination.ids().find_map(|id| self.0.get(&id))?;
        (inbox.routes_version() == *version).then_some(inbox)
    }

    /// Call with the routes locked. Stale copies are dropped before the table would grow.
    pub(super) fn insert(&mut self, id: Id, inbox: &Arc<Inbox>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, (inbox, version)| inbox.routes_version() == *version);
            // Or a full table would be swept at each insertion.
            self.0.reserve(self.0.len() / 2);
        }
        self.0.insert(id, (inbox.clone(), inbox.routes_version()));
    }
}

/// The fields that are the same in every version of QUIC (RFC 8999).
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub(crate) id: &'a [u8],
    /// Absent from a short header.
    pub(crate) version: Option<u32>,
    pub(crate) source_id: &'a [u8],
}

impl<'a> Destination<'a> {
    /// The IDs of ours that this may be. A short header does not say how long its ID is.
    fn ids(self) -> impl Iterator<Item = Id> {
        let fits = move |len: &usize| self.version.is_none() || *len == self.id.len();
        [ID_LEN, SHORT_ID_LEN].into_iter().filter(fits).map(|len| Id::first_of(self.id, len))
    }

    pub(crate) fn of(datagram: &'a [u8]) -> Option<Self> {
        let (first, rest) = datagram.split_first()?;
        if first & 0x80 == 0 {
            return Some(Self { id: rest.get(..ID_LEN)?, version: None, source_id: &[] });
        }
        let (version, rest) = rest.split_first_chunk()?;
        let (id, rest) = with_length(rest)?;
        Some(Self {
            id,
            version: Some(u32::from_be_bytes(*version)),
            source_id: with_length(rest)?.0,
        })
    }
}

fn with_length(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first()?;
    rest.split_at_checked(usize::from(*length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_forgets_removed_routes_and_stays_small() {
        let (mut routes, mut cache, inbox) =
            (Routes::default(), RouteCache::default(), Arc::default());
        for _ in 0..1000 {
            let id = Id::random(ID_LEN);
            let destination = Destination { id: &id, version: None, source_id: &[] };
            routes.by_id.insert(id, Arc::clone(&inbox));
            cache.insert(id, &inbox);
            assert!(cache.find(destination).is_some());
            routes.remove_id(&id);
            assert!(cache.find(destination).is_none());
        }
        assert!(cache.0.len() < 16);
    }
}
