//! How many trials a measurement makes.

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Size {
    Full,
    /// Only enough to show that it works.
    Quick,
}

impl Size {
    pub(crate) fn new(is_quick: bool) -> Self {
        if is_quick { Self::Quick } else { Self::Full }
    }

    pub(crate) fn pick<T>(self, full: T, quick: T) -> T {
        match self {
            Self::Full => full,
            Self::Quick => quick,
        }
    }
}
