//! Serves files/ from memory on one thread, with hybrid 0-RTT. It reads cert.pem and key.pem.

use std::collections::HashMap;
use std::net::UdpSocket;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Endpoint, EndpointConfig, Incoming, ServerConfig, TokioRuntime};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::StoresServerSessions;

type Files = &'static HashMap<String, Bytes>;

const MAX_SESSIONS: usize = 1_000_000;

/// rustls takes early data only on stored sessions. Its own store searches a list for each one that
/// it removes, which would make quinn look slower with every visit.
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
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", address] => serve(address).await,
        ["--version"] => {
            println!("{}", ["quinn", "h3", "rustls", "aws-lc-rs"].map(version).join(", "));
            Ok(())
        }
        _ => bail!("usage: quinn-server serve ADDR:PORT"),
    }
}

fn version(name: &str) -> String {
    let entry = include_str!("../Cargo.lock").split_once(&format!("\"{name}\"\nversion = \""));
    format!("{name} {}", entry.and_then(|(_, rest)| rest.split('"').next()).unwrap_or_default())
}

fn config() -> Result<ServerConfig> {
    let chain = CertificateDer::pem_file_iter("cert.pem").and_then(Iterator::collect)?;
    let mut tls = rustls::ServerConfig::builder_with_protocol_versions(&[&rustls::version::TLS13])
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file("key.pem")?)?;
    tls.alpn_protocols = vec![b"h3".into()];
    tls.max_early_data_size = u32::MAX;
    tls.session_storage = Arc::new(Sessions::default());
    Ok(ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?)))
}

async fn serve(address: &str) -> Result<()> {
    let mut files = HashMap::new();
    for entry in std::fs::read_dir("files")? {
        let entry = entry?;
        files.insert(
            format!("/{}", entry.file_name().display()),
            std::fs::read(entry.path())?.into(),
        );
    }
    let files: Files = Box::leak(Box::new(files));
    let socket = UdpSocket::bind(address)?;
    socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20)?;
    socket2::SockRef::from(&socket).set_send_buffer_size(4 << 20)?;
    let endpoint =
        Endpoint::new(EndpointConfig::default(), Some(config()?), socket, Arc::new(TokioRuntime))?;
    // The client reports whatever fails.
    while let Some(incoming) = endpoint.accept().await {
        tokio::spawn(serve_connection(incoming, files));
    }
    Ok(())
}

async fn serve_connection(incoming: Incoming, files: Files) -> Result<()> {
    let mut connecting = incoming.accept()?;
    // Until the whole hello is read no stream may be opened, and quinn never wakes one that waits.
    connecting.handshake_data().await?;
    let (connection, _) = connecting.into_0rtt().ok().context("a server can send early")?;
    let mut builder = h3::server::builder();
    let mut http = builder.send_grease(false).build(h3_quinn::Connection::new(connection)).await?;
    while let Some(request) = http.accept().await? {
        tokio::spawn(async move {
            let (request, mut stream) = request.resolve_request().await?;
            let body = files.get(request.uri().path()).cloned();
            let status = if body.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
            let body = body.unwrap_or_default();
            let head = Response::builder().status(status).header(CONTENT_LENGTH, body.len());
            stream.send_response(head.body(())?).await?;
            stream.send_data(body).await?;
            anyhow::Ok(stream.finish().await?)
        });
    }
    Ok(())
}
