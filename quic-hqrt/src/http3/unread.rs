//! What becomes of an upload that the service answers without reading it.
//!
//! Most clients are told to stop (RFC 9114 §4.1). Chromium reads no response until its upload has been
//! written, and once told to stop it waits for the idle timeout. So a browser's upload is read to its
//! end and thrown away.

use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use http::Request;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::adapter::Receiver;

/// For how long after the response, and through how long a pause, an upload is thrown away.
const LINGER: Duration = Duration::from_secs(30);
const MAX_PAUSE: Duration = Duration::from_secs(5);

type Stream = h3::server::RequestStream<Receiver, Bytes>;

/// The receiving half of a request's stream, which goes back to the server when it is dropped.
pub(super) struct Lent {
    stream: Option<Stream>,
    back: Option<oneshot::Sender<Stream>>,
}

/// What the service leaves of a browser's upload.
pub(super) struct Unread(Option<oneshot::Receiver<Stream>>);

pub(super) fn lend(stream: Stream, request: &Request<()>) -> (Lent, Unread) {
    let is_from_browser =
        !request.method().is_safe() && request.headers().contains_key("sec-fetch-mode");
    let (back, unread) = is_from_browser.then(oneshot::channel).unzip();
    (Lent { stream: Some(stream), back }, Unread(unread))
}

impl Unread {
    /// Does not wait for `response` first, because a large one cannot leave until the upload has ended.
    pub(super) async fn discard_beside<T, E>(
        self,
        response: Pin<&mut impl Future<Output = Result<T, E>>>,
    ) -> Result<T, E> {
        let Some(returned) = self.0 else { return response.await };
        match select(response, Box::pin(discard(returned))).await {
            Either::Left((Ok(sent), discarding)) => {
                let _ = Box::pin(timeout(LINGER, discarding)).await;
                Ok(sent)
            }
            Either::Left((failed, _)) => failed,
            Either::Right(((), response)) => response.await,
        }
    }
}

async fn discard(returned: oneshot::Receiver<Stream>) {
    let Ok(mut stream) = returned.await else { return };
    while let Ok(Ok(Some(_))) = timeout(MAX_PAUSE, stream.recv_data()).await {}
}

impl Deref for Lent {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        self.stream.as_ref().expect("only `drop` takes it")
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut Stream {
        self.stream.as_mut().expect("only `drop` takes it")
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let (Some(back), Some(stream)) = (self.back.take(), self.stream.take()) {
            let _ = back.send(stream);
        }
    }
}
