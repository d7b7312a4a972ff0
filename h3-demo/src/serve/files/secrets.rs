//! What is never served even though it is under a root: secrets by their contents, and the server's
//! own files by their paths.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memmem;

/// The start of a file that is a secret: a tickets file, a PuTTY key, a Java key store.
const MAGIC: [&[u8]; 4] = [
    b"hqrt-tickets ",
    b"PuTTY-User-Key-File-",
    b"\xfe\xed\xfe\xed\0\0\0",
    b"\xce\xce\xce\xce\0\0\0",
];

/// A line of PEM has 64 characters, and so has the smallest key.
const SHORTEST_LINE: usize = 60;

/// A PEM key shows within this many bytes of its label.
pub(super) const PEM_REACH: usize = 512;

/// The arcs 1.2.840.113549.1, under which PKCS #5, #7 and #12 are.
const PKCS: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01";

/// What kind of secret `contents`, or this much of them, are.
pub(super) fn secret_in(contents: &[u8]) -> Option<&'static str> {
    // The server reads its keys from UTF-16 too.
    let (text, ..) = encoding_rs::UTF_8.decode(contents);
    type Check = fn(&[u8]) -> bool;
    let checks: [(&str, Check); 6] = [
        ("a private key", has_pem_key),
        ("a private key", is_der_key),
        ("a key or tickets", |text| MAGIC.iter().any(|magic| text.starts_with(magic))),
        ("a key", is_json_key),
        ("a key log", is_key_log),
        ("the replay store's password", has_store_password),
    ];
    checks
        .into_iter()
        .find(|(_, check)| check(contents) || check(text.as_bytes()))
        .map(|(kind, _)| kind)
}

/// A label and a key's worth of base64, however its lines are quoted. Code that only mentions the label,
/// and a manual that shows one line of a key, are served.
pub(super) fn has_pem_key(text: &[u8]) -> bool {
    memmem::find_iter(text, b"PRIVATE KEY").any(|at| {
        let (before, after) =
            (&text[at.saturating_sub(30)..at], &text[at..text.len().min(at + PEM_REACH)]);
        let body = after
            .splitn(2, |byte| *byte == b'-')
            .nth(1)
            .and_then(|rest| rest.strip_prefix(b"----"));
        let Some(body) = body.filter(|_| memmem::find(before, b"-----BEGIN ").is_some()) else {
            return false;
        };
        let body = &body[..memmem::find(body, b"-----").unwrap_or(body.len())];
        // JSON may escape a slash or a line's end.
        let runs = body.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/=\\".contains(byte));
        let lines: Vec<_> = runs.filter(|run| run.len() >= SHORTEST_LINE).collect();
        // Only a DER key of over 127 bytes starts like that.
        let is_long_key = |line: &[u8]| memmem::find(&line[..5], b"MI").is_some();
        match lines[..] {
            [] => false,
            [line] => line.len() > 2 * SHORTEST_LINE || !is_long_key(line),
            _ => true,
        }
    })
}

/// PKCS #8, SEC 1, PKCS #1 and PKCS #12, by their first fields.
fn is_der_key(bytes: &[u8]) -> bool {
    fn sequence(bytes: &[u8]) -> Option<&[u8]> {
        match bytes {
            [0x30, 0..0x80, rest @ ..] => Some(rest),
            [0x30, size @ 0x80..0x84, rest @ ..] => rest.get(usize::from(size - 0x80)..),
            _ => None,
        }
    }
    fn algorithm(bytes: &[u8]) -> Option<&[u8]> {
        sequence(bytes)?.strip_prefix(&[0x06])?.get(1..)
    }
    let pkcs = |bytes| algorithm(bytes)?.strip_prefix(PKCS)?.first().copied();
    match sequence(bytes) {
        Some([0x02, 1, 0, 0x02, 0x81 | 0x82, ..] | [0x02, 1, 1, 0x04, ..]) => true,
        Some([0x02, 1, 0 | 1, rest @ ..]) => algorithm(rest).is_some(),
        Some([0x02, 1, 3, rest @ ..]) => pkcs(rest) == Some(7),
        Some(encrypted) => matches!(pkcs(encrypted), Some(5 | 12)),
        None => false,
    }
}

