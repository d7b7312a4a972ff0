//! A host's routes, and which of them a path belongs to.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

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
    /// Set on each response.
    pub(super) headers: HeaderMap,
    pub(super) routes: Routes,
}

#[derive(Default)]
pub(super) struct Routes {
    /// By the decoded segments of their paths.
    actions: HashMap<Vec<Vec<u8>>, Action>,
    /// The maximum number of segments in a route's path.
    depth: usize,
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
        if self.routes.depth == 0 {
            return Some((self.routes.actions.values().next()?, path));
        }
        let segments = path.split('/').filter(|segment| !segment.is_empty());
        let (depth, action) =
            self.routes.longest_prefix(segments.map(|segment| decoded(segment).into()))?;
        // Another spelling must not reach, through one route, what belongs to another.
        let (_, loosely) =
            self.routes.longest_prefix(loose_segments(&decoded(path)).map(Into::into))?;
        let rest = (0..depth).fold(path, |rest, _| {
            let rest = rest.trim_start_matches('/');
            &rest[rest.find('/').unwrap_or(rest.len())..]
        });
        std::ptr::eq(action, loosely).then_some((action, rest))
    }
}

impl Routes {
    pub(super) fn add(&mut self, path: &str, action: Action) -> Result<(), String> {
        if !path.starts_with('/')
            || path.contains(['*', '?', '#', ';', '\\'])
            || has_dot_segment(path)
        {
            return Err("expected a plain path such as /api, which also covers all below it".into());
        }
        let segments = path.split('/').filter(|segment| !segment.is_empty());
        let prefix: Vec<_> = segments.map(|segment| decoded(segment).into()).collect();
        self.depth = self.depth.max(prefix.len());
        match self.actions.insert(prefix, action) {
            Some(_) => Err(format!("this host already has a route for {path}")),
            None => Ok(()),
        }
    }

    pub(super) fn actions(&self) -> impl ExactSizeIterator<Item = &Action> {
        self.actions.values()
    }

    /// The route, and how many segments it takes.
    fn longest_prefix(&self, segments: impl Iterator<Item = Vec<u8>>) -> Option<(usize, &Action)> {
        let segments: Vec<_> = segments.take(self.depth).collect();
        (0..=segments.len())
            .rev()
            .find_map(|depth| Some((depth, self.actions.get(&segments[..depth])?)))
    }
}

fn decoded(text: &str) -> Cow<'_, [u8]> {
    percent_decode_str(text).into()
}

/// Whether any origin could take part of `path` for `.` or `..`, and so leave the route. Clients
/// resolve these before they ask.
fn has_dot_segment(path: &str) -> bool {
    loose_segments(&decoded(path)).any(|segment| matches!(segment, b"." | b".."))
}

/// A decoded path as the most lenient origin splits it. Servlet containers drop what follows a semicolon.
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
