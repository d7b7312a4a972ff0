//! Static files. Dotfiles, secrets and all that is outside the root stay hidden.

mod buffers;
#[cfg(test)]
mod fuzzing;
mod lookup;
mod response;
mod secrets;
mod version;

use std::ffi::OsStr;
use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use quic_hqrt::budget::{Account, Claim};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use self::lookup::{Found, Target};
pub(super) use self::secrets::Hidden;
use self::version::Versions;
use super::reply::{self, Response};

/// Counted from before the file was read, with a margin for sending it within the second.
const MAX_AGE: Duration = Duration::from_millis(900);

/// From this age on a request also starts a new read, so that a hot file never waits for one.
const REFRESH_AGE: Duration = Duration::from_millis(450);

/// What an entry costs besides its path and contents.
const ENTRY_OVERHEAD: u64 = 1536;

/// A route's root. It is resolved for each read, so that a deployment may swap a link.
pub(super) struct Folder(Arc<OsStr>);

/// What the routes with files share.
pub(super) struct Files {
    hidden: Hidden,
    versions: Versions,
    cache: Cache<Target, Arc<Entry>, BySize>,
}

struct Entry {
    found: Found,
    read_at: Instant,
    is_refreshing: AtomicBool,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Target, Arc<Entry>> for BySize {
    fn weight(&self, target: &Target, entry: &Arc<Entry>) -> u64 {
        ENTRY_OVERHEAD + (target.relative.len() + entry.found.size().unwrap_or(0)) as u64
    }
}

impl Folder {
    pub(super) fn new(root: &Path) -> anyhow::Result<Self> {
        let metadata =
            root.metadata().with_context(|| format!("cannot serve {}", root.display()))?;
        ensure!(metadata.is_dir(), "cannot serve {}: the root must be a folder", root.display());
        Ok(Self(root.as_os_str().into()))
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl Files {
    pub(super) fn new(hidden: Hidden, capacity: u64) -> Self {
        let expected_entries = (capacity / 8192).clamp(1, 1 << 20) as usize;
        Self {
            hidden,
            versions: Versions::default(),
            cache: Cache::with_weighter(expected_entries, capacity, BySize),
        }
    }

    /// `rest` is the part of the request's path that follows its route's.
    pub(super) async fn answer(
        self: &Arc<Self>,
        root: &Folder,
        rest: &str,
        head: &Parts,
        account: &Account,
    ) -> Response {
        let path = head.uri.path();
        // `//host` and `/\host` would turn the redirect that adds a slash into one to another site.
        let is_local = !path.starts_with("//") && !path.starts_with("/\\");
        let Some(target) = Target::new(&root.0, rest).filter(|_| is_local) else {
            return reply::plain(StatusCode::NOT_FOUND);
        };
        let (entry, descriptor) = match self.entry(target, account).await {
            Ok(found) => found,
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                return reply::failure(StatusCode::SERVICE_UNAVAILABLE, error);
            }
            Err(error) if lookup::is_absence(&error) => return reply::plain(StatusCode::NOT_FOUND),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return reply::failure(StatusCode::NOT_FOUND, error);
            }
            Err(error) => return reply::failure(StatusCode::INTERNAL_SERVER_ERROR, error),
        };
        match &entry.found {
            _ if ![Method::GET, Method::HEAD].contains(&head.method) => {
                let mut response = reply::plain(StatusCode::METHOD_NOT_ALLOWED);
                response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET,HEAD"));
                response
            }
            Found::Folder => reply::redirect(
                StatusCode::TEMPORARY_REDIRECT,
                &format!("{path}/"),
                head.uri.query(),
            ),
            Found::File(resource) => response::respond(resource, head, descriptor),
        }
    }

    async fn entry(
        self: &Arc<Self>,
        target: Target,
        account: &Account,
    ) -> io::Result<(Arc<Entry>, Claim)> {
        let cached = self.cache.get(&target).map(|entry| (entry.read_at.elapsed(), entry));
        let read = || {
            let files = self.clone();
            tokio::task::spawn_blocking(move || files.read(target))
        };
        let Some((age, entry)) = cached.filter(|(age, _)| *age < MAX_AGE) else {
            let busy = || io::Error::new(io::ErrorKind::ResourceBusy, "the limit descriptors");
            let descriptor = account.descriptor().ok_or_else(busy)?;
            return Ok((read().await??, descriptor));
        };
        if age >= REFRESH_AGE && !entry.is_refreshing.swap(true, Ordering::Relaxed) {
            drop(read());
        }
        Ok((entry, Claim::default()))
    }

    fn read(&self, target: Target) -> io::Result<Arc<Entry>> {
        let read_at = Instant::now();
        let entry = lookup::find(&target, &self.hidden, &self.versions)
            .map(|found| Arc::new(Entry { found, read_at, is_refreshing: false.into() }));
        match &entry {
            Ok(entry) if entry.found.size().is_some() => self.cache.insert(target, entry.clone()),
            _ => drop(self.cache.remove(&target)),
        }
        entry
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_a_small_file_that_was_just_read_needs_no_blocking_thread() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("small"), [0; 1000]).unwrap();
        std::fs::write(root.path().join("large"), vec![0; 1 << 20]).unwrap();
        let files = Arc::new(Files::new(Hidden::default(), 64 << 20));
        let target = |path| Target::new(&root.path().as_os_str().into(), path).unwrap();

        // The only blocking thread is taken, so whatever needs it cannot finish.
        let runtime =
            tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        let _entered = runtime.enter();
        let (_release, held) = std::sync::mpsc::channel::<()>();
        drop(runtime.spawn_blocking(move || held.recv()));
        let is_ready =
            |path| files.entry(target(path), &Account::default()).now_or_never().is_some();

        assert!(!is_ready("/small"));
        for (path, expected) in [("/small", true), ("/large", false)] {
            files.read(target(path)).unwrap();
            assert_eq!(is_ready(path), expected, "{path}");
        }
    }
}
