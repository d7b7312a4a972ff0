//! One JSON document, read event by event: a qlog with its traces, or a netlog. A header followed by
//! one event on each line is read here too.

use serde_json::Value;

use super::header::marks_qlog;
use super::netlog::Netlog;
use super::records::Records;
use super::sequence::parse_header;
use super::window::{Unread, Window};
use super::{Header, Sink};
use crate::limits;

/// Why the rest of the file cannot be read.
enum Stop {
    CutOff,
    Damaged,
}

struct Reader<'a, 'b, S> {
    window: &'a mut Window,
    records: &'a mut Records<'b, S>,
    is_log: bool,
}

/// An object that may have events: the file's own, or one of its traces.
#[derive(Default)]
struct Scope {
    header: Header,
    netlog: Option<Netlog>,
    /// The members that say how to read events may come after them.
    held: Vec<Box<[u8]>>,
    bytes: usize,
}

pub(super) fn read(
    window: &mut Window,
    records: &mut Records<'_, impl Sink>,
) -> Result<(), String> {
    let mut reader = Reader { window, records, is_log: false };
    match (reader.file(), reader.is_log) {
        (Ok(()), true) => (),
        (Err(Stop::CutOff), true) => records.note_unread(Unread::CutOff),
        (Err(Stop::Damaged), true) => records.note_abandoned(),
        (Ok(()), false) => {
            return Err(
                "not a qlog: it is JSON with no qlog_version, file_schema or netlog constants"
                    .into(),
            );
        }
        (Err(Stop::CutOff), false) => return Err("not a qlog, or cut off inside its header".into()),
        (Err(Stop::Damaged), false) => return Err("not a qlog: it is not valid JSON".into()),
    }
    Ok(())
}

impl<S: Sink> Reader<'_, '_, S> {
    fn file(&mut self) -> Result<(), Stop> {
        let mut header = self.object(Header::default(), 0)?;
        if !self.is_log {
            return Ok(());
        }
        let result = self.following_lines(&mut header);
        self.records.end_trace(&header);
        result
    }

    fn following_lines(&mut self, header: &mut Header) -> Result<(), Stop> {
        while self.window.skip_space().is_some() {
            match self.window.take_until(b'\n') {
                Ok(line) if self.records.try_event(header, line) => (),
                Ok(line) => match (parse_header(line), memchr::memmem::find(line, b"\"traces\"")) {
                    // A second document.
                    (_, Some(_)) => return Err(Stop::Damaged),
                    (Ok(Some(next)), _) => self.records.end_trace(&std::mem::replace(header, next)),
                    (Err(_), _) if self.window.skip_space().is_none() => return Err(Stop::CutOff),
                    _ => self.records.note_malformed(),
                },
                Err(why) => self.records.note_unread(why),
            }
        }
        Ok(())
    }

    fn object(&mut self, header: Header, depth: usize) -> Result<Header, Stop> {
        let mut scope = Scope { header, ..Scope::default() };
        let result = self.items(b'{', b'}', |reader| reader.member(&mut scope, depth));
        if self.is_log && scope.bytes > 0 {
            scope.release(self.records);
            if let Some(netlog) = &mut scope.netlog {
                netlog.flush(&scope.header, self.records.sink);
            }
            self.records.end_trace(&scope.header);
        }
        result.map(|()| scope.header)
    }

    fn member(&mut self, scope: &mut Scope, depth: usize) -> Result<(), Stop> {
        let key = self.window.take_value().map_err(|why| match why {
            Unread::CutOff => Stop::CutOff,
            _ => Stop::Damaged,
        })?;
        let key: String = serde_json::from_slice(key).map_err(|_| Stop::Damaged)?;
        self.expect(b':')?;
        self.is_log |= marks_qlog(&key);
        match (key.as_str(), self.peek()?, depth) {
            ("traces", b'[', 0) => self.items(b'[', b']', |reader| match reader.peek()? {
                b'{' => reader.object(scope.header.clone(), 1).map(drop),
                _ => reader.value().map(drop),
            }),
            ("trace", b'{', 0) => {
                self.object(scope.header.clone(), 1).map(|own| scope.header = own)
            }
            ("events", b'[', _) => self.items(b'[', b']', |reader| reader.event(scope)),
            _ => {
                let value = self.value()?;
                self.is_log |=
                    depth > 0 && matches!(key.as_str(), "vantage_point" | "event_fields");
                scope.header.set(&key, &value);
                if let Some(netlog) = Netlog::from_member(&key, &value, &mut scope.header) {
                    (self.is_log, scope.netlog) = (true, Some(netlog));
                }
                Ok(())
            }
        }
    }

    fn event(&mut self, scope: &mut Scope) -> Result<(), Stop> {
        match self.window.take_value() {
            // Some writers end the list with an empty event, to be rid of the last comma.
            Ok(b"[]" | b"{}") => (),
            Ok([]) => return Err(Stop::Damaged),
            Ok(event) => {
                scope.bytes += event.len() + size_of::<Box<[u8]>>();
                scope.held.push(event.into());
                if scope.bytes > limits::HELD_BYTES {
                    scope.release(self.records);
                }
            }
            Err(Unread::CutOff) => return Err(Stop::CutOff),
            Err(why) => self.records.note_unread(why),
        }
        Ok(())
    }

    /// Null if it is past a limit.
    fn value(&mut self) -> Result<Value, Stop> {
        match self.window.take_value() {
            Ok(value) => {
                serde_json::from_str(&String::from_utf8_lossy(value)).map_err(|_| Stop::Damaged)
            }
            Err(Unread::CutOff) => Err(Stop::CutOff),
            Err(why) => {
                self.records.note_unread(why);
                Ok(Value::Null)
            }
        }
    }

    /// Lets a comma come last, as it does in logs that are written as they go.
    fn items(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        self.expect(open)?;
        while self.peek()? != close {
            item(self)?;
            if self.peek()? != close {
                self.expect(b',')?;
            }
        }
        self.expect(close)
    }

    fn peek(&mut self) -> Result<u8, Stop> {
        self.window.skip_space().ok_or(Stop::CutOff)
    }

    fn expect(&mut self, byte: u8) -> Result<(), Stop> {
        if self.peek()? != byte {
            return Err(Stop::Damaged);
        }
        self.window.take(1);
        Ok(())
    }
}

impl Scope {
    fn release(&mut self, records: &mut Records<'_, impl Sink>) {
        for event in self.held.drain(..) {
            let is_event = match &mut self.netlog {
                Some(netlog) => netlog.try_event(&self.header, &event, records.sink),
                None => records.try_event(&self.header, &event),
            };
            if !is_event {
                records.note_malformed();
            }
        }
    }
}
