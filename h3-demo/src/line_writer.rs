//! Writes lines in a thread, so that a destination that is slow, full or gone costs lines and no more.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

/// About 30,000 lines of the access log. Beyond this, lines are dropped.
const MAX_UNWRITTEN: usize = 16 << 20;

/// Lines gather for this long, so that a busy server makes few system calls.
const GATHER: Duration = Duration::from_millis(2);

/// How long a server that is stopping waits for the destination.
const FLUSH_TIME: Duration = Duration::from_secs(2);

pub(crate) type Sink = Box<dyn Write + Send>;

/// Told how many lines were lost, and the cause if a run of failed writes has just begun.
type OnLoss = fn(usize, Option<&io::Error>);

pub(crate) struct LineWriter {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    on_loss: OnLoss,
}

#[derive(Default)]
struct Queue {
    unwritten: Vec<u8>,
    next_sink: Option<Sink>,
    is_writing: bool,
}

impl LineWriter {
    pub(crate) fn start(name: &str, sink: Sink, on_loss: OnLoss) -> io::Result<Self> {
        let shared = Arc::new(Shared { queue: Mutex::default(), changed: Condvar::new(), on_loss });
        let theirs = shared.clone();
        let thread =
            std::thread::Builder::new().name(name.into()).spawn(move || theirs.drain(sink))?;
        Ok(Self { shared, thread })
    }

    pub(crate) fn redirect(&self, sink: Sink) {
        self.shared.queue().next_sink = Some(sink);
        self.shared.changed.notify_all();
    }

    /// `line` has no line end.
    pub(crate) fn write(&self, line: &str) {
        let mut queue = self.shared.queue();
        if queue.unwritten.len() >= MAX_UNWRITTEN {
            return (self.shared.on_loss)(1, None);
        }
        queue.unwritten.extend(line.as_bytes());
        queue.unwritten.push(b'\n');
        if !queue.is_writing {
            self.shared.changed.notify_all();
        }
    }

    pub(crate) fn flush(&self) {
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.unwritten.is_empty();
        drop(self.shared.changed.wait_timeout_while(self.shared.queue(), FLUSH_TIME, is_busy));
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.thread.is_finished()
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn drain(&self, mut sink: Sink) {
        let mut has_failed = false;
        loop {
            let mut queue = self.queue();
            queue.is_writing = false;
            self.changed.notify_all();
            let is_idle =
                |queue: &mut Queue| queue.unwritten.is_empty() && queue.next_sink.is_none();
            queue = self.changed.wait_while(queue, is_idle).unwrap_or_else(PoisonError::into_inner);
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
                    let is_news = !std::mem::replace(&mut has_failed, true);
                    (self.on_loss)(
                        lines.split(|byte| *byte == b'\n').count() - 1,
                        is_news.then_some(&error),
                    );
                }
            }
            std::thread::sleep(GATHER);
        }
    }
}
