//! The choice of congestion controller.

use std::fmt;
use std::str::FromStr;

/// What decides how fast a QUIC connection sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CongestionControl {
    /// CUBIC (RFC 9438), which shares a link evenly with TCP and slows down at each loss.
    #[default]
    Cubic,
    /// BBR version 2, which follows the measured rate and so keeps its speed under light random loss.
    Bbr,
}

/// A name that is not a [`CongestionControl`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("expected the congestion control cubic or bbr")]
pub struct UnknownCongestionControl(());

impl fmt::Display for CongestionControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cubic => "cubic",
            Self::Bbr => "bbr",
        })
    }
}

impl FromStr for CongestionControl {
    type Err = UnknownCongestionControl;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::Cubic, Self::Bbr].into_iter();
        all.find(|one| one.to_string().eq_ignore_ascii_case(name))
            .ok_or(UnknownCongestionControl(()))
    }
}
