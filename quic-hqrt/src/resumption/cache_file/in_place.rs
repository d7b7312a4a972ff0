//! Changes one server's line in a large tickets file, without decoding or writing the others.
//!
//! The new line is appended, and the old one is then overwritten with spaces. A later line wins and
//! readers skip blank ones, so the change is whole or absent wherever a writer is killed.

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use zeroize::Zeroizing;

use super::format::{CHECKSUM_LEN, MAGIC, MAX_FILE_SIZE, VERSION, decode, encode_line};
use crate::resumption::known_servers::{MAX_SERVERS, Server};
use crate::resumption::stored::to_json;

/// Up to this size, replacing the file costs no more.
const SMALL_FILE: u64 = 64 << 10;

/// How long the oldest server's expired secrets may stay before the file is replaced to drop them.
const EXPIRY_GRACE: u64 = 3600;

/// Where a line is, with its newline.
type Line = Range<u64>;

/// A file that needs no rewrite, and what matters in it for one server.
pub(super) struct Editor {
    file: File,
    size: u64,
    name: String,
    own: Option<Line>,
    server: Server,
    /// The line that has to go if one is added.
    evicted: Option<Line>,
}

impl Editor {
    /// `None` if the file is small or needs compacting, and so is better replaced. Hold its lock.
    pub(super) fn open(path: &Path, name: &str, now: u64) -> Option<Self> {
        let file = OpenOptions::new().read(true).write(true).open(path).ok()?;
        let metadata = file.metadata().ok()?;
        let size = metadata.len();
        if !(SMALL_FILE..MAX_FILE_SIZE / 2).contains(&size)
            || metadata.permissions().mode() & 0o777 != 0o600
        {
            return None;
        }
        let mut lines = lines(&file, size).ok()?.into_iter();
        if *read(&file, &lines.next()?).ok()? != [MAGIC, VERSION, b"\n"].concat() {
            return None;
        }

        let start_of_own = [b" [", to_json(&name).trim_ascii()].concat();
        let mut start = Zeroizing::new(vec![0; CHECKSUM_LEN + start_of_own.len()]);
        let (mut own, mut oldest, mut others, mut blank) = (None, None, 0, 0);
        for line in lines {
            let length = start.len().min((line.end - line.start) as usize);
            file.read_exact_at(&mut start[..length], line.start).ok()?;
            match start[..length].split_at_checked(CHECKSUM_LEN) {
                _ if start[..length].trim_ascii().is_empty() => blank += line.end - line.start,
                Some((_, rest)) if rest == start_of_own && own.is_none() => own = Some(line),
                Some((_, rest)) if rest != start_of_own && rest.starts_with(b" [") => {
                    oldest.get_or_insert(line);
                    others += 1;
                }
                _ => return None,
            }
        }

        let decode_at = |line: &Line| Some(decode(read(&file, line).ok()?.trim_ascii())?.1);
        let mut server = own.as_ref().map_or(Some(Server::default()), decode_at)?;
        server.forget_expired(now);
        let (mut first, is_full) = (decode_at(oldest.as_ref()?)?, others >= MAX_SERVERS);
        let before = to_json(&first);
        first.forget_expired(now.saturating_sub(EXPIRY_GRACE));
        let needs_no_rewrite =
            blank < size / 4 && to_json(&first) == before && !(is_full && first.is_pinned(now));
        let evicted = oldest.filter(|_| is_full);
        needs_no_rewrite.then(|| Self { file, size, name: name.into(), own, server, evicted })
    }

    pub(super) fn update<T>(mut self, change: impl FnOnce(&mut Server) -> T) -> io::Result<T> {
        let result = change(&mut self.server);
        let is_kept = !self.server.is_empty();
        if is_kept {
            let line = encode_line(&self.name, &self.server);
            if let Err(error) = self.file.write_all_at(&line, self.size) {
                self.file.set_len(self.size)?;
                return Err(error);
            }
        }
        for line in self.own.into_iter().chain(self.evicted.filter(|_| is_kept)) {
            self.file
                .write_all_at(&vec![b' '; (line.end - line.start - 1) as usize], line.start)?;
        }
        Ok(result)
    }
}

/// Fails if the last line has no end.
fn lines(file: &File, size: u64) -> io::Result<Vec<Line>> {
    let mut buffer = Zeroizing::new(vec![0; SMALL_FILE as usize]);
    let (mut lines, mut start) = (Vec::new(), 0);
    for offset in (0..size).step_by(buffer.len()) {
        let piece = &mut buffer[..SMALL_FILE.min(size - offset) as usize];
        file.read_exact_at(piece, offset)?;
        for end in memchr::memchr_iter(b'\n', piece).map(|index| offset + index as u64 + 1) {
            lines.push(std::mem::replace(&mut start, end)..end);
        }
        if lines.len() > 2 * MAX_SERVERS {
            break;
        }
    }
    if start == size { Ok(lines) } else { Err(io::ErrorKind::InvalidData.into()) }
}

