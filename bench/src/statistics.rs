//! Summaries of samples.

/// The sample that `share` of them, from 0 to 1, are at or below.
pub(crate) fn quantile(samples: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut sorted: Vec<_> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

pub(crate) fn mean(samples: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) =
        samples.into_iter().fold((0.0, 0.0), |(sum, count), one| (sum + one, count + 1.0));
    sum / count
}

pub(crate) fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quantile(samples, 0.5)
}

/// A percentile and its 95 % confidence interval, which assumes nothing of the distribution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub(crate) value: f64,
    pub(crate) low: f64,
    pub(crate) high: f64,
}

impl Estimate {
    pub(crate) fn of(sorted: &[f64], percentile: f64) -> Self {
        let (count, share) = (sorted.len() as f64, percentile / 100.0);
        // How many samples fall below the true percentile is binomial.
        let margin = 1.96 * (count * share * (1.0 - share)).sqrt();
        let at = |rank: f64| sorted[(rank as usize).clamp(1, sorted.len()) - 1];
        let rank = count * percentile / 100.0;
        Self {
            value: at(rank.ceil()),
            low: at((rank - margin).floor()),
            high: at((rank + margin).ceil()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_go_by_nearest_rank() {
        let samples = [5.0, 1.0, 4.0, 2.0, 3.0];
        assert_eq!(
            [0.0, 0.5, 0.8, 1.0].map(|share| quantile(samples, share)),
            [1.0, 3.0, 4.0, 5.0]
        );
    }

    #[test]
    fn intervals_are_the_binomial_ranks_and_failures_count_as_slowest() {
        let mut times: Vec<_> = (1..=1000).map(f64::from).collect();
        assert_eq!(Estimate::of(&times, 50.0), Estimate { value: 500.0, low: 469.0, high: 531.0 });
        assert_eq!(Estimate::of(&times, 99.0), Estimate { value: 990.0, low: 983.0, high: 997.0 });
        times[980..].fill(f64::INFINITY);
        assert_eq!([95.0, 99.0].map(|at| Estimate::of(&times, at).value), [950.0, f64::INFINITY]);
    }
}
