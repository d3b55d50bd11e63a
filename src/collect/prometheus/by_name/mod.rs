//! With no Kubernetes, a workload's pods are those whose names fit and whose series in Prometheus are current.

mod pod_names;

use std::{ops::Range, sync::Arc};

use self::pod_names::could_own;
use crate::{
    collect::{MetricSource, prometheus::PrometheusSource},
    model::{
        error::ScalerError,
        pod::{Phase, Pod},
        push::{MIN_REFRESH, Sleep},
        scaled_object::ObjectName,
        text::quoted,
        time::{Moment, Spans},
        trigger::{KeyReader, Trigger, TriggerRequest, sources},
        workload::{Workload, Workloads},
    },
};

/// Without Prometheus too, it knows no workload at all.
pub struct ByName(pub Option<PrometheusSource>);

impl Workloads for ByName {
    fn check(&self, _: &ObjectName, trigger: &Trigger, keys: &mut KeyReader<'_>) -> Result<(), ScalerError> {
        if *trigger.source != sources::PROMETHEUS {
            return Err(ScalerError::NoCluster);
        }
        match keys.pod_selector() {
            Some(_) => Err(ScalerError::NotSetUp("podSelector needs Kubernetes, which is not configured".into())),
            None => Ok(()),
        }
    }

    fn resolve(
        &self,
        request: &TriggerRequest,
        trigger: &Trigger,
        _: Moment,
        now: Moment,
    ) -> Result<Workload, ScalerError> {
        if !trigger.signal.is_per_pod() {
            return Ok(Workload::alone(Vec::new()));
        }
        let prometheus = self.0.as_ref().ok_or(ScalerError::NoCluster)?;
        let query = prometheus.check(&request.object, trigger, &mut trigger.optional_keys())?;
        let (scraped, why_absent) = prometheus.scraped_pods(&query, now).map_err(ScalerError::CacheStale)?;
        let own = scraped.into_iter().filter(|(name, _)| could_own(&request.object.name, name));
        let pods: Vec<_> = own.map(|(name, scraped)| Arc::new(pod(&name, scraped, now))).collect();
        if pods.iter().all(|pod| pod.phase == Phase::Gone) {
            let name = quoted(&request.object.name);
            return Err(ScalerError::CacheStale(format!("no pod is named like one of {name}: {why_absent}")));
        }
        Ok(Workload::alone(pods))
    }

    /// Any workload may go idle here, and KEDA's polls may be too rare for its cooldown.
    fn sleep_state(&self, _: &ObjectName) -> Option<Sleep> {
        Some(Sleep::Awake { refresh: Some(MIN_REFRESH) })
    }
}

/// A pod counts as Ready for as long as it is scraped.
fn pod(name: &str, scraped: Range<Moment>, now: Moment) -> Pod {
    let (mut ready, is_live) = (Spans::default(), scraped.end > now);
    ready.set(true, scraped.start);
    ready.set(is_live, scraped.end);
    let phase = if is_live { Phase::Live } else { Phase::Gone };
    Pod { id: name.into(), name: name.into(), phase, ready, ..Pod::default() }
}
