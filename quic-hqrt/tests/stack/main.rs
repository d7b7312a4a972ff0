//! The whole stack, client against server. Most tests run on an emulated network in virtual time.

mod attacker;
mod certificates;
mod early_requests;
mod first_flight;
mod harness;
mod http;
mod http_guard;
mod packets;
mod quiche_mends;
mod replay;
mod sockets;
mod streams;
mod tickets;
mod transport;