/// Ticket keys, even in a damaged file; a node's secret; a private JSON Web Key.
fn is_json_key(text: &[u8]) -> bool {
    let has = |key: &str| memmem::find(text, key.as_bytes()).is_some();
    if !text.trim_ascii_start().starts_with(b"{") || !(has("\"secret\"") || has("\"kty\"")) {
        return false;
    }
    let is_private = |key: &serde_json::Value| {
        key["kty"].is_string() && (key["d"].is_string() || key["k"].is_string())
    };
    (has("\"secret\"") && has("\"seals_from\""))
        || serde_json::from_slice::<serde_json::Value>(text).is_ok_and(|json| {
            (json["version"].is_number() && json["secret"].is_string())
                || is_private(&json)
                || json["keys"].as_array().is_some_and(|keys| keys.iter().any(is_private))
        })
}

/// `SSLKEYLOGFILE`: a label, the client random and a secret.
fn is_key_log(text: &[u8]) -> bool {
    text.split(|byte| *byte == b'\n').take(2).any(|line| {
        let mut words = line.trim_ascii_end().split(|byte| *byte == b' ');
        let is_label =
            |word: &[u8]| word == b"CLIENT_RANDOM" || memmem::find(word, b"_SECRET").is_some();
        let is_hex = |word: &[u8]| word.len() >= 64 && word.iter().all(u8::is_ascii_hexdigit);
        words.next().is_some_and(is_label)
            && words.next().is_some_and(is_hex)
            && words.next().is_some_and(is_hex)
    })
}

fn has_store_password(text: &[u8]) -> bool {
    let url = || {
        let table: toml::Table = toml::from_slice(text).ok()?;
        Some(table.get("replay_store")?.as_str()?.contains('@'))
    };
    memmem::find(text, b"replay_store").is_some() && url() == Some(true)
}

/// The server's own files.
#[derive(Default)]
pub(crate) struct Hidden {
    /// Names by their canonical folder, as they were at the start.
    names: HashMap<PathBuf, Vec<OsString>>,
    /// The configuration and the logs. Their contents do not give them away, so each lookup follows
    /// these paths anew: a deployment may have swapped a link in them.
    files: Vec<PathBuf>,
    state_dir: Option<PathBuf>,
    qlog_dir: Option<PathBuf>,
}

impl Hidden {
    pub(crate) fn new<'a>(
        files: &'a [PathBuf],
        keys: impl Iterator<Item = &'a PathBuf>,
        state_dir: &Path,
        qlog_dir: Option<&Path>,
    ) -> Self {
        let mut names = HashMap::<_, Vec<_>>::new();
        let at_top = ["ticket-keys.json", "node.json", "key.pem"].map(|name| state_dir.join(name));
        for real in
            keys.chain(files).cloned().chain(at_top).filter_map(|path| path.canonicalize().ok())
        {
            if let (Some(folder), Some(name)) = (real.parent(), real.file_name()) {
                names.entry(folder.into()).or_default().push(name.into());
            }
        }
        Self {
            names,
            files: files.into(),
            state_dir: Some(state_dir.into()),
            qlog_dir: qlog_dir.map(Into::into),
        }
    }

    /// `real` and `root` are canonical.
    pub(super) fn covers(&self, real: &Path, root: &Path) -> bool {
        let (Some(folder), Some(name)) = (real.parent(), real.file_name()) else { return false };
        // Rotated logs and editors' backups too: `name.1`, `name-20260101`, `name~`.
        let is_copy_of = |original: &std::ffi::OsStr| {
            matches!(
                name.as_bytes().strip_prefix(original.as_bytes()),
                Some([] | [b'.' | b'-' | b'~', ..])
            )
        };
        let canonical = |path: &Option<PathBuf>| path.as_ref()?.canonicalize().ok();
        let mut present = self.files.iter().filter_map(|file| file.canonicalize().ok());
        self.names.get(folder).is_some_and(|names| names.iter().any(|name| is_copy_of(name)))
            || present.any(|file| file.parent() == Some(folder) && file.file_name().is_some_and(is_copy_of))
            || (real.extension() == Some("sqlog".as_ref()) && canonical(&self.qlog_dir).as_deref() == Some(folder))
            // A root inside the state directory is meant to be served.
            || canonical(&self.state_dir).is_some_and(|state| real.starts_with(&state) && !root.starts_with(&state))
    }
}
