//! What an idle HTTP/3 connection costs `hqrt serve`.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use quic_hqrt::{Endpoint, Limits};

use crate::resident;
use crate::scheme::{HOST, HQRT, SMALL};
use crate::served::Served;

/// The first ones pay for the threads' buffers and the code's pages.
const WARM_UP: usize = 200;
const CONNECTIONS: usize = 5000;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run() -> anyhow::Result<()> {
    let server = Served::start(&["--limit=idle_timeout=10m", "--limit=unused_timeout=10m"])?;
    let endpoint = Endpoint::client(([127, 0, 0, 1], 0).into())?;
    let mut limits = Limits::default();
    limits.idle_timeout = Duration::from_secs(600);
    let connect = async |_| {
        let client = HQRT.client(&server.certificates, server.address)?.endpoint(endpoint.clone());
        let client = client.quic(|quic| quic.limits(limits.clone())).build()?;
        let response = client.get(format!("https://{HOST}/{SMALL}")).await?;
        let connection = response.connection().clone();
        response.bytes().await?;
        anyhow::Ok((client, connection))
    };

    let (mut open, mut resident) = (Vec::new(), Vec::new());
    for count in [WARM_UP, CONNECTIONS] {
        let connected = stream::iter(0..count).map(&connect).buffer_unordered(16);
        open.extend(connected.try_collect::<Vec<_>>().await?);
        tokio::time::sleep(Duration::from_secs(1)).await;
        resident.push(resident::now(&server.process_id())?);
    }
    let closed = open.iter().filter(|(_, connection)| connection.close_reason().is_some()).count();
    anyhow::ensure!(closed == 0, "{closed} connections did not stay open");
    let each = (resident[1] - resident[0]) / CONNECTIONS as f64 / 1e3;
    println!("\n{CONNECTIONS} idle HTTP/3 connections, after one request each: {each:.1} kB each");
    Ok(())
}
