//! Keeps up to date what a trigger's own metric is corrected by.

use super::{Scaler, Subscription};
use crate::{
    model::{
        block::{BLOCK, PAGES_NEEDED},
        error::ScalerError,
        metric::EngineMetric,
        observation::Observation,
        replica::work::EngineWork,
        scaled_object::TriggerKey,
        time::Moment,
        trigger::{Aggregation, Signal},
        workload::Workload,
    },
    policy::{Supply, first_look},
};

impl Scaler {
    /// The workload as a trigger on `requests` would see it. `None` where no engine's page is read beside the metric.
    fn observe_engines(&self, subscription: &Subscription) -> Option<Observation> {
        let now = self.clock.now();
        let workload = self.resolve(subscription, PAGES_NEEDED, now).ok()?;
        let readings = subscription.queries.read_engines(&workload, now)?;
        let selected_size = subscription.selected_size(&workload);
        let pages = self.assemble(workload, readings, &Signal::Engine(EngineMetric::Requests), Aggregation::Avg, now);
        Some(Observation { pods_per_replica: selected_size.unwrap_or(pages.pods_per_replica), ..pages })
    }

    /// The first call can come before the subscription loop has measured anything.
    pub(super) fn engine_work(&self, subscription: &Subscription, observation: &Observation) -> EngineWork {
        if !subscription.queries.reads_engines() || !observation.pods.iter().any(|pod| pod.is_serving()) {
            return EngineWork::Absent;
        }
        let work = subscription.state.lock().work.clone();
        work.or_else(|| self.observe_engines(subscription).as_ref().map(first_look)).unwrap_or_default()
    }

    pub(super) fn measure_work(&self, subscription: &Subscription, workload: &Workload, now: Moment) {
        if !subscription.queries.reads_engines() {
            return;
        }
        if !workload.pods.iter().any(|pod| pod.is_serving()) {
            subscription.learning.lock().work.iter_mut().for_each(|meter| meter.note_no_pods(now));
            let mut state = subscription.state.lock();
            (state.work, state.work_due) = (None, None);
            return;
        }
        if subscription.state.lock().work_due.is_some_and(|due| now < due) {
            return;
        }
        let Some(pages) = self.observe_engines(subscription) else { return };
        let supply = || self.supply(subscription, &pages);
        let work =
            subscription.learning.lock().work.get_or_insert_default().measure(&subscription.trigger, &pages, supply);
        let mut state = subscription.state.lock();
        let is_awaited = matches!(work, EngineWork::Awaited);
        state.work = Some(work);
        if !is_awaited {
            state.work_due = Some((state.work_due.unwrap_or(now) + BLOCK).max(now + BLOCK / 2));
        }
    }

    fn supply(&self, subscription: &Subscription, pages: &Observation) -> Supply {
        let Ok(decision) = self.answer_now(subscription) else { return Supply::Enough };
        let (serving, formula) = (pages.serving_replicas(), decision.formula);
        let tolerated = formula.tolerance.around(subscription.trigger.target * serving);
        match decision.measured_total() {
            Some(total) if total > *tolerated.end() => Supply::Short,
            _ if serving < formula.spec_replicas => Supply::Starting,
            _ => Supply::Enough,
        }
    }

    /// Refuses a target that no load could reach. A question that no HPA asks, as by grpcurl, is still answered.
    pub(super) fn require_reachable_target(
        &self,
        Subscription { request, trigger, .. }: &Subscription,
        observation: &Observation,
    ) -> Result<(), ScalerError> {
        let is_for_an_hpa = |_: &String| {
            let object = self.workloads.scaled_object(&request.object);
            observation.sets_replicas()
                && object.is_none_or(|object| object.positions_of(&TriggerKey::of(request)).next().is_some())
        };
        trigger
            .why_out_of_reach(observation)
            .filter(is_for_an_hpa)
            .map_or(Ok(()), |why| Err(ScalerError::NotOffered(why)))
    }
}
