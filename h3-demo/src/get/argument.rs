//! Arguments that are given in place or as `@FILE`, and are held in memory.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;

use super::failure::{Code, Failure};

#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub(super) bytes: u64,
    /// The same in words, with any advice.
    pub(super) text: &'static str,
}

/// Adds `argument`, or the file that it names, to `all`, which may grow up to `limit`.
pub(super) fn append(argument: &str, all: &mut Vec<u8>, limit: Limit) -> Result<(), Failure> {
    let Some(name) = argument.strip_prefix('@') else {
        all.extend(argument.as_bytes());
        return Ok(());
    };
    let read = append_file(name, all, limit);
    read.map_err(|error| Code::Read.because()(format!("cannot read {name}: {error}")))
}

fn append_file(name: &str, all: &mut Vec<u8>, limit: Limit) -> io::Result<()> {
    let mut file = match name {
        "-" => io::stdin().as_fd().try_clone_to_owned()?.into(),
        _ => File::open(name)?,
    };
    let too_large = || io::Error::other(format!("it is larger than the limit of {}", limit.text));
    let remaining = limit.bytes.saturating_sub(all.len() as u64);
    // A pipe has no length, and shows its size only by being read.
    let expected = file.metadata()?.len().saturating_sub(file.stream_position().unwrap_or(0));
    if expected > remaining {
        return Err(too_large());
    }
    all.try_reserve_exact(expected as usize)?;
    if file.take(remaining + 1).read_to_end(all)? as u64 > remaining {
        Err(too_large())
    } else {
        Ok(())
    }
}
