//! Serves the files in /www until SIGTERM.

use std::fs;
use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Response, StatusCode};
use quinn::{
    AsyncUdpSocket, Connection, Endpoint, Incoming, RecvStream, Runtime, SendStream, ServerConfig,
    TokioRuntime,
};
use tokio::signal::unix::{SignalKind, signal};

use crate::case::Case;
use crate::settings;
use crate::two_ports::TwoPorts;

const PORT: u16 = 443;
const PREFERRED_PORT: u16 = 4433;
const MAX_REQUEST: usize = 4096;

pub async fn run(case: Case) -> Result<()> {
    let mut config = settings::server(case)?;
    let mut socket = listen(PORT)?;
    if case == Case::PreferredAddress {
        announce_preferred_address(&mut config)?;
        socket = Arc::new(TwoPorts { first: socket, second: listen(PREFERRED_PORT)? });
    }
    let runtime = Arc::new(TokioRuntime);
    let endpoint =
        Endpoint::new_with_abstract_socket(settings::endpoint(), Some(config), socket, runtime)?;

    let mut terminate = signal(SignalKind::terminate())?;
    loop {
        let incoming = tokio::select! {
            incoming = endpoint.accept() => incoming.context("the socket failed")?,
            _ = terminate.recv() => return Ok(()),
        };
        if case == Case::Retry && !incoming.remote_address_validated() {
            incoming.retry()?;
        } else {
            spawn_logged(serve(case, incoming));
        }
    }
}

/// One socket for IPv6 and IPv4.
fn listen(port: u16) -> Result<Arc<dyn AsyncUdpSocket>> {
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port))
        .with_context(|| format!("cannot listen on port {port}"))?;
    Ok(TokioRuntime.wrap_udp_socket(socket)?)
}

fn announce_preferred_address(config: &mut ServerConfig) -> Result<()> {
    for name in ["server4", "server6"] {
        for address in (name, PREFERRED_PORT).to_socket_addrs().context(name)? {
            match address {
                SocketAddr::V4(address) => config.preferred_address_v4(Some(address)),
                SocketAddr::V6(address) => config.preferred_address_v6(Some(address)),
            };
        }
    }
    Ok(())
}

fn spawn_logged(task: impl Future<Output = Result<()>> + Send + 'static) {
    tokio::spawn(async move {
        if let Err(error) = task.await {
            eprintln!("{error:#}");
        }
    });
}

async fn serve(case: Case, incoming: Incoming) -> Result<()> {
    let connecting = incoming.accept()?;
    let connection = if case == Case::ZeroRtt {
        connecting.into_0rtt().ok().context("a server can always send early")?.0
    } else {
        connecting.await.context("the handshake failed")?
    };
    if case == Case::Http3 { serve_h3(connection).await } else { serve_hq(connection).await }
}

async fn serve_hq(connection: Connection) -> Result<()> {
    loop {
        let (response, request) = connection.accept_bi().await?;
        spawn_logged(answer_hq(request, response));
    }
}

async fn answer_hq(mut request: RecvStream, mut response: SendStream) -> Result<()> {
    let line = String::from_utf8(request.read_to_end(MAX_REQUEST).await?)?;
    match line.trim_end().strip_prefix("GET ").and_then(read_file) {
        Some(body) => {
            response.write_chunk(body).await?;
            response.finish()?;
        }
        None => response.reset(1u8.into())?,
    }
    Ok(())
}

async fn serve_h3(connection: Connection) -> Result<()> {
    let mut http = h3::server::Connection::new(h3_quinn::Connection::new(connection)).await?;
    while let Some(request) = http.accept().await? {
        spawn_logged(answer_h3(request));
    }
    Ok(())
}

async fn answer_h3(
    request: h3::server::RequestResolver<h3_quinn::Connection, Bytes>,
) -> Result<()> {
    let (request, mut stream) = request.resolve_request().await?;
    let body = read_file(request.uri().path());
    let status = if body.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    stream.send_response(Response::builder().status(status).body(())?).await?;
    if let Some(body) = body {
        stream.send_data(body).await?;
    }
    Ok(stream.finish().await?)
}

fn read_file(target: &str) -> Option<Bytes> {
    fs::read(Path::new("/www").join(Path::new(target).file_name()?)).ok().map(Bytes::from)
}
