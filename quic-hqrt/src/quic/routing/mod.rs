//! How a datagram gets from a socket to its connection.

mod inbox;
mod preferred;
mod registration;
mod router;
mod routes;

pub(super) use preferred::{PreferredAddresses, preferred_address_to_follow};
pub(super) use registration::Registration;
pub(super) use router::{BoundSocket, Listener, SocketGroup};
pub(super) use routes::{Destination, FirstId, ID_LEN};
