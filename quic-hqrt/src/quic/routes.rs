//! Which connection a datagram belongs to.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;

use super::inbox::Inbox;
use crate::resumption::random;

/// Random, so that an ID can be neither guessed nor linked to another; 96 bits never collide.
pub(super) const ID_LEN: usize = 12;

/// For a client that asks for it. Only a few connections share its socket.
pub(super) const SHORT_ID_LEN: usize = 4;

/// A connection ID of ours.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Id {
    bytes: [u8; ID_LEN],
    len: u8,
}

impl Id {
    pub(super) fn random(len: usize) -> Self {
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
pub(super) type FirstId = (SocketAddr, Vec<u8>);

#[derive(Default)]
pub(super) struct Routes {
    pub(super) by_id: HashMap<Id, Arc<Inbox>>,
    /// A server has one connection for each key. A client's all have the empty ID.
    by_first_id: HashMap<FirstId, Vec<Arc<Inbox>>>,
}

impl Routes {
    pub(super) fn find(
        &self,
        destination: Destination<'_>,
        from: SocketAddr,
    ) -> Option<&Arc<Inbox>> {
        // A short header does not say how long its ID is.
        let ours = [ID_LEN, SHORT_ID_LEN]
            .into_iter()
            .filter(|len| destination.version.is_none() || *len == destination.id.len())
            .find_map(|len| self.by_id.get(&Id::first_of(destination.id, len)));
        let is_first_flight = destination.version.is_some() && !destination.id.is_empty();
        ours.or_else(|| {
            is_first_flight
                .then(|| self.by_first_id.get(&(from, destination.id.into()))?.first())?
        })
    }

    /// The connections that we made to `server`.
    pub(super) fn to_peer(&self, server: SocketAddr) -> impl Iterator<Item = &Arc<Inbox>> {
        self.by_first_id.get(&(server, Vec::new())).into_iter().flatten()
    }

    pub(super) fn add_first(&mut self, key: &FirstId, inbox: &Arc<Inbox>) {
        self.by_first_id.entry(key.clone()).or_default().push(inbox.clone());
    }

    pub(super) fn remove_first(&mut self, key: &FirstId, inbox: &Arc<Inbox>) {
        if let Some(inboxes) = self.by_first_id.get_mut(key) {
            inboxes.retain(|other| !Arc::ptr_eq(other, inbox));
            if inboxes.is_empty() {
                self.by_first_id.remove(key);
            }
        }
    }
}

/// The fields that are the same in every version of QUIC (RFC 8999).
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub(super) id: &'a [u8],
    /// Absent from a short header.
    pub(super) version: Option<u32>,
    pub(super) source_id: &'a [u8],
}

impl<'a> Destination<'a> {
    pub(super) fn of(datagram: &'a [u8]) -> Option<Self> {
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
