//! KEDA's Prometheus trigger on a minute's arrivals. It reads the fleet with no delay, and acts through the HPA.

use std::{collections::VecDeque, time::Duration};

use crate::{
    cases::TTFT,
    model::{
        hpa::{Controller, HpaFormula},
        time::Moment,
        units::Milli,
    },
    simulation::{engines::UNSERVED, fleet::Fleet, run::Autoscaler},
};

const SYNC_SECONDS: u64 = 15;
const SYNCS_PER_MINUTE: usize = 4;
const STABILIZATION: Duration = Duration::from_secs(300);

pub struct ArrivalRateTrigger {
    /// Requests a second for each replica.
    threshold: f64,
    hpa: Controller,
    /// The requests that had arrived at each sync, latest first.
    arrived: VecDeque<usize>,
    /// The run ends once more requests than this were late.
    late_limit: usize,
    late: usize,
    judged: usize,
}

impl ArrivalRateTrigger {
    pub fn new(threshold: f64, max_replicas: u32, late_limit: usize) -> Self {
        let hpa = Controller::new(1..=max_replicas, STABILIZATION);
        Self { threshold, hpa, arrived: [0].into(), late_limit, late: 0, judged: 0 }
    }
}

impl Autoscaler for ArrivalRateTrigger {
    fn act(&mut self, fleet: &mut Fleet<'_>, now: Moment) {
        if !now.since(Moment(0)).as_secs().is_multiple_of(SYNC_SECONDS) {
            return;
        }
        for wait in fleet.latencies.waits[self.judged..fleet.arrived].iter().take_while(|wait| **wait != UNSERVED) {
            self.judged += 1;
            self.late += usize::from(u128::from(*wait) > TTFT.as_millis());
        }
        self.arrived.truncate(SYNCS_PER_MINUTE);
        let syncs = self.arrived.len();
        let rate = (fleet.arrived - self.arrived[syncs - 1]) as f64 / (syncs as u64 * SYNC_SECONDS) as f64;
        self.arrived.push_front(fleet.arrived);

        let current = fleet.size();
        let formula = HpaFormula { spec_replicas: current, status_replicas: current, ..HpaFormula::default() };
        let amounts = Milli::from_f64(rate).zip(Milli::from_f64(self.threshold));
        let proposal = amounts.map(|(rate, threshold)| formula.propose(rate, threshold));
        fleet.resize(self.hpa.sync(now, current, proposal), now, fleet.model.start_up);
    }

    fn gives_up(&self) -> bool {
        self.late > self.late_limit
    }
}
