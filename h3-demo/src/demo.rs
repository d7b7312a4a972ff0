//! `hqrt demo`: a first connection, a resumed one and a replay, over real sockets and a slow link.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::Router;
use axum::routing::get;
use link_emulator::{Captured, Direction, Path, Relay};
use quic_hqrt::http3::{self, Client};
use quic_hqrt::{Certificates, EarlyData, Endpoint, Handshake, Logs, ServerConfig};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;

use crate::terminal::{report, show_logs};

const ROUND_TRIP: Duration = Duration::from_millis(100);
const PAGE: &str = "Hello from HTTP/3.\n";

/// One column of the table.
struct Column {
    name: &'static str,
    handshake: Handshake,
    first_byte: Option<Duration>,
    first_flight: Vec<Captured>,
    kem_operations: Option<u32>,
    requests_run: usize,
    /// Ticket secrets that the server erased meanwhile.
    secrets_erased: u64,
}

struct Demo {
    client: Client,
    server: ServerConfig,
    secrets_erased: u64,
    relay: Relay,
    requests_run: Arc<AtomicUsize>,
    /// What the server negotiated with each connection.
    handshakes: mpsc::Receiver<Handshake>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run() -> anyhow::Result<()> {
    show_logs(false);
    report(format_args!(
        "Starting an HTTP/3 server on this machine, behind a link with a {ROUND_TRIP:?} round trip."
    ));
    let columns = tokio::time::timeout(Duration::from_secs(20), connect_three_times());
    let [first, second, replay] =
        columns.await.context("the demo stalled; does a firewall block UDP on loopback?")??;

    let mut out = std::io::stdout().lock();
    write_table(&mut out, &[&first, &second, &replay])?;
    ensure!(
        second.handshake.has_post_quantum_early_data(),
        "the resumed connection had no early data: {}",
        second.handshake
    );
    ensure!(
        replay.handshake.early_data == EarlyData::Refused && replay.requests_run == 0,
        "the replay was accepted"
    );
    ensure!(
        second.secrets_erased == 1 && replay.handshake.ticket_origin.is_none(),
        "the used ticket still opens"
    );
    writeln!(
        out,
        "\nThe second request went as early data, under a key that descends from ML-KEM."
    )?;
    writeln!(
        out,
        "A copy of that flight was then sent again. The replay was refused, and nothing ran twice."
    )?;
    writeln!(
        out,
        "The ticket's secret was erased at its use, so not even the server can read that flight now."
    )?;
    Ok(())
}

async fn connect_three_times() -> anyhow::Result<[Column; 3]> {
    let mut demo = Demo::new()?;
    let first = demo.connect("first connection").await?;
    let second = demo.connect("resumed").await?;
    let replay = demo.replay(&second.first_flight).await?;
    Ok([first, second, replay])
}

impl Demo {
    fn new() -> anyhow::Result<Self> {
        let certificates = Certificates::request(["localhost"]).issue()?;
        let (observed, handshakes) = mpsc::channel(8);
        let config = ServerConfig::builder(certificates.identity()?)
            .logs(Logs::from_env())
            .on_hello(move |handshake, _| drop(observed.try_send(handshake.clone())))
            .build()?;
        let endpoint = Endpoint::server(config.clone(), SocketAddr::from(([127, 0, 0, 1], 0)))?;
        let relay = Relay::start(endpoint.local_address(), Path::with_round_trip(ROUND_TRIP))
            .context("cannot start the link")?;

        let requests_run = Arc::new(AtomicUsize::new(0));
        let counter = requests_run.clone();
        let page = async move || {
            counter.fetch_add(1, Ordering::Relaxed);
            PAGE
        };
        let server =
            http3::serve(endpoint, Router::new().route("/", get(page))).allow_early(|_| true);
        tokio::spawn(server.into_future());

        let client = Client::builder().trust(certificates.trust()?).resolve(
            "localhost",
            443,
            [relay.address()],
        );
        let client = client.quic(|quic| quic.logs(Logs::from_env())).build()?;
        Ok(Self { client, server: config, secrets_erased: 0, relay, requests_run, handshakes })
    }

