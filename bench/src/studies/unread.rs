//! What one address's unread downloads cost `hqrt serve`, and its other clients.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use quic_hqrt::{ClientConfig, Limits, tcp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::process;
use crate::scheme::{BIG, HOST, HQRT, SMALL, fetch, url};
use crate::servers::{Server, Site};
use crate::size::Size;
use crate::table::{Table, figure};

const DOWNLOADS: usize = 100;
const WINDOW: u32 = 1000;

#[tokio::main(flavor = "current_thread")]
pub(super) async fn measure(size: Size) -> anyhow::Result<Table> {
    let (site, (connections, seconds)) = (Site::new()?, size.pick((100, 15), (3, 1)));
    let method = format!(
        "One address opens {connections} connections to hqrt serve, asks for {DOWNLOADS} large downloads on each, and reads \
         none for {seconds} s. Meanwhile the same address makes ordinary connections."
    );
    let columns = [
        "Downloads",
        "Peak memory, MB",
        "Peak descriptors",
        "Ordinary connections",
        "Failed",
        "Slowest, ms",
    ];
    let mut table = Table::new("Unread downloads", method, columns);
    for (is_proxied, is_http3) in [(false, true), (false, false), (true, true), (true, false)] {
        let origin = endless_origin()?;
        let flags = if is_proxied { &["--proxy", &origin][..] } else { &[] };
        let server = site.serve(flags)?;
        let downloads = join_all((0..connections).map(async |_| match is_http3 {
            true => leave_unread_over_http3(&site, &server).await,
            false => leave_unread_over_http2(&site, &server).await,
        }));
        let figures = tokio::select! {
            ended = downloads => anyhow::bail!("no connection was made: {:?}", ended[0]),
            figures = watch(&site, &server, Duration::from_secs(seconds)) => figures?,
        };
        let source = if is_proxied { "through the proxy" } else { "of a file" };
        table.add(format!("HTTP/{}, {source}", 2 + u8::from(is_http3)), figures);
    }
    Ok(table)
}

async fn leave_unread_over_http3(site: &Site, server: &Server) -> anyhow::Result<()> {
    let mut limits = Limits::default();
    limits.stream_window = WINDOW.into();
    let client = HQRT.client(&site.certificates, server.address)?;
    let client = client.quic(|quic| quic.limits(limits)).build()?;
    let _unread = join_all((0..DOWNLOADS).map(|_| client.get(url(BIG)))).await;
    std::future::pending().await
}

async fn leave_unread_over_http2(site: &Site, server: &Server) -> anyhow::Result<()> {
    let settings = ClientConfig::builder().trust(site.certificates.trust()?);
    let socket = TcpStream::connect(server.address).await?;
    let stream = tcp::Connector::new(settings, &["h2"])?.connect(HOST, socket).await?;
    let handshake =
        h2::client::Builder::new().initial_window_size(WINDOW).handshake::<_, &[u8]>(stream);
    let (mut sender, connection) = handshake.await?;
    let request = axum::http::Request::get(url(BIG)).body(())?;
    let _unread: Vec<_> =
        (0..DOWNLOADS).map(|_| sender.send_request(request.clone(), true)).collect();
    let _ = connection.await;
    std::future::pending().await
}

/// Makes first connections from the same address meanwhile, and gives the figures of a row.
async fn watch(site: &Site, server: &Server, duration: Duration) -> anyhow::Result<[String; 5]> {
    let (start, process) = (Instant::now(), server.process_id());
    let (mut descriptors, mut connections, mut failed, mut slowest) =
        (vec![], 0, 0, Duration::ZERO);
    while start.elapsed() < duration {
        let (client, begun) =
            (HQRT.client(&site.certificates, server.address)?.build()?, Instant::now());
        let is_served = fetch(client, SMALL).await.is_ok();
        (connections, failed, slowest) =
            (connections + 1, failed + u32::from(!is_served), slowest.max(begun.elapsed()));
        descriptors.push(std::fs::read_dir(format!("/proc/{process}/fd"))?.count());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok([
        figure(process::peak_resident(process)? / 1e6, 0),
        descriptors.iter().max().unwrap_or(&0).to_string(),
        connections.to_string(),
        failed.to_string(),
        slowest.as_millis().to_string(),
    ])
}

/// Has the small page, and the first 256 KiB of a large one. Gives its URL.
fn endless_origin() -> anyhow::Result<String> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(4096)?;
    let url = format!("http://{}", listener.local_addr()?);
    let answer = async |mut socket: TcpStream| {
        static BODY: [u8; 256 << 10] = [b'x'; 256 << 10];
        let mut request = [0; 1024];
        while socket.read(&mut request).await? > 0 {
            let is_large = request.starts_with(b"GET /big");
            let (length, sent) = if is_large { (BIG, BODY.len()) } else { (SMALL, SMALL) };
            socket
                .write_all(
                    format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n").as_bytes(),
                )
                .await?;
            socket.write_all(&BODY[..sent]).await?;
        }
        std::io::Result::Ok(())
    };
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(answer(socket));
        }
    });
    Ok(url)
}
