//! Queues connections' logs and writes them to disk. It may lose the end of a log, and nothing else.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::sync::lock;

/// What the folder's logs may hold, with those of earlier runs. A file counts as a block more.
const MAX_FOLDER_BYTES: u64 = 2 << 30;
const BLOCK: u64 = 4096;

/// What may wait for the disk.
const MAX_QUEUED_BYTES: usize = 32 << 20;

/// Anyone can forge a ClientHello, so only this many files are for handshakes that have not finished.
const MAX_UNFINISHED_FILES: usize = 1000;

/// How often the folder is measured, which notices deleted logs, and how often a warning repeats.
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct QlogFolder(Arc<Shared>);

struct Shared {
    path: PathBuf,
    unfinished_files: Arc<Semaphore>,
    queue: Mutex<Queue>,
    /// Only the active writer takes this.
    usage: Mutex<Option<(u64, Instant)>>,
    last_warning: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Queue {
    chunks: Vec<(Arc<Destination>, Vec<u8>)>,
    /// With those that are being written.
    bytes: usize,
    has_writer: bool,
}

/// One log's file, which is open only while it is written to.
pub(super) struct Destination {
    /// The second is for a replayed flight, which has the ID of the original.
    names: [String; 2],
    path: OnceLock<PathBuf>,
    /// A chunk was lost, so later ones would leave a gap.
    is_truncated: AtomicBool,
}

/// Empties the queue when it is dropped, so that a runtime that stops before its turn does too.
struct Writer(Arc<Shared>);

impl Destination {
    pub(super) fn new(names: [String; 2]) -> Arc<Self> {
        Arc::new(Self { names, path: OnceLock::new(), is_truncated: false.into() })
    }

    pub(super) fn truncate(&self) {
        self.is_truncated.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_truncated(&self) -> bool {
        self.is_truncated.load(Ordering::Relaxed)
    }
}

impl QlogFolder {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        Ok(Self(Arc::new(Shared {
            path: path.into(),
            unfinished_files: Semaphore::new(MAX_UNFINISHED_FILES).into(),
            queue: Mutex::default(),
            usage: Mutex::default(),
            last_warning: Mutex::default(),
        })))
    }

    pub(super) fn permit_for_unfinished(&self) -> Option<OwnedSemaphorePermit> {
        self.0.unfinished_files.clone().try_acquire_owned().ok()
    }

    /// Without `may_wait`, another thread does the writing.
    pub(super) fn append(&self, destination: &Arc<Destination>, chunk: Vec<u8>, may_wait: bool) {
        let mut queue = lock(&self.0.queue);
        if queue.bytes + chunk.len() > MAX_QUEUED_BYTES {
            drop(queue);
            destination.truncate();
            return self.0.warn(&io::Error::other("the disk does not keep up"));
        }
        queue.bytes += chunk.len();
        queue.chunks.push((destination.clone(), chunk));
        if std::mem::replace(&mut queue.has_writer, true) {
            return;
        }
        drop(queue);
        let writer = Writer(self.0.clone());
        match Handle::try_current() {
            Ok(runtime) if !may_wait => drop(runtime.spawn_blocking(move || drop(writer))),
            _ => drop(writer),
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        loop {
            let mut queue = lock(&self.0.queue);
            let mut chunks = std::mem::take(&mut queue.chunks);
            queue.has_writer = !chunks.is_empty();
            if !queue.has_writer {
                return;
            }
            drop(queue);
            chunks.sort_by_key(|(destination, _)| Arc::as_ptr(destination));
            for run in chunks.chunk_by(|one, next| Arc::ptr_eq(&one.0, &next.0)) {
                let (destination, chunks) = (&run[0].0, run.iter().map(|(_, chunk)| &chunk[..]));
                let bytes = chunks.collect::<Vec<_>>().concat();
                if !destination.is_truncated()
                    && let Err(error) = self.0.write(destination, &bytes)
                {
                    destination.truncate();
                    self.0.warn(&error);
                }
                lock(&self.0.queue).bytes -= bytes.len();
            }
        }
    }
}

impl Shared {
    fn write(&self, destination: &Destination, bytes: &[u8]) -> io::Result<()> {
        let mut options = OpenOptions::new();
        options.append(true).mode(0o600);
        if let Some(path) = destination.path.get() {
            self.reserve(bytes.len() as u64)?;
            return options.open(path)?.write_all(bytes);
        }
        self.reserve(BLOCK + bytes.len() as u64)?;
        let [usual, other] = destination.names.each_ref().map(|name| self.path.join(name));
        let path = destination.path.get_or_init(|| if usual.exists() { other } else { usual });
        // A full disk must not collect empty files.
        let mut file = options.create_new(true).open(path)?;
        file.write_all(bytes).inspect_err(|_| drop(fs::remove_file(path)))
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        let mut usage = lock(&self.usage);
        let (used, _) = match &mut *usage {
            Some(recent) if recent.1.elapsed() < PERIOD => recent,
            stale => stale.insert((self.measure()?, Instant::now())),
        };
        if *used + bytes > MAX_FOLDER_BYTES {
            let limit = MAX_FOLDER_BYTES >> 30;
            return Err(io::Error::other(format!("they are at the limit of {limit} GiB")));
        }
        *used += bytes;
        Ok(())
    }

    fn measure(&self) -> io::Result<u64> {
        let entries = self.path.read_dir()?.flatten();
        let logs = entries.filter(|entry| entry.path().extension() == Some("sqlog".as_ref()));
        Ok(logs.filter_map(|log| Some(BLOCK + log.metadata().ok()?.len())).sum())
    }

    fn warn(&self, error: &io::Error) {
        let mut last = lock(&self.last_warning);
        if last.is_none_or(|last| last.elapsed() >= PERIOD) {
            *last = Some(Instant::now());
            drop(last);
            tracing::warn!("cannot write the qlog files in {}: {error}", self.path.display());
        }
    }
}
