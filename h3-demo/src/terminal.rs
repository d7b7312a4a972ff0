//! What the person at the terminal sees. Messages go to standard error, one line each.

use std::borrow::Cow;
use std::fmt::{self, Write as _};
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

/// Escapes whatever could move the cursor or start a new line, since some text comes from a peer.
pub(crate) fn printable(text: &str) -> String {
    text.chars().fold(String::new(), |mut safe, c| {
        if is_unprintable(c) {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
        safe
    })
}

/// JSON lets through characters that a terminal would act on, so those are escaped as well.
pub(crate) fn printable_json(value: &impl serde::Serialize) -> String {
    escape_json_text(&serde_json::to_string(value).unwrap_or_default()).into_owned()
}

/// `json` is JSON, or part of a string in it.
pub(crate) fn escape_json_text(json: &str) -> Cow<'_, str> {
    if !json.contains(is_unprintable) {
        return json.into();
    }
    let escape = |c| if is_unprintable(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    json.chars().map(escape).collect::<String>().into()
}

fn is_unprintable(c: char) -> bool {
    (c.is_control() && c != '\t') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes a result to standard output.
pub(crate) fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        // The reader, such as `head`, has what it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub(crate) fn report(message: impl fmt::Display) {
    // With standard error closed there is nobody to tell.
    let _ = writeln!(std::io::stderr(), "{}", printable(&message.to_string()));
}

/// Prints help as clap wrote it, and a mistake as one line.
pub(crate) fn usage_error(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let lines = text
        .lines()
        .map(str::trim)
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let mut message = String::new();
    for line in lines.filter(|line| !line.is_empty()) {
        let _ = write!(message, "{}{line}", if line.starts_with("tip:") { "; " } else { " " });
    }
    report(format_args!("hqrt:{}; see --help", message.trim_start_matches(" error:")));
    ExitCode::from(2)
}

/// Shows the library's warnings, and with `verbose` also why connections and requests fail.
pub(crate) fn show_logs(verbose: bool) {
    let level = if verbose { Level::DEBUG } else { Level::INFO };
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(std::io::stderr)
        .event_format(OneLine)
        .finish()
        // Other crates' messages may quote whole requests.
        .with(Targets::new().with_targets([("hqrt", level), ("quic_hqrt", level)]))
        .init();
}

struct OneLine;

impl<S, N> FormatEvent<S, N> for OneLine
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let kind = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        };
        writeln!(out, "hqrt: {kind}{}", printable(&message))
    }
}
