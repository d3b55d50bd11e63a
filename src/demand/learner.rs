//! Follows one trigger from block to block. It is the only part of a decision that has a memory.

use std::{collections::VecDeque, time::Duration};

use super::{
    Attainment, Capacity, Demand, Headroom, MeasuredDemand, OutOfReach, Trial,
    backtest::{Backtest, Played},
    descent::{Descent, Need},
    forecast::{Forecast, mean, step},
    lateness::BlockLateness,
    saving::SavingSums,
    traffic::{Traffic, TrafficMeter},
    work::WORK_MEMORY,
};
use crate::model::{
    block::{BLOCK, WorkloadBlock},
    goal::Goal,
    observation::HpaSettings,
    time::MAX_WINDOW,
    units::Milli,
};

/// A backtest of less traffic than this does not call a goal out of reach.
const PROOF: Duration = Duration::from_secs(3600);

/// What the trigger, its ScaledObject and its workload say.
#[derive(Clone, Default)]
pub struct Settings {
    pub goal: Option<Goal>,
    /// For `requests`: a pod is full at this many.
    pub most_running: Option<f64>,
    pub window: Duration,
    pub follows_rise: bool,
    pub hpa: HpaSettings,
    /// Those that hold GPUs now, with the starting and the draining ones.
    pub replicas: f64,
}

/// What a goal made of the last block, for a preview.
pub(super) struct LastBlock {
    pub played: Played,
    /// For `ttft` and `itl`. The late ones come with all that were counted.
    pub late: [[f64; 2]; 2],
    pub is_in_reach: [bool; 2],
    pub has_found_limit: bool,
}

#[derive(Default)]
pub struct Learner {
    pub(super) meter: TrafficMeter,
    pub(super) backtest: Backtest,
    pub(super) attainment: [Attainment; 2],
    pub(super) saving: SavingSums,
    pub(super) value_before_restart: Option<Milli>,
    /// Each block's demand and arrivals, latest first, with no gaps.
    history: VecDeque<(f64, f64)>,
    /// The demand, smoothed as a batch smooths it.
    load: f64,
    descent: Descent,
    /// What the last block came to.
    pub(super) demand: Demand,
    /// `None` unless it has a goal, and the demand was known.
    pub(super) last_block: Option<LastBlock>,
}

impl Learner {
    pub fn demand(&self) -> &Demand {
        &self.demand
    }

    /// A cut request is not on time, and nor are its gaps. More headroom would not have helped, so the backtest is not told.
    pub fn count_cut(&mut self, requests: f64, block: &WorkloadBlock) {
        let first_tokens: f64 = block.replicas.iter().map(|own| own.first_tokens.count).sum();
        let gaps: f64 = block.replicas.iter().map(|own| own.gaps.count).sum();
        self.attainment[0].count_cut(requests);
        self.attainment[1].count_cut(requests * gaps / first_tokens.max(1.0));
    }

