//! Reads logs, pairs them, and explains each connection as soon as it is whole.

use std::io;
use std::path::Path;

use serde::Serialize;

use crate::connection::Connection;
use crate::explain::{Timeline, explain};
use crate::pairing::Pool;
use crate::problem::{Problem, Problems, Severity};
use crate::read::read_paths;
use crate::report::Drawing;
use crate::summary::Summary;
use crate::trace::Trace;
use crate::trace::collector::Collector;
use crate::{limits, report, table};

/// Everything that some logs show. It serialises to what `hqrt qlog explain --json` prints.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Analysis {
    /// The version of the JSON format.
    pub version: u32,
    /// In the order in which they were read.
    pub connections: Vec<Connection>,
    /// All of them together.
    pub summary: Summary,
    /// What was wrong with the input.
    pub problems: Vec<Problem>,
    /// The slowest connections, the slowest first.
    #[serde(skip)]
    drawings: Vec<Drawing>,
}

#[derive(Default)]
struct Results {
    pool: Pool,
    connections: Vec<Connection>,
    orders: Vec<usize>,
    drawings: Vec<Drawing>,
    failure: Option<io::Error>,
}

/// Analyses files, and every file under folders. A bad one becomes a [`Problem`].
pub fn analyse(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Analysis {
    let (mut results, mut problems) = (Results::default(), Problems::default());
    read_paths(paths, &mut Collector::new(|trace| results.add(trace)), &mut problems);
    while let Some(trace) = results.pool.take_any() {
        match trace {
            Ok(trace) => results.explain(trace, None),
            Err(error) => results.failure = Some(error),
        }
    }
    if let Some(error) = results.failure {
        let message = format!("logs could not wait here for their other side: {error}");
        problems.add(&std::env::temp_dir(), Severity::Error, message);
    }
    let (mut connections, mut orders) = (results.connections, results.orders);
    sort_by_order(&mut connections, &mut orders);
    Analysis {
        version: 1,
        summary: Summary::of(&connections),
        connections,
        problems: problems.into_list(),
        drawings: results.drawings,
    }
}

/// In place, since the connections may be most of the memory in use.
fn sort_by_order(connections: &mut [Connection], orders: &mut [usize]) {
    let mut sorted = orders.to_vec();
    sorted.sort_unstable();
    orders.iter_mut().for_each(|order| *order = sorted.partition_point(|other| other < order));
    for index in 0..orders.len() {
        while orders[index] != index {
            let place = orders[index];
            connections.swap(index, place);
            orders.swap(index, place);
        }
    }
}

impl Results {
    fn add(&mut self, trace: Trace) {
        match self.pool.take_peer(&trace) {
            Ok(Some(peer)) => return self.explain(trace, Some(peer)),
            Ok(None) => (),
            Err(error) => self.failure = Some(error),
        }
        if let Some((trace, error)) = self.pool.keep(trace) {
            self.failure = error.or(self.failure.take());
            self.explain(trace, None);
        }
    }

    fn explain(&mut self, trace: Trace, peer: Option<Trace>) {
        self.orders.push(peer.as_ref().unwrap_or(&trace).origin.order);
        let timeline = Timeline::new(trace, peer);
        let connection = explain(&timeline);
        // One that never got its byte comes last, so that many such do not crowd out the rest.
        let slowness = |connection: &Connection| connection.ttfb_ms.unwrap_or(-1.0);
        let place = self
            .drawings
            .partition_point(|drawn| slowness(&drawn.connection) >= slowness(&connection));
        if place < limits::DRAWN_CONNECTIONS {
            self.drawings.insert(place, Drawing::new(&timeline, connection.clone()));
            self.drawings.truncate(limits::DRAWN_CONNECTIONS);
        }
        self.connections.push(connection);
    }
}

impl Analysis {
    /// Writes one row for each connection, with a column for each cause.
    pub fn write_csv(&self, out: impl io::Write) -> io::Result<()> {
        table::connections(&self.connections, out)
    }

    /// Writes one HTML page that needs no network and runs no script.
    pub fn write_report(&self, mut out: impl io::Write) -> io::Result<()> {
        let page = report::page(&self.connections, &self.summary, &self.problems, &self.drawings);
        out.write_all(page.as_bytes())
    }
}
