//! A connection's routes on its sockets, and which socket a path sends from.

use std::net::SocketAddr;
use std::sync::Arc;

use quiche::Addresses;

use super::inbox::Inbox;
use super::router::BoundSocket;
use super::routes::{FirstId, ID_LEN, Id, SHORT_ID_LEN};
use crate::Socket;
use crate::sync::lock;

/// A connection's entries in its endpoints' routes, which last until this is dropped.
pub(crate) struct Registration {
    pub(crate) inbox: Arc<Inbox>,
    ids: Vec<Id>,
    id_len: usize,
    /// Never empty. There are more while a client migrates, and for a server's preferred addresses.
    bindings: Vec<Binding>,
}

struct Binding {
    bound: Arc<BoundSocket>,
    /// `None` on a further socket of an endpoint on which the connection is registered already.
    first_id: Option<FirstId>,
    is_counted: bool,
}

impl Registration {
    /// For a client, `first_id` is the server's address and no ID.
    pub(crate) fn new(bound: &Arc<BoundSocket>, first_id: FirstId) -> Self {
        let bindings = Vec::with_capacity(1);
        let mut registration =
            Self { inbox: Arc::default(), ids: Vec::new(), id_len: ID_LEN, bindings };
        registration.join(bound, first_id);
        registration
    }

    /// The socket on which the connection began, unless a client has left that.
    pub(crate) fn bound(&self) -> &Arc<BoundSocket> {
        &self.bindings[0].bound
    }

    /// Makes the connection reachable on an endpoint.
    pub(crate) fn join(&mut self, bound: &Arc<BoundSocket>, first_id: FirstId) {
        let is_it = |binding: &Binding| Arc::ptr_eq(&binding.bound, bound);
        if self
            .bindings
            .iter()
            .any(|binding| is_it(binding) && binding.first_id.as_ref() == Some(&first_id))
        {
            return;
        }
        let mut routes = lock(&bound.group.routes);
        routes.add_first(&first_id, &self.inbox);
        routes.by_id.extend(self.ids.iter().map(|id| (*id, self.inbox.clone())));
        drop(routes);
        bound.group.open_connections.send_modify(|open| *open += 1);
        self.bindings.push(Binding {
            bound: bound.clone(),
            first_id: Some(first_id),
            is_counted: true,
        });
    }

    /// Lets the connection send from another socket of its endpoint, and keeps that open.
    pub(crate) fn also_send_from(&mut self, bound: Arc<BoundSocket>) {
        self.bindings.push(Binding { bound, first_id: None, is_counted: false });
    }

    /// Leaves the sockets whose address is not in use.
    pub(crate) fn leave_unused(&mut self, is_used: impl Fn(SocketAddr) -> bool) {
        if self.bindings.len() == 1
            || !self.bindings.iter().any(|binding| is_used(binding.bound.local))
        {
            return;
        }
        let unused: Vec<_> =
            self.bindings.extract_if(.., |binding| !is_used(binding.bound.local)).collect();
        unused.into_iter().for_each(|binding| self.unbind(binding));
    }

    pub(crate) fn socket_for(&self, local: SocketAddr) -> &Arc<dyn Socket> {
        let sockets = || self.bindings.iter().map(|binding| &binding.bound);
        let is_wildcard = |bound: &&Arc<BoundSocket>| {
            bound.local.ip().is_unspecified() && bound.local.port() == local.port()
        };
        let bound =
            sockets().find(|bound| bound.local == local).or_else(|| sockets().find(is_wildcard));
        &bound.unwrap_or(self.bound()).socket
    }

    /// The peer's address, which a socket that dials hides from quiche.
    pub(crate) fn real_peer(&self, Addresses { local, peer }: Addresses) -> SocketAddr {
        self.socket_for(local).connected_peer().unwrap_or(peer)
    }

    pub(crate) fn use_short_ids(&mut self) {
        self.id_len = SHORT_ID_LEN;
    }

    pub(crate) fn add_id(&mut self) -> Id {
        let is_taken = |id: &Id| {
            self.bindings
                .iter()
                .any(|binding| lock(&binding.bound.group.routes).by_id.contains_key(id))
        };
        let mut id = Id::random(self.id_len);
        while self.id_len == SHORT_ID_LEN && is_taken(&id) {
            id = Id::random(self.id_len);
        }
        for binding in &self.bindings {
            lock(&binding.bound.group.routes).by_id.insert(id, self.inbox.clone());
        }
        self.ids.push(id);
        id
    }

    pub(crate) fn remove_id(&mut self, retired: &[u8]) {
        for id in self.ids.extract_if(.., |id| **id == *retired) {
            for binding in &self.bindings {
                lock(&binding.bound.group.routes).remove_id(&id);
            }
        }
    }

    /// The connection has closed, though its routes stay to absorb late packets.
    pub(crate) fn mark_closed(&mut self) {
        self.bindings.iter_mut().for_each(Binding::stop_counting);
    }

    fn unbind(&self, mut binding: Binding) {
        binding.stop_counting();
        let mut routes = lock(&binding.bound.group.routes);
        if let Some(first_id) = &binding.first_id {
            routes.remove_first(first_id, &self.inbox);
        }
        for id in &self.ids {
            routes.remove_id(id);
        }
    }
}

impl Binding {
    fn stop_counting(&mut self) {
        if std::mem::take(&mut self.is_counted) {
            self.bound.group.open_connections.send_modify(|open| *open -= 1);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        std::mem::take(&mut self.bindings).into_iter().for_each(|binding| self.unbind(binding));
        self.inbox.close();
    }
}