    async fn connect(&mut self, name: &'static str) -> anyhow::Result<Column> {
        self.relay.start_capture();
        let start = Instant::now();
        let response = self.client.get("https://localhost/").await?;
        let first_byte = start.elapsed();
        let connection = response.connection().clone();
        ensure!(response.text().await? == PAGE, "the page came back changed");
        self.client.close().await;
        // Lets the close reach the server, so that the next capture holds one connection only.
        tokio::time::sleep(ROUND_TRIP).await;
        self.column(name, Some(first_byte), Some(connection.stats().kem_operations)).await
    }

    /// Does what an eavesdropper could: sends the captured datagrams from another socket.
    async fn replay(&mut self, flight: &[Captured]) -> anyhow::Result<Column> {
        self.relay.start_capture();
        let attacker = UdpSocket::bind("127.0.0.1:0").await?;
        for datagram in flight {
            attacker.send_to(&datagram.payload, self.relay.address()).await?;
        }
        attacker.recv(&mut [0; 1500]).await?;
        self.column("its replay", None, None).await
    }

    async fn column(
        &mut self,
        name: &'static str,
        first_byte: Option<Duration>,
        kem_operations: Option<u32>,
    ) -> anyhow::Result<Column> {
        let captured = self.relay.captured().into_iter();
        let handshake = self.handshakes.recv().await.context("the server stopped")?;
        let erased = self.server.store_stats().context("the server has no store")?.taken;
        Ok(Column {
            name,
            handshake,
            secrets_erased: erased - std::mem::replace(&mut self.secrets_erased, erased),
            first_byte,
            first_flight: captured
                .take_while(|datagram| datagram.direction == Direction::ToServer)
                .collect(),
            kem_operations,
            requests_run: self.requests_run.swap(0, Ordering::Relaxed),
        })
    }
}

fn write_table(out: &mut impl Write, columns: &[&Column]) -> std::io::Result<()> {
    type Cell = fn(&Column) -> Option<String>;
    let rows: [(&str, Cell); 12] = [
        ("", |column| Some(column.name.into())),
        ("round trips", |column| {
            Some(format!("{:.1}", column.first_byte?.div_duration_f64(ROUND_TRIP)))
        }),
        ("time to first byte", |column| {
            Some(format!("{:.1} ms", column.first_byte?.as_secs_f64() * 1e3))
        }),
        ("datagrams in first flight", |column| Some(column.first_flight.len().to_string())),
        ("key exchange", |column| Some(column.handshake.group.into())),
        ("HQRT mode", |column| Some(column.handshake.hqrt?.to_string())),
        ("client's KEM operations", |column| Some(column.kem_operations?.to_string())),
        ("ticket origin", |column| Some(column.handshake.ticket_origin?.to_string())),
        ("server opens the ticket", |column| {
            let was_offered = column.handshake.early_data != EarlyData::NotOffered;
            let word = column.handshake.ticket_origin.map_or("no: secret gone", |_| "yes");
            was_offered.then(|| word.into())
        }),
        ("ticket secrets erased", |column| Some(column.secrets_erased.to_string())),
        ("early data", |column| {
            let Handshake { early_data, early_data_reason, .. } = &column.handshake;
            let reason = early_data_reason.filter(|_| *early_data == EarlyData::Refused);
            Some(reason.map_or(early_data.as_str().into(), |reason| format!("refused ({reason})")))
        }),
        ("requests run", |column| Some(column.requests_run.to_string())),
    ];
    writeln!(out)?;
    for (label, cell) in rows {
        let cells: String = columns
            .iter()
            .map(|column| format!("{:<18}", cell(column).unwrap_or("-".into())))
            .collect();
        writeln!(out, "{label:<28}{}", cells.trim_end())?;
    }
    Ok(())
}
