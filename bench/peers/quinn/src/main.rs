//! Serves 1,000 bytes at `/`, 100 MB at `/big` and two pages from memory, on one thread, with hybrid 0-RTT.
//! It is tuned for the lowest CPU time, so that a comparison with it is fair.

use std::collections::HashMap;
use std::net::UdpSocket;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Endpoint, EndpointConfig, Incoming, ServerConfig, TokioRuntime};
use rustls::CipherSuite::TLS13_AES_128_GCM_SHA256;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::StoresServerSessions;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SMALL: usize = 1_000;
const BIG: usize = 100_000_000;
/// A body is this much memory sent again and again, so that it stays in the processor's cache.
const CHUNK: usize = 1_000_000;
const MAX_SESSIONS: usize = 1_000_000;

/// rustls takes early data only on stored sessions. Its own store searches a list for each one that
/// it removes, which would make quinn look slower with every connection.
#[derive(Debug, Default)]
struct Sessions(Mutex<HashMap<Vec<u8>, Vec<u8>>>);

impl StoresServerSessions for Sessions {
    fn put(&self, key: Vec<u8>, value: Vec<u8>) -> bool {
        self.0
            .lock()
            .is_ok_and(|mut all| all.len() < MAX_SESSIONS && all.insert(key, value).is_none())
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.lock().ok()?.get(key).cloned()
    }

    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.lock().ok()?.remove(key)
    }

    fn can_cache(&self) -> bool {
        true
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [address, certificate, key] => serve(address, config(certificate, key)?).await,
        [flag] if flag == "--version" => {
            println!("{}", ["quinn", "h3", "rustls", "aws-lc-rs"].map(version).join(", "));
            Ok(())
        }
        _ => bail!("usage: quinn-server ADDRESS CERT KEY"),
    }
}

fn version(name: &str) -> String {
    let entry = include_str!("../Cargo.lock").split_once(&format!("\"{name}\"\nversion = \""));
    format!("{name} {}", entry.and_then(|(_, rest)| rest.split('"').next()).unwrap_or_default())
}

fn config(certificate: &str, key: &str) -> Result<ServerConfig> {
    // The cheapest suite, and the one that the other servers choose.
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.cipher_suites.retain(|suite| suite.suite() == TLS13_AES_128_GCM_SHA256);
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect)?;
    let mut tls = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    tls.alpn_protocols = vec![b"h3".into()];
    tls.max_early_data_size = u32::MAX;
    tls.send_half_rtt_data = true;
    tls.send_tls13_tickets = 1;
    tls.session_storage = Arc::new(Sessions::default());
    Ok(ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?)))
}

async fn serve(address: &str, config: ServerConfig) -> Result<()> {
    let chunk = &*vec![b'x'; CHUNK].leak();
    let socket = UdpSocket::bind(address)?;
    socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20)?;
    socket2::SockRef::from(&socket).set_send_buffer_size(4 << 20)?;
    let endpoint =
        Endpoint::new(EndpointConfig::default(), Some(config), socket, Arc::new(TokioRuntime))?;
    // The client reports whatever fails.
    while let Some(incoming) = endpoint.accept().await {
        tokio::spawn(serve_connection(incoming, chunk));
    }
    Ok(())
}

async fn serve_connection(incoming: Incoming, chunk: &'static [u8]) -> Result<()> {
    let mut connecting = incoming.accept()?;
    // No stream may be opened until the whole ClientHello is read, and quinn never wakes one that waits.
    connecting.handshake_data().await?;
    let (connection, _) = connecting.into_0rtt().ok().context("a server can send early")?;
    let mut builder = h3::server::builder();
    let mut http = builder.send_grease(false).build(h3_quinn::Connection::new(connection)).await?;
    while let Some(request) = http.accept().await? {
        tokio::spawn(async move {
            let (request, mut stream) = request.resolve_request().await?;
            let (status, length) = match request.uri().path() {
                "/" => (StatusCode::OK, SMALL),
                "/big" => (StatusCode::OK, BIG),
                "/100000" => (StatusCode::OK, 100_000),
                "/1000000" => (StatusCode::OK, 1_000_000),
                _ => (StatusCode::NOT_FOUND, 0),
            };
            let head = Response::builder().status(status).header(CONTENT_LENGTH, length);
            stream.send_response(head.body(())?).await?;
            for sent in (0..length).step_by(CHUNK) {
                stream.send_data(Bytes::from_static(&chunk[..CHUNK.min(length - sent)])).await?;
            }
            stream.finish().await?;
            // Dropping a request before its end is read would cost a STOP_SENDING.
            stream.recv_data().await?;
            anyhow::Ok(())
        });
    }
    Ok(())
}
