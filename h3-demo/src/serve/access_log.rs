//! The access log: one JSON object a line, written by a thread so that a slow disk delays no request.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use quic_hqrt::Handshake;
use serde::Serialize;

use super::metrics;
use crate::terminal::is_unprintable;

/// About 30,000 lines. Beyond this, lines are dropped and counted.
const MAX_UNWRITTEN: usize = 16 << 20;

/// Lines gather for this long, so that a busy server makes few system calls.
const GATHER: Duration = Duration::from_millis(2);

/// How long a server that is stopping waits for the disk.
const FLUSH_TIME: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub(super) struct Line<'a> {
    pub(super) time: String,
    pub(super) event: &'static str,
    pub(super) client_ip: IpAddr,
    pub(super) client_port: u16,
    pub(super) host: Option<&'a str>,
    pub(super) protocol: Option<&'static str>,
    pub(super) method: Option<&'a str>,
    pub(super) path: Option<&'a str>,
    pub(super) status: Option<u16>,
    pub(super) bytes: u64,
    pub(super) duration: f64,
    #[serde(flatten)]
    pub(super) handshake: &'a Handshake,
    pub(super) early: bool,
    pub(super) client_certificate: Option<&'a str>,
    pub(super) user_agent: Option<String>,
    pub(super) referer: Option<String>,
    pub(super) error: Option<&'a str>,
}

impl<'a> Line<'a> {
    /// A line about a replayed hello, which never becomes a request.
    pub(super) fn about(handshake: &'a Handshake, client: SocketAddr) -> Self {
        let certificate = handshake.client_certificate.as_deref();
        Self {
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            event: "replay",
            client_ip: client.ip().to_canonical(),
            client_port: client.port(),
            host: handshake.server_name.as_deref(),
            protocol: None,
            method: None,
            path: None,
            status: None,
            bytes: 0,
            duration: 0.0,
            handshake,
            early: false,
            client_certificate: certificate
                .map(|certificate| certificate.common_name.as_deref().unwrap_or_default()),
            user_agent: None,
            referer: None,
            error: None,
        }
    }

    /// JSON lets through characters that a terminal would act on, so those are escaped as well.
    fn to_json(&self) -> String {
        let json = serde_json::to_string(self).unwrap_or_default();
        if !json.contains(is_unprintable) {
            return json;
        }
        let escape = |c| if is_unprintable(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
        json.chars().map(escape).collect()
    }
}

pub(super) type Sink = Box<dyn Write + Send>;

/// Clones share the log.
#[derive(Clone)]
pub(super) struct AccessLog(Arc<(Mutex<Queue>, Condvar)>);

#[derive(Default)]
struct Queue {
    is_on: bool,
    unwritten: Vec<u8>,
    next_sink: Option<Sink>,
    is_writing: bool,
}

pub(super) fn open(path: &Path) -> anyhow::Result<Sink> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdout()));
    }
    // It holds addresses, which are personal data.
    let file = OpenOptions::new().append(true).create(true).mode(0o640).open(path);
    Ok(Box::new(file.with_context(|| format!("cannot write {}", path.display()))?))
}

impl AccessLog {
    /// It is off until it is given a sink.
    pub(super) fn start() -> io::Result<Self> {
        let log = Self(Arc::default());
        let writer = log.clone();
        std::thread::Builder::new().name("access-log".into()).spawn(move || writer.drain())?;
        Ok(log)
    }

    pub(super) fn switch_to(&self, sink: Option<Sink>) {
        let mut queue = self.queue();
        queue.is_on = sink.is_some();
        queue.next_sink = Some(sink.unwrap_or_else(|| Box::new(io::sink())));
        self.0.1.notify_all();
    }

    pub(super) fn write<'a>(&self, line: impl FnOnce() -> Line<'a>) {
        if !self.queue().is_on {
            return;
        }
        let json = line().to_json();
        let mut queue = self.queue();
        if queue.unwritten.len() >= MAX_UNWRITTEN {
            return metrics::count_lost_log_lines(1);
        }
        queue.unwritten.extend(json.as_bytes());
        queue.unwritten.push(b'\n');
        if !queue.is_writing {
            self.0.1.notify_all();
        }
    }

    pub(super) fn flush(&self) {
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.unwritten.is_empty();
        drop(self.0.1.wait_timeout_while(self.queue(), FLUSH_TIME, is_busy));
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn drain(&self) {
        let (mut sink, mut has_failed): (Sink, _) = (Box::new(io::sink()), false);
        loop {
            let mut queue = self.queue();
            queue.is_writing = false;
            self.0.1.notify_all();
            let is_idle =
                |queue: &mut Queue| queue.unwritten.is_empty() && queue.next_sink.is_none();
            queue = self.0.1.wait_while(queue, is_idle).unwrap_or_else(PoisonError::into_inner);
            let lines = std::mem::take(&mut queue.unwritten);
            sink = queue.next_sink.take().unwrap_or(sink);
            queue.is_writing = true;
            drop(queue);

            // A failed write may have left half a line, which must not spoil the next.
            let separator = &b"\n"[..usize::from(has_failed && !lines.is_empty())];
            let written = [separator, &lines].iter().try_for_each(|bytes| sink.write_all(bytes));
            match written.and_then(|()| sink.flush()) {
                Ok(()) => has_failed &= lines.is_empty(),
                Err(error) => {
                    if !std::mem::replace(&mut has_failed, true) {
                        tracing::warn!(
                            "cannot write the access log: {error}; lines are being lost"
                        );
                    }
                    metrics::count_lost_log_lines(lines.split(|byte| *byte == b'\n').count() - 1);
                }
            }
            std::thread::sleep(GATHER);
        }
    }
}
