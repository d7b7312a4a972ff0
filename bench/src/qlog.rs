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

use crate::resident;
use crate::scheme::{HOST, SMALL};
use crate::statistics::median;

const ROUNDS: usize = 3;
/// A response of this many bytes gives the server a log of about 10 MB.
const DOWNLOAD: usize = 30_000_000;
const VISITS: usize = 300;

pub(crate) fn run() -> anyhow::Result<()> {
    println!("\nqlog analysis; each input is ten times the one before");
    println!(
        "input                      MB  parse s  analysis s  × the parse  × the last  peak MB"
    );
    let mut last = None;
    for size in [DOWNLOAD, 10 * DOWNLOAD, 100 * DOWNLOAD] {
        let folder = record(1, size, false)?;
        let name = format!("a {} MB download", size / 1_000_000);
        last = Some(measure(&name, &files(folder.path())?[0], 1, last)?);
    }
    let mut last = None;
    for visits in [VISITS, 10 * VISITS, 100 * VISITS] {
        let folder = record(visits, SMALL, true)?;
        last = Some(measure(&format!("{} logs", 2 * visits), folder.path(), visits, last)?);
        if visits == 100 * VISITS {
            measure("those as one file", join(folder.path())?.path(), visits, None)?;
        }
    }
    Ok(())
}

/// The server's logs of visits over loopback, and the client's too if `is_paired`.
#[tokio::main(flavor = "current_thread")]
async fn record(visits: usize, size: usize, is_paired: bool) -> anyhow::Result<TempDir> {
    let (folder, certificates) = (TempDir::new()?, Certificates::request([HOST]).issue()?);
    let logs = |is_on: bool| {
        let mut logs = Logs::default();
        logs.qlog_dir = is_on.then(|| folder.path().into());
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
    for _ in 0..visits {
        let config = ClientConfig::builder().trust(certificates.trust()?).logs(logs(is_paired));
        let client =
            http3::Client::builder().quic(|_| config).resolve(HOST, 443, [address]).build()?;
        let mut response = client.get(format!("https://{HOST}/{size}")).await?;
        while response.chunk().await?.is_some() {}
        client.close().await;
    }
    // The server closes its logs when it has heard the last close.
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(folder)
}

fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    match path.is_dir() {
        true => path.read_dir()?.map(|entry| Ok(entry?.path())).collect(),
        false => Ok(vec![path.into()]),
    }
}

/// In the folder's own order, so that most logs wait long for their other side.
fn join(folder: &Path) -> anyhow::Result<tempfile::NamedTempFile> {
    let mut joined = tempfile::NamedTempFile::new()?;
    for path in files(folder)? {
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

/// Prints a row. Gives the megabytes and the seconds of analysis, for the next row to compare with.
fn measure(
    name: &str,
    path: &Path,
    connections: usize,
    last: Option<(f64, f64)>,
) -> anyhow::Result<(f64, f64)> {
    let (mut parses, mut analyses) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let start = Instant::now();
        parse(path)?;
        parses.push(start.elapsed().as_secs_f64());
        let start = Instant::now();
        let analysis = qlog_analysis::analyse([path]);
        analyses.push(start.elapsed().as_secs_f64());
        let whole = analysis.connections.iter().filter(|one| one.ttlb_ms.is_some()).count();
        ensure!(whole == connections, "{whole} of {connections} connections were explained");
    }
    let sizes = files(path)?.into_iter().map(|path| Ok(path.metadata()?.len()));
    let megabytes = sizes.sum::<std::io::Result<u64>>()? as f64 / 1e6;
    let (parse, analysis, peak) = (median(parses), median(analyses), peak_memory(path)? / 1e6);
    // Real logs do not grow by exactly ten, so the growth is scaled to that.
    let growth = last.map_or("-".into(), |(size, time)| {
        format!("{:.1}", 10.0 * (analysis / time) / (megabytes / size))
    });
    let ratio = analysis / parse;
    println!(
        "{name:<22}{megabytes:>7.0}{parse:>9.2}{analysis:>12.2}{ratio:>13.2}{growth:>12}{peak:>9.0}"
    );
    Ok((megabytes, analysis))
}

/// Of `hqrt qlog explain --json`, which is looked at every millisecond.
fn peak_memory(path: &Path) -> anyhow::Result<f64> {
    let program = std::env::current_exe()?.with_file_name("hqrt");
    let mut process = Command::new(&program)
        .args(["qlog", "explain", "--json"])
        .arg(path)
        .stdout(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {}; `make bench` builds it", program.display()))?;
    let mut peak = 0.0;
    while process.try_wait()?.is_none() {
        std::thread::sleep(Duration::from_millis(1));
        peak = resident::peak(&process.id().to_string()).unwrap_or(peak);
    }
    ensure!(process.wait()?.success(), "hqrt qlog explain failed");
    Ok(peak)
}
