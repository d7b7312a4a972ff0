//! The whole stack, client against server. Most tests run on an emulated network in virtual time.

mod address_tokens;
mod attacker;
mod certificates;
mod dtls;
mod dtls_attacker;
mod early_requests;
mod first_flight;
mod harness;
mod hosts;
mod http;
mod http_guard;
mod key_updates;
mod lossy_links;
mod messages;
mod packets;
mod qlog_events;
mod qlog_files;
mod quiche_mends;
mod replay;
mod return_visits;
mod slow_peers;
mod sockets;
mod streams;
mod tickets;
mod transport;
