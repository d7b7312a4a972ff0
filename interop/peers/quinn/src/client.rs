//! Downloads the requested files into /downloads.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes};
use http::{Request, StatusCode, Uri};
use quinn::{Connection, Endpoint, TokioRuntime};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::case::Case;
use crate::settings;
use crate::tickets::Tickets;

const TICKET_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

struct Client {
    case: Case,
    endpoint: Endpoint,
    host: String,
    server: SocketAddr,
}

pub async fn run(case: Case, requests: &str) -> Result<()> {
    let urls = requests.split_whitespace().map(str::parse).collect::<Result<Vec<Uri>, _>>()?;
    let Some(first) = urls.first() else { return Ok(()) };
    let tickets = Arc::new(Tickets::default());
    let client = Client::new(case, first, &tickets)?;

    match case {
        Case::MultiConnect => {
            for url in urls.chunks(1) {
                client.close(client.download(url).await?);
            }
        }
        Case::Resumption | Case::ZeroRtt => {
            let connection = client.download(&urls[..1]).await?;
            timeout(TICKET_TIMEOUT, tickets.arrival.notified()).await.context("no ticket came")?;
            client.close(connection);
            client.close(client.download(&urls[1..]).await?);
        }
        _ => client.close(client.download(&urls).await?),
    }
    // Lets the last CONNECTION_CLOSE leave. The files are complete whether or not it arrives.
    let _ = timeout(CLOSE_TIMEOUT, client.endpoint.wait_idle()).await;
    Ok(())
}

impl Client {
    fn new(case: Case, url: &Uri, tickets: &Arc<Tickets>) -> Result<Self> {
        let host = url.host().context("a URL has no host")?.trim_matches(['[', ']']).to_owned();
        let server = (host.as_str(), url.port_u16().unwrap_or(443))
            .to_socket_addrs()?
            .next()
            .with_context(|| format!("{host} has no address"))?;
        let any: IpAddr = match server {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = UdpSocket::bind((any, 0))?;
        let mut endpoint =
            Endpoint::new(settings::endpoint(), None, socket, Arc::new(TokioRuntime))?;
        let resumes = matches!(case, Case::Resumption | Case::ZeroRtt);
        let store = resumes.then(|| tickets.clone() as _);
        endpoint.set_default_client_config(settings::client(case, store)?);
        Ok(Self { case, endpoint, host, server })
    }

    /// Downloads `urls` at once on a new connection, which it leaves open.
    async fn download(&self, urls: &[Uri]) -> Result<Connection> {
        let connection = match self.endpoint.connect(self.server, &self.host)?.into_0rtt() {
            Ok((early, _)) => early,
            Err(connecting) => connecting.await.context("the handshake failed")?,
        };
        if self.case == Case::KeyUpdate {
            tokio::spawn(update_keys(connection.clone()));
        }

        let mut downloads = JoinSet::new();
        if self.case == Case::Http3 {
            let quic = h3_quinn::Connection::new(connection.clone());
            let (mut driver, requests) = h3::client::new(quic).await?;
            tokio::spawn(async move { driver.wait_idle().await });
            for url in urls {
                downloads.spawn(get_h3(requests.clone(), url.clone()));
            }
        } else {
            for url in urls {
                downloads.spawn(get_hq(connection.clone(), url.clone()));
            }
        }
        while let Some(download) = downloads.join_next().await {
            download??;
        }
        Ok(connection)
    }

    fn close(&self, connection: Connection) {
        connection.close(self.case.no_error(), b"");
    }
}

/// RFC 9001 allows an update once the handshake is confirmed, which quinn neither checks nor tells.
async fn update_keys(connection: Connection) {
    while connection.stats().frame_rx.handshake_done == 0 {
        sleep(Duration::from_millis(5)).await;
    }
    connection.force_key_update();
}

async fn get_hq(connection: Connection, url: Uri) -> Result<()> {
    let (mut request, mut response) = connection.open_bi().await?;
    request.write_all(format!("GET {}\r\n", url.path()).as_bytes()).await?;
    request.finish()?;
    save(&url, &response.read_to_end(usize::MAX).await?)
}

async fn get_h3(
    mut requests: h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>,
    url: Uri,
) -> Result<()> {
    let mut stream = requests.send_request(Request::get(&url).body(())?).await?;
    stream.finish().await?;
    let status = stream.recv_response().await?.status();
    ensure!(status == StatusCode::OK, "{url}: {status}");
    let mut body = Vec::new();
    while let Some(part) = stream.recv_data().await? {
        body.put(part);
    }
    save(&url, &body)
}

fn save(url: &Uri, body: &[u8]) -> Result<()> {
    let name = Path::new(url.path()).file_name().context("a URL names no file")?;
    fs::write(Path::new("/downloads").join(name), body).with_context(|| format!("saving {url}"))
}
