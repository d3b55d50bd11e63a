//! What `requests` and a goal ask for on an engine that batches, from what the learner has measured.

use std::time::Duration;

use super::{
    forecast,
    forecast::{
        CLEAR_SECONDS, CLEAR_SHARE, LAG_SHARE, LEAD_SHARE, MAX_BACKLOG, MAX_RISE, MEAN_SECONDS, MEAN_SHARE,
        trend::Trend,
    },
};
use crate::{
    demand::{Learned, standing_queue},
    model::{
        block::{BLOCK, BatchSample},
        goal::GOAL_TARGET,
        observation::{Observation, ObservedPod},
        trigger::{Policy, Signal, Trigger},
        units::Milli,
    },
};

/// A new scaler replica removes no replica for a goal until it has this many blocks.
const MIN_BLOCKS: usize = 4;

/// In the trigger's units, so the target stands for one replica.
#[derive(Clone, Debug, PartialEq)]
pub struct Estimate {
    /// The demand, in full replicas, and the time that it is the mean of.
    pub demand: f64,
    pub averaged_over: Duration,
    /// Full replicas that are added for a rising trend, and to clear the queue.
    pub rise: f64,
    pub backlog: f64,
    pub queue: f64,
    /// How full a replica is meant to be.
    pub fullness: f64,
    pub wanted: Milli,
    /// What is used, and why if it differs.
    pub total: Milli,
    pub limit: Option<Limit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    PlainSum,
    PresentReplicas,
    Half,
    QueueStands,
    TooEarly,
    NoFit,
    HardlyDecodes,
}

impl Estimate {
    /// `None` without a good fit. `plain` is the plain sum, and `hold` the total that keeps the replicas.
    pub fn for_requests(
        trigger: &Trigger,
        observation: &Observation,
        learned: Option<&Learned>,
        plain: Milli,
        hold: Milli,
    ) -> Option<Self> {
        let learned = learned.filter(|learned| learned.model.idle_gap().is_some())?;
        learned.latest(observation.now)?;
        let mut estimate = match trigger.policy {
            Policy::Plain => Self::over_window(trigger, observation, learned),
            Policy::Forecast => Self::ahead(trigger, observation, learned),
        };
        estimate.want(trigger.target, 1.0);
        estimate.limit_removal(observation, learned, hold);
        // A forecast is meant to add replicas before the plain sum calls for them.
        let most = if trigger.policy == Policy::Forecast { estimate.total.max(hold) } else { plain.max(hold) };
        if plain <= hold {
            estimate.at_least(plain, Limit::PlainSum);
            estimate.at_most(most, Limit::PresentReplicas);
        } else {
            estimate.at_least(hold, Limit::PresentReplicas);
            estimate.at_most(most, Limit::PlainSum);
        }
        Some(estimate)
    }

    pub fn for_goal(trigger: &Trigger, observation: &Observation, learned: Option<&Learned>, hold: Milli) -> Self {
        // Any total in this range keeps the replicas, so a stored value can neither add nor remove one.
        let before_restart = learned.and_then(|learned| learned.value_before_restart);
        let least_that_holds = (hold - GOAL_TARGET + Milli::whole(1)).min(hold);
        let early_hold = before_restart.map_or(hold, |value| value.clamp(least_that_holds, hold));
        let learned = learned.filter(|learned| learned.latest(observation.now).is_some());
        let Some(learned) = learned else {
            return Self { total: early_hold, limit: Some(Limit::TooEarly), ..Self::of(0.0, 0) };
        };
        let mut estimate = Self::ahead(trigger, observation, learned);
        estimate.want(GOAL_TARGET, learned.fullness.share);
        let is_coping = learned.blocks.iter().take(2).all(|block| block.queue == 0.0 && !block.is_too_slow);
        if learned.model.idle_gap().is_none() && is_coping {
            estimate.at_most(hold, Limit::NoFit);
        }
        estimate.limit_removal(observation, learned, hold);
        if learned.model.hardly_decodes() && learned.blocks.iter().any(|block| block.admissions + block.demand > 0.0) {
            estimate.at_least(hold, Limit::HardlyDecodes);
        }
        if learned.blocks.len() < MIN_BLOCKS {
            estimate.at_least(early_hold, Limit::TooEarly);
        }
        estimate
    }

    /// For `scalingModifiers`, whose formula has a target of its own. A value that rests on the present replica count
    /// would feed back into it, so only a measured demand is sent.
    pub fn for_formula(trigger: &Trigger, observation: &Observation, learned: Option<&Learned>) -> Option<Self> {
        let learned = learned.filter(|learned| learned.blocks.len() >= MIN_BLOCKS)?;
        let latest = learned.latest(observation.now)?;
        let mut estimate = Self::ahead(trigger, observation, learned);
        estimate.want(GOAL_TARGET, learned.fullness.share);
        (learned.model.idle_gap().is_some() || latest.queue > 0.0 || estimate.demand == 0.0).then_some(estimate)
    }

    fn of(demand: f64, blocks: usize) -> Self {
        Self {
            demand,
            averaged_over: BLOCK * blocks as u32,
            rise: 0.0,
            backlog: 0.0,
            queue: 0.0,
            fullness: 1.0,
            wanted: Milli::ZERO,
            total: Milli::ZERO,
            limit: None,
        }
    }

    fn over_window(trigger: &Trigger, observation: &Observation, learned: &Learned) -> Self {
        let blocks = blocks_in(trigger.window).clamp(1, learned.blocks.len());
        let demand = learned.blocks.iter().take(blocks).map(|block| block.demand).sum::<f64>() / blocks as f64;
        Self::of(demand, blocks).with_backlog(learned, forecast::start_up(&observation.pods))
    }

