//! Field sections, to and from the `http` crate's types (RFC 9114 §4.2, §4.3).

use http::header::{CONTENT_LENGTH, HOST, TE};
use http::request::Parts;
use http::uri::{self, Authority, PathAndQuery, Scheme};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version,
};
use quiche::h3::{Header, HeaderRef, NameValue, qpack};

use super::code::{
    H3_MESSAGE_ERROR, QPACK_DECOMPRESSION_FAILED, Violation, connection_error, stream_error,
};
use super::frame::{HEADERS, put_varints};
use crate::http::RequestTarget;
use crate::http::fields::{is_connection_specific, parse_length};

/// What a field counts for besides its name and value (RFC 9114 §4.2.2).
const FIELD_OVERHEAD: usize = 32;

#[derive(Debug, PartialEq)]
pub(crate) enum BadSection {
    TooLarge,
    Violation(Violation),
}

impl From<&'static str> for BadSection {
    fn from(what: &'static str) -> Self {
        Self::Violation(stream_error(H3_MESSAGE_ERROR, what))
    }
}

pub(crate) fn decode_request(section: &[u8], limit: u32) -> Result<Request<()>, BadSection> {
    let (pseudo, headers) = decode(section, limit, [":method", ":scheme", ":authority", ":path"])?;
    let [method, scheme, authority, path] =
        pseudo.each_ref().map(|field| field.as_ref().map(Header::value));
    let method = method.and_then(|name| Method::from_bytes(name).ok()).ok_or("a bad :method")?;
    if method != Method::CONNECT
        && [scheme, path].iter().any(|value| value.is_none_or(<[u8]>::is_empty))
    {
        return Err("a request without :scheme or :path".into());
    }
    let host = headers.get(HOST).map(HeaderValue::as_bytes);
    if authority.zip(host).is_some_and(|(authority, host)| authority != host) {
        return Err("a Host that contradicts :authority".into());
    }
    let is_odd = |path: &&[u8]| path.iter().copied().any(RequestTarget::may_be_refused);
    let target = path.filter(is_odd).and_then(|path| RequestTarget::new(path.to_vec()));

    let mut uri = uri::Parts::default();
    uri.scheme = scheme.map(Scheme::try_from).transpose().map_err(|_| "a bad :scheme")?;
    let authority = authority.or(host).and_then(|authority| Authority::try_from(authority).ok());
    uri.authority = Some(authority.ok_or("a missing or bad :authority")?);
    uri.path_and_query = match &target {
        Some(target) => Some(target.escaped().clone()),
        None => path.map(PathAndQuery::try_from).transpose().map_err(|_| "a bad :path")?,
    };
    let mut request = Request::new(());
    *request.uri_mut() = Uri::from_parts(uri).map_err(|_| "a bad request target")?;
    (*request.method_mut(), *request.version_mut()) = (method, Version::HTTP_3);
    *request.headers_mut() = headers;
    target.into_iter().for_each(|target| target.restore(&mut request));
    Ok(request)
}

pub(crate) fn decode_response(section: &[u8], limit: u32) -> Result<Response<()>, BadSection> {
    let ([status], headers) = decode(section, limit, [":status"])?;
    let status = status.and_then(|status| StatusCode::from_bytes(status.value()).ok());
    let mut response = Response::new(());
    *response.status_mut() = status.ok_or("a missing or bad :status")?;
    (*response.version_mut(), *response.headers_mut()) = (Version::HTTP_3, headers);
    Ok(response)
}

pub(crate) fn decode_trailers(section: &[u8], limit: u32) -> Result<HeaderMap, BadSection> {
    decode(section, limit, []).map(|([], trailers)| trailers)
}

