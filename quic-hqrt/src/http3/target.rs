//! Request targets that `Uri` cannot hold.

use std::cell::Cell;

use bytes::{Buf, Bytes};
use h3::client::{RequestStream, SendRequest};
use h3::error::StreamError;
use h3::proto::frame::Frame;
use h3::quic::WriteBuf;
use http::uri::PathAndQuery;
use http::{Request, Uri};
use quiche::h3::{Header, NameValue, qpack};

use super::adapter::{Exchange, Transport};

/// A path and query with bytes that clients send and servers take, but that [`Uri`] refuses: `"`,
/// `<`, `>`, a backtick, or text that is not UTF-8.
///
/// The servers put it among the extensions of such a request, whose `Uri` has those bytes
/// percent-encoded. The client sends it in place of the `Uri`'s path and query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestTarget {
    bytes: Bytes,
    escaped: PathAndQuery,
}

tokio::task_local! {
    /// Carries a target past `h3`, between its caller and the stream below it.
    static PASSING: Cell<Option<RequestTarget>>;
}

impl RequestTarget {
    /// Drops a fragment. Gives `None` unless the rest begins with `/`, has no space or control
    /// character, and is under 64 KiB when escaped.
    pub fn new(bytes: impl Into<Bytes>) -> Option<Self> {
        let mut bytes = bytes.into();
        bytes.truncate(bytes.iter().position(|byte| *byte == b'#').unwrap_or(bytes.len()));
        let escape = |byte: &u8| match Self::may_be_refused(*byte) {
            true => format!("%{byte:02X}").into_bytes(),
            false => vec![*byte],
        };
        let escaped = PathAndQuery::try_from(&bytes[..])
            .or_else(|_| bytes.iter().flat_map(escape).collect::<Vec<_>>().try_into());
        let escaped = escaped.ok().filter(|_| bytes.starts_with(b"/"))?;
        Some(Self { bytes, escaped })
    }

    /// As it is on the wire.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// In a form that fits a [`Uri`].
    pub fn escaped(&self) -> &PathAndQuery {
        &self.escaped
    }

    pub(crate) fn may_be_refused(byte: u8) -> bool {
        matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..)
    }

    /// Replaces the stand-in that a parser was given.
    pub(crate) fn restore<B>(self, request: &mut Request<B>) {
        let mut uri = request.uri().clone().into_parts();
        uri.path_and_query = Some(self.escaped.clone());
        if self.escaped.as_str().as_bytes() != self.bytes {
            request.extensions_mut().insert(self);
        }
        // It fails for a CONNECT, which has no path.
        if let Ok(uri) = Uri::from_parts(uri) {
            *request.uri_mut() = uri;
        }
    }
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
