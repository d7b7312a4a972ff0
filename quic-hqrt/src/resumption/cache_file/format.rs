//! The tickets file: the line `hqrt-tickets 1`, then a line for each server, which is a checksum, a
//! space and JSON.
//!
//! A flipped bit in a PSK would make the server abort the handshake, so damage must be found here.

use boring::sha::sha256;
use zeroize::Zeroizing;

use crate::resumption::known_servers::{Server, Servers};
use crate::resumption::stored::to_json;

pub(super) const MAGIC: &[u8] = b"hqrt-tickets ";
pub(super) const VERSION: &[u8] = b"1";
pub(super) const CHECKSUM_LEN: usize = 16;

/// A full cache of ECDSA servers takes about 15 MiB. Past this, the oldest servers are left out.
pub(super) const MAX_FILE_SIZE: u64 = 64 << 20;

pub(super) fn checksum(json: &[u8]) -> Vec<u8> {
    hex::encode(&sha256(json)[..CHECKSUM_LEN / 2]).into_bytes()
}

pub(super) fn decode(line: &[u8]) -> Option<(String, Server)> {
    let (stated, json) = line.split_at_checked(CHECKSUM_LEN)?;
    let json = json.trim_ascii();
    (checksum(json) == stated).then(|| serde_json::from_slice(json).ok())?
}

pub(super) fn encode_line(name: &str, server: &Server) -> Zeroizing<Vec<u8>> {
    let json = to_json(&(name, server));
    Zeroizing::new([&checksum(json.trim_ascii())[..], b" ", &json].concat())
}

pub(super) fn encode(servers: &Servers) -> Zeroizing<Vec<u8>> {
    let mut size = MAGIC.len() + VERSION.len() + 1;
    let mut lines = Vec::new();
    for line in servers.0.iter().rev().map(|(name, server)| encode_line(name, server)) {
        if (size + line.len()) as u64 > MAX_FILE_SIZE {
            break;
        }
        size += line.len();
        lines.push(line);
    }

    let mut file = Zeroizing::new(Vec::with_capacity(size));
    file.extend([MAGIC, VERSION, b"\n"].concat());
    lines.iter().rev().for_each(|line| file.extend_from_slice(line));
    file
}
