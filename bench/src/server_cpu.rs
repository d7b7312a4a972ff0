//! The server's CPU time for a whole return visit over HTTP/3: handshake, request, new ticket and close.

use link_emulator::{Network, Path};
use quic_hqrt::http3::Client;
use quic_hqrt::{Certificates, Endpoint};

use crate::scheme::{HOST, SCHEMES, SMALL, Scheme, serve_page, visit};
use crate::turns::{self, Turns};

pub(crate) fn run() -> anyhow::Result<()> {
    let certificates = Certificates::request([HOST]).issue()?;
    let pairs = SCHEMES.into_iter().map(|scheme| after_a_first_visit(scheme, &certificates));
    let pairs = pairs.collect::<anyhow::Result<Vec<_>>>()?;
    turns::compare("a return visit over HTTP/3", |index| {
        let (turns, client) = &pairs[index];
        let (visit, time) = turns.time(visit(client.clone(), SMALL))?;
        SCHEMES[index].check(&visit.handshake)?;
        Ok(time)
    })
}

fn after_a_first_visit(
    scheme: Scheme,
    certificates: &Certificates,
) -> anyhow::Result<(Turns, Client)> {
    let (network, turns) = (Network::new(Path::default()), Turns::new()?);
    let config = scheme.server(certificates)?;
    turns
        .server
        .block_on(async { Endpoint::server_on(config, network.server_socket()).map(serve_page) })?;
    let endpoint = turns.client.block_on(async { Endpoint::client_on(network.client_socket()) });
    let client = scheme.client(certificates, Network::SERVER)?.endpoint(endpoint).build()?;
    turns.time(visit(client.clone(), SMALL))?;
    Ok((turns, client))
}
