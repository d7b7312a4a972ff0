//! The access log: one JSON object a line, written by a thread so that a slow disk delays no request.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use quic_hqrt::Handshake;
use rustix::fs::{OFlags, fcntl_setfl};
use serde::Serialize;

use crate::terminal::printable_json;

/// About 30,000 lines. Beyond this, lines are dropped and counted.
const MAX_UNWRITTEN: usize = 16 << 20;

/// Lines gather for this long, so that a busy server makes few system calls.
const GATHER: Duration = Duration::from_millis(2);

/// How long a server that is stopping waits for the disk.
const FLUSH_TIME: Duration = Duration::from_secs(2);

type Sink = Box<dyn Write + Send>;

/// Clones share the log.
#[derive(Clone)]
pub(crate) struct AccessLog(Arc<(Mutex<Queue>, Condvar)>);

#[derive(Default)]
struct Queue {
    path: Option<PathBuf>,
    unwritten: Vec<u8>,
    next_sink: Option<Sink>,
    is_writing: bool,
}

fn open_sink(path: &Path) -> anyhow::Result<Sink> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdout()));
    }
    // It holds addresses, which are personal data.
    let mut options = OpenOptions::new();
    // A pipe without a reader must fail, and not hang the server.
    let file = options
        .append(true)
        .create(true)
        .mode(0o640)
        .custom_flags(OFlags::NONBLOCK.bits() as i32)
        .open(path);
    let file = file.and_then(|file| Ok(fcntl_setfl(&file, OFlags::APPEND).map(|()| file)?));
    Ok(Box::new(file.with_context(|| format!("cannot write {}", path.display()))?))
}

impl AccessLog {
    /// Without a path it is off.
    pub(crate) fn start(path: Option<&Path>) -> anyhow::Result<Self> {
        let log = Self(Arc::default());
        log.open(path)?;
        let writer = log.clone();
        std::thread::Builder::new().name("access-log".into()).spawn(move || writer.drain())?;
        Ok(log)
    }

    /// Goes on in the file that has this name now. If that fails, the old one stays.
    pub(crate) fn open(&self, path: Option<&Path>) -> anyhow::Result<()> {
        let sink = path.map(open_sink).transpose()?;
        let mut queue = self.queue();
        queue.path = path.map(Into::into);
        queue.next_sink = Some(sink.unwrap_or_else(|| Box::new(io::sink())));
        self.0.1.notify_all();
        Ok(())
    }

    /// For after a rotation.
    pub(crate) fn reopen(&self) -> anyhow::Result<()> {
        let path = self.queue().path.clone();
        self.open(path.as_deref())
    }

    pub(crate) fn write<T: Serialize>(&self, line: impl FnOnce() -> T) {
        if self.queue().path.is_none() {
            return;
        }
        let json = printable_json(&line());
        let mut queue = self.queue();
        if queue.unwritten.len() >= MAX_UNWRITTEN {
            return count_lost_lines(1);
        }
        queue.unwritten.extend(json.as_bytes());
        queue.unwritten.push(b'\n');
        if !queue.is_writing {
            self.0.1.notify_all();
        }
    }

    pub(crate) fn flush(&self) {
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
                    count_lost_lines(lines.split(|byte| *byte == b'\n').count() - 1);
                }
            }
            std::thread::sleep(GATHER);
        }
    }
}

/// The value of a line's `time`.
pub(crate) fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

/// The value of a line's `client_certificate`.
pub(crate) fn client_name(handshake: &Handshake) -> Option<&str> {
    Some(handshake.client_certificate.as_ref()?.common_name.as_deref().unwrap_or_default())
}

pub(crate) fn count_lost_lines(count: usize) {
    metrics::counter!("hqrt_access_log_lost_lines_total").increment(count as u64);
}
