//! What one side asks of HQRT.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Origin, ffi};

/// Which peers and tickets are acceptable (H8).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// Never send the extension. The rules on ticket origin and replay still apply.
    Off = 0,
    /// Use HQRT when the peer has it, and talk to every peer.
    #[default]
    Prefer = 1,
    /// Refuse classical peers and tickets.
    RequirePq = 2,
    /// Refuse peers and tickets without HQRT.
    Require = 3,
}

impl Policy {
    /// The policy's name on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Prefer => "prefer",
            Self::RequirePq => "require-pq",
            Self::Require => "require",
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Policy {
    type Err = UnknownPolicy;

    fn from_str(name: &str) -> Result<Self, UnknownPolicy> {
        [Self::Off, Self::Prefer, Self::RequirePq, Self::Require]
            .into_iter()
            .find(|policy| policy.as_str() == name)
            .ok_or(UnknownPolicy)
    }
}

/// A name that is no [`Policy`].
#[derive(Debug, thiserror::Error)]
#[error("expected off, prefer, require-pq or require")]
#[non_exhaustive]
pub struct UnknownPolicy;

/// The HQRT settings of a context or a connection.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Which peers and tickets are acceptable.
    pub policy: Policy,
    /// For how many resumptions one KEM exchange may be inherited (H14).
    pub compact_hops: u16,
    /// For how long one KEM exchange may be inherited (H14).
    pub compact_lifetime: Duration,
    /// The tickets that a server sends after a full handshake, up to 16. DTLS stops at 7.
    pub full_handshake_tickets: u8,
    /// The tickets that a server sends after a resumption, up to 16. DTLS stops at 7.
    pub resumption_tickets: u8,
    /// How many of those get a ciphertext in mode kem, up to 4 (H3).
    pub kem_tickets: u8,
    /// Allows early data on classical tickets (H9).
    pub classical_early_data: bool,
    /// Adds the refusals of [`Policy::RequirePq`] to the policy, as H13 asks after a downgrade.
    pub refuse_classical: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let mut config = ffi::SSL_HQRT_CONFIG::default();
        // SAFETY: the pointer is valid for writing.
        unsafe { ffi::SSL_HQRT_CONFIG_init(&mut config) };
        Self {
            policy: Policy::default(),
            compact_hops: config.compact_hops,
            compact_lifetime: Duration::from_secs(config.compact_lifetime.into()),
            full_handshake_tickets: config.full_handshake_tickets,
            resumption_tickets: config.resumption_tickets,
            kem_tickets: config.kem_tickets,
            classical_early_data: false,
            refuse_classical: false,
        }
    }
}

impl Settings {
    /// Whether the policy lets a ticket of this origin be resumed. libssl checks this itself; a
    /// cache asks so as not to spend a ticket in vain.
    pub fn resumes(&self, origin: Origin) -> bool {
        match origin {
            Origin::Classical => {
                matches!(self.policy, Policy::Off | Policy::Prefer) && !self.refuse_classical
            }
            Origin::Pq => self.policy != Policy::Require,
            Origin::Hqrt => self.policy != Policy::Off,
        }
    }

    pub(crate) fn to_ffi(&self) -> ffi::SSL_HQRT_CONFIG {
        ffi::SSL_HQRT_CONFIG {
            policy: self.policy as _,
            compact_lifetime: self.compact_lifetime.as_secs().try_into().unwrap_or(u32::MAX),
            compact_hops: self.compact_hops,
            full_handshake_tickets: self.full_handshake_tickets,
            resumption_tickets: self.resumption_tickets,
            kem_tickets: self.kem_tickets,
            classical_early_data: self.classical_early_data.into(),
            refuse_classical: self.refuse_classical.into(),
        }
    }
}
