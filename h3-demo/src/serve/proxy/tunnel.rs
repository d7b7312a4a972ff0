//! The bytes of a WebSocket, or of another protocol that both sides have switched to.

use std::io;
use std::time::Duration;

use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf, split};
use tokio::sync::Notify;
use tokio::time::timeout;

const BUFFER: usize = 8 << 10;

type Side = TokioIo<Upgraded>;

/// Ends when both sides have, when one fails, or when nothing has crossed for `idle`.
pub(super) async fn run(client: OnUpgrade, origin: OnUpgrade, idle: Duration) {
    let Ok((client, origin)) = tokio::try_join!(client, origin) else { return };
    let (from_client, to_client) = split(TokioIo::new(client));
    let (from_origin, to_origin) = split(TokioIo::new(origin));
    let crossed = Notify::new();
    tokio::select! {
        _ = async { tokio::try_join!(copy(from_client, to_origin, &crossed), copy(from_origin, to_client, &crossed)) } => (),
        () = async { while timeout(idle, crossed.notified()).await.is_ok() {} } => (),
    }
}

async fn copy(
    mut from: ReadHalf<Side>,
    mut to: WriteHalf<Side>,
    crossed: &Notify,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER];
    loop {
        match from.read(&mut buffer).await? {
            0 => return to.shutdown().await,
            length => to.write_all(&buffer[..length]).await?,
        }
        crossed.notify_one();
    }
}
