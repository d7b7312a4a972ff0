//! One client, and its lines in the access log.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use quic_hqrt::Handshake;
use quic_hqrt::budget::Account;
use serde::Serialize;

use super::forward::Forward;
use super::service::Service;
use crate::access_log;

/// It does not keep the connection open.
#[derive(Clone)]
pub(super) struct Peer {
    pub(super) service: Arc<Service>,
    pub(super) handshake: Arc<Handshake>,
    pub(super) address: SocketAddr,
    pub(super) account: Account,
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    event: &'static str,
    client_ip: IpAddr,
    client_port: u16,
    transport: &'static str,
    bytes: usize,
    early: bool,
    #[serde(flatten)]
    handshake: &'a Handshake,
    client_certificate: Option<&'a str>,
    error: Option<&'a str>,
}

impl Peer {
    pub(super) async fn connect(&self, service: SocketAddr) -> io::Result<Forward> {
        let claims =
            || Some([self.account.claim(&self.service.ports)?, self.account.descriptor()?]);
        let claims =
            claims().ok_or_else(|| io::Error::other("the server has no socket to spare"))?;
        let max_payload = self.service.options.link.max_payload.into();
        Forward::connect(service, max_payload, claims).await.inspect_err(|error| {
            tracing::warn!("cannot open a socket to {service}: {error}");
        })
    }

    pub(super) fn log_message(&self, bytes: usize, early: bool, error: Option<&str>) {
        self.service.log.write(|| Line { bytes, early, error, ..self.line("message") });
    }

    pub(super) fn log_failed_reply(&self, bytes: usize, error: &str) {
        tracing::debug!("{}: {error}", self.address);
        self.service.log.write(|| Line { bytes, error: Some(error), ..self.line("reply") });
    }

    pub(super) fn log_replay(&self) {
        self.service.log.write(|| self.line("replay"));
    }

    fn line(&self, event: &'static str) -> Line<'_> {
        Line {
            time: access_log::now(),
            event,
            client_ip: self.address.ip().to_canonical(),
            client_port: self.address.port(),
            transport: self.service.options.link.transport.as_str(),
            bytes: 0,
            early: false,
            handshake: &self.handshake,
            client_certificate: access_log::client_name(&self.handshake),
            error: None,
        }
    }
}