    pub fn learn(&mut self, block: &WorkloadBlock, settings: &Settings) {
        // After a gap, the blocks before it say nothing of the present.
        if self.demand.measured.as_ref().is_some_and(|last| block.end.since(last.at) > BLOCK.mul_f64(1.9)) {
            self.meter.skip_gap();
            self.backtest.skip_gap();
            self.history.clear();
            self.descent = Descent::default();
        }
        let traffic = self.meter.measure(block, settings);
        let (mut replica, per_request) = (self.meter.capacity(), self.meter.seconds_per_request().unwrap_or_default());
        // What was measured before a limit was found is in other units.
        if traffic.has_found_limit {
            self.backtest = Backtest::default();
            self.history.iter_mut().for_each(|(demand, arrivals)| *demand = *arrivals * per_request);
        }
        if traffic.demand.is_none() {
            self.history.clear();
        }
        let demand = traffic.demand.unwrap_or_default();
        // A full batch takes this long to turn over, and evens out the arrivals of that time.
        let turnover = replica.limit.requests * per_request;
        let smoothing = if self.history.is_empty() || traffic.has_found_limit {
            0.0
        } else {
            (-BLOCK.as_secs_f64() / turnover.min(WORK_MEMORY.as_secs_f64())).exp()
        };
        self.load = self.load * smoothing + demand * (1.0 - smoothing);
        self.history.push_front((demand, traffic.arrivals));
        self.history.truncate(MAX_WINDOW.div_duration_f64(BLOCK) as usize);
        self.value_before_restart.take_if(|_| BLOCK * self.history.len() as u32 == MAX_WINDOW);

        let (demands, arrivals): (Vec<f64>, Vec<f64>) = self.history.iter().copied().unzip();
        // The demand also moves as a request's work is learned, which would hide a rise or feign one.
        let offered: Vec<_> = arrivals.iter().map(|rate| rate * per_request).collect();
        let forecast = Forecast::of(&demands, BLOCK, settings.window, Duration::from_secs_f64(block.start_up_seconds))
            .rising_as(&offered, BLOCK);
        let (mut headroom, mut trials) = (Headroom { fullness: 1.0, follows_rise: settings.follows_rise }, Vec::new());
        let mut out_of_reach = [None; 2];
        if let Some(goal) = &settings.goal {
            let (late_by_load, late) = self.count_late(goal, block, &traffic);
            let played = Played {
                requests: traffic.arrivals * BLOCK.as_secs_f64(),
                load: self.load,
                forecast,
                step: step(&arrivals, BLOCK),
                healthy_replicas: traffic.healthy_replicas,
                backlog: traffic.queue * per_request,
                has_standing_queue: traffic.has_standing_queue,
                is_saturated: traffic.is_saturated,
                late: late_by_load,
            };
            if traffic.demand.is_some() {
                self.backtest.play(&played, goal, settings);
                self.saving.add(settings.replicas, played.load, played.requests);
            }
            let too_slow = self.too_slow_unloaded(goal, &replica);
            let (is_in_reach, has_found_limit) = (too_slow.map(|time| time.is_none()), traffic.has_found_limit);
            self.last_block = traffic.demand.map(|_| LastBlock { played, late, is_in_reach, has_found_limit });
            trials = self.backtest.choose(goal, is_in_reach, replica.limit.requests);
            out_of_reach = [0, 1].map(|kind| {
                let proven = trials.iter().filter(|trial| trial.span >= PROOF);
                let best = proven.map(|trial| trial.late[kind]).reduce(f64::min).filter(|best| *best > goal.budget());
                too_slow[kind].map(OutOfReach::Unloaded).or(best.map(OutOfReach::InBacktest))
            });
            headroom = self.backtest.chosen;
            let most_load = Some(self.backtest.most_load(goal.budget())).filter(|_| too_slow == [None; 2]);
            replica.requests_per_second_within_goal =
                replica.requests_per_second.zip(most_load).map(|(rate, load)| rate * load).filter(|rate| *rate > 0.0);
        }

        let backlog = forecast.clearing(traffic.queue * per_request);
        let faulty: f64 = block.replicas.iter().map(|own| own.share).sum::<f64>() - traffic.healthy_replicas;
        let stuck: f64 = traffic.stuck.iter().map(|pod| pod.share).sum();
        let need = Need {
            full_replicas: forecast.level,
            cautious_factor: self.meter.work.cautious_factor(),
            fullness: headroom.fullness,
            request_seconds: self.meter.work.lifetime(),
        };
        let measured = MeasuredDemand {
            at: block.end,
            history: BLOCK * demands.len() as u32,
            arrivals: mean(&arrivals[..forecast.steady_for.div_duration_f64(BLOCK) as usize]),
            forecast,
            queue: traffic.queue,
            backlog,
            fullness: (traffic.healthy_replicas > 0.0).then(|| traffic.carried / traffic.healthy_replicas),
            least_replicas: self.descent.least_replicas(need, &replica, block, traffic.healthy_replicas),
            unread_replicas: block.unread_replicas + (faulty - stuck).max(0.0),
        };
        self.demand = Demand {
            measured: Some(measured),
            replica,
            headroom,
            out_of_reach,
            trials: around(headroom, &trials),
            saving: settings.goal.and_then(|goal| self.saving.saving(&self.backtest, goal.budget())),
            attainment: self.attainment.clone(),
            stuck: traffic.stuck,
            value_before_restart: self.value_before_restart,
        };
    }

    /// Adds the block to the attainment. Returns the late shares that the load on the healthy replicas accounts for,
    /// and the counts as clients saw them.
    fn count_late(
        &mut self,
        goal: &Goal,
        block: &WorkloadBlock,
        traffic: &Traffic,
    ) -> ([Option<f64>; 2], [[f64; 2]; 2]) {
        let (mut shares, mut counts) = ([None; 2], [[0.0; 2]; 2]);
        for (kind, time) in goal.times() {
            let BlockLateness { seen, by_load } = BlockLateness::of(kind, time.as_secs_f64(), block, traffic);
            self.attainment[kind as usize].add(&seen);
            counts[kind as usize] = [seen.late, seen.total];
            shares[kind as usize] = (by_load.total > 0.0).then(|| by_load.late / by_load.total);
        }
        (shares, counts)
    }

    /// What `ttft` and `itl` take where nothing waits, if that misses them.
    fn too_slow_unloaded(&self, goal: &Goal, replica: &Capacity) -> [Option<f64>; 2] {
        [(goal.ttft, self.attainment[0].mean_without_queue()), (goal.itl, replica.idle_gap)]
            .map(|(time, least)| least.filter(|least| time.is_some_and(|time| *least >= time.as_secs_f64())))
    }
}

/// The trial of this headroom, between one with more and one with less.
fn around(headroom: Headroom, trials: &[Trial]) -> Vec<Trial> {
    let own = trials.iter().position(|trial| trial.headroom == headroom).unwrap_or_default();
    [Some(own + 2), Some(own), own.checked_sub(2)].into_iter().filter_map(|at| trials.get(at?).copied()).collect()
}
