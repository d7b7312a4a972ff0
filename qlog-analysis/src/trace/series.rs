//! A connection's course over time, thinned out for plotting.

use serde::{Deserialize, Serialize};

use crate::time::Micros;

const POINTS: usize = 600;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) time: Micros,
    pub(crate) latest_rtt: Option<Micros>,
    pub(crate) smoothed_rtt: Option<Micros>,
    pub(crate) window: Option<u64>,
    pub(crate) in_flight: Option<u64>,
    /// Stream bytes so far.
    pub(crate) sent: u64,
    pub(crate) received: u64,
}

/// The last point in each step of time. The step doubles as the connection goes on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Series {
    pub(crate) points: Vec<Point>,
    step_bits: u32,
}

impl Series {
    pub(super) fn push(&mut self, point: Point) {
        match self.points.last_mut() {
            Some(last) if (last.time ^ point.time) >> self.step_bits == 0 => *last = point,
            _ => self.points.push(point),
        }
        if self.points.len() > POINTS {
            self.step_bits += 1;
            std::mem::take(&mut self.points).into_iter().for_each(|point| self.push(point));
        }
    }

    pub(super) fn len(&self) -> usize {
        2 * self.points.len()
    }
}
