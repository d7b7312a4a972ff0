//! A host's routes, and which of them a path belongs to.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use quic_hqrt::Policy;

use super::files::Folder;
use super::proxy::Proxy;

/// The HTTP side of a host.
pub(super) struct Site {
    /// Its first name, for metrics and messages.
    pub(super) label: Arc<str>,
    pub(super) policy: Policy,
    pub(super) certificate_expires: SystemTime,
    /// Set on each response.
    pub(super) headers: HeaderMap,
    /// Longest prefix first.
    pub(super) routes: Vec<Route>,
}

pub(super) struct Route {
    /// Decoded segments.
    pub(super) prefix: Vec<Vec<u8>>,
    pub(super) action: Action,
}

pub(super) enum Action {
    Files(Folder),
    Proxy(Box<Proxy>),
    /// A URL without a final slash.
    Redirect(String),
}

impl Site {
    /// The route for `path`, and what follows its prefix: nothing, or a slash and more.
    pub(super) fn route<'a>(&self, path: &'a str) -> Option<(&Action, &'a str)> {
        if has_dot_segment(path) {
            return None;
        }
        let (route, rest) =
            self.routes.iter().find_map(|route| Some((route, route.strip_from(path)?)))?;
        // Another spelling must not reach, through one route, what belongs to another.
        let decoded = decoded(path);
        let is_match = |route: &&Route| {
            let mut segments = loose_segments(&decoded);
            route.prefix.iter().all(|wanted| segments.next() == Some(wanted))
        };
        std::ptr::eq(self.routes.iter().find(is_match)?, route).then_some((&route.action, rest))
    }
}

impl Route {
    pub(super) fn new(path: &str, action: Action) -> Result<Self, &'static str> {
        if !path.starts_with('/')
            || path.contains(['*', '?', '#', ';', '\\'])
            || has_dot_segment(path)
        {
            return Err("expected a plain path such as /api, which also covers all below it");
        }
        let segments = path.split('/').filter(|segment| !segment.is_empty());
        Ok(Self { prefix: segments.map(|segment| decoded(segment).into()).collect(), action })
    }

    fn strip_from<'a>(&self, mut path: &'a str) -> Option<&'a str> {
        for wanted in &self.prefix {
            let rest = path.trim_start_matches('/');
            let segment;
            (segment, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            if *decoded(segment) != **wanted {
                return None;
            }
        }
        Some(path)
    }
}

pub(super) fn decoded(text: &str) -> Cow<'_, [u8]> {
    percent_decode_str(text).into()
}

/// Whether any origin could take part of `path` for `.` or `..`, and so leave the route. Clients
/// resolve these before they ask.
fn has_dot_segment(path: &str) -> bool {
    loose_segments(&decoded(path)).any(|segment| matches!(segment, b"." | b".."))
}

/// The most that any origin makes of a decoded path. Servlet containers drop what follows a semicolon.
fn loose_segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let segments = path.split(|byte| b"/\\".contains(byte));
    segments
        .filter_map(|segment| segment.split(|byte| *byte == b';').next())
        .filter(|name| !name.is_empty())
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Files(folder) => folder.fmt(f),
            Self::Proxy(proxy) => proxy.fmt(f),
            Self::Redirect(url) => write!(f, "a redirect to {url}"),
        }
    }
}
