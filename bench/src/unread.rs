//! What one address's unread downloads cost `hqrt serve`, and its other clients.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use quic_hqrt::{ClientConfig, Limits, tcp};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::resident;
use crate::scheme::{HOST, HQRT, SMALL};
use crate::served::Served;

const CONNECTIONS: usize = 100;
const DOWNLOADS: usize = 100;
const WINDOW: u32 = 1000;
const FILE_SIZE: u64 = 100 << 20;
const DURATION: Duration = Duration::from_secs(20);

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run() -> anyhow::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    println!("\n{CONNECTIONS} connections with {DOWNLOADS} unread downloads each");
    println!(
        "| | Peak memory | Descriptors: most | at the end | Other visits | Failed | Slowest |"
    );
    for (is_proxied, is_http3) in [(false, true), (false, false), (true, true), (true, false)] {
        let origin = endless_origin()?;
        let flags = if is_proxied { &["--proxy", &origin][..] } else { &[] };
        let server = Served::start(flags)?;
        std::fs::File::create(server.folder.path().join("large"))?.set_len(FILE_SIZE)?;
        let hoard = join_all((0..CONNECTIONS).map(async |_| match is_http3 {
            true => hoard_over_http3(&server).await,
            false => hoard_over_http2(&server).await,
        }));
        let figures = tokio::select! {
            ended = hoard => anyhow::bail!("no connection was made: {:?}", ended[0]),
            figures = watch(&server) => figures?,
        };
        let (version, source) = (2 + u8::from(is_http3), if is_proxied { "proxy" } else { "file" });
        println!("| HTTP/{version}, {source} | {figures} |");
    }
    Ok(())
}

fn download() -> String {
    format!("https://{HOST}/large")
}

async fn hoard_over_http3(server: &Served) -> anyhow::Result<()> {
    let mut limits = Limits::default();
    limits.stream_window = WINDOW.into();
    let client = HQRT.client(&server.certificates, server.address)?;
    let client = client.quic(|quic| quic.limits(limits)).build()?;
    let _unread = join_all((0..DOWNLOADS).map(|_| client.get(download()))).await;
    std::future::pending().await
}

async fn hoard_over_http2(server: &Served) -> anyhow::Result<()> {
    let settings = ClientConfig::builder().trust(server.certificates.trust()?);
    let socket = TcpStream::connect(server.address).await?;
    let stream = tcp::Connector::new(settings, &["h2"])?.connect(HOST, socket).await?;
    let handshake =
        h2::client::Builder::new().initial_window_size(WINDOW).handshake::<_, &[u8]>(stream);
    let (mut sender, connection) = handshake.await?;
    let request = axum::http::Request::get(download()).body(())?;
    let _unread: Vec<_> =
        (0..DOWNLOADS).map(|_| sender.send_request(request.clone(), true)).collect();
    let _ = connection.await;
    std::future::pending().await
}

/// Makes first visits from the same address meanwhile, and gives the figures of a row.
async fn watch(server: &Served) -> anyhow::Result<String> {
    let (start, process) = (Instant::now(), server.process_id());
    let (mut descriptors, mut visits, mut failed, mut slowest) = (vec![], 0, 0, Duration::ZERO);
    while start.elapsed() < DURATION {
        let (client, begun) =
            (HQRT.client(&server.certificates, server.address)?.build()?, Instant::now());
        let is_served = crate::scheme::visit(client, SMALL).await.is_ok();
        (visits, failed, slowest) =
            (visits + 1, failed + u32::from(!is_served), slowest.max(begun.elapsed()));
        descriptors.push(std::fs::read_dir(format!("/proc/{process}/fd"))?.count());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let (most, last) = (descriptors.iter().max().unwrap_or(&0), descriptors.last().unwrap_or(&0));
    let peak = resident::peak(&process)? / 1e6;
    Ok(format!("{peak:.0} MB | {most} | {last} | {visits} | {failed} | {} ms", slowest.as_millis()))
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
            let is_large = request.starts_with(b"GET /large");
            let (length, sent) =
                if is_large { (FILE_SIZE, BODY.len()) } else { (SMALL as u64, SMALL) };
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
