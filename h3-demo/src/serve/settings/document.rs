//! The configuration file as it is written, and where in it an error is.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;
use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, anyhow, ensure};
use quic_hqrt::{CongestionControl, Policy};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

use crate::flag_values::socket_address;

const VERSION: u32 = 1;

/// Enough for tens of thousands of hosts.
const MAX_FILE_SIZE: u64 = 16 << 20;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Document {
    /// It is checked before the rest is read.
    version: Option<u32>,
    pub(super) listen: Option<Address>,
    pub(super) tcp: Option<bool>,
    pub(super) alt_svc_port: Option<NonZeroU16>,
    pub(super) workers: Option<Spanned<NonZeroUsize>>,
    pub(super) retry: bool,
    pub(super) congestion_control: Option<Parsed<CongestionControl>>,
    pub(super) careful_resume: Option<bool>,
    pub(super) state_dir: Option<Spanned<PathBuf>>,
    pub(super) ticket_keys: Option<Spanned<PathBuf>>,
    pub(super) replay_store: Option<Spanned<String>>,
    pub(super) replay_store_ca: Option<Spanned<PathBuf>>,
    pub(super) access_log: Option<Spanned<PathBuf>>,
    pub(super) metrics: Option<Spanned<Address>>,
    pub(super) qlog_dir: Option<Spanned<PathBuf>>,
    pub(super) trusted_proxies: Vec<Spanned<String>>,
    pub(super) limits: BTreeMap<Spanned<String>, Value>,
    pub(super) host: Vec<Spanned<HostTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HostTable {
    pub(super) names: Spanned<Vec<String>>,
    pub(super) cert: Option<Spanned<PathBuf>>,
    pub(super) key: Option<Spanned<PathBuf>>,
    pub(super) client_ca: Option<Spanned<PathBuf>>,
    pub(super) client_auth: Option<Spanned<ClientAuthWord>>,
    pub(super) policy: Option<Parsed<Policy>>,
    pub(super) groups: Option<Spanned<String>>,
    pub(super) compact_hops: Option<u16>,
    pub(super) early_data: Option<bool>,
    #[serde(default)]
    pub(super) classical_early_data: bool,
    #[serde(default)]
    pub(super) headers: BTreeMap<Spanned<String>, String>,
    /// These five are short for a route with the path `/`.
    pub(super) root: Option<Spanned<PathBuf>>,
    pub(super) redirect: Option<Spanned<String>>,
    pub(super) proxy: Option<Spanned<String>>,
    pub(super) proxy_early_data: Option<Spanned<bool>>,
    pub(super) proxy_ca: Option<Spanned<PathBuf>>,
    #[serde(default)]
    pub(super) route: Vec<Spanned<RouteTable>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RouteTable {
    pub(super) path: Option<Spanned<String>>,
    pub(super) root: Option<Spanned<PathBuf>>,
    pub(super) redirect: Option<Spanned<String>>,
    pub(super) proxy: Option<Spanned<String>>,
    pub(super) proxy_early_data: Option<Spanned<bool>>,
    pub(super) proxy_ca: Option<Spanned<PathBuf>>,
    pub(super) proxy_policy: Option<Spanned<Parsed<Policy>>>,
    pub(super) preserve_host: Option<Spanned<bool>>,
    pub(super) strip_path: Option<Spanned<bool>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ClientAuthWord {
    Required,
    Optional,
}

/// A string that stands for a `T`.
#[derive(Clone, Copy)]
pub(super) struct Parsed<T>(pub(super) T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(D::Error::custom)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Address(pub(super) SocketAddr);

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        socket_address(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

/// The text that a [`Document`] came from. It is empty when there are only flags.
#[derive(Default)]
pub(super) struct Source {
    path: PathBuf,
    pub(super) text: String,
    line_ends: Vec<usize>,
}

impl Source {
    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            bytes.len() as u64 <= MAX_FILE_SIZE,
            "{} is larger than the limit of 16 MiB",
            path.display()
        );
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let source = Self { path: path.into(), text, line_ends };
        match source.text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed) {
            Some(at) => Err(source.at_offset(at, "this line is not UTF-8; save the file as UTF-8")),
            None => Ok(source),
        }
    }

    pub(super) fn parse(&self) -> anyhow::Result<Document> {
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<Spanned<u32>>,
        }

        // Not toml's own rendering, which quotes the line, and a line may hold a password.
        let located = |error: toml::de::Error| {
            self.at_offset(
                error.span().map_or(0, |span| span.start),
                plainer(error.message().trim()),
            )
        };
        let Versioned { version } = toml::from_str(&self.text).map_err(located)?;
        if let Some(version) = version.filter(|version| *version.get_ref() != VERSION) {
            return Err(self.at(&version, format!("this release reads only version {VERSION}")));
        }
        let document: Document = toml::from_str(&self.text).map_err(located)?;
        if document.host.is_empty() {
            return Err(self.at_offset(self.text.trim_end().len(), "there is no [[host]]; add one"));
        }
        Ok(document)
    }

    /// An error that names the line of `value`, unless it came from a flag.
    pub(super) fn at<T>(&self, value: &Spanned<T>, problem: impl Display) -> anyhow::Error {
        match value.span() {
            span if span.is_empty() => anyhow!("{problem:#}"),
            span => self.at_offset(span.start, problem),
        }
    }

    fn at_offset(&self, offset: usize, problem: impl Display) -> anyhow::Error {
        let line = 1 + self.line_ends.partition_point(|end| *end < offset);
        anyhow!("{}:{line}: {problem:#}", self.path.display())
    }

    /// A path in the file is relative to the file.
    pub(super) fn path(&self, value: &Spanned<PathBuf>) -> PathBuf {
        let is_as_given = value.span().is_empty() || value.get_ref() == Path::new("-");
        match self.path.parent() {
            Some(folder) if !is_as_given => folder.join(value.get_ref()),
            _ => value.get_ref().clone(),
        }
    }
}

/// serde speaks of Rust's types.
fn plainer(message: &str) -> String {
    let words = [
        (
            "map, expected a sequence",
            "one table, expected a list; write [[host]] and [[host.route]]",
        ),
        ("a sequence", "a list, such as [\"example.com\"]"),
        ("a nonzero usize", "a whole number above 0"),
        ("a nonzero u16", "a whole number from 1 to 65535"),
        ("u16", "a whole number up to 65535"),
        ("u32", "a whole number"),
        (
            "`route`",
            "`route`; a top-level key must come before the first [[host]], and a route's after a [[host.route]]",
        ),
    ];
    let reworded = words
        .iter()
        .find_map(|(theirs, ours)| Some(message.strip_suffix(theirs)?.to_owned() + ours));
    reworded.unwrap_or_else(|| message.into())
}
