//! The progress bar.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::Options;

/// A transfer that is over sooner shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(100);

const METER: &str =
    "{msg} {percent:>3}% [{wide_bar}] {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
const PLAIN_BAR: &str = "{wide_bar} {percent:>3}%";
const UNKNOWN_LENGTH: &str = "{msg} {bytes}, {bytes_per_sec}, {elapsed}";

#[derive(Clone)]
pub(super) struct Progress {
    bar: ProgressBar,
    is_wanted: bool,
    is_plain: bool,
}

impl Progress {
    pub(super) fn new(options: &Options, body_goes_to_terminal: bool) -> Self {
        let is_unwanted = options.silent || options.no_progress_meter || body_goes_to_terminal;
        let progress = Self {
            bar: ProgressBar::hidden(),
            is_wanted: !is_unwanted && io::stderr().is_terminal(),
            is_plain: options.progress_bar,
        };
        progress.begin("Waiting", None);
        if progress.is_wanted && progress.is_plain {
            progress.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        progress
    }

    pub(super) fn begin(&self, activity: &'static str, length: Option<u64>) {
        let (template, characters) = match (length, self.is_plain) {
            (None, _) => (UNKNOWN_LENGTH, "=> "),
            (Some(_), false) => (METER, "=> "),
            (Some(_), true) => (PLAIN_BAR, "# "),
        };
        let style = ProgressStyle::with_template(template).expect("the templates are well-formed");
        self.bar.set_style(style.progress_chars(characters));
        self.bar.set_message(activity);
        self.bar.set_length(length.unwrap_or(u64::MAX));
        self.bar.reset();
    }

    pub(super) fn set(&self, bytes: u64) {
        self.bar.set_position(bytes);
    }

    /// Takes the bar off the screen while `print` runs.
    pub(super) fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }

    /// Keeps the bar fresh while `work` runs, also when that stalls.
    pub(super) async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let draw = async {
            tokio::time::sleep(DELAY).await;
            if self.bar.is_hidden() {
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            loop {
                self.bar.tick();
                tokio::time::sleep(REFRESH).await;
            }
        };
        let result = tokio::select! {
            result = work => result,
            never = draw, if self.is_wanted => never,
        };
        self.bar.abandon();
        result
    }
}
