//! From a request's path to open files, without leaving the root. All of it blocks.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::HeaderValue;
use rustix::fs::{Mode, OFlags};

use crate::serve::routes::decoded;

/// A file up to this size is read whole, and may be kept in memory.
const SMALL: u64 = 256 << 10;

/// Each content coding with its suffix, best first.
const CODINGS: [(&str, &str); 3] = [("br", "br"), ("zstd", "zst"), ("gzip", "gz")];

/// Passing through a folder needs no right to list it.
#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlags = OFlags::RDONLY;

#[derive(PartialEq, Eq, Hash, Clone)]
pub(super) struct Target {
    root: Arc<Path>,
    pub(super) relative: PathBuf,
    ends_in_slash: bool,
}

pub(super) enum Found {
    /// Asked for without its final slash.
    Folder,
    File(Resource),
}

pub(super) struct Resource {
    pub(super) content_type: HeaderValue,
    pub(super) plain: Representation,
    /// Best first.
    pub(super) precompressed: Vec<(&'static str, Representation)>,
}

pub(super) struct Representation {
    pub(super) length: u64,
    pub(super) modified: SystemTime,
    pub(super) tag: HeaderValue,
    /// `modified` as a field's value, if HTTP can carry it as it is.
    pub(super) date: Option<HeaderValue>,
    pub(super) contents: Contents,
}

pub(super) enum Contents {
    InMemory(Bytes),
    OnDisk(Arc<File>),
}

/// What is never served even though it is under a root. The paths are canonical.
#[derive(Default)]
pub(crate) struct Hidden {
    files: Vec<PathBuf>,
    state_dir: Option<PathBuf>,
    qlog_dir: Option<PathBuf>,
}

impl Target {
    pub(super) fn new(root: &Arc<Path>, url_path: &str) -> Option<Self> {
        let relative = decoded(url_path.trim_start_matches('/'));
        let relative = Path::new(OsStr::from_bytes(&relative));
        is_public(relative).then(|| Self {
            root: root.clone(),
            relative: relative.components().collect(),
            ends_in_slash: url_path.ends_with('/'),
        })
    }
}

impl Found {
    /// The bytes that it holds, unless it holds an open file.
    pub(super) fn size(&self) -> Option<usize> {
        let Self::File(Resource { plain, precompressed, .. }) = self else { return Some(0) };
        let all = precompressed.iter().map(|(_, other)| other).chain([plain]);
        all.map(|one| match &one.contents {
            Contents::InMemory(bytes) => Some(bytes.len()),
            Contents::OnDisk(_) => None,
        })
        .sum()
    }
}

impl Hidden {
    pub(crate) fn new(secrets: &[PathBuf], state_dir: &Path, qlog_dir: Option<&Path>) -> Self {
        let at_top = ["ticket-keys.json", "node.json", "key.pem"].map(|name| state_dir.join(name));
        let files = secrets.iter().chain(&at_top).filter_map(|path| path.canonicalize().ok());
        Self {
            files: files.collect(),
            state_dir: state_dir.canonicalize().ok(),
            qlog_dir: qlog_dir.and_then(|folder| folder.canonicalize().ok()),
        }
    }

    fn covers(&self, real: &Path, root: &Path) -> bool {
        // A root inside the state directory is meant to be served.
        let state_dir = self.state_dir.as_ref().filter(|folder| !root.starts_with(folder));
        // Rotated logs and editors' backups too: `name.1`, `name-20260101`, `name~`.
        let is_copy = |file: &PathBuf| {
            let rest = real.as_os_str().as_bytes().strip_prefix(file.as_os_str().as_bytes());
            matches!(rest, Some([] | [b'.' | b'-' | b'~', ..])) && file.parent() == real.parent()
        };
        self.files.iter().any(is_copy)
            || (real.parent() == self.qlog_dir.as_deref()
                && real.extension() == Some("sqlog".as_ref()))
            || state_dir.is_some_and(|folder| real.starts_with(folder))
    }
}

/// RFC 8615 reserves `.well-known` for what is meant to be found.
fn is_public(relative: &Path) -> bool {
    relative.components().all(|part| {
        matches!(part, Component::Normal(name) if name == ".well-known" || !name.as_bytes().starts_with(b"."))
    })
}

/// Whether the error says only that the path names nothing.
pub(super) fn is_absence(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | InvalidInput)
        || error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error())
}

