//! Throughput and CPU with many clients: the server on one thread, and all clients on another.

use std::time::Duration;

use anyhow::ensure;
use quic_hqrt::Endpoint;
use quic_hqrt::http3::Client;
use tokio::runtime::Builder;

use super::table::{Table, beside};
use crate::cpu_clock::CpuClock;
use crate::lab::plan::Cell;
use crate::lab::scheme::{self, Scheme};
use crate::load::{Crowd, Tally, Until};
use crate::scheme::{ANY_PORT, HOST, SMALL, serve_page};

const CLIENTS: [usize; 7] = [100, 250, 500, 1000, 2500, 5000, 10_000];

/// Tables 8 and 16, of which the second is a projection, for `Scheme::IN_THE_PAPER`.
const PAPER_VISITS: [[u32; 7]; 4] = [
    [4180, 4020, 3860, 3540, 2960, 2380, 1680],
    [3940, 3790, 3620, 3310, 2770, 2230, 1570],
    [820, 790, 750, 680, 580, 480, 350],
    [485, 460, 440, 370, 290, 210, 130],
];

/// Table 9.
const PAPER_CPU: [[f64; 4]; 4] = [
    [5.2, 9.8, 14.1, 21.0],
    [5.6, 10.5, 15.2, 23.0],
    [18.4, 31.2, 44.8, 58.0],
    [24.8, 40.6, 55.3, 71.0],
];

fn crowd(scheme: Scheme, clients: usize) -> anyhow::Result<Tally> {
    let cell = Cell::plain(scheme, 0.0);
    let credentials = cell.signature.issue(0)?;
    let config = scheme::server(&cell, &credentials).build()?;
    let server = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let (address, clock) = server.block_on(server.spawn(async {
        let endpoint = Endpoint::server(config, ANY_PORT)?;
        let address = endpoint.local_address();
        serve_page(endpoint);
        anyhow::Ok((address, CpuClock::of_this_thread()?))
    }))??;
    let crowd = Crowd {
        resumed_share: if scheme.is_resumed() { 1.0 } else { 0.0 },
        server_clock: Some(clock),
        ..Crowd::new(
            Client::builder().quic(|_| scheme::client(&cell, &credentials)),
            format!("https://{HOST}/{SMALL}").parse()?,
            address,
            clients,
        )
    };
    let tally = crowd.run(Until::Time(Duration::from_secs(2)))?;
    ensure!(tally.visits() > 0, "no visit of {scheme} succeeded: {tally}");
    Ok(tally)
}

pub(super) fn measure() -> anyhow::Result<Vec<Table>> {
    let table = |title, note: &str| {
        let columns = ["Clients".into()].into_iter().chain(CLIENTS.map(|count| count.to_string()));
        Table::new(title, note, columns)
    };
    let mut visits = table(
        "Visits a second",
        "Each client starts a visit as its last one ends, over loopback. The server has one thread, and \
         the clients share another, which is the busier. The paper's Tables 8 and 16 are in brackets.",
    );
    let mut busy =
        table("The server's share of one core, %", "The paper's Table 9 is in brackets.");
    let mut cost =
        table("Server CPU for a visit, µs", "A million over this is what one core could serve.");
    let mut missed = table(
        "Visits that failed, or lost their early data",
        "A server with its default limits refuses some of a crowd, and takes no early data that is 10 s old.",
    );
    for (row, scheme) in Scheme::IN_THE_PAPER.into_iter().enumerate() {
        eprintln!("{scheme}, with 100 to 10,000 clients");
        let tallies = CLIENTS.map(|clients| crowd(scheme, clients));
        let tallies = tallies.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
        let each = || tallies.iter().enumerate();
        visits.add(
            scheme,
            each().map(|(at, tally)| {
                beside(tally.visits_per_second().round(), PAPER_VISITS[row].get(at))
            }),
        );
        busy.add(
            scheme,
            each().map(|(at, tally)| {
                beside((100.0 * tally.server_load()).round(), PAPER_CPU[row].get(at))
            }),
        );
        cost.add(
            scheme,
            each()
                .map(|(_, tally)| format!("{:.0}", tally.server_microseconds_for(tally.visits()))),
        );
        missed.add(
            scheme,
            each().map(|(_, tally)| {
                let late =
                    if scheme.is_resumed() { tally.visits() - tally.early_visits() } else { 0 };
                format!("{}, {late}", tally.failures())
            }),
        );
    }
    Ok(vec![visits, busy, cost, missed])
}
