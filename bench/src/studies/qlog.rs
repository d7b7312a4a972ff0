//! The analyser's time against a bare JSON parse, and its memory, on logs of real connections.

use std::convert::Infallible;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::Path as Segment;
use axum::routing::get;
use bytes::Bytes;
use quic_hqrt::{Certificates, ClientConfig, Endpoint, Logs, ServerConfig, http3};
use tempfile::TempDir;

use crate::process;
use crate::scheme::{HOST, SMALL};
use crate::servers::Program;
use crate::size::Size;
use crate::table::{Table, figure};

pub(super) fn measure(size: Size) -> anyhow::Result<Table> {
    let mut table = Table::new(
        "qlog analysis",
        "One run each, on logs of real connections over loopback. The ratio is against reading each record of the same \
         files into a serde_json value. Memory is the peak of hqrt qlog explain --json.",
        ["Input", "Size, MB", "Analysis, s", "Against a JSON parse", "Peak memory, MB"],
    );
    // A server's log has nearly half the size of what it sent.
    for megabytes in size.pick([250, 2500], [1, 10]) {
        let directory = record(1, megabytes * 1_000_000, false)?;
        table.add(
            format!("The log of a {megabytes} MB download"),
            analyse(&files(directory.path())?[0], 1)?,
        );
    }
    let [few, many] = size.pick([1000, 10_000], [5, 50]);
    for connections in [few, many] {
        let directory = record(connections, SMALL, true)?;
        table.add(format!("{} logs", 2 * connections), analyse(directory.path(), connections)?);
        if connections == many {
            table.add("Those as one file", analyse(join(directory.path())?.path(), connections)?);
        }
    }
    Ok(table)
}

/// The server's logs of connections over loopback, and the client's too if `is_paired`.
#[tokio::main(flavor = "current_thread")]
async fn record(connections: usize, size: usize, is_paired: bool) -> anyhow::Result<TempDir> {
    let (directory, certificates) = (TempDir::new()?, Certificates::request([HOST]).issue()?);
    let logs = |is_on: bool| {
        let mut logs = Logs::default();
        logs.qlog_dir = is_on.then(|| directory.path().into());
        logs
    };
    let config = ServerConfig::builder(certificates.identity()?).logs(logs(true)).build()?;
    let endpoint = Endpoint::server(config, ([127, 0, 0, 1], 0).into())?;
    let address = endpoint.local_address();
    let respond = async |Segment(size): Segment<usize>| {
        let chunk = Bytes::from(vec![1; size.min(100_000)]);
        let chunks =
            std::iter::repeat_n(chunk.clone(), size / chunk.len()).map(Ok::<_, Infallible>);
        Body::from_stream(futures_util::stream::iter(chunks))
    };
    tokio::spawn(
        http3::serve(endpoint, Router::new().route("/{size}", get(respond))).into_future(),
    );
    for _ in 0..connections {
        let config = ClientConfig::builder().trust(certificates.trust()?).logs(logs(is_paired));
        let client =
            http3::Client::builder().quic(|_| config).resolve(HOST, 443, [address]).build()?;
        let mut response = client.get(format!("https://{HOST}/{size}")).await?;
        while response.chunk().await?.is_some() {}
        client.close().await;
    }
    // The server closes its logs when it has heard the last close.
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(directory)
}

fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    match path.is_dir() {
        true => path.read_dir()?.map(|entry| Ok(entry?.path())).collect(),
        false => Ok(vec![path.into()]),
    }
}

/// In the directory's own order, so that most logs wait long for their other side.
fn join(directory: &Path) -> anyhow::Result<tempfile::NamedTempFile> {
    let mut joined = tempfile::NamedTempFile::new()?;
    for path in files(directory)? {
        std::io::copy(&mut File::open(path)?, &mut joined)?;
    }
    Ok(joined)
}

fn parse(path: &Path) -> anyhow::Result<()> {
    let mut record = Vec::new();
    for path in files(path)? {
        let mut file = BufReader::with_capacity(32 << 10, File::open(path)?);
        while file.read_until(b'\n', &mut record)? > 0 {
            std::hint::black_box(serde_json::from_slice::<serde_json::Value>(&record[1..])?);
            record.clear();
        }
    }
    Ok(())
}

fn analyse(path: &Path, connections: usize) -> anyhow::Result<[String; 4]> {
    // First, so that both timed passes find the files in the page cache.
    let peak = peak_memory(path)? / 1e6;
    let start = Instant::now();
    parse(path)?;
    let (parsing, start) = (start.elapsed().as_secs_f64(), Instant::now());
    let analysis = qlog_analysis::analyse([path]);
    let seconds = start.elapsed().as_secs_f64();
    let whole = analysis.connections.iter().filter(|one| one.ttlb_ms.is_some()).count();
    ensure!(whole == connections, "{whole} of {connections} connections were explained");
    let sizes = files(path)?.into_iter().map(|path| Ok(path.metadata()?.len()));
    let megabytes = sizes.sum::<std::io::Result<u64>>()? as f64 / 1e6;
    Ok([figure(megabytes, 0), figure(seconds, 2), figure(seconds / parsing, 2), figure(peak, 0)])
}

/// Of `hqrt qlog explain --json`, which is looked at every millisecond.
fn peak_memory(path: &Path) -> anyhow::Result<f64> {
    let program = Program::Hqrt.path()?;
    let mut process = Command::new(&program)
        .args(["qlog", "explain", "--json"])
        .arg(path)
        .stdout(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let mut peak = 0.0;
    while process.try_wait()?.is_none() {
        std::thread::sleep(Duration::from_millis(1));
        peak = process::peak_resident(process.id()).unwrap_or(peak);
    }
    ensure!(process.wait()?.success(), "hqrt qlog explain failed");
    Ok(peak)
}
