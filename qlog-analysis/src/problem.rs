//! What went wrong with an input.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::limits;

/// Something wrong with one file. The other files are read all the same.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The file's path.
    pub file: String,
    /// Whether any of it was used.
    pub severity: Severity,
    /// The cause.
    pub message: String,
}

/// How much of a file a [`Problem`] cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Severity {
    /// Part of it.
    Warning,
    /// All of it, and it was found in a folder.
    Skipped,
    /// All of it, and it was asked for by name.
    Error,
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.severity {
            Severity::Warning => "warning: ",
            Severity::Skipped => "warning: skipped ",
            Severity::Error => "",
        };
        write!(out, "{label}{}: {}", self.file, self.message)
    }
}

#[derive(Default)]
pub(crate) struct Problems {
    listed: Vec<Problem>,
    unlisted: usize,
}

impl Problems {
    pub(crate) fn add(&mut self, file: &Path, severity: Severity, message: impl fmt::Display) {
        // Errors are as many as the caller's own paths, at most.
        if self.listed.len() < limits::PROBLEMS || severity == Severity::Error {
            let (file, message) = (file.display().to_string(), message.to_string());
            self.listed.push(Problem { file, severity, message });
        } else {
            self.unlisted += 1;
        }
    }

    pub(crate) fn into_list(mut self) -> Vec<Problem> {
        if self.unlisted > 0 {
            self.listed.push(Problem {
                file: "other files".into(),
                severity: Severity::Warning,
                message: format!("{} more problems are not listed", self.unlisted),
            });
        }
        self.listed
    }
}
