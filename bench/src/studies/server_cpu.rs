//! The server's CPU time for a whole resumed connection over HTTP/3: handshake, request, new ticket and close.

use link_emulator::{Network, Path};
use quic_hqrt::http3::Client;
use quic_hqrt::{Certificates, Endpoint};

use super::comparison;
use crate::lockstep::Lockstep;
use crate::scheme::{HOST, SCHEMES, SMALL, Scheme, fetch, serve_page};
use crate::size::Size;
use crate::table::Table;

pub(super) fn measure(size: Size) -> anyhow::Result<Table> {
    let certificates = Certificates::request([HOST]).issue()?;
    let pairs = SCHEMES.into_iter().map(|scheme| with_tickets(scheme, &certificates));
    let pairs = pairs.collect::<anyhow::Result<Vec<_>>>()?;
    let rows = comparison::compare(size, |index| {
        let (lockstep, client) = &pairs[index];
        let (fetched, time) = lockstep.time(fetch(client.clone(), SMALL))?;
        SCHEMES[index].check(&fetched.handshake)?;
        Ok(time)
    })?;
    let method = format!(
        "For a whole connection over HTTP/3: handshake, 1,000 bytes, new ticket and close. {}",
        comparison::method(size)
    );
    let mut table =
        Table::new("Server CPU", method, ["Scheme"].into_iter().chain(comparison::COLUMNS));
    SCHEMES.iter().zip(rows).for_each(|(scheme, cells)| table.add(scheme.name, cells));
    Ok(table)
}

fn with_tickets(scheme: Scheme, certificates: &Certificates) -> anyhow::Result<(Lockstep, Client)> {
    let (network, lockstep) = (Network::new(Path::default()), Lockstep::new()?);
    let config = scheme.server(certificates)?;
    lockstep
        .server
        .block_on(async { Endpoint::server_on(config, network.server_socket()).map(serve_page) })?;
    let endpoint = lockstep.client.block_on(async { Endpoint::client_on(network.client_socket()) });
    let client = scheme.client(certificates, Network::SERVER)?.endpoint(endpoint).build()?;
    lockstep.time(fetch(client.clone(), SMALL))?;
    Ok((lockstep, client))
}
