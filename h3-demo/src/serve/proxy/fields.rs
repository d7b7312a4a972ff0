//! Which fields cross the proxy, and which it adds.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{
    ALT_SVC, CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, FORWARDED, HOST, TE, TRAILER,
    TRANSFER_ENCODING, UPGRADE, VIA,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};
use quic_hqrt::http3::EARLY_DATA;

use super::{Client, Origin};

/// RFC 9110 §7.6.1, and the two that are for a proxy alone.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// RFC 9440.
const CLIENT_CERT: HeaderName = HeaderName::from_static("client-cert");

pub(super) fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
    lists.flat_map(|list| list.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

fn has_token(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    tokens(headers, name).any(|token| token.eq_ignore_ascii_case(wanted.as_bytes()))
}

/// Only WebSocket: an upgrade to h2c would be a tunnel past the routes.
pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    has_token(headers, CONNECTION, "upgrade") && has_token(headers, UPGRADE, "websocket")
}

pub(super) fn mark_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// RFC 9110 §9.3.1: an origin may leave such a request's body unread, and then take it for the next
/// request. So there is no next request on that connection.
pub(super) fn isolate_unexpected_body(headers: &mut HeaderMap, method: &Method) {
    if [Method::GET, Method::HEAD, Method::DELETE, Method::OPTIONS, Method::TRACE].contains(method)
    {
        join(headers, CONNECTION, ", ", Some("close"));
    }
}

/// Whether the body still has a transfer coding once it is out of its chunks.
pub(super) fn has_unknown_coding(headers: &HeaderMap) -> bool {
    tokens(headers, TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked"))
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    // RFC 9112 §6.3.
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    if let Some(length) = headers.get(CONTENT_LENGTH).cloned() {
        // Equal copies are allowed, and not every reader takes them.
        headers.insert(CONTENT_LENGTH, length);
    }
    let named = tokens(headers, CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    // RFC 8470 §5.1: nobody removes Early-Data.
    for name in named.filter(|name| name != EARLY_DATA).collect::<Vec<_>>() {
        headers.remove(name);
    }
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}

/// Removes what an origin would believe because it comes from us.
pub(super) fn remove_claims(headers: &mut HeaderMap, is_from_trusted_proxy: bool) {
    let is_claim = |name: &&HeaderName| {
        // CGI and its heirs read an underscore as a hyphen, and `Proxy` as their own proxy.
        let plain = name.as_str().replace('_', "-");
        let is_forwarding =
            plain.starts_with("x-forwarded-") || matches!(&*plain, "forwarded" | "x-real-ip");
        (is_forwarding && !(is_from_trusted_proxy && **name == *plain))
            || matches!(&*plain, "client-cert" | "client-cert-chain" | "proxy")
            || (matches!(&*plain, "content-length" | "transfer-encoding") && **name != *plain)
    };
    for name in headers.keys().filter(is_claim).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

pub(super) fn prepare_request(
    headers: &mut HeaderMap,
    version: Version,
    client: &Client<'_>,
    origin: &Origin,
) {
    let wants_trailers = has_token(headers, TE, "trailers");
    remove_hop_by_hop(headers);
    remove_claims(headers, client.is_trusted);
    // The body is sent without waiting.
    headers.remove(EXPECT);
    if headers.contains_key(TRAILER) {
        // HTTP/1.1 has room for trailers only after chunks.
        headers.remove(CONTENT_LENGTH);
    }
    if wants_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
        headers.insert(CONNECTION, HeaderValue::from_static("te"));
    }
    // RFC 9114 §4.2.1.
    join(headers, COOKIE, "; ", None);

    let asked_for = client.authority.map(|authority| authority.as_str());
    let host = asked_for.filter(|_| origin.preserves_host).unwrap_or(origin.authority.as_str());
    headers.remove(HOST);
    headers.extend(HeaderValue::try_from(host).map(|host| (HOST, host)));

    let address = client.context.remote_address.ip();
    join(headers, X_FORWARDED_FOR, ", ", Some(&address.to_string()));
    headers.entry(X_FORWARDED_PROTO).or_insert(HeaderValue::from_static("https"));
    if let Some(Ok(host)) = asked_for.map(HeaderValue::try_from) {
        headers.entry(X_FORWARDED_HOST).or_insert(host);
    }
    let node = match address {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => format!("\"[{ip}]\""),
    };
    let host = asked_for.map(|host| format!(";host=\"{host}\"")).unwrap_or_default();
    join(headers, FORWARDED, ", ", Some(&format!("for={node}{host};proto=https")));
    let via = match version {
        Version::HTTP_3 => "3 hqrt",
        Version::HTTP_2 => "2 hqrt",
        Version::HTTP_10 => "1.0 hqrt",
        _ => "1.1 hqrt",
    };
    join(headers, VIA, ", ", Some(via));
    if let Some(certificate) = &client.context.handshake.client_certificate {
        let value = format!(":{}:", BASE64_STANDARD.encode(&certificate.der));
        headers.extend(HeaderValue::try_from(value).map(|value| (CLIENT_CERT, value)));
    }
}

pub(super) fn prepare_response(headers: &mut HeaderMap) {
    remove_hop_by_hop(headers);
    // It would name a port of the origin's.
    headers.remove(ALT_SVC);
}

/// Makes one line of all that have this name, and `last`.
fn join(headers: &mut HeaderMap, name: HeaderName, separator: &str, last: Option<&str>) {
    let values = headers.get_all(&name).into_iter().map(HeaderValue::as_bytes);
    let values: Vec<_> = values.chain(last.map(str::as_bytes)).collect();
    if !values.is_empty()
        && let Ok(joined) = HeaderValue::try_from(values.join(separator.as_bytes()))
    {
        headers.insert(name, joined);
    }
}
