//! What a connection holds on the heap, found by dropping many and seeing what comes free.

use futures_util::future::try_join_all;
use link_emulator::{Network, Path};
use quic_hqrt::http3::Client;
use quic_hqrt::{Endpoint, TicketCache};

use super::table::Table;
use crate::lab::plan::Cell;
use crate::lab::scheme::{self, Scheme};
use crate::scheme::{HOST, SMALL, serve_page};
use crate::turns::Turns;

const CLIENTS: usize = 500;

/// Bytes that malloc has handed out, to Rust and to libssl alike.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "std does not show the heap")]
fn in_use() -> anyhow::Result<f64> {
    // SAFETY: it takes no argument.
    let heap = unsafe { libc::mallinfo2() };
    Ok((heap.uordblks + heap.hblkhd) as f64)
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn in_use() -> anyhow::Result<f64> {
    anyhow::bail!("the heap study needs glibc")
}

fn freed_by_dropping<T>(value: T) -> anyhow::Result<f64> {
    let before = in_use()?;
    drop(value);
    Ok((before - in_use()?) / CLIENTS as f64)
}

/// The client's connection, the server's and the stored tickets, each for one client.
fn hold(scheme: Scheme, is_answered: bool) -> anyhow::Result<[f64; 3]> {
    let cell = Cell::plain(scheme, 0.0);
    let credentials = cell.signature.issue(0)?;
    let (network, turns) = (Network::new(Path::default()), Turns::new()?);
    let config = scheme::server(&cell, &credentials).build()?;
    let serve = || Endpoint::server_on(config.clone(), network.server_socket()).map(serve_page);
    if is_answered {
        turns.server.block_on(async { serve() })?;
    }
    let endpoint = turns.client.block_on(async { Endpoint::client_on(network.client_socket()) });
    let caches: Vec<_> = (0..CLIENTS).map(|_| TicketCache::in_memory()).collect();
    let clients = caches.iter().map(|cache| {
        let client = Client::builder().quic(|_| scheme::client(&cell, &credentials));
        let client = client.tickets(cache.clone()).endpoint(endpoint.clone());
        client.resolve(HOST, 443, [Network::SERVER]).build()
    });
    let clients = clients.collect::<Result<Vec<_>, _>>()?;

    let before = in_use()?;
    let visits = clients.clone().into_iter().map(|client| async move {
        let response = client.get(format!("https://{HOST}/{SMALL}")).await?;
        response.connection().wait_for_tickets().await;
        anyhow::Ok(response.bytes().await.map(drop)?)
    });
    if is_answered {
        visits.into_iter().try_for_each(|visit| turns.time(visit).map(drop))?;
    } else {
        turns.client.spawn(try_join_all(visits));
    }
    turns.time(async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        Ok(())
    })?;
    let both = (in_use()? - before) / CLIENTS as f64;
    let server = freed_by_dropping(turns.server)?;
    drop((turns.client, clients, endpoint));
    let tickets = freed_by_dropping(caches)?;
    Ok([both - server - tickets, server, tickets])
}

pub(super) fn measure() -> anyhow::Result<Table> {
    let note = format!(
        "Bytes of heap for each of {CLIENTS} first visits over HTTP/3. The paper's Table 4 counts keys and \
         tickets only, and has HQRT add 4,736 at the peak and 1,152 for each stored ticket."
    );
    let columns =
        ["Scheme", "Client, hello sent", "Client, idle", "Server, idle", "Two stored tickets"];
    let mut table = Table::new("Memory", note, columns);
    for (name, scheme) in [
        ("classical-full", Scheme::ClassicalFull),
        ("X25519MLKEM768", Scheme::MlkemEarly),
        ("hqrt-full", Scheme::HqrtFull),
        ("pqc-full", Scheme::PqcFull),
        ("hybrid-full", Scheme::HybridFull),
    ] {
        let sizes = [hold(scheme, false)?[0]].into_iter().chain(hold(scheme, true)?);
        table.add(name, sizes.map(|bytes| format!("{bytes:.0}")));
    }
    Ok(table)
}
