//! CSV.

use std::io;

use crate::cause::Cause;
use crate::connection::Connection;
use crate::text::inert;

/// A spreadsheet would run a cell that begins like a formula.
pub(crate) fn text(cell: Option<&str>) -> String {
    let cell = inert(cell.unwrap_or_default());
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{cell}") } else { cell }
}

fn number(cell: Option<impl ToString>) -> String {
    cell.map(|number| number.to_string()).unwrap_or_default()
}

/// Keeps the kind of an I/O error, so that a closed pipe is known as one.
fn into_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

pub(crate) fn write(
    rows: impl Iterator<Item = Vec<String>>,
    out: impl io::Write,
) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    rows.into_iter().try_for_each(|row| writer.write_record(row)).map_err(into_io)?;
    writer.flush()
}

pub(crate) fn connections(connections: &[Connection], out: impl io::Write) -> io::Result<()> {
    type Column = (&'static str, fn(&Connection) -> String);
    let columns: [Column; 16] = [
        ("id", |one| text(one.id.as_deref())),
        ("client_log", |one| text(one.client_log.as_deref())),
        ("server_log", |one| text(one.server_log.as_deref())),
        ("handshake", |one| text(one.handshake.kind.as_deref())),
        ("hqrt", |one| text(one.handshake.hqrt.as_deref())),
        ("group", |one| text(one.handshake.group.as_deref())),
        ("ticket_origin", |one| text(one.handshake.ticket_origin.as_deref())),
        ("early_data", |one| text(one.handshake.early_data.as_deref())),
        ("early_data_reason", |one| text(one.handshake.early_data_reason.as_deref())),
        ("ttfb_ms", |one| number(one.ttfb_ms)),
        ("ttlb_ms", |one| number(one.ttlb_ms)),
        ("handshake_ms", |one| number(one.handshake_ms)),
        ("rtt_ms", |one| number(one.rtt_ms)),
        ("clock_offset_ms", |one| number(one.clock_offset_ms)),
        ("response_bytes", |one| number(one.response_bytes)),
        ("advice", |one| text(Some(&one.advice))),
    ];
    let causes = Cause::ALL.iter().map(|cause| format!("{}_ms", cause.name().replace('-', "_")));
    let head = columns.iter().map(|(name, _)| name.to_string()).chain(causes).collect();
    let rows = connections.iter().map(|one| {
        let causes = Cause::ALL.iter().map(|&cause| number(one.ttfb_ms.map(|_| one.ms_of(cause))));
        columns.iter().map(|(_, cell)| cell(one)).chain(causes).collect()
    });
    write([head].into_iter().chain(rows), out)
}
