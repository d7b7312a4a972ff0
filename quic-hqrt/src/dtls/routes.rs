//! Which associations get the datagrams from each address.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::sync::{Semaphore, mpsc};
use zeroize::Zeroizing;

use super::Association;
use super::hellos::HelloId;
use crate::sync::lock;
use crate::{ServerConfig, Socket};

/// What the router and the associations share.
pub(super) struct Shared {
    pub(super) socket: Arc<dyn Socket>,
    pub(super) config: ServerConfig,
    pub(super) accepted: mpsc::Sender<Association>,
    pub(super) cookie_secret: Zeroizing<[u8; 32]>,
    pub(super) pending_hellos: Arc<Semaphore>,
    pub(super) routes: Mutex<HashMap<SocketAddr, Vec<Route>>>,
}

pub(super) struct Route {
    pub(super) hello: HelloId,
    pub(super) inbox: mpsc::Sender<Inbound>,
}

pub(super) struct Inbound {
    pub(super) datagram: Bytes,
    /// Received bytes that count towards this association's amplification limit, and no other's.
    pub(super) credit: usize,
}

/// An association's route, which lasts until this is dropped.
pub(super) struct Registration {
    pub(super) shared: Arc<Shared>,
    pub(super) peer: SocketAddr,
    pub(super) hello: HelloId,
    /// It closes when a newer association has taken over the address.
    pub(super) inbox: mpsc::Receiver<Inbound>,
}

impl Registration {
    /// RFC 9147 §5.11: only a finished handshake may end the older associations of its address.
    pub(super) fn replace_older(&self) {
        if let Some(routes) = lock(&self.shared.routes).get_mut(&self.peer) {
            let ours = routes.iter().position(|route| route.hello == self.hello);
            routes.drain(..ours.unwrap_or(0));
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.inbox.close();
        let mut all = lock(&self.shared.routes);
        if let Some(routes) = all.get_mut(&self.peer) {
            routes.retain(|route| !route.inbox.is_closed());
            if routes.is_empty() {
                all.remove(&self.peer);
            }
        }
    }
}
