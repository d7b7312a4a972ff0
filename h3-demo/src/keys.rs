//! `hqrt keys`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use quic_hqrt::{SetupError, TicketKeyFile, TicketKeyInfo};
use serde_json::json;

use crate::terminal::{print, report, show_logs};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key file for `hqrt serve --ticket-keys`
    New {
        file: PathBuf,
        /// Replace a file that is already there, which ends all its tickets
        #[arg(long)]
        force: bool,
    },
    /// Add a key, and erase those whose last ticket has expired
    Rotate {
        file: PathBuf,
        /// How long the file takes to reach every node; the new key seals only after that
        #[arg(
            long,
            value_name = "DURATION",
            default_value_t = TicketKeyFile::DEFAULT_DELAY.into()
        )]
        delay: humantime::Duration,
        /// After a leak: erase all older keys, which ends their tickets, and seal at once
        #[arg(long, conflicts_with = "delay")]
        revoke: bool,
    },
    /// List the keys' names, states and times, but no secret
    Show {
        file: PathBuf,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    show_logs(false);
    match &options.action {
        Action::New { file, force } => new(file, *force),
        Action::Rotate { file, revoke: true, .. } => revoke(file),
        Action::Rotate { file, delay, .. } => rotate(file, **delay),
        Action::Show { file, json } => show(file, *json),
    }
}

fn new(path: &Path, force: bool) -> anyhow::Result<()> {
    let (file, path) = (TicketKeyFile::at(path), path.display());
    match if force { file.overwrite() } else { file.create() } {
        Err(SetupError::File { cause, .. }) if cause.kind() == ErrorKind::AlreadyExists => {
            bail!("{path} already exists; use `hqrt keys rotate`, or --force to end its tickets")
        }
        result => result?,
    }
    report(format_args!("Wrote {path}. Give it to every node, and rotate it daily."));
    Ok(())
}

fn rotate(path: &Path, delay: Duration) -> anyhow::Result<()> {
    let file = TicketKeyFile::at(path);
    file.rotate(delay)?;
    let key = file.list()?.pop().context("the new key has gone")?;
    report(format_args!(
        "Added key {} to {}. Give the file to every node before {}, when the key starts to seal.",
        name(&key),
        path.display(),
        time(key.seals_from)
    ));
    Ok(())
}

fn revoke(path: &Path) -> anyhow::Result<()> {
    TicketKeyFile::at(path).revoke()?;
    report(format_args!("Replaced all keys in {}. Give it to every node now.", path.display()));
    Ok(())
}

fn show(path: &Path, as_json: bool) -> anyhow::Result<()> {
    let keys = TicketKeyFile::at(path).list()?;
    let rows = keys.iter().map(|key| {
        let [from, until, expires] = [key.seals_from, key.seals_until, key.expires].map(time);
        [name(key), key.state.as_str().into(), from, until, expires]
    });
    let text = if as_json {
        let keys = rows.map(|[name, state, from, until, expires]| {
            json!({
                "name": name,
                "state": state,
                "seals_from": from,
                "seals_until": until,
                "expires": expires,
            })
        });
        format!("{}\n", json!({ "keys": keys.collect::<Vec<_>>() }))
    } else {
        let heading = ["NAME", "STATE", "SEALS FROM", "SEALS UNTIL", "EXPIRES"].map(String::from);
        let line = |[name, state, from, until, expires]: [String; 5]| {
            format!("{name:16}  {state:7}  {from:20}  {until:20}  {expires}\n")
        };
        std::iter::once(heading).chain(rows).map(line).collect()
    };
    print(|out| out.write_all(text.as_bytes())).context("cannot write to standard output")
}

fn name(key: &TicketKeyInfo) -> String {
    format!("{:016x}", u64::from_be_bytes(key.name))
}

fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
