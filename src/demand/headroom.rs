//! How full to run the replicas, chosen from what each fullness would have done.

use std::time::Duration;

use super::{backtest, forecast::Forecast};

/// The share of the goal's allowed lateness to plan for.
const AIM: f64 = 0.65;
/// What a whole allowance of lateness beyond that is worth, as the logarithm of a factor on the replicas.
const PRICE: f64 = 1.5;
/// The most that one episode is worth, in the same unit. A burst that comes once buys no day of replicas.
const PRICE_OF_EPISODE: f64 = 0.25;
/// Lateness comes in a few episodes, which one fullness may just have escaped. So this many on each side count with it.
const NEIGHBOURS: usize = 2;
/// A short history has not shown what the traffic does, so fuller replicas are earned by the hour: quickly up to a
/// margin below full, and then slowly.
const FIRST_PACE: f64 = 0.4;
const LATER_PACE: f64 = 0.015;
/// That margin is this many standard deviations of a full batch, or a step of the traffic up to this share.
const FIRST_MARGIN: f64 = 0.7;
const MOST_MARGIN: f64 = 0.28;
/// With no history.
const FIRST_FULLNESS: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Headroom {
    /// How full a replica is meant to be.
    pub fullness: f64,
    pub follows_rise: bool,
}

impl Default for Headroom {
    fn default() -> Self {
        Self::at(FIRST_FULLNESS)
    }
}

/// What one headroom would have done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trial {
    pub headroom: Headroom,
    pub mean_replicas: f64,
    /// The shares for `ttft` and `itl`.
    pub late: [f64; 2],
    /// The larger of the two, without the requests that met a backlog.
    pub steadily_late: f64,
    /// The share that met the largest backlog.
    pub in_largest_episode: f64,
    pub span: Duration,
}

impl Headroom {
    pub(super) fn at(fullness: f64) -> Self {
        Self { fullness, follows_rise: true }
    }

    /// From 105% to 21%, in steps that widen.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..26).map(f64::from).map(|step| Self::at((105.0 - 1.5 * step - 0.075 * step * step).round() / 100.0))
    }

    /// The part of a rise that half the spare room would not take. The other half is for an error in the demand.
    pub fn for_rise(self, forecast: &Forecast) -> f64 {
        let spare = (1.0 - self.fullness).max(0.0) / 2.0;
        if self.follows_rise { (forecast.rise - spare * forecast.level).max(0.0) } else { 0.0 }
    }

    pub fn replicas(self, forecast: &Forecast, backlog: f64) -> f64 {
        (forecast.level + self.for_rise(forecast) + backlog) / self.fullness
    }

    /// The cheapest of the `trials`, which are fullest first, with too much lateness priced in. The real fleet began with
    /// `first`. `asked` gives the replicas that a headroom asks for now.
    pub(super) fn choose(trials: &[Trial], first: Self, budget: f64, margin: f64, asked: impl Fn(Self) -> u32) -> Self {
        let span = trials.first().map_or(Duration::ZERO, |trial| trial.span);
        // In a short history a backlog may be chance, and a day has time to make up for it. Steady lateness is no chance.
        let weight = span.div_duration_f64(backtest::MEMORY).sqrt();
        let cost = |place: usize| {
            let near = &trials[place.saturating_sub(NEIGHBOURS)..trials.len().min(place + NEIGHBOURS + 1)];
            let price = |excused: fn(&Trial) -> f64| {
                let late = near.iter().map(|own| (own.late[0].max(own.late[1]) - excused(own)).max(0.0));
                let excess = weight * (late.sum::<f64>() / near.len() as f64 / budget - AIM);
                PRICE * excess.max(trials[place].steadily_late / budget - AIM).max(0.0)
            };
            trials[place].mean_replicas.ln()
                + price(|_| 0.0).min(price(|own| own.in_largest_episode) + PRICE_OF_EPISODE)
        };
        let hours = span.as_secs_f64() / 3600.0;
        let earned = (first.fullness + FIRST_PACE * hours).min(1.0 - margin + LATER_PACE * hours);
        // A replica that is about to go has cost the same so far. Where none is, as at the minimum, nothing has been learned.
        let distance = |headroom: Self| (headroom.fullness - FIRST_FULLNESS).abs();
        let allowed = trials.iter().map(|trial| trial.headroom).enumerate().filter(|(_, own)| own.fullness <= earned);
        allowed
            .map(|(place, own)| (own, cost(place)))
            .min_by(|(a, a_cost), (b, b_cost)| {
                a_cost
                    .total_cmp(b_cost)
                    .then_with(|| asked(*a).cmp(&asked(*b)))
                    .then(distance(*a).total_cmp(&distance(*b)))
            })
            .map_or(first, |(own, _)| own)
    }
}

/// A replica has to absorb the chance in its batch, or the steps in the traffic. A fall counts too, since traffic that
/// falls at once also rises so, and a few hours show few of either.
pub(super) fn first_margin(batch_limit: f64, largest_step: f64) -> f64 {
    (FIRST_MARGIN / batch_limit.max(16.0).sqrt()).max(largest_step.min(MOST_MARGIN))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fullness_that_only_just_escaped_an_overload_is_not_chosen() {
        let chosen = |late_from_88: f64| {
            let trial = |headroom: Headroom| Trial {
                headroom,
                mean_replicas: 10.0 / headroom.fullness,
                late: [if headroom.fullness >= 0.88 { late_from_88 } else { 0.0 }, 0.0],
                steadily_late: 0.0,
                in_largest_episode: 0.0,
                span: backtest::MEMORY,
            };
            let trials: Vec<_> = Headroom::all().map(trial).collect();
            Headroom::choose(&trials, Headroom::default(), 0.01, 0.0, |_| 1).fullness
        };
        assert_eq!([chosen(0.01), chosen(0.05)], [0.88, 0.79]);
    }
}
