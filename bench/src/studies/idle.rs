//! What an idle HTTP/3 connection costs `hqrt serve`.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use quic_hqrt::{Endpoint, Limits};

use crate::process;
use crate::scheme::{HQRT, SMALL, url};
use crate::servers::Site;
use crate::size::Size;
use crate::table::{Table, figure};

/// The first ones pay for the threads' buffers and the code's pages.
const WARM_UP: usize = 200;

#[tokio::main(flavor = "current_thread")]
pub(super) async fn measure(size: Size) -> anyhow::Result<Table> {
    let (site, connections) = (Site::new()?, size.pick(5000, 200));
    let server = site.serve(&["--limit=idle_timeout=10m", "--limit=unused_timeout=10m"])?;
    let endpoint = Endpoint::client(([127, 0, 0, 1], 0).into())?;
    let mut limits = Limits::default();
    limits.idle_timeout = Duration::from_secs(600);
    let connect = async |_| {
        let client = HQRT.client(&site.certificates, server.address)?.endpoint(endpoint.clone());
        let client = client.quic(|quic| quic.limits(limits.clone())).build()?;
        let response = client.get(url(SMALL)).await?;
        let connection = response.connection().clone();
        response.bytes().await?;
        anyhow::Ok((client, connection))
    };

    let (mut open, mut resident) = (Vec::new(), Vec::new());
    for count in [WARM_UP, connections] {
        let connected = stream::iter(0..count).map(&connect).buffer_unordered(16);
        open.extend(connected.try_collect::<Vec<_>>().await?);
        tokio::time::sleep(Duration::from_secs(1)).await;
        resident.push(process::resident(server.process_id())?);
    }
    let closed = open.iter().filter(|(_, connection)| connection.close_reason().is_some()).count();
    anyhow::ensure!(closed == 0, "{closed} connections did not stay open");
    let each = (resident[1] - resident[0]) / connections as f64 / 1e3;
    let method = format!(
        "The growth of hqrt serve over HTTP/3 connections that have each made one request, after {WARM_UP} to warm up."
    );
    let mut table = Table::new("Idle connections", method, ["Connections", "Memory for each, kB"]);
    table.add(connections, [figure(each, 1)]);
    Ok(table)
}
