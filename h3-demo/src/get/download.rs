//! A response's body, taken on the connection's thread and handed over in batches. Reading it from
//! another thread would cost a wake-up and a contested lock for each packet.

use std::time::Duration;

use bytes::Bytes;
use quic_hqrt::http3::{Error, Response};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

/// A batch goes when it has this many bytes, or is this old.
const BATCH: usize = 256 << 10;
const BATCH_TIME: Duration = Duration::from_millis(5);
const BATCHES_AHEAD: usize = 2;

/// Dropping it abandons the response.
pub(super) struct Download {
    batches: mpsc::Receiver<Vec<Bytes>>,
    task: JoinSet<Result<Response, Error>>,
}

impl Download {
    pub(super) fn start(response: Response) -> Self {
        let ((sender, batches), mut task) = (mpsc::channel(BATCHES_AHEAD), JoinSet::new());
        task.spawn(read(response, sender));
        Self { batches, task }
    }

    /// `None` once the body has ended or failed.
    pub(super) async fn next(&mut self) -> Option<Vec<u8>> {
        Some(self.batches.recv().await?.concat())
    }

    /// Gives the response back, if its body was whole.
    pub(super) async fn finish(self) -> Result<Response, Error> {
        self.task.join_all().await.remove(0)
    }
}

async fn read(
    mut response: Response,
    batches: mpsc::Sender<Vec<Bytes>>,
) -> Result<Response, Error> {
    loop {
        let (mut batch, mut size) = (Vec::new(), 0);
        let mut next = Some(response.chunk().await);
        let due = Instant::now() + BATCH_TIME;
        while let Some(Ok(Some(chunk))) = next {
            size += chunk.len();
            batch.push(chunk);
            next = if size < BATCH { timeout_at(due, response.chunk()).await.ok() } else { None };
        }
        // It fails only while this task is being aborted.
        let _ = batches.send(batch).await;
        if let Some(end) = next {
            return end.map(|_| response);
        }
    }
}
