//! The two places from which a terminal gets a preview's totals.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;

use super::{Answer, Figures, Workload};
use crate::{
    collect::prometheus::{
        config,
        history::{HistoryRequest, read_history},
    },
    demand::{
        Learner, Settings,
        preview::{Preview, PreviewTotals},
    },
    kube::reports,
    model::{
        observation::HpaSettings,
        preview::{self, ANNOTATION},
        time::time_between,
        trigger::{Metadata, Trigger, sources},
    },
    status::{reports::format::Report, survey::session::Session},
};

/// In less, a goal would have done little but wait for the HPA.
const LEAST_HISTORY: Duration = Duration::from_secs(600);
/// The scaler writes a report every 5 minutes.
pub(super) const MAX_AGE: Duration = Duration::from_secs(20 * 60);

fn minutes_read(totals: &PreviewTotals) -> Option<String> {
    let (read, least) = ((totals.read_seconds / 60.0).floor(), LEAST_HISTORY.as_secs() / 60);
    (totals.read_seconds < LEAST_HISTORY.as_secs_f64()).then(|| format!("{read}m of the {least}m that a preview takes"))
}

pub async fn from_prometheus(
    session: &Session,
    workload: &Workload,
    (server, keys, since): (config::Server, Metadata, Duration),
    progress: &dyn Fn(f64),
) -> anyhow::Result<Answer> {
    let trigger = Trigger::parse(&keys, &sources::built_in())?;
    let goal = *trigger.signal.goal().context("a preview needs a goal")?;
    let start_up = workload
        .start_up
        .context("no pod shows how long it took to become Ready; give that time, as in --start-up 3m")?;
    let Workload { namespace, target, batch_limit, .. } = workload;
    let request = HistoryRequest { namespace, target, trigger: &trigger, since, start_up, batch_limit: *batch_limit };
    let hpa = HpaSettings {
        min_replicas: workload.min_replicas,
        max_replicas: workload.max_replicas,
        tolerance: crate::model::hpa::Tolerance::default().or_usual(),
        ..HpaSettings::default()
    };
    let mut settings = Settings { goal: Some(goal), window: trigger.window, hpa, ..Settings::default() };
    let shows_arguments = batch_limit.is_some() || workload.shutdown.as_ref().is_some_and(|own| own.shows_arguments);
    let (mut learner, mut preview) = (Learner::default(), Preview::new(&goal));
    read_history(server, &request, progress, &mut |block, replicas| {
        settings.replicas = replicas;
        learner.learn(block, &settings);
        preview.add(&learner, block, &settings, shows_arguments);
    })
    .await?;

    let totals = preview.totals;
    if let Some(read) = minutes_read(&totals) {
        let fix = if since < LEAST_HISTORY * 2 { "give a longer --since" } else { "come back later" };
        bail!("the history is too short: Prometheus has {read}; {fix}");
    }
    ensure!(totals.requests >= 1.0, "{target} had no requests in that time; give a longer --since");
    let figures = Figures::of(&totals, workload.gpus, since.as_secs_f64());
    Ok(Answer::new(session, workload, &keys, None, figures, totals))
}

pub async fn from_report(session: &Session, workload: &Workload) -> anyhow::Result<Answer> {
    let (Workload { namespace, target, .. }, reference) = (workload, workload.reference());
    let Some((api, annotation)) = session.api.as_ref().zip(workload.annotation.as_ref()) else {
        bail!(
            "nothing has recorded the traffic of {target}. Give --ttft and --prometheus-url, or have the scaler watch it from \
             now on: {} -n {namespace} annotate {reference} {ANNOTATION}=ttft=2s",
            session.kubectl
        );
    };
    let keys =
        preview::parse(annotation).map_err(|why| anyhow::anyhow!("its annotation {ANNOTATION} is wrong: {why}"))?;
    let json =
        reports::read(api, &preview::report_name(namespace, target)).await.context("cannot read its ScalingReport")?;
    let report = json.and_then(|json| Report::read(&json).ok()).unwrap_or_default();
    let Some(own) = report.preview.filter(|own| own.goal == *annotation) else {
        bail!(
            "no scaler has reported on its annotation. That takes up to a minute; after that, check with `gpu-scaler doctor` \
             that one is installed, watches the namespace {namespace}, and writes reports"
        );
    };
    let totals = own.totals.filter(PreviewTotals::is_possible).unwrap_or_default();
    let age = Timestamp::now().duration_since(report.updated).as_secs_f64();
    let stale = (age > MAX_AGE.as_secs_f64()).then(|| {
        format!(
            "its report is {} old, so the scaler is down; run gpu-scaler doctor",
            time_between(report.updated, Timestamp::now())
        )
    });
    match (stale.or(own.problem), minutes_read(&totals)) {
        (Some(problem), Some(_)) => bail!("it is not being previewed: {problem}"),
        (None, Some(read)) => bail!("the scaler has watched it for {read}; come back later"),
        (problem, None) => {
            ensure!(totals.requests >= 1.0, "{target} has had no requests since it was annotated; come back later");
            let figures = Figures::of(&totals, workload.gpus, 0.0);
            Ok(Answer { problem, ..Answer::new(session, workload, &keys, own.scaler_address, figures, totals) })
        }
    }
}
