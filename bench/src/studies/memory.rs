//! Peak memory of server and client together, while ever larger responses stream over loopback.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::ensure;
use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::get;
use bytes::Bytes;
use quic_hqrt::{Certificates, Endpoint, Limits, http3};

use crate::process;
use crate::scheme::{HOST, HQRT};
use crate::size::Size;
use crate::table::{Table, figure};

const CHUNK: usize = 100_000;

/// The reader stops for this long at the start and halfway, so that only backpressure holds the
/// server back. At the start the whole window is open; later, between half and all of it is.
const STALL: Duration = Duration::from_millis(500);

#[tokio::main(flavor = "current_thread")]
pub(super) async fn measure(size: Size) -> anyhow::Result<Table> {
    let certificates = Certificates::request([HOST]).issue()?;
    let endpoint = Endpoint::server(HQRT.server(&certificates)?, ([127, 0, 0, 1], 0).into())?;
    // The windows start at their largest, so that their growth is not taken for a leak.
    let mut limits = Limits::default();
    (limits.stream_window, limits.connection_window) = (16 << 20, 24 << 20);
    let client = HQRT.client(&certificates, endpoint.local_address())?;
    let client = client.quic(|quic| quic.limits(limits)).build()?;
    let respond = async |Path(size): Path<usize>| {
        let chunks = (0..size / CHUNK).map(|_| Ok::<_, Infallible>(Bytes::from(vec![1; CHUNK])));
        Body::from_stream(futures_util::stream::iter(chunks))
    };
    tokio::spawn(
        http3::serve(endpoint, Router::new().route("/{size}", get(respond))).into_future(),
    );

    let mut table = Table::new(
        "Streaming memory",
        "The peak of one process that is both server and client. The client's windows start at their maximum, and it stops \
         reading twice in each response, so the figure includes a full 16 MiB stream window.",
        ["Response, MB", "Peak memory, MB"],
    );
    for size in [100_000_000, 1_000_000_000, 4_000_000_000].into_iter().take(size.pick(3, 1)) {
        let mut response = client.get(format!("https://{HOST}/{size}")).await?;
        let mut received = 0;
        tokio::time::sleep(STALL).await;
        while let Some(piece) = response.chunk().await? {
            if (received..received + piece.len()).contains(&(size / 2)) {
                tokio::time::sleep(STALL).await;
            }
            received += piece.len();
        }
        ensure!(received == size, "{received} of {size} bytes arrived");
        table.add(size / 1_000_000, [figure(process::peak_resident(std::process::id())? / 1e6, 0)]);
    }
    Ok(table)
}
