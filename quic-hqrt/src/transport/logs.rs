//! qlog files and key logs.

use std::env;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::sync::lock;
use crate::{SetupError, secret_file};

/// Where to write what debugging tools read. The default is nowhere.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Logs {
    /// A folder for one `.sqlog` file a connection.
    pub qlog_dir: Option<PathBuf>,
    /// A file to which traffic secrets are appended, in the format that Wireshark reads.
    pub key_log: Option<PathBuf>,
}

impl Logs {
    /// What `QLOGDIR` and `SSLKEYLOGFILE` ask for.
    pub fn from_env() -> Self {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        Self { qlog_dir: path("QLOGDIR"), key_log: path("SSLKEYLOGFILE") }
    }

    pub(super) fn prepare(&self) -> Result<(), SetupError> {
        match &self.qlog_dir {
            Some(folder) => std::fs::create_dir_all(folder).map_err(SetupError::file(folder)),
            None => Ok(()),
        }
    }
}

/// A connection's qlog file. quiche writes to one clone and the driver flushes another, so that a
/// process that is killed leaves a usable log.
#[derive(Clone)]
pub(super) struct QlogFile(Arc<Mutex<BufWriter<File>>>);

impl QlogFile {
    /// Both sides name the file after the client's first destination ID, so that they can be paired.
    pub(super) fn attach(
        quic: &mut quiche::Connection,
        folder: &Path,
        original_id: &[u8],
    ) -> Option<Self> {
        let id: String = original_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let role = if quic.is_server() { "server" } else { "client" };
        let mut path = folder.join(format!("{id}_{role}.sqlog"));
        if path.exists() {
            // A replayed flight has the same ID.
            path = folder.join(format!("{id}_{}_{role}.sqlog", quic.trace_id()));
        }
        let file = secret_file::open_for_append(&path)
            .inspect_err(|error| tracing::warn!("cannot write {}: {error}", path.display()))
            .ok()?;
        let file = Self(Arc::new(Mutex::new(BufWriter::new(file))));
        quic.set_qlog(Box::new(file.clone()), "quic-hqrt".into(), id);
        Some(file)
    }
}

impl Write for QlogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        lock(&self.0).flush()
    }
}
