//! The rules on header sections that `h3` and `h2` leave to us (RFC 9114 §4.2, §4.3).

use quiche::h3::{Header, NameValue};

use crate::http::fields::{CONNECTION_SPECIFIC, parse_length};
pub(super) use crate::http::fields::{
    content_length, prepare_response, remove_connection_specific,
};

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
