//! Rules on fields that HTTP/2 and HTTP/3 share.

use std::cell::RefCell;
use std::time::{Duration, UNIX_EPOCH};

use http::header::{CONTENT_LENGTH, DATE, HeaderMap, TE};
use http::response::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode};

use crate::clock;

/// Fields that describe one HTTP/1.1 connection. Passing them on is how requests get smuggled.
pub(crate) fn is_connection_specific(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection" | "keep-alive" | "proxy-connection" | "transfer-encoding" | "upgrade"
    )
}

pub(crate) fn parse_length(value: &[u8]) -> Option<u64> {
    value.iter().all(u8::is_ascii_digit).then(|| str::from_utf8(value).ok()?.parse().ok())?
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    parse_length(headers.get(CONTENT_LENGTH)?.as_bytes())
}

/// Services written for HTTP/1.1 set these, and an HTTP/3 peer must reject them.
pub(crate) fn remove_connection_specific(headers: &mut HeaderMap) {
    remove_where(headers, is_connection_specific);
}

fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    while let Some(name) = headers.keys().find(|name| is_unwanted(name)).cloned() {
        headers.remove(name);
    }
}

/// Fits a service's response for HTTP/2 or HTTP/3, and says whether its body is to be sent.
pub(crate) fn prepare_response(head: &mut Parts, method: &Method, length: Option<u64>) -> bool {
    remove_where(&mut head.headers, |name| is_connection_specific(name) || name == TE);
    if matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        // Clients would wait for that much, or take the response for malformed.
        head.headers.remove(CONTENT_LENGTH);
        return false;
    }
    if let Some(length) =
        length.filter(|_| method != Method::HEAD && !head.headers.contains_key(CONTENT_LENGTH))
    {
        head.headers.insert(CONTENT_LENGTH, length.into());
    }
    method != Method::HEAD
}

/// The `Date` that a final response is yet to get. It is formatted once a second.
pub(crate) fn missing_date(head: &Parts) -> Option<HeaderValue> {
    if head.status.is_informational() || head.headers.contains_key(DATE) {
        return None;
    }
    thread_local!(static LAST: RefCell<Option<(u64, HeaderValue)>> = const { RefCell::new(None) });
    let second = clock::posix_seconds();
    LAST.with_borrow_mut(|last| {
        if last.as_ref().is_none_or(|(then, _)| *then != second) {
            let text = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(second));
            *last = Some((second, text.try_into().ok()?));
        }
        last.as_ref().map(|(_, date)| date.clone())
    })
}
