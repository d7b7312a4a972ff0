//! Peak memory of server and client together, while ever larger responses stream over loopback.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::ensure;
use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::get;
use bytes::Bytes;
use quic_hqrt::{Certificates, Endpoint, Limits, http3};

use crate::resident;
use crate::scheme::{HOST, HQRT};

const CHUNK: usize = 100_000;

/// The reader stops for this long at the start and halfway, so that only backpressure holds the
/// server back. At the start the whole window is open; later, between half and all of it is.
const STALL: Duration = Duration::from_millis(500);

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run() -> anyhow::Result<()> {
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

    println!("\nPeak resident memory of server and client, with a reader that stalls twice");
    println!("response MB  peak MB  × the first   MB/s");
    let mut first = None;
    for size in [100_000_000, 1_000_000_000, 4_000_000_000] {
        let start = Instant::now();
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
        let (peak, megabytes) = (resident::peak("self")? / 1e6, size as f64 / 1e6);
        let speed = megabytes / (start.elapsed() - 2 * STALL).as_secs_f64();
        let growth = peak / *first.get_or_insert(peak);
        println!("{megabytes:>11} {peak:>8.1} {growth:>12.2} {speed:>6.0}");
    }
    Ok(())
}
