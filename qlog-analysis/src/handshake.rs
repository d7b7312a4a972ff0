//! The kind of a handshake, as results give it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cause::Evidence;
use crate::text::clipped;

/// A handshake, in the words of `hqrt get -w '%{json}'`. What the logs do not show is `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Handshake {
    /// `full` or `resumed`.
    #[serde(rename = "handshake")]
    pub kind: Option<String>,
    /// The HQRT mode: `kem` or `inherit`.
    pub hqrt: Option<String>,
    /// The key exchange, such as `X25519MLKEM768`.
    pub group: Option<String>,
    /// `classical`, `pq` or `hqrt`.
    pub ticket_origin: Option<String>,
    /// `accepted`, `refused` or `not-offered`.
    pub early_data: Option<String>,
    /// Why there was none.
    pub early_data_reason: Option<String>,
    /// Whether a log says all this, or the packets suggest it.
    #[serde(rename = "handshake_evidence")]
    pub evidence: Evidence,
}

impl Handshake {
    pub(crate) fn from_log(data: &Value) -> Option<Self> {
        let word = |key: &str| data[key].as_str().map(clipped);
        Some(Self {
            kind: Some(word("handshake")?),
            hqrt: word("hqrt"),
            group: word("group"),
            ticket_origin: word("ticket_origin"),
            early_data: word("early_data"),
            early_data_reason: word("early_data_reason"),
            evidence: Evidence::Measured,
        })
    }

    pub(crate) fn is_refused(&self) -> bool {
        self.early_data.as_deref() == Some("refused")
    }

    /// What connections are grouped by: all but the ticket's origin and the reason.
    pub(crate) fn label(&self) -> String {
        let early_data = self.early_data.as_ref().filter(|word| *word != "not-offered");
        let parts = [
            Some(self.kind.clone().unwrap_or("unknown".into())),
            self.group.clone(),
            self.hqrt.as_ref().map(|mode| format!("HQRT {mode}")),
            early_data.map(|word| format!("early data {word}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Handshake {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = self.early_data_reason.as_ref().map(|reason| format!(" ({reason})"));
        let parts = [
            Some(format!("{} handshake", self.kind.as_deref().unwrap_or("unknown"))),
            self.group.clone(),
            self.hqrt.as_ref().map(|mode| format!("HQRT {mode}")),
            self.ticket_origin.as_ref().map(|origin| format!("{origin} ticket")),
            self.early_data
                .as_ref()
                .map(|word| format!("early data {word}{}", reason.unwrap_or_default())),
        ];
        let text = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        write!(
            out,
            "{text}{}",
            if self.evidence == Evidence::Inferred { " (inferred)" } else { "" }
        )
    }
}
