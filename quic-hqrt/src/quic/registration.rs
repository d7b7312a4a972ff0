//! A connection's place on its sockets: its routes there, and which socket a path sends from.

use std::net::SocketAddr;
use std::sync::Arc;

use quiche::Addresses;

use super::Socket;
use super::endpoint::Hub;
use super::inbox::Inbox;
use super::routes::{FirstId, ID_LEN, Id, SHORT_ID_LEN};
use crate::sync::lock;

/// A connection's entries in its endpoints' routes, which last until this is dropped.
pub(super) struct Registration {
    pub(super) inbox: Arc<Inbox>,
    ids: Vec<Id>,
    id_len: usize,
    /// Never empty. There are more while a client moves, and for a server's preferred addresses.
    seats: Vec<Seat>,
}

struct Seat {
    hub: Arc<Hub>,
    /// `None` on a further socket of an endpoint on which the connection has a seat already.
    first_id: Option<FirstId>,
    is_counted: bool,
}

impl Registration {
    /// For a client, `first_id` is the server's address and no ID.
    pub(super) fn new(hub: &Arc<Hub>, first_id: FirstId) -> Self {
        let seats = Vec::with_capacity(1);
        let mut registration =
            Self { inbox: Arc::default(), ids: Vec::new(), id_len: ID_LEN, seats };
        registration.join(hub, first_id);
        registration
    }

    /// The socket on which the connection began, unless a client has left that.
    pub(super) fn hub(&self) -> &Arc<Hub> {
        &self.seats[0].hub
    }

    /// Makes the connection reachable on an endpoint.
    pub(super) fn join(&mut self, hub: &Arc<Hub>, first_id: FirstId) {
        let is_it = |seat: &Seat| Arc::ptr_eq(&seat.hub, hub);
        if self.seats.iter().any(|seat| is_it(seat) && seat.first_id.as_ref() == Some(&first_id)) {
            return;
        }
        let mut routes = lock(&hub.shared.routes);
        routes.add_first(&first_id, &self.inbox);
        routes.by_id.extend(self.ids.iter().map(|id| (*id, self.inbox.clone())));
        drop(routes);
        hub.shared.open_connections.send_modify(|open| *open += 1);
        self.seats.push(Seat { hub: hub.clone(), first_id: Some(first_id), is_counted: true });
    }

    /// Lets the connection send from another socket of its endpoint, and keeps that open.
    pub(super) fn also_send_from(&mut self, hub: Arc<Hub>) {
        self.seats.push(Seat { hub, first_id: None, is_counted: false });
    }

    /// Leaves the sockets whose address is not in use.
    pub(super) fn leave_unused(&mut self, is_used: impl Fn(SocketAddr) -> bool) {
        if self.seats.len() == 1 || !self.seats.iter().any(|seat| is_used(seat.hub.local)) {
            return;
        }
        let unused: Vec<_> = self.seats.extract_if(.., |seat| !is_used(seat.hub.local)).collect();
        unused.into_iter().for_each(|seat| self.vacate(seat));
    }

    pub(super) fn socket_for(&self, local: SocketAddr) -> &Arc<dyn Socket> {
        let hubs = || self.seats.iter().map(|seat| &seat.hub);
        let is_wildcard =
            |hub: &&Arc<Hub>| hub.local.ip().is_unspecified() && hub.local.port() == local.port();
        let hub = hubs().find(|hub| hub.local == local).or_else(|| hubs().find(is_wildcard));
        &hub.unwrap_or(self.hub()).socket
    }

    /// The peer's address, which a socket that dials hides from quiche.
    pub(super) fn real_peer(&self, Addresses { local, peer }: Addresses) -> SocketAddr {
        self.socket_for(local).connected_peer().unwrap_or(peer)
    }

    pub(super) fn use_short_ids(&mut self) {
        self.id_len = SHORT_ID_LEN;
    }

    pub(super) fn add_id(&mut self) -> Id {
        let is_taken = |id: &Id| {
            self.seats.iter().any(|seat| lock(&seat.hub.shared.routes).by_id.contains_key(id))
        };
        let mut id = Id::random(self.id_len);
        while self.id_len == SHORT_ID_LEN && is_taken(&id) {
            id = Id::random(self.id_len);
        }
        for seat in &self.seats {
            lock(&seat.hub.shared.routes).by_id.insert(id, self.inbox.clone());
        }
        self.ids.push(id);
        id
    }

    pub(super) fn remove_id(&mut self, retired: &[u8]) {
        for id in self.ids.extract_if(.., |id| **id == *retired) {
            for seat in &self.seats {
                lock(&seat.hub.shared.routes).by_id.remove(&id);
            }
        }
    }

    /// The connection has said its last, though its routes stay to absorb late packets.
    pub(super) fn mark_closed(&mut self) {
        self.seats.iter_mut().for_each(Seat::stop_counting);
    }

    fn vacate(&self, mut seat: Seat) {
        seat.stop_counting();
        let mut routes = lock(&seat.hub.shared.routes);
        if let Some(first_id) = &seat.first_id {
            routes.remove_first(first_id, &self.inbox);
        }
        for id in &self.ids {
            routes.by_id.remove(id);
        }
    }
}

impl Seat {
    fn stop_counting(&mut self) {
        if std::mem::take(&mut self.is_counted) {
            self.hub.shared.open_connections.send_modify(|open| *open -= 1);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        std::mem::take(&mut self.seats).into_iter().for_each(|seat| self.vacate(seat));
    }
}
