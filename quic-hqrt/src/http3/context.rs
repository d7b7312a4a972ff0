//! What a service learns about a request besides its head and body.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::budget::Account;
use crate::{Connection, ConnectionError, Handshake};

/// How a request arrived.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RequestContext {
    /// What its connection negotiated.
    pub handshake: Arc<Handshake>,
    /// The client's address. For an early request it is not yet proved.
    pub remote_address: SocketAddr,
    /// Whether the service was called before the handshake finished.
    pub is_early: bool,
    /// What its connection holds of the server's [budget](crate::budget).
    pub account: Account,
    /// The connection of an early request.
    unconfirmed: Option<Connection>,
}

impl RequestContext {
    pub(crate) fn new(
        handshake: Arc<Handshake>,
        remote_address: SocketAddr,
        account: Account,
        unconfirmed: Option<Connection>,
    ) -> Self {
        Self { handshake, remote_address, is_early: unconfirmed.is_some(), account, unconfirmed }
    }

    /// Waits for the handshake, which a replay never finishes.
    pub async fn confirmed(&self) -> Result<(), ConnectionError> {
        match &self.unconfirmed {
            Some(connection) => connection.established().await.map(drop),
            None => Ok(()),
        }
    }
}
