//! Times are whole microseconds inside, so that intervals add up exactly.

pub(crate) type Micros = i64;

/// About the year 2280 as an epoch time. Sums of a few hundred such times cannot overflow.
const FURTHEST: f64 = 1e16;

pub(crate) const MILLISECOND: Micros = 1000;

/// How soon after its trigger a step is still taken as the reaction to it.
pub(crate) const REACTION: Micros = 3 * MILLISECOND;

pub(crate) fn from_ms(ms: f64) -> Option<Micros> {
    let micros = (ms * 1e3).round();
    (micros.abs() < FURTHEST).then_some(micros as Micros)
}

pub(crate) fn to_ms(time: Micros) -> f64 {
    time as f64 / 1e3
}

/// To whole microseconds, for figures that are worked out in milliseconds.
pub(crate) fn rounded(ms: f64) -> f64 {
    (ms * 1e3).round() / 1e3 + 0.0
}
