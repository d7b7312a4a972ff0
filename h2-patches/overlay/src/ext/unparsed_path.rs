/// A request's `:path` that `Uri` cannot hold. The request's own path is then `/`, and the server
/// must either mend it or reset the stream.
#[derive(Clone, Debug)]
pub struct UnparsedPath(pub bytes::Bytes);
