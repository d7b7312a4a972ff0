//! From a request's path to open files, without leaving the root. All of it blocks.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode_str;
use rustix::fs::{Mode, OFlags};

use super::secrets::Hidden;
use super::version::{Fingerprint, Stamp, Versions};

/// A file up to this size is read whole, and may be kept in memory.
const SMALL: u64 = 256 << 10;

/// Each content coding with its suffix, best first.
const CODINGS: [(&str, &str); 3] = [("br", "br"), ("zstd", "zst"), ("gzip", "gz")];

/// The files of one deployment arrive in any order, within this time.
const DEPLOYMENT: Duration = Duration::from_secs(2);

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Passing through a folder needs no right to list it.
#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlags = OFlags::RDONLY;

/// The paths are kept as bytes, which hash and compare much faster.
#[derive(PartialEq, Eq, Hash, Clone)]
pub(super) struct Target {
    root: Arc<OsStr>,
    pub(super) relative: OsString,
    ends_in_slash: bool,
}

pub(super) enum Found {
    /// Asked for without its final slash.
    Folder,
    File(Box<Resource>),
}

pub(super) struct Resource {
    pub(super) content_type: HeaderValue,
    pub(super) plain: Representation,
    /// Best first.
    pub(super) precompressed: Vec<(&'static str, Representation)>,
}

pub(super) struct Representation {
    pub(super) stamp: Stamp,
    pub(super) fingerprint: Fingerprint,
    /// For `Last-Modified` and its conditions.
    pub(super) modified: SystemTime,
    pub(super) tag: HeaderValue,
    /// `modified` as a field's value, if HTTP can carry it as it is.
    pub(super) date: Option<HeaderValue>,
    pub(super) contents: Contents,
    /// The fields of a 200 response, once one has been sent.
    pub(super) fields: OnceLock<HeaderMap>,
}

pub(super) enum Contents {
    InMemory(Bytes),
    OnDisk(Arc<File>),
}

impl Target {
    pub(super) fn new(root: &Arc<OsStr>, url_path: &str) -> Option<Self> {
        let relative: Cow<'_, [u8]> = percent_decode_str(url_path.trim_start_matches('/')).into();
        let relative = Path::new(OsStr::from_bytes(&relative));
        is_public(relative).then(|| Self {
            root: root.clone(),
            relative: relative.components().collect::<PathBuf>().into(),
            ends_in_slash: url_path.ends_with('/'),
        })
    }
}

impl Found {
    /// The bytes that it holds, unless it holds an open file.
    pub(super) fn size(&self) -> Option<usize> {
        let Self::File(resource) = self else { return Some(0) };
        let Resource { plain, precompressed, .. } = &**resource;
        let all = precompressed.iter().map(|(_, other)| other).chain([plain]);
        all.map(|one| match &one.contents {
            Contents::InMemory(bytes) => Some(bytes.len()),
            Contents::OnDisk(_) => None,
        })
        .sum()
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

pub(super) fn find(target: &Target, hidden: &Hidden, versions: &Versions) -> io::Result<Found> {
    let root = Root { path: Path::new(&target.root).canonicalize()?, hidden };
    let mut path = root.path.join(&target.relative);
    if target.ends_in_slash {
        path.push("index.html");
    }
    let real = root.resolve(&path)?;
    if !target.ends_in_slash && real.is_dir() {
        return Ok(Found::Folder);
    }
    let plain = Representation::read(
        root.open(&real)?,
        &Path::new(&target.root).join(&target.relative),
        "",
        versions,
    )?;
    if let Some(kind) = plain.fingerprint.secret {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!("the file holds {kind}"),
        ));
    }
    let mut precompressed = Vec::new();
    for (coding, suffix) in CODINGS {
        let mut sibling = path.clone().into_os_string();
        sibling.push(format!(".{suffix}"));
        if let Ok(file) = root.resolve(sibling.as_ref()).and_then(|real| root.open(&real)) {
            let packed = Representation::read(file, sibling.as_ref(), suffix, versions)?;
            if packed.fingerprint.secret.is_none() && packed.is_made_from(&plain) {
                precompressed.push((coding, packed));
            }
        }
    }
    let content_type = content_type(&path, &plain.contents);
    Ok(Found::File(Box::new(Resource { content_type, plain, precompressed })))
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
    fn read(file: File, path: &Path, suffix: &str, versions: &Versions) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let (mut stamp, mut bytes) = (Stamp::of(&metadata)?, Vec::new());
        if stamp.length <= SMALL {
            bytes.reserve_exact(stamp.length as usize);
            (&file).take(SMALL + 1).read_to_end(&mut bytes)?;
        }
        let (fingerprint, contents) = if stamp.length.max(bytes.len() as u64) <= SMALL {
            stamp.length = bytes.len() as u64;
            (Fingerprint::of(&bytes), Contents::InMemory(bytes.into()))
        } else {
            (versions.fingerprint(&file, &stamp)?, Contents::OnDisk(Arc::new(file)))
        };
        let tag =
            format!("\"{}{suffix}\"", stamp.tag(&fingerprint)).parse().map_err(io::Error::other)?;
        let modified = versions.date(path, &stamp, stamp.tag(&fingerprint));
        let date = (modified <= SystemTime::now())
            .then(|| httpdate::fmt_http_date(modified).try_into().ok())
            .flatten();
        Ok(Self { stamp, fingerprint, modified, tag, date, contents, fields: OnceLock::new() })
    }

    /// Whether this is `plain` compressed, and not an earlier version of it.
    fn is_made_from(&self, plain: &Self) -> bool {
        // RFC 1952 §2.3.
        let trailer =
            self.stamp.length.checked_sub(8).filter(|_| self.bytes_at(0) == Some(GZIP_MAGIC));
        if let (Some(trailer), Some(crc)) = (trailer, plain.fingerprint.crc) {
            return self.bytes_at(trailer) == Some(crc.to_le_bytes());
        }
        // A compressor that copies the time may drop its fraction.
        let second =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let (ours, theirs) = (&self.stamp, &plain.stamp);
        let is_copied = ours.modified == theirs.modified
            || ours.modified == UNIX_EPOCH + Duration::from_secs(second(theirs.modified));
        match is_copied {
            // Reproducible builds give every version the same time.
            true => theirs.changed <= ours.changed + DEPLOYMENT,
            false => ours.modified > theirs.modified,
        }
    }

    fn bytes_at<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        match &self.contents {
            Contents::InMemory(bytes) => bytes.get(offset as usize..)?.first_chunk().copied(),
            Contents::OnDisk(file) => {
                let mut bytes = [0; N];
                file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
            }
        }
    }
}
