//! What becomes of an upload that the service answers without reading it.
//!
//! Most clients are told to stop (RFC 9114 §4.1). Chromium reads no response until its upload has been
//! written, and once told to stop it waits for the idle timeout. So a browser's upload is read to its
//! end and thrown away.

use std::time::Duration;

use futures_util::future::{Either, poll_fn, select};
use http::Request;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::http3::reader::Reader;

/// For how long after the response, and through how long a pause, an upload is thrown away.
const LINGER: Duration = Duration::from_secs(30);
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// What the service leaves of a browser's upload.
pub(super) struct Unread(Option<oneshot::Receiver<Reader>>);

impl Unread {
    /// The body sends its stream to the first, when it is dropped.
    pub(super) fn of(request: &Request<()>) -> (Option<oneshot::Sender<Reader>>, Self) {
        let is_from_browser =
            !request.method().is_safe() && request.headers().contains_key("sec-fetch-mode");
        let (back, unread) = is_from_browser.then(oneshot::channel).unzip();
        (back, Self(unread))
    }

    /// Does not wait for `response` first, because a large one cannot leave until the upload has ended.
    pub(super) async fn discard_beside<T, E>(
        self,
        response: impl Future<Output = Result<T, E>> + Unpin,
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

async fn discard(returned: oneshot::Receiver<Reader>) {
    let Ok(mut reader) = returned.await else { return };
    while let Ok(Ok(Some(_))) = timeout(MAX_PAUSE, poll_fn(|cx| reader.poll_part(cx))).await {
        tokio::task::coop::consume_budget().await;
    }
}
