//! The access log: one JSON object a line.

use std::fs::OpenOptions;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::SystemTime;

use anyhow::Context;
use quic_hqrt::Handshake;
use rustix::fs::{OFlags, fcntl_setfl};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::line_writer::{LineWriter, Sink};
use crate::terminal::printable_json;

/// Clones share the log.
#[derive(Clone)]
pub(crate) struct AccessLog(Arc<(LineWriter, RwLock<Option<PathBuf>>)>);

/// A file that could not be opened, and is tried again for each write.
struct Unopened(PathBuf, Option<Sink>);

impl Write for Unopened {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sink = self.1.take().map_or_else(|| open_sink(&self.0), Ok)?;
        self.1.insert(sink).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn open_sink(path: &Path) -> io::Result<Sink> {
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
        .open(path)?;
    fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(Box::new(file))
}

impl AccessLog {
    /// Without a path it is off. SIGUSR1 reopens it, so it needs a runtime.
    pub(crate) fn start(path: Option<&Path>) -> anyhow::Result<Self> {
        let writer = LineWriter::start("access-log", Box::new(io::sink()), |count, cause| {
            cause.inspect(|cause| {
                tracing::warn!("cannot write the access log: {cause}; lines are being lost")
            });
            count_lost_lines(count);
        })?;
        let log = Self(Arc::new((writer, RwLock::default())));
        log.open(path)?;
        let (mut rotations, rotated) = (signal(SignalKind::user_defined1())?, log.clone());
        tokio::spawn(async move {
            while rotations.recv().await.is_some() {
                rotated.reopen();
            }
        });
        Ok(log)
    }

    /// Goes on in the file that has this name now. A name that cannot be right is an error, and the
    /// old file stays. A disk's trouble only costs lines.
    pub(crate) fn open(&self, path: Option<&Path>) -> anyhow::Result<()> {
        use ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let sink: Sink = match path.map(|path| (path, open_sink(path))) {
            None => Box::new(io::sink()),
            Some((path, Err(error)))
                if matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem) =>
            {
                Box::new(Unopened(path.into(), None))
            }
            Some((path, sink)) => {
                sink.with_context(|| format!("cannot write {}", path.display()))?
            }
        };
        self.0.0.redirect(sink);
        *self.0.1.write().unwrap_or_else(PoisonError::into_inner) = path.map(Into::into);
        Ok(())
    }

    /// For after a rotation.
    pub(crate) fn reopen(&self) {
        let path = self.0.1.read().unwrap_or_else(PoisonError::into_inner).clone();
        self.open(path.as_deref()).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.1.read().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    pub(crate) fn write<T: Serialize>(&self, line: impl FnOnce() -> T) {
        if self.is_on() {
            self.0.0.write(&printable_json(&line()));
        }
    }

    pub(crate) fn flush(&self) {
        self.0.0.flush();
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.0.0.is_alive()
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
