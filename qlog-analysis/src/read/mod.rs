//! Turns files of any dialect into one stream of events.

mod document;
mod event;
mod header;
pub(crate) mod loose;
pub(crate) mod names;
mod netlog;
mod records;
mod renames;
mod sequence;
mod source;
mod window;

use std::path::Path;

use walkdir::WalkDir;

pub(crate) use self::event::{Event, Sink};
pub(crate) use self::header::Header;
use self::records::Records;
use self::window::Window;
use crate::problem::{Problems, Severity};

/// Reads files, and every file under folders, each once.
pub(crate) fn read_paths(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    sink: &mut impl Sink,
    problems: &mut Problems,
) {
    let mut seen = std::collections::HashSet::new();
    let real = |path: &Path| path.canonicalize().unwrap_or(path.into());
    for root in paths {
        let root = root.as_ref();
        if !root.is_dir() {
            if seen.insert(real(root)) {
                read_file(root, Severity::Error, sink, problems);
            }
            continue;
        }
        let (mut is_empty, real_root) = (true, real(root));
        for entry in WalkDir::new(root).follow_links(true).sort_by_file_name() {
            match entry {
                Ok(entry) if entry.file_type().is_file() => {
                    is_empty = false;
                    // Resolving every file's path would take as long as reading a short log.
                    let inside =
                        entry.path().strip_prefix(root).ok().filter(|_| !entry.path_is_symlink());
                    if seen.insert(
                        inside.map_or_else(|| real(entry.path()), |inside| real_root.join(inside)),
                    ) {
                        read_file(entry.path(), Severity::Skipped, sink, problems);
                    }
                }
                Ok(_) => (),
                Err(error) => {
                    let cause =
                        error.io_error().map_or("links in a loop".into(), |e| e.to_string());
                    problems.add(error.path().unwrap_or(root), Severity::Skipped, cause);
                }
            }
        }
        if is_empty {
            problems.add(root, Severity::Error, "the folder has no files");
        }
    }
}

fn read_file(path: &Path, if_useless: Severity, sink: &mut impl Sink, problems: &mut Problems) {
    let mut window = match source::open(path) {
        Ok(source) => Window::new(source),
        Err(error) => return problems.add(path, if_useless, error),
    };
    sink.begin_file(path);
    let mut records = Records::new(sink);
    let result = match window.skip_space() {
        Some(sequence::SEPARATOR) => sequence::read(&mut window, &mut records),
        Some(b'{') => document::read(&mut window, &mut records),
        Some(_) => Err(source::what_else(window.at_least(512))),
        None => Err("not a qlog: it is empty".into()),
    };
    let failure = window.failure().map(|error| error.to_string());
    let mut warnings = records.warnings(failure.as_deref());
    warnings.extend(sink.end_file());
    match result {
        Ok(()) => warnings.iter().for_each(|text| problems.add(path, Severity::Warning, text)),
        Err(cause) => problems.add(path, if_useless, failure.unwrap_or(cause)),
    }
}
