//! Finds each log's other side, by the connection IDs that both saw.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use crate::limits;
use crate::trace::Trace;

/// Hex digits. Shorter IDs are too often the same by chance.
const MIN_ID_LENGTH: usize = 8;
/// How many waiting logs with one ID are tried.
const CANDIDATES: usize = 16;

#[derive(Default)]
pub(crate) struct Pool {
    waiting: BTreeMap<usize, Waiting>,
    /// For each side, the places in `waiting` by ID.
    places: [HashMap<String, VecDeque<usize>>; 2],
    weight: usize,
    overflow: Option<File>,
}

struct Waiting {
    ends: [Option<String>; 2],
    body: Body,
}

enum Body {
    InMemory(Box<Trace>),
    InFile { offset: u64, length: usize },
}

fn ids(trace: &Trace) -> Vec<String> {
    let facts = &trace.facts;
    let all = [&facts.original_id, &facts.name, &facts.server_id, &facts.client_id];
    let is_id =
        |id: &&String| id.len() >= MIN_ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut ids: Vec<_> = all.into_iter().flatten().filter(is_id).cloned().collect();
    ids.sort();
    ids.dedup();
    ids
}

fn ends(trace: &Trace) -> [Option<String>; 2] {
    [trace.facts.client_id.clone(), trace.facts.server_id.clone()]
}

impl Pool {
    /// Takes the other side of `trace` out of the pool.
    pub(crate) fn take_peer(&mut self, trace: &Trace) -> io::Result<Option<Trace>> {
        let (own, places) = (ends(trace), &mut self.places[trace.side.peer() as usize]);
        // A repeated hello can open a second connection, with the same original ID.
        let agrees = |waiting: &Waiting| {
            waiting.ends.iter().zip(&own).all(|pair| !matches!(pair, (Some(a), Some(b)) if a != b))
        };
        let place = ids(trace).iter().find_map(|id| {
            let mut candidates = places.get(id)?.iter().take(CANDIDATES);
            candidates.find(|place| self.waiting.get(place).is_some_and(agrees)).copied()
        });
        let Some(waiting) = place.and_then(|place| self.waiting.remove(&place)) else {
            return Ok(None);
        };
        let peer = self.load(waiting.body)?;
        self.forget(&peer);
        Ok(Some(peer))
    }

    fn forget(&mut self, trace: &Trace) {
        let places = &mut self.places[trace.side as usize];
        for id in ids(trace) {
            let Some(list) = places.get_mut(&id) else { continue };
            list.iter()
                .position(|place| *place == trace.origin.order)
                .and_then(|at| list.remove(at));
            if list.is_empty() {
                places.remove(&id);
            }
        }
    }

    /// Gives the trace back if it cannot be kept, with the reason if that is a fault.
    pub(crate) fn keep(&mut self, trace: Trace) -> Option<(Trace, Option<io::Error>)> {
        let (ids, ends, place, side) = (ids(&trace), ends(&trace), trace.origin.order, trace.side);
        let body = if ids.is_empty() {
            return Some((trace, None));
        } else if self.weight + trace.weight() <= limits::WAITING_BYTES {
            self.weight += trace.weight();
            Body::InMemory(Box::new(trace))
        } else {
            match self.store(&trace) {
                Ok(body) => body,
                Err(error) => return Some((trace, Some(error))),
            }
        };
        for id in ids {
            self.places[side as usize].entry(id).or_default().push_back(place);
        }
        self.waiting.insert(place, Waiting { ends, body });
        None
    }

    /// Takes out a trace that has found no other side.
    pub(crate) fn take_any(&mut self) -> Option<io::Result<Trace>> {
        self.places = Default::default();
        let (_, waiting) = self.waiting.pop_first()?;
        Some(self.load(waiting.body))
    }

    fn file(&mut self) -> io::Result<&mut File> {
        let file = self.overflow.take().map_or_else(tempfile::tempfile, Ok)?;
        Ok(self.overflow.insert(file))
    }

    fn store(&mut self, trace: &Trace) -> io::Result<Body> {
        let bytes = postcard::to_stdvec(trace).map_err(io::Error::other)?;
        let file = self.file()?;
        let offset = file.seek(SeekFrom::End(0))?;
        file.write_all(&bytes)?;
        Ok(Body::InFile { offset, length: bytes.len() })
    }

    fn load(&mut self, body: Body) -> io::Result<Trace> {
        match body {
            Body::InMemory(trace) => {
                self.weight -= trace.weight();
                Ok(*trace)
            }
            Body::InFile { offset, length } => {
                let (file, mut bytes) = (self.file()?, vec![0; length]);
                file.seek(SeekFrom::Start(offset))?;
                file.read_exact(&mut bytes)?;
                postcard::from_bytes(&bytes).map_err(io::Error::other)
            }
        }
    }
}
