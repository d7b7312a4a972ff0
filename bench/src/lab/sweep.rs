//! The keys of a grid that take one value or several: the link, and how senders use it.

use anyhow::{Context, ensure};
use itertools::Itertools;
use quic_hqrt::CongestionControl;
use serde::Deserialize;

/// Datagrams that may wait at a link's bottleneck, unless the plan says.
const QUEUE: usize = 1000;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected one value of this key's type, or a list of them")]
pub(crate) enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

pub(crate) struct Sweep<'a> {
    pub(crate) mbit_s: &'a OneOrMany<f64>,
    pub(crate) queue: &'a OneOrMany<usize>,
    pub(crate) burst: &'a OneOrMany<f64>,
    pub(crate) congestion: &'a OneOrMany<String>,
    pub(crate) earlier_download: &'a OneOrMany<usize>,
}

/// One value of each.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Variant {
    /// The values of the keys that have several.
    pub(crate) name: Option<String>,
    pub(crate) mbit_s: Option<f64>,
    pub(crate) queue: Option<usize>,
    pub(crate) burst: Option<f64>,
    pub(crate) congestion: CongestionControl,
    /// The bytes that the connection before each trial fetches, for Careful Resume to start from.
    pub(crate) earlier_download: usize,
    earlier_mbit_s: Option<f64>,
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl<T> OneOrMany<T> {
    pub(crate) fn as_slice(&self) -> &[T] {
        match self {
            Self::One(value) => std::slice::from_ref(value),
            Self::Many(values) => values,
        }
    }

    /// Each value, with its name if there are several. Without any, one `None`.
    fn choices(&self, name: impl Fn(&T) -> String) -> Vec<(Option<&T>, Option<String>)> {
        let values = self.as_slice();
        let choices =
            values.iter().map(|value| (Some(value), (values.len() > 1).then(|| name(value))));
        choices.pad_using(1, |_| (None, None)).collect()
    }
}

impl Sweep<'_> {
    pub(crate) fn variants(
        &self,
        earlier_mbit_s: Option<f64>,
        limit: usize,
    ) -> anyhow::Result<Vec<Variant>> {
        let crossed = itertools::iproduct!(
            self.mbit_s.choices(|rate| format!("{rate} Mbit/s")),
            self.queue.choices(|length| format!("queue {length}")),
            self.burst.choices(|length| format!("burst {length}")),
            self.congestion.choices(String::clone),
            self.earlier_download.choices(|size| match size {
                0 => "cold".into(),
                size => format!("after {} MB", *size as f64 / 1e6),
            })
        );
        let mut variants = Vec::new();
        for (mbit_s, queue, burst, congestion, earlier) in crossed {
            ensure!(variants.len() < limit, "the plan has more than the limit of {limit} cells");
            let names = [mbit_s.1, queue.1, burst.1, congestion.1, earlier.1];
            let congestion = congestion.0.map(|name| name.parse().context("in `congestion`"));
            variants.push(Variant {
                name: Some(names.iter().flatten().join(" ")).filter(|name| !name.is_empty()),
                mbit_s: mbit_s.0.copied(),
                queue: mbit_s.0.map(|_| queue.0.map_or(QUEUE, |length| *length)),
                burst: burst.0.copied(),
                congestion: congestion.transpose()?.unwrap_or_default(),
                earlier_download: earlier.0.map_or(0, |size| *size),
                earlier_mbit_s,
            });
        }
        Ok(variants)
    }
}

impl Variant {
    pub(crate) fn bottleneck(&self) -> Option<(u64, usize)> {
        self.mbit_s.map(|rate| ((rate * 1e6) as u64, self.queue.unwrap_or(QUEUE)))
    }

    /// For the connection before a trial. If the link was another then, it had the usual queue.
    pub(crate) fn earlier_bottleneck(&self) -> Option<(u64, usize)> {
        // On the slowest links, a first connection ends before its tickets arrive.
        let floor = self.mbit_s.filter(|rate| *rate < 0.1).map(|_| 1.0);
        let other = self.earlier_mbit_s.or(floor);
        other.map(|rate| ((rate * 1e6) as u64, QUEUE)).or(self.bottleneck())
    }
}
