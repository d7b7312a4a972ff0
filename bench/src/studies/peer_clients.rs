//! What `hqrt serve` gets done with 10,000 clients, against 100.
//!
//! A client costs about as much CPU as the server. If the clients were the bottleneck, their late
//! acknowledgements would be what is measured. So they get every core, and the server what is left.

use std::time::Duration;

use crate::cpu_clock::CpuClock;
use crate::load::{Generator, Tally, Until};
use crate::scheme::{HQRT, SMALL, url};
use crate::servers::Site;
use crate::size::Size;
use crate::statistics::{median, quantile};
use crate::table::{Table, figure, interval};

/// The clients, the warm-up and the time that is counted.
struct Load(usize, Duration, Duration);

/// An overloaded server may refuse a connection, or find its early data stale. More fails the study.
const MAX_MISSED: f64 = 0.01;

/// A row's name, its figure and its decimals.
type Measure = (&'static str, fn(&Tally) -> f64, usize);

const MEASURES: [Measure; 5] = [
    (
        "Connections for each second of server CPU",
        |tally| tally.connections_per_second() / tally.server_load(),
        0,
    ),
    ("Connections a second", Tally::connections_per_second, 0),
    ("The server's share of a core, %", |tally| 100.0 * tally.server_load(), 0),
    (
        "Packets that a client sends until its response",
        |tally| tally.packets_sent as f64 / tally.connections() as f64,
        1,
    ),
    ("Failed or not 0-RTT, %", |tally| 100.0 * tally.missed_share(), 2),
];

fn run(site: &Site, &Load(clients, warm_up, counted): &Load) -> anyhow::Result<Tally> {
    let server = site.serve_at_lowest_priority()?;
    let client = HQRT.client(&site.certificates, server.address)?;
    let generator = Generator {
        threads: std::thread::available_parallelism()?.get(),
        server_clock: Some(CpuClock::of_process(server.process_id())?),
        warm_up,
        ..Generator::new(client, url(SMALL).parse()?, server.address, clients)
    };
    let tally = generator.run(Until::Time(counted))?;
    eprintln!("{clients} clients: {tally}");
    tally.require_early(MAX_MISSED)?;
    Ok(tally)
}

pub(super) fn measure(size: Size) -> anyhow::Result<Table> {
    let (site, rounds, ms) = (Site::new()?, size.pick(3, 1), Duration::from_millis);
    let few = Load(100, ms(500), ms(size.pick(2000, 500)));
    let many = size.pick(Load(10_000, ms(4000), ms(6000)), Load(500, ms(500), ms(1000)));
    let mut tallies = Vec::new();
    for _ in 0..rounds {
        tallies.push([run(&site, &few)?, run(&site, &many)?]);
    }

    let method = format!(
        "Each client has its own socket, and starts an HQRT 0-RTT connection to hqrt serve as its last one ends. The \
         clients share the cores with the server, which has the lowest priority so that it is the bottleneck; the \
         first row is therefore what one core would serve. Medians of {rounds} rounds, each counted for {} s and {} s \
         after a warm-up, with the median and range of the rounds' ratios.",
        few.2.as_secs_f64(),
        many.2.as_secs_f64(),
    );
    let [few, many] = [few.0, many.0].map(|clients| format!("{clients} clients"));
    let mut table = Table::new("Many clients", method, ["Measure", &few, &many, "Ratio", "Range"]);
    for (name, of, decimals) in MEASURES {
        let [few, many] = [0, 1].map(|load| median(tallies.iter().map(|round| of(&round[load]))));
        let ratios = tallies.iter().map(|[few, many]| of(many) / of(few));
        let ratios = ratios.filter(|ratio| ratio.is_finite());
        let [low, middle, high] = [0.0, 0.5, 1.0].map(|share| quantile(ratios.clone(), share));
        let cells = [figure(few, decimals), figure(many, decimals), figure(middle, 2)];
        table.add(name, cells.into_iter().chain([interval(low, high, 2)]));
    }
    Ok(table)
}
