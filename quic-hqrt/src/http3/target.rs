//! Request targets that `Uri` cannot hold.

use std::cell::Cell;

use bytes::{Buf, Bytes};
use h3::client::{RequestStream, SendRequest};
use h3::error::StreamError;
use h3::proto::frame::Frame;
use h3::quic::WriteBuf;
use http::Request;
use quiche::h3::{Header, NameValue, qpack};

use super::adapter::{Exchange, Transport};

pub(super) use crate::http::RequestTarget;

tokio::task_local! {
    /// Carries a target past `h3`, between its caller and the stream below it.
    static PASSING: Cell<Option<RequestTarget>>;
}

/// If a request's `:path` needs a stand-in, gives the target and the HEADERS frame for `h3`.
pub(super) fn set_aside(fields: &[Header]) -> Option<(RequestTarget, Bytes)> {
    let path = fields.iter().find(|field| field.name() == b":path")?.value();
    let is_odd = path.iter().copied().any(RequestTarget::may_be_refused);
    let target = is_odd.then(|| RequestTarget::new(path.to_vec()))??;
    let mut frame = with_path(fields, b"/")?;
    Some((target, frame.copy_to_bytes(frame.remaining())))
}

/// Hands a target up to [`receive_request`].
pub(super) fn pass_up(target: RequestTarget) {
    let _ = PASSING.try_with(|passing| passing.set(Some(target)));
}

/// Awaits `h3`'s reading of a request, and gives the request its target back.
pub(super) async fn receive_request<S>(
    reading: impl Future<Output = Result<(Request<()>, S), StreamError>>,
) -> Result<(Request<()>, S), StreamError> {
    let restoring = async {
        let (mut request, stream) = reading.await?;
        if let Some(target) = PASSING.with(Cell::take) {
            target.restore(&mut request);
        }
        Ok((request, stream))
    };
    PASSING.scope(Cell::new(None), restoring).await
}

/// Sends a request's head, with its [`RequestTarget`] if it has one.
pub(super) async fn send_request(
    mut requests: SendRequest<Transport, Bytes>,
    mut request: Request<()>,
) -> Result<RequestStream<Exchange, Bytes>, StreamError> {
    let target = request.extensions_mut().remove();
    PASSING.scope(Cell::new(target), requests.send_request(request)).await
}

/// The HEADERS frame that goes in place of the one that `h3` made for [`send_request`].
pub(super) fn put_back(mut frame: WriteBuf<Bytes>) -> Option<WriteBuf<Bytes>> {
    let Ok(Some(target)) = PASSING.try_with(Cell::take) else { return Some(frame) };
    let mut frame = frame.copy_to_bytes(frame.remaining());
    let Ok(Frame::Headers(section)) = Frame::decode(&mut frame) else { return None };
    with_path(&qpack::Decoder::new().decode(&section, u64::MAX).ok()?, target.as_bytes())
}

fn with_path(fields: &[Header], path: &[u8]) -> Option<WriteBuf<Bytes>> {
    let replace = |field: &Header| match field.name() {
        b":path" => Header::new(b":path", path),
        _ => field.clone(),
    };
    let fields: Vec<_> = fields.iter().map(replace).collect();
    // RFC 9114 §4.2.2's measure, which is more than the encoder needs.
    let room = fields.iter().map(|field| field.name().len() + field.value().len() + 32).sum();
    let mut section = vec![0; room];
    let length = qpack::Encoder::new().encode(&fields, &mut section).ok()?;
    section.truncate(length);
    Some(Frame::Headers(section.into()).into())
}
