//! A body that is being sent.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use h3::error::StreamError as H3Error;
use http::HeaderMap;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Full};

use super::adapter::Sender;
use super::{BoxError, Error, fields};
use crate::Connection;
use crate::budget::Turn;

/// A request's body. Only one that is in memory can go as early data.
pub struct RequestBody {
    pub(super) content: Either<Full<Bytes>, UnsyncBoxBody<Bytes, BoxError>>,
    again: Option<Arc<dyn Fn() -> Self + Send + Sync>>,
}

impl RequestBody {
    /// A body that is produced as it is sent, and so cannot be sent again.
    pub fn streaming<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self { content: Either::Right(body.map_err(Into::into).boxed_unsync()), again: None }
    }

    /// A streaming body that can be sent again, such as a file. Each call of `start` gives the same
    /// bytes from the beginning.
    pub fn repeatable<B>(start: impl Fn() -> B + Send + Sync + 'static) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let first = Self::streaming(start());
        Self { again: Some(Arc::new(move || Self::streaming(start()))), ..first }
    }

    pub(super) fn is_in_memory(&self) -> bool {
        matches!(self.content, Either::Left(_))
    }

    /// What makes the body for a second attempt, if there can be one.
    pub(super) fn spare(&self) -> Option<Arc<dyn Fn() -> Self + Send + Sync>> {
        match &self.content {
            Either::Left(bytes) => {
                let bytes = bytes.clone();
                Some(Arc::new(move || Self { content: Either::Left(bytes.clone()), again: None }))
            }
            Either::Right(_) => self.again.clone(),
        }
    }
}

impl From<()> for RequestBody {
    fn from((): ()) -> Self {
        Bytes::new().into()
    }
}

macro_rules! from_memory {
    ($($source:ty),*) => {$(
        impl From<$source> for RequestBody {
            fn from(bytes: $source) -> Self {
                Self { content: Either::Left(Full::new(bytes.into())), again: None }
            }
        }
    )*};
}
from_memory!(Bytes, Vec<u8>, String, &'static str, &'static [u8]);

impl fmt::Debug for RequestBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}

/// `h3`'s two kinds of sending half, which share no trait.
pub(super) enum Sink {
    Request(h3::client::RequestStream<Sender, Bytes>),
    Response(h3::server::RequestStream<Sender, Bytes>),
}

impl Sink {
    async fn data(&mut self, data: Bytes) -> Result<(), H3Error> {
        match self {
            Self::Request(stream) => stream.send_data(data).await,
            Self::Response(stream) => stream.send_data(data).await,
        }
    }

    async fn finish(&mut self, trailers: Option<HeaderMap>) -> Result<(), H3Error> {
        match (&mut *self, trailers) {
            (Self::Request(stream), Some(trailers)) => stream.send_trailers(trailers).await?,
            (Self::Response(stream), Some(trailers)) => stream.send_trailers(trailers).await?,
            (_, None) => (),
        }
        match self {
            Self::Request(stream) => stream.finish().await,
            Self::Response(stream) => stream.finish().await,
        }
    }

    /// Sends `body` and ends the stream. On any failure the stream is dropped, and so reset.
    pub(super) async fn send<B>(
        mut self,
        body: B,
        content_length: Option<u64>,
        connection: &Connection,
    ) -> Result<(), Error>
    where
        B: http_body::Body<Error: Into<BoxError>>,
    {
        let from_h3 = |error| Error::from_h3(error, connection);
        let wrong_length = || Error::Body("it does not have its Content-Length".into());
        let (mut body, mut sent, mut trailers) = (pin!(body), 0, None);
        let mut turn = Turn::new(connection.account());
        while !body.is_end_stream() && trailers.is_none() {
            poll_fn(|cx| turn.poll(cx)).await;
            let Some(frame) =
                body.frame().await.transpose().map_err(|error| Error::Body(error.into()))?
            else {
                break;
            };
            match frame.map_data(|mut data| data.copy_to_bytes(data.remaining())).into_data() {
                // A peer that uses `h3` would take an empty frame for the end.
                Ok(data) if data.is_empty() => tokio::task::coop::consume_budget().await,
                Ok(data) => {
                    sent += data.len() as u64;
                    if content_length.is_some_and(|length| sent > length) {
                        return Err(wrong_length());
                    }
                    let _unsent = turn.took(data.len());
                    self.data(data).await.map_err(from_h3)?;
                }
                Err(other) => trailers = other.into_trailers().ok(),
            }
        }
        if content_length.is_some_and(|length| sent != length) {
            return Err(wrong_length());
        }
        trailers.iter_mut().for_each(fields::remove_connection_specific);
        self.finish(trailers).await.map_err(from_h3)
    }
}

/// Notes a header section in the qlog. Other fields, and the query, can hold secrets and stay out.
pub(super) fn log_headers(
    connection: &Connection,
    event: &str,
    stream_id: u64,
    fields: &[(&str, &str)],
) {
    connection.log_event(event, || {
        let headers: Vec<_> = fields.iter().map(|(name, value)| serde_json::json!({ "name": name, "value": value })).collect();
        serde_json::json!({ "stream_id": stream_id, "frame": { "frame_type": "headers", "headers": headers } })
    });
}

pub(super) const FRAME_CREATED: &str = "http3:frame_created";
pub(super) const FRAME_PARSED: &str = "http3:frame_parsed";