    /// The mean over as long as the demand has been steady, and its rise during a start-up.
    fn ahead(trigger: &Trigger, observation: &Observation, learned: &Learned) -> Self {
        let start_up = forecast::start_up(&observation.pods);
        let series: Vec<f64> = learned.blocks.iter().map(|block| block.demand).collect();
        let longest_mean = Duration::from_secs_f64(MEAN_SECONDS) + start_up.mul_f64(MEAN_SHARE);
        let Trend { level, blocks, rise, .. } =
            Trend::of(&series, blocks_in(trigger.window).max(1)..=blocks_in(longest_mean));
        let blocks_ahead = LEAD_SHARE * start_up.div_duration_f64(BLOCK) + LAG_SHARE * blocks as f64 / 2.0;
        // A goal's headroom already covers the rises that its traffic has, and following them saves nothing.
        let max_rise = if trigger.policy == Policy::Forecast { MAX_RISE } else { 0.0 };
        Self { rise: (rise * blocks_ahead).clamp(0.0, max_rise * level), ..Self::of(level, blocks) }
            .with_backlog(learned, start_up)
    }

    /// Adds what it takes to clear the queue soon after new replicas are Ready.
    fn with_backlog(self, learned: &Learned, start_up: Duration) -> Self {
        let latest = learned.blocks.front().copied().unwrap_or_default();
        let clearing_seconds = CLEAR_SECONDS + CLEAR_SHARE * start_up.as_secs_f64();
        let share_of_throughput = latest.queue / clearing_seconds / latest.admissions.max(1e-6);
        Self { queue: latest.queue, backlog: latest.carried * share_of_throughput.min(MAX_BACKLOG), ..self }
    }

    fn want(&mut self, target: Milli, fullness: f64) {
        let replicas = (self.demand + self.rise + self.backlog) / fullness;
        self.fullness = fullness;
        self.wanted = Milli::from_f64(replicas * target.to_f64()).unwrap_or(Milli::LARGEST).min(Milli::LARGEST);
        self.total = self.wanted;
    }

    fn limit_removal(&mut self, observation: &Observation, learned: &Learned, hold: Milli) {
        // The model is least exact on nearly empty replicas, so it is checked again half-way.
        if learned.blocks.front().is_some_and(|block| block.admissions > 0.0) {
            self.at_least(hold / 2, Limit::Half);
        }
        if has_lasting_queue(&observation.pods) {
            self.at_least(hold, Limit::QueueStands);
        }
    }

    /// Whether a limit keeps replicas that the measured work does not call for.
    pub fn is_held(&self) -> bool {
        use Limit::*;
        matches!(self.limit, Some(QueueStands | TooEarly | NoFit | HardlyDecodes))
    }

    fn at_least(&mut self, least: Milli, limit: Limit) {
        if self.total < least {
            (self.total, self.limit) = (least, Some(limit));
        }
    }

    fn at_most(&mut self, most: Milli, limit: Limit) {
        if self.total > most {
            (self.total, self.limit) = (most, Some(limit));
        }
    }

    pub fn working(&self, trigger: &Trigger, plain: Milli) -> Vec<String> {
        let Self { demand, rise, backlog, queue, fullness, wanted, total, .. } = self;
        let mut lines = Vec::new();
        if !self.averaged_over.is_zero() {
            let over = humantime::format_duration(self.averaged_over);
            let mut sum = format!("the work of the last {over} would fill {demand:.2} replicas");
            let additions =
                [(rise, "for a rising trend".to_owned()), (backlog, format!("to clear {queue:.0} waiting"))];
            for (replicas, purpose) in additions.iter().filter(|(replicas, _)| **replicas >= 0.005) {
                sum += &format!(", + {replicas:.2} {purpose}");
            }
            lines.push(sum);
            let all = demand + rise + backlog;
            lines.push(match trigger.signal {
                Signal::Goal(_) => format!("{all:.2} / {:.0}% full x 100 = {wanted}", fullness * 100.0),
                _ => format!(
                    "{all:.2} x target {} = {wanted}, corrected for batching; the plain sum is {plain}",
                    trigger.target
                ),
            });
        }
        lines.extend(self.limit.map(|limit| format!("{}: {total}", limit.reason())));
        lines
    }
}

impl Limit {
    fn reason(self) -> &'static str {
        match self {
            Self::PlainSum => "the correction never makes a change larger than the plain sum would",
            Self::PresentReplicas => "the correction never reverses the change that the plain sum calls for",
            Self::Half => "one step removes half of the replicas at most",
            Self::QueueStands => "a queue is standing, so no replica is removed",
            Self::TooEarly => "the goal has been measured for under a minute, so no replica is removed",
            Self::NoFit => "what a replica can do is not known yet, so only a queue adds replicas",
            Self::HardlyDecodes => "the requests hardly decode, so no replica is removed",
        }
    }
}

fn blocks_in(time: Duration) -> usize {
    time.div_duration_f64(BLOCK) as usize
}

/// It goes by the latest pages, which can be up to a block newer than what has been learned.
fn has_lasting_queue(pods: &[ObservedPod]) -> bool {
    let serving = || pods.iter().filter(|pod| pod.is_serving()).map(|pod| &pod.readings.batch[..]);
    let queue_now: f64 = serving().filter_map(<[_]>::last).map(BatchSample::queue).sum();
    queue_now > 2.0 * serving().count() as f64 || serving().any(|samples| standing_queue(samples) > 0.0)
}
