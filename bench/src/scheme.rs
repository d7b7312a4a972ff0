//! The three kinds of 0-RTT that are compared, and one connection under any of them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::ensure;
use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use quic_hqrt::http3::{self, Client, ClientBuilder};
use quic_hqrt::{
    Certificates, ClientConfig, EarlyData, Endpoint, Handshake, Origin, Policy, ServerConfig,
    TicketCache,
};

pub(crate) const HOST: &str = "bench.test";
pub(crate) const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const PAGE: &[u8] = &[b'x'; 10_000];

/// The size of a response, unless another is stated.
pub(crate) const SMALL: usize = 1000;
pub(crate) const BIG: usize = 100_000_000;
pub(crate) const PAGES: [usize; 2] = [100_000, 1_000_000];

#[derive(Clone, Copy)]
pub(crate) struct Scheme {
    pub(crate) name: &'static str,
    policy: Policy,
    groups: &'static str,
    origin: Origin,
}

pub(crate) const HQRT: Scheme =
    Scheme { name: "HQRT", policy: Policy::Require, groups: HYBRID_GROUPS, origin: Origin::Hqrt };

pub(crate) const HYBRID: Scheme =
    Scheme { name: "hybrid", policy: Policy::Off, groups: HYBRID_GROUPS, origin: Origin::Pq };

const HYBRID_GROUPS: &str = "X25519MLKEM768:X25519";

pub(crate) const CLASSICAL: Scheme =
    Scheme { name: "classical", policy: Policy::Off, groups: "X25519", origin: Origin::Classical };

pub(crate) const SCHEMES: [Scheme; 3] = [CLASSICAL, HYBRID, HQRT];

pub(crate) struct Fetched {
    pub(crate) handshake: Handshake,
    pub(crate) first_byte: Duration,
    pub(crate) last_byte: Duration,
    pub(crate) kem_operations: u32,
}

impl Scheme {
    pub(crate) fn server(&self, certificates: &Certificates) -> anyhow::Result<ServerConfig> {
        let config = ServerConfig::builder(certificates.identity()?).policy(self.policy);
        let config = config.classical_early_data(self.origin == Origin::Classical);
        Ok(config.groups(self.groups).build()?)
    }

    pub(crate) fn client(
        &self,
        certificates: &Certificates,
        server: SocketAddr,
    ) -> anyhow::Result<ClientBuilder> {
        let client = Client::builder().trust(certificates.trust()?).policy(self.policy);
        Ok(client.resolve(HOST, 443, [server]).quic(|quic| {
            quic.groups(self.groups).classical_early_data(self.origin == Origin::Classical)
        }))
    }

    /// A client of the message API that has no tickets yet.
    pub(crate) fn sender(&self, certificates: &Certificates) -> anyhow::Result<ClientConfig> {
        let config = ClientConfig::builder().trust(certificates.trust()?).policy(self.policy);
        let config = config.classical_early_data(self.origin == Origin::Classical);
        Ok(config.groups(self.groups).tickets(TicketCache::in_memory()).build()?)
    }

    /// Keeps a fallback from passing for the scheme.
    pub(crate) fn check(&self, handshake: &Handshake) -> anyhow::Result<()> {
        ensure!(
            handshake.early_data == EarlyData::Accepted
                && handshake.ticket_origin == Some(self.origin),
            "a resumed connection was not {} 0-RTT: {handshake}",
            self.name
        );
        Ok(())
    }
}

/// Where a response of `size` bytes is.
pub(crate) fn url(size: usize) -> String {
    match size {
        SMALL => format!("https://{HOST}/"),
        BIG => format!("https://{HOST}/big"),
        _ => format!("https://{HOST}/{size}"),
    }
}

/// Serves pages of up to 10 kB, early if need be, on the current runtime.
pub(crate) fn serve_page(endpoint: Endpoint) {
    let router = Router::new()
        .route("/", get(async || &PAGE[..SMALL]))
        .route("/{size}", get(async |Path(size): Path<usize>| &PAGE[..size.min(PAGE.len())]));
    tokio::spawn(http3::serve(endpoint, router).allow_early(|_| true).into_future());
}

/// Connects, fetches the page, keeps the new ticket and closes.
pub(crate) async fn fetch(client: Client, size: usize) -> anyhow::Result<Fetched> {
    let start = Instant::now();
    let response = client.get(url(size)).await?;
    let first_byte = start.elapsed();
    let (handshake, connection) = (response.handshake().clone(), response.connection().clone());
    let kem_operations = connection.stats().kem_operations;
    ensure!(response.bytes().await? == PAGE[..size], "the page came back changed");
    let last_byte = start.elapsed();
    client.close().await;
    Ok(Fetched { handshake, first_byte, last_byte, kem_operations })
}
