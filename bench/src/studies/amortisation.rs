//! What a client pays over a first connection and its resumptions, with the default budget of compact ClientHellos.

use quic_hqrt::TicketCache;

use crate::lab::cell::Cell;
use crate::lab::scheme::Scheme;
use crate::lab::trials::{self, Sample};
use crate::size::Size;
use crate::statistics::median;
use crate::table::{Table, figure};

const RESUMPTIONS: [usize; 5] = [1, 5, 10, 25, 50];
const RTT_MS: f64 = 50.0;

/// For each of `RESUMPTIONS`, the sums of the times to the first byte and of the bytes.
fn totals(
    scheme: Scheme,
    tickets: fn() -> TicketCache,
    clients: usize,
) -> anyhow::Result<[[f64; 2]; 5]> {
    let cell = Cell::plain(scheme, RTT_MS);
    let chains = trials::on_its_own_thread(|| trials::chains(&cell, tickets, 50, clients))?;
    let measures: [fn(&Sample) -> f64; 2] = [Sample::ttfb_ms, |sample| sample.bytes as f64];
    Ok(RESUMPTIONS.map(|resumptions| {
        let typical = |of: fn(&Sample) -> f64, index: usize| {
            median(chains.iter().map(|chain| of(&chain[index])))
        };
        measures.map(|of| (0..=resumptions).map(|index| typical(of, index)).sum())
    }))
}

pub(super) fn measure(size: Size) -> anyhow::Result<Table> {
    let clients = size.pick(21, 1);
    let method = format!(
        "The time to the first byte and the bytes, summed over a first connection and N more at {RTT_MS} ms in virtual time, \
         less those of classical 0-RTT. Each connection is the median of {clients} clients. The paper's figures are from its Table 12."
    );
    let columns = ["N".into()].into_iter().chain(RESUMPTIONS.map(|count| count.to_string()));
    let mut table = Table::new("Amortisation", method, columns);
    let classical = totals(Scheme::ClassicalFull, TicketCache::in_memory, clients)?;
    let mut add = |name: &str, scheme, tickets, paper: Option<[f64; 5]>| {
        let totals = totals(scheme, tickets, clients)?;
        let extra = |at: usize, measure: usize| totals[at][measure] - classical[at][measure];
        table.add(format!("{name}, kB"), (0..5).map(|at| figure(extra(at, 1) / 1e3, 1)));
        table.add(format!("{name}, ms"), (0..5).map(|at| figure(extra(at, 0), 1)));
        if let Some(paper) = paper {
            table.add(format!("{name} in the paper, ms"), paper.map(|ms| ms.to_string()));
        }
        anyhow::Ok(())
    };
    add("HQRT", Scheme::HqrtFull, TicketCache::in_memory, Some([1.3, 1.95, 2.6, 4.55, 7.8]))?;
    add("mlkem-0rtt", Scheme::MlkemEarly, TicketCache::in_memory, None)?;
    add(
        "pqc-full",
        Scheme::PqcFull,
        TicketCache::disabled,
        Some([77.4, 387.0, 774.0, 1935.0, 3870.0]),
    )?;
    Ok(table)
}
