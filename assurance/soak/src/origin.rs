//! The application behind the proxy. It records every request that it runs in the ledger.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::attacker;
use crate::events::{UNSAFE_AND_EARLY, WRONG_RESPONSE};
use crate::ledger::Ledger;

/// Bytes that belong to one connection alone, so that a response meant for another shows.
pub(crate) fn page(connection: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(connection);
    let maximum = if random.u8(..100) == 0 { 100_000 } else { 2_000 };
    let mut page = vec![0; random.usize(16..maximum)];
    random.fill(&mut page);
    page
}

pub(crate) fn upload(connection: u64) -> Vec<u8> {
    let mut upload = page(!connection);
    upload.truncate(5_000);
    upload
}

pub(crate) async fn start(ledger: Arc<Ledger>, is_sabotaged: bool) -> anyhow::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            let ledger = ledger.clone();
            let service = service_fn(move |request| answer(request, ledger.clone(), is_sabotaged));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(address)
}

async fn answer(
    request: Request<Incoming>,
    ledger: Arc<Ledger>,
    is_sabotaged: bool,
) -> anyhow::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let connection: u64 = head.uri.path().trim_start_matches("/page/").parse()?;
    let is_early = head.headers.contains_key("early-data");
    let client = head.headers.get("x-forwarded-for");
    let is_copy = client.is_some_and(|client| *client == attacker::ADDRESS.to_string());
    let is_unsafe = !head.method.is_safe();
    ledger.update(connection, |entry| {
        entry.early_runs = entry.early_runs.saturating_add((is_early && !is_copy).into());
        entry.copy_runs = entry.copy_runs.saturating_add(is_copy.into());
        entry.unsafe_runs = entry.unsafe_runs.saturating_add(is_unsafe.into());
    });
    if is_unsafe && (is_early || is_copy) {
        ledger.record_failure(UNSAFE_AND_EARLY, format!("connection {connection}"));
    }
    // An upload that was cut off is an error here, and never looks whole.
    if is_unsafe && body.collect().await?.to_bytes() != upload(connection) {
        ledger.record_failure(
            WRONG_RESPONSE,
            format!("the origin got another upload for connection {connection}"),
        );
    }
    let is_mixed_up = is_sabotaged && connection.is_multiple_of(100);
    Ok(Response::new(page(connection + u64::from(is_mixed_up)).into()))
}
