//! What the person at the terminal sees. Messages go to standard error, one line each.

use std::borrow::Cow;
use std::fmt::{self, Write as _};
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::sync::OnceLock;

use clap::error::ErrorKind;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::line_writer::LineWriter;

/// A server's messages, which must not wait for a reader of standard error.
static IN_BACKGROUND: OnceLock<LineWriter> = OnceLock::new();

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
    let line = printable(&message.to_string());
    match IN_BACKGROUND.get() {
        Some(writer) => writer.write(&line),
        // With standard error closed there is nobody to tell.
        None => drop(io::stderr().write_all((line + "\n").as_bytes())),
    }
}

/// Call this before the program ends.
pub(crate) fn flush_reports() {
    IN_BACKGROUND.get().inspect(|writer| writer.flush());
}

/// Prints help as clap wrote it, and a usage error as one line.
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
    // Other crates' messages may quote whole requests.
    let ours = Targets::new().with_targets([("hqrt", level), ("quic_hqrt", level)]);
    tracing_subscriber::registry().with(OneLine).with(ours).init();
}

/// [`show_logs`] for a server: a standard error that is closed, full or unread costs lines and no more.
pub(crate) fn show_server_logs(verbose: bool) -> io::Result<()> {
    show_logs(verbose);
    let writer = LineWriter::start("messages", Box::new(io::stderr()), |_, _| ())?;
    IN_BACKGROUND.get_or_init(|| writer);
    // The default hook would wait for the reader.
    std::panic::set_hook(Box::new(|panic| {
        report(format_args!("hqrt: error: {panic}"));
        if std::thread::current().name() == Some("main") {
            flush_reports();
        }
    }));
    Ok(())
}

struct OneLine;

impl<S: Subscriber> Layer<S> for OneLine {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        let _ = DefaultFields::new().format_fields(Writer::new(&mut message), event);
        let kind = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        };
        report(format_args!("hqrt: {kind}{message}"));
    }
}