fn read(file: &File, line: &Line) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(vec![0; (line.end - line.start) as usize]);
    file.read_exact_at(&mut bytes, line.start).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use boringssl_patches::{Origin, Settings};

    use super::super::CacheFile;
    use super::super::format::encode;
    use super::*;
    use crate::QuicVersion::V1;
    use crate::resumption::Ticket;
    use crate::resumption::known_servers::Servers;
    use crate::secret_file::{self, Durability};

    const NOW: u64 = 10_000;

    fn add_ticket(expires: u64) -> impl Fn(&mut Server) {
        move |server| {
            server.add_tickets(vec![Ticket {
                session: [7; 100][..].into(),
                transport_parameters: b"parameters"[..].into(),
                origin: Origin::Classical,
                root_group: None,
                expires,
                version: V1,
            }]);
        }
    }

    fn full_file(folder: &Path, first: impl Fn(&mut Server)) -> (CacheFile, Servers) {
        let (path, mut servers) = (folder.join("tickets"), Servers::default());
        servers.update("first", 0, first);
        (1..MAX_SERVERS).for_each(|name| servers.update(&name.to_string(), 0, add_ticket(9 * NOW)));
        secret_file::replace(&path, &encode(&servers), Durability::Cached).unwrap();
        (CacheFile::new(path), servers)
    }

    #[test]
    fn a_large_file_holds_what_memory_would_and_is_seldom_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (file, mut model) = full_file(folder.path(), add_ticket(9 * NOW));
        let metadata = || fs::metadata(&file.path).unwrap();
        let (mut random, mut replacements) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..600 {
            let (name, inode) = (random.usize(..2 * MAX_SERVERS).to_string(), metadata().ino());
            let adds = random.u8(..4) > 0;
            let change = |server: &mut Server| {
                adds.then(|| add_ticket(9 * NOW)(server));
                !adds && server.take_ticket(&mut Settings::default(), &[], &[V1]).is_some()
            };
            assert_eq!(file.update(&name, NOW, change), model.update(&name, NOW, change));
            replacements += u32::from(metadata().ino() != inode);
        }
        assert!(encode(&file.load(NOW).unwrap()) == encode(&model));
        assert_eq!((replacements, fs::read_dir(folder.path()).unwrap().count()), (1, 2));
    }

    #[test]
    fn h13_a_new_server_does_not_push_out_a_downgrade() {
        let folder = tempfile::tempdir().unwrap();
        let (file, _) = full_file(folder.path(), |server| server.record_downgrade(2 * NOW));
        file.update("new", NOW, add_ticket(9 * NOW));
        let servers = file.load(NOW).unwrap().0;
        assert_eq!(
            ["first", "1", "new"].map(|name| servers.contains_key(name)),
            [true, false, true]
        );
    }

    #[test]
    fn expired_secrets_leave_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let (file, _) = full_file(folder.path(), add_ticket(NOW));
        for (now, is_there) in [(NOW - 1, true), (NOW + EXPIRY_GRACE, false)] {
            file.update("5", now, |_| ());
            assert_eq!(fs::read_to_string(&file.path).unwrap().contains("first"), is_there);
        }
    }

    #[test]
    fn h14_a_writer_that_is_killed_at_any_point_leaves_the_old_line_or_the_new() {
        let folder = tempfile::tempdir().unwrap();
        let (file, _) = full_file(folder.path(), add_ticket(9 * NOW));
        let before = fs::read(&file.path).unwrap();
        file.update("5", NOW, add_ticket(9 * NOW));
        let after = fs::read(&file.path).unwrap();
        let old_line = before.iter().zip(&after).position(|(old, new)| old != new).unwrap();
        for (blanked, length, tickets) in [
            (0, before.len() + 100, 1),
            (0, after.len(), 2),
            (old_line + 10, after.len(), 2),
            (old_line + 100, after.len(), 2),
        ] {
            let left = [&after[..blanked], &before[blanked..], &after[before.len()..length]];
            fs::write(&file.path, left.concat()).unwrap();
            let take_all = |server: &mut Server| {
                std::iter::from_fn(|| server.take_ticket(&mut Settings::default(), &[], &[V1]))
                    .count()
            };
            assert_eq!([(); 2].map(|()| file.update("5", NOW, take_all)), [tickets, 0]);
        }
    }
}
