//! Checks of what removing a replica does to its requests.

use std::time::Duration;

use super::{Evidence, Finding};
use crate::{
    model::{
        drain::{Removal, Risk},
        text::counted,
        trigger::ScaleIn,
    },
    status::drain_patch::{DEFAULT_SECONDS, Undrained},
};

const GRACE: Duration = Duration::from_secs(30);
/// A GPU does not show where one job ends and the next begins, so a patch assumes this length.
const JOB_SECONDS: f64 = 1800.0;

pub fn cannot_drain(evidence: &Evidence<'_>) -> Option<Finding> {
    let ((trigger, observation), status) = (evidence.observed?, evidence.status.scale_in.as_ref()?);
    let removal = Removal::of(trigger, observation);
    let at_risk = removal.at_risk().filter(|(_, risk)| *risk != Risk::LongJobs || status.kept_replicas > 0);
    let Some((replica, risk)) = at_risk.filter(|_| trigger.scale_in == ScaleIn::Auto) else {
        if status.drain_seconds.is_none() && evidence.target.is_none() {
            let fix = "give the pods time to finish, as docs/guides/scale-in.md describes";
            return Some(Finding::warning(status.summary(), fix));
        }
        return Some(Finding::ok(status.summary()));
    };
    let (shutdown, seconds) = (replica.shutdown, replica.drain_time.as_secs());
    let time = format!("the {seconds}s that a removed pod has");
    let (reason, why) = match (risk, shutdown.server.filter(|_| shutdown.grace > 0)) {
        (Risk::Aborts, Some(server)) => ("AbortsAtSigterm", format!("{} aborts its requests at SIGTERM", server.name)),
        (Risk::Aborts, None) => ("AbortsAtSigterm", "its pods have no grace period".into()),
        (Risk::RequestsOutlast(Some(share)), _) => {
            ("RequestsTooLong", format!("{:.0}% of requests take longer than {time}", share * 100.0))
        }
        (Risk::RequestsOutlast(None), _) => ("RequestsTooLong", format!("the mean request takes longer than {time}")),
        (Risk::SeenToCut, _) => ("SeenToCut", "a pod of this template has ended with requests in flight".into()),
        (Risk::LongJobs, _) => {
            ("JobsTooLong", format!("a pod has been busy for longer than {time}, while another is idle"))
        }
    };
    let gpus: u64 =
        observation.all_pods().iter().filter(|pod| pod.is_live()).map(|pod| u64::from(pod.requested_gpus())).sum();
    let kept = u64::from(status.kept_replicas);
    let effect = match (kept, gpus * kept / removal.candidates.len() as u64) {
        _ if observation.hpa_settings.scaling_modifiers => {
            "and under scalingModifiers no replica can be kept for that".into()
        }
        (0, _) => "so only idle pods are removed. That keeps no spare replica now".into(),
        (_, 0) => format!("so only idle pods are removed. That keeps {} more than needed", counted(kept, "replica")),
        (_, gpus) => format!("so only idle pods are removed. That keeps {} more than needed", counted(gpus, "GPU")),
    };
    // The time that it had was too short, whatever the measured lengths say.
    let too_short = (seconds > 0 && risk == Risk::SeenToCut).then_some(seconds as f64 + 1.0);
    let guess = || Some(observation.drain.lengths.longest_by_mean()?.max(DEFAULT_SECONDS.into()));
    let (namespace, target) = evidence.target?;
    let undrained = Undrained {
        namespace,
        target,
        shutdown,
        // With one template for both, leaders and workers have the same command line.
        workers: replica.worker.and_then(|pod| pod.shutdown()).filter(|own| *own != shutdown),
        longest: match risk {
            Risk::LongJobs => Some((seconds as f64).max(JOB_SECONDS)),
            _ => status.request_seconds.or_else(guess).into_iter().chain(too_short).reduce(f64::max),
        },
        takes_jobs: risk == Risk::LongJobs && shutdown.server.is_none(),
        made_from: observation
            .all_pods()
            .iter()
            .find_map(|pod| crate::model::pod::made_from(&pod.kubernetes()?.labels)),
    };
    // The patch may just have been applied, and a second one would replace the pods again.
    let is_rolling_out =
        removal.candidates.iter().any(|own| own.risk.is_none() && own.pod.revision() != replica.pod.revision());
    let fix = match is_rolling_out {
        true => "wait for the roll-out to end, since its new pods can drain".into(),
        false => undrained.fix(),
    };
    Some(Finding::warning(format!("{why}, {effect}"), fix).condition_after(GRACE, reason))
}
