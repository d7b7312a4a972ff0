//! A line of the HTTP server's access log.

use std::net::{IpAddr, SocketAddr};

use quic_hqrt::Handshake;
use serde::Serialize;

use crate::access_log;

#[derive(Serialize)]
pub(super) struct Line<'a> {
    pub(super) time: String,
    pub(super) event: &'static str,
    pub(super) client_ip: IpAddr,
    pub(super) client_port: u16,
    pub(super) host: Option<&'a str>,
    pub(super) protocol: Option<&'static str>,
    pub(super) method: Option<&'a str>,
    pub(super) path: Option<&'a str>,
    pub(super) status: Option<u16>,
    pub(super) bytes: u64,
    pub(super) duration: f64,
    #[serde(flatten)]
    pub(super) handshake: &'a Handshake,
    pub(super) early: bool,
    pub(super) client_certificate: Option<&'a str>,
    pub(super) user_agent: Option<String>,
    pub(super) referer: Option<String>,
    pub(super) error: Option<&'a str>,
}

impl<'a> Line<'a> {
    /// A line about a replayed ClientHello, which never becomes a request.
    pub(super) fn about(handshake: &'a Handshake, client: SocketAddr) -> Self {
        Self {
            time: access_log::now(),
            event: "replay",
            client_ip: client.ip().to_canonical(),
            client_port: client.port(),
            host: handshake.server_name.as_deref(),
            protocol: None,
            method: None,
            path: None,
            status: None,
            bytes: 0,
            duration: 0.0,
            handshake,
            early: false,
            client_certificate: access_log::client_name(handshake),
            user_agent: None,
            referer: None,
            error: None,
        }
    }
}