/// The pseudo-headers that `allowed` names, in its order, and the regular fields.
fn decode<const N: usize>(
    section: &[u8],
    limit: u32,
    allowed: [&str; N],
) -> Result<([Option<Header>; N], HeaderMap), BadSection> {
    let undecodable =
        |what| BadSection::Violation(connection_error(QPACK_DECOMPRESSION_FAILED, what));
    // RFC 9204 §4.5.1. quiche passes over the prefix.
    if !matches!(section, [0, ..0x80, ..]) {
        return Err(undecodable("a use of the dynamic table"));
    }
    let fields =
        qpack::Decoder::new().decode(section, limit.into()).map_err(|error| match error {
            qpack::Error::HeaderListTooLarge => BadSection::TooLarge,
            _ => undecodable("a header section that cannot be decoded"),
        })?;
    let (mut fields, mut pseudo) = (fields.into_iter().peekable(), [const { None }; N]);
    while let Some(field) = fields.next_if(|field| field.name().starts_with(b":")) {
        let index = allowed.iter().position(|name| name.as_bytes() == field.name());
        if pseudo[index.ok_or("a pseudo-header that does not belong")?].replace(field).is_some() {
            return Err("a repeated pseudo-header".into());
        }
    }
    let mut headers =
        HeaderMap::try_with_capacity(fields.len()).map_err(|_| BadSection::TooLarge)?;
    let mut content_length = None;
    for field in fields {
        // This refuses upper case, and a pseudo-header that comes late.
        let name = HeaderName::from_lowercase(field.name()).map_err(|_| "a bad field name")?;
        let value = HeaderValue::from_bytes(field.value()).map_err(|_| "a bad field value")?;
        if is_connection_specific(&name) || (name == TE && value != "trailers") {
            return Err("a connection-specific field".into());
        }
        if name == CONTENT_LENGTH
            && parse_length(field.value())
                .is_none_or(|length| *content_length.get_or_insert(length) != length)
        {
            return Err("a Content-Length that is not one number".into());
        }
        headers.try_append(name, value).map_err(|_| BadSection::TooLarge)?;
    }
    Ok((pseudo, headers))
}

/// A section that is ready to be encoded.
pub(crate) struct Section<'a>(Vec<HeaderRef<'a>>);

impl<'a> Section<'a> {
    pub(crate) fn request(head: &'a Parts) -> Self {
        let authority = head.uri.authority().map_or("", Authority::as_str);
        let path = match head.extensions.get::<RequestTarget>() {
            Some(target) => target.as_bytes(),
            None => head.uri.path_and_query().map_or("/", PathAndQuery::as_str).as_bytes(),
        };
        let (method, authority) = (head.method.as_str().as_bytes(), authority.as_bytes());
        match head.method {
            // RFC 9114 §4.4.
            Method::CONNECT => {
                Self::new(&[(":method", method), (":authority", authority)], &head.headers)
            }
            _ => Self::new(
                &[
                    (":method", method),
                    (":scheme", b"https"),
                    (":authority", authority),
                    (":path", path),
                ],
                &head.headers,
            ),
        }
    }

    pub(crate) fn response(status: &'a StatusCode, headers: &'a HeaderMap) -> Self {
        Self::new(&[(":status", status.as_str().as_bytes())], headers)
    }

    pub(crate) fn new(pseudo: &[(&'a str, &'a [u8])], headers: &'a HeaderMap) -> Self {
        let regular = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let mut fields = Vec::with_capacity(pseudo.len() + headers.len());
        let all = pseudo.iter().copied().chain(regular);
        fields.extend(all.map(|(name, value)| HeaderRef::new(name.as_bytes(), value)));
        Self(fields)
    }

    /// As SETTINGS_MAX_FIELD_SECTION_SIZE counts it.
    pub(crate) fn size(&self) -> usize {
        self.0.iter().map(|field| field.name().len() + field.value().len() + FIELD_OVERHEAD).sum()
    }

    /// Appends a HEADERS frame.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let mut section = vec![0; self.size() + FIELD_OVERHEAD];
        let length = qpack::Encoder::new().encode(&self.0, &mut section);
        let length = length.expect("no field grows by its overhead");
        put_varints(out, &[HEADERS, length as u64]);
        out.extend_from_slice(&section[..length]);
    }
}
