//! JSON-SEQ: a header, and then one record for each event.

use serde_json::{Map, Value};

use super::header::marks_qlog;
use super::records::Records;
use super::window::{Unread, Window};
use super::{Header, Sink};
use crate::limits;

pub(super) const SEPARATOR: u8 = 0x1e;

pub(super) fn read(
    window: &mut Window,
    records: &mut Records<'_, impl Sink>,
) -> Result<(), String> {
    let mut header = None;
    while window.skip_space().is_some() {
        window.take(1);
        let record = window.take_until(SEPARATOR);
        if record.is_ok_and(|record| record.trim_ascii().is_empty()) {
            continue;
        }
        let Some(current) = &header else {
            header = Some(first_header(record)?);
            continue;
        };
        match record {
            Ok(record) if records.try_event(current, record) => (),
            Ok(record) => match parse_header(record) {
                // Logs that were joined with `cat`.
                Ok(Some(next)) => {
                    records.end_trace(current);
                    header = Some(next);
                }
                Err(_) if window.skip_space().is_none() => records.note_unread(Unread::CutOff),
                _ => records.note_malformed(),
            },
            Err(why) => records.note_unread(why),
        }
    }
    records.end_trace(&header.ok_or("not a qlog: it has no records")?);
    Ok(())
}

fn first_header(record: Result<&[u8], Unread>) -> Result<Header, String> {
    match record.map(parse_header) {
        Ok(Ok(Some(header))) => Ok(header),
        Ok(Err(error)) if error.is_eof() => Err("the log is cut off inside its header".into()),
        Ok(_) => Err("not a qlog: its first record is no qlog header".into()),
        Err(_) => Err(format!(
            "its header is past the limit of {} MiB or of {} levels of nesting",
            limits::RECORD_BYTES >> 20,
            limits::NESTING
        )),
    }
}

pub(super) fn parse_header(record: &[u8]) -> serde_json::Result<Option<Header>> {
    let members: Map<String, Value> = serde_json::from_str(&String::from_utf8_lossy(record))?;
    let mut header = Header::default();
    members.iter().for_each(|(key, value)| header.set(key, value));
    Ok(members.keys().any(|key| marks_qlog(key)).then_some(header))
}
