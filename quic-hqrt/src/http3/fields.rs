//! The rules on header sections that `h3` and `h2` leave to us (RFC 9114 §4.2, §4.3).

use std::cell::RefCell;
use std::time::{Duration, UNIX_EPOCH};

use http::header::{CONTENT_LENGTH, DATE, HeaderMap, TE};
use http::response::Parts;
use http::{HeaderValue, Method, StatusCode};
use quiche::h3::{Header, NameValue};

use crate::clock;

/// Fields that describe one HTTP/1.1 connection. Passing them on is how requests get smuggled.
const CONNECTION_SPECIFIC: [&str; 5] =
    ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"];

/// Which header section of a stream comes next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Section {
    Request,
    Response,
    Trailers,
}

/// Checks a section, and says which comes after it.
pub(super) fn check(section: Section, fields: &[Header]) -> Result<Section, &'static str> {
    let allowed: &[&str] = match section {
        Section::Request => &[":method", ":scheme", ":authority", ":path"],
        Section::Response => &[":status"],
        Section::Trailers => &[],
    };
    let is_pseudo = |field: &Header| field.name().starts_with(b":");
    let (pseudo, regular) =
        fields.split_at(fields.iter().take_while(|field| is_pseudo(field)).count());
    for (index, field) in pseudo.iter().enumerate() {
        if !is_one_of(field, allowed) {
            return Err("a pseudo-header that does not belong");
        }
        if pseudo[..index].iter().any(|earlier| earlier.name() == field.name()) {
            return Err("a repeated pseudo-header");
        }
    }
    for field in regular {
        if is_pseudo(field) {
            return Err("a pseudo-header after a regular field");
        }
        if field.name().iter().any(u8::is_ascii_uppercase) {
            return Err("a field name in upper case");
        }
        if is_one_of(field, &CONNECTION_SPECIFIC)
            || (field.name() == b"te" && field.value() != b"trailers")
        {
            return Err("a connection-specific field");
        }
    }
    let mut lengths = regular
        .iter()
        .filter(|field| field.name() == b"content-length")
        .map(|field| parse_length(field.value()));
    if lengths.next().is_some_and(|first| first.is_none() || lengths.any(|other| other != first)) {
        return Err("a Content-Length that is not one number");
    }

    let value = |name: &str| value_of(pseudo, name).filter(|value| !value.is_empty());
    match section {
        Section::Request
            if value(":method") != Some(b"CONNECT")
                && value(":scheme").and(value(":path")).is_none() =>
        {
            Err("a request without :scheme or :path")
        }
        Section::Response if value(":status").is_some_and(|status| status.starts_with(b"1")) => {
            Ok(Section::Response)
        }
        _ => Ok(Section::Trailers),
    }
}

fn is_one_of(field: &Header, names: &[&str]) -> bool {
    names.iter().any(|name| name.as_bytes() == field.name())
}

fn value_of<'a>(fields: &'a [Header], name: &str) -> Option<&'a [u8]> {
    fields.iter().find(|field| field.name() == name.as_bytes()).map(NameValue::value)
}

fn parse_length(value: &[u8]) -> Option<u64> {
    value.iter().all(u8::is_ascii_digit).then(|| str::from_utf8(value).ok()?.parse().ok())?
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    parse_length(headers.get(CONTENT_LENGTH)?.as_bytes())
}

/// Services written for HTTP/1.1 set these, and an HTTP/3 peer must reject them.
pub(crate) fn remove_connection_specific(headers: &mut HeaderMap) {
    for name in CONNECTION_SPECIFIC {
        headers.remove(name);
    }
}

/// Fits a service's response for HTTP/2 or HTTP/3, and says whether its body is to be sent.
pub(crate) fn prepare_response(head: &mut Parts, method: &Method, length: Option<u64>) -> bool {
    remove_connection_specific(&mut head.headers);
    head.headers.remove(TE);
    if let Some(date) = date_now() {
        head.headers.entry(DATE).or_insert(date);
    }
    if matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        // Clients would wait for that much, or take the response for malformed.
        head.headers.remove(CONTENT_LENGTH);
        return false;
    }
    if let Some(length) = length.filter(|_| method != Method::HEAD) {
        head.headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
    }
    method != Method::HEAD
}

/// The `Date` field, which is formatted once a second.
fn date_now() -> Option<HeaderValue> {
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
