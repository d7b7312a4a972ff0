//! A ticket cache's file, which several processes may update.

mod format;
mod in_place;

use std::io;
use std::path::PathBuf;
use std::sync::Mutex;

use self::format::{MAGIC, MAX_FILE_SIZE, VERSION, checksum, decode, encode};
use self::in_place::Editor;
use super::known_servers::{Server, Servers};
use crate::secret_file::{self, Durability};
use crate::sync::lock;

pub(super) struct CacheFile {
    path: PathBuf,
    /// Takes over once the file has proved unusable.
    fallback: Mutex<Option<Servers>>,
}

impl CacheFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, fallback: Mutex::default() }
    }

    pub(super) fn update<T>(&self, name: &str, now: u64, change: impl Fn(&mut Server) -> T) -> T {
        let mut fallback = lock(&self.fallback);
        if fallback.is_none() {
            let in_file = secret_file::lock(&self.path).and_then(|_lock| {
                if let Some(editor) = Editor::open(&self.path, name, now) {
                    return editor.update(&change);
                }
                let mut servers = self.load(now)?;
                let result = servers.update(name, now, &change);
                secret_file::replace(&self.path, &encode(&servers), Durability::Cached)?;
                Ok(result)
            });
            match in_file {
                Ok(result) => return result,
                Err(error) => self.warn_unusable(&error),
            }
        }
        // A ticket that cannot be removed from the file would be used again (H14). Downgrades still hold (H13).
        let only_downgrades = || {
            let mut servers = self.load(now).unwrap_or_default();
            servers.0.values_mut().for_each(Server::forget_tickets);
            servers
        };
        fallback.get_or_insert_with(only_downgrades).update(name, now, change)
    }

    fn warn_unusable(&self, error: &io::Error) {
        tracing::warn!(
            "cannot use the tickets file {}: {error}; its tickets are not used, and new ones are not saved",
            self.path.display()
        );
    }

    fn load(&self, now: u64) -> io::Result<Servers> {
        let contents = secret_file::read_if_present(&self.path, MAX_FILE_SIZE)?;
        let text = secret_file::decode_text(&contents);
        let lines = text.split(['\r', '\n']).map(|line| line.trim_ascii().as_bytes());
        let mut servers = Servers::default();
        let mut damaged = false;
        for line in lines.filter(|line| !line.is_empty()) {
            match (line.strip_prefix(MAGIC), decode(line)) {
                (Some(VERSION), _) => (),
                (Some(version), _)
                    if !version.is_empty() && version.iter().all(u8::is_ascii_digit) =>
                {
                    return Err(io::Error::other("its format needs a newer release"));
                }
                (_, Some((name, mut server))) => {
                    server.forget_expired(now);
                    // A later line replaces an earlier one, even if all in it has expired.
                    servers.0.remove(&name);
                    servers.0.extend((!server.is_empty()).then_some((name, server)));
                }
                _ => damaged = true,
            }
        }
        if damaged {
            // It may be another file altogether, named by mistake.
            let copy = self.back_up(&contents)?;
            tracing::warn!(
                "the tickets file {} is damaged, so a full handshake may be needed; the old contents are in {}",
                self.path.display(),
                copy.display()
            );
        }
        Ok(servers)
    }

    fn back_up(&self, contents: &[u8]) -> io::Result<PathBuf> {
        let tag = String::from_utf8_lossy(&checksum(contents)[..8]).into_owned();
        let copy = secret_file::sibling(&self.path, &format!(".damaged-{tag}"));
        secret_file::replace(&copy, contents, Durability::Synced)?;
        Ok(copy)
    }
}

#[cfg(test)]
mod fuzzing;