pub(super) fn find(target: &Target, hidden: &Hidden) -> io::Result<Found> {
    let root = Root { path: target.root.canonicalize()?, hidden };
    let mut path = root.path.join(&target.relative);
    if target.ends_in_slash {
        path.push("index.html");
    }
    let real = root.resolve(&path)?;
    if !target.ends_in_slash && real.is_dir() {
        return Ok(Found::Folder);
    }
    let plain = Representation::read(root.open(&real)?, "")?;
    let mut precompressed = Vec::new();
    for (coding, suffix) in CODINGS {
        let mut sibling = path.clone().into_os_string();
        sibling.push(format!(".{suffix}"));
        if let Ok(file) = root.resolve(sibling.as_ref()).and_then(|real| root.open(&real)) {
            precompressed.push((coding, Representation::read(file, suffix)?));
        }
    }
    let content_type = content_type(&path, &plain.contents);
    Ok(Found::File(Resource { content_type, plain, precompressed }))
}

/// Names the charset only where it matters and is certain, since it overrides what a page declares.
fn content_type(path: &Path, contents: &Contents) -> HeaderValue {
    let plain = mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream");
    let needs_charset = plain.starts_with("text/")
        && matches!(contents, Contents::InMemory(text) if !text.is_ascii() && str::from_utf8(text).is_ok());
    let with_charset = needs_charset.then(|| format!("{plain}; charset=utf-8").try_into().ok());
    with_charset.flatten().unwrap_or(HeaderValue::from_static(plain))
}

struct Root<'a> {
    path: PathBuf,
    hidden: &'a Hidden,
}

impl Root<'_> {
    /// Follows links, as long as they end at something public.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let real = path.canonicalize()?;
        let is_served = real.strip_prefix(&self.path).is_ok_and(is_public)
            && !self.hidden.covers(&real, &self.path);
        if is_served { Ok(real) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    /// Follows no link, so that one which has appeared since `resolve` leads nowhere.
    fn open(&self, real: &Path) -> io::Result<File> {
        // Opening a pipe or a device could block for ever, or have an effect.
        let (Ok(relative), true) = (real.strip_prefix(&self.path), real.is_file()) else {
            return Err(io::ErrorKind::NotFound.into());
        };
        let flags = |is_last| {
            let access = match is_last {
                true => OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY,
                false => PASS_THROUGH | OFlags::DIRECTORY,
            };
            access | OFlags::NOFOLLOW | OFlags::CLOEXEC
        };
        let mut opened = rustix::fs::open(&self.path, flags(false), Mode::empty())?;
        let mut names = relative.iter().peekable();
        while let Some(name) = names.next() {
            opened =
                rustix::fs::openat(&opened, name, flags(names.peek().is_none()), Mode::empty())?;
        }
        Ok(opened.into())
    }
}

impl Representation {
    fn read(file: File, suffix: &str) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let modified = metadata.modified()?;
        let mut bytes = Vec::new();
        if metadata.len() <= SMALL {
            bytes.reserve_exact(metadata.len() as usize);
            (&file).take(SMALL + 1).read_to_end(&mut bytes)?;
        }
        let (length, version, contents) = if metadata.len().max(bytes.len() as u64) <= SMALL {
            // By contents, so that it is the same on every node, and differs even if the time does not.
            let mut hasher = DefaultHasher::new();
            hasher.write(&bytes);
            (bytes.len() as u64, hasher.finish(), Contents::InMemory(bytes.into()))
        } else {
            let nanoseconds = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
            (metadata.len(), nanoseconds as u64, Contents::OnDisk(Arc::new(file)))
        };
        let tag =
            format!("\"{version:x}-{length:x}{suffix}\"").parse().map_err(io::Error::other)?;
        let is_past = (UNIX_EPOCH..SystemTime::now()).contains(&modified);
        let date = is_past.then(|| httpdate::fmt_http_date(modified).try_into().ok()).flatten();
        Ok(Self { length, modified, tag, date, contents })
    }
}
