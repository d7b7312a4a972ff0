//! Request targets that `Uri` cannot hold.

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{Request, Uri};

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
