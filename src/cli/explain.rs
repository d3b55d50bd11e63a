//! `explain`.

use std::{collections::HashSet, time::Duration};

use clap::Args;
use jiff::Timestamp;

use super::screen::{Output, Screen, Style, number};
use crate::{
    app::options::duration,
    model::{scaled_object::name, time::time_between},
    status::{
        explanation::{Explanation, explain},
        finding::{Finding, Level},
        survey::session,
        trigger::{ActivationStatus, PodStatus, TriggerStatus},
    },
};

#[derive(Args)]
pub struct Options {
    /// The ScaledObject
    #[arg(value_parser = name)]
    name: String,
    /// List the changes of this last stretch of time too, with their reasons, such as 12h
    #[arg(long, env = "GPU_SCALER_SINCE", value_name = "TIME", value_parser = duration)]
    since: Option<Duration>,
    #[command(flatten)]
    session: session::Options,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    options.output.show(&explain(&options.session.open().await?, &options.name, options.since).await?, draw)
}

fn draw(screen: &mut Screen, explanation: &Explanation) {
    let Explanation { namespace, name, target, .. } = explanation;
    let scales = target.as_ref().map(|target| format!(" scales {target}")).unwrap_or_default();
    screen.heading(&format!("{namespace}{}{name}{scales}", if namespace.is_empty() { "" } else { "/" }));
    for problem in &explanation.problems {
        screen.labelled("  Problem", Style::Red, problem);
    }
    if !explanation.problems.is_empty() {
        let within = if namespace.is_empty() { String::new() } else { format!(" -n {namespace}") };
        screen.verbatim(10, &format!("gpu-scaler doctor {name}{within}"));
    }
    // Each trigger has the conditions of the workload.
    let (now, mut told) = (Timestamp::now(), HashSet::new());
    let findings = explanation.triggers.iter().flat_map(|workload| workload.without_consequences(now));
    for finding in findings.filter(|finding| finding.level >= Level::Warning && told.insert(finding.message.clone())) {
        draw_problem(screen, &finding);
    }
    if explanation.is_paused {
        screen.labelled("  Paused ", Style::Yellow, "KEDA leaves its replicas alone, whatever the value");
    }
    explanation.missing_rights.iter().for_each(|right| screen.labelled("  Note   ", Style::Dim, right));
    if !explanation.pods.is_empty() {
        screen.blank();
        let rows = explanation.pods.iter().map(|pod| vec![pod.name.clone(), or_dash(&pod.node), pod_state(pod).into()]);
        screen.table(2, &["POD", "NODE", "STATE"], &["POD", "NODE"], rows);
        draw_stuck(screen, &explanation.pods);
    }
    explanation.triggers.iter().for_each(|workload| draw_trigger(screen, workload));

    if let Some(hpa) = &explanation.hpa {
        screen.blank();
        screen.heading(&format!("HPA {}", hpa.name));
        for metric in &hpa.metrics {
            let got = metric
                .value
                .as_ref()
                .map_or_else(|| format!("nothing: {}", metric.error.as_deref().unwrap_or_default()), Clone::clone);
            let held = if metric.held { ", which is held" } else { "" };
            screen.labelled("  Reads  ", Style::Bold, &format!("{} = {got}{held}", metric.name));
        }
        screen.labelled("  Does   ", Style::Bold, &hpa.reasons.join(" "));
    }
    explanation.history.iter().for_each(|history| super::history::draw(screen, history));
    if !explanation.commands.is_empty() {
        screen.blank();
        screen.heading("Ask by hand");
        explanation.commands.iter().for_each(|command| screen.verbatim(2, command));
    }
}

fn draw_trigger(screen: &mut Screen, workload: &TriggerStatus) {
    let TriggerStatus { metric, source, window_seconds, .. } = workload;
    screen.blank();
    screen.heading(&match &workload.goal {
        Some(goal) => {
            format!("A goal of {}, from {source}; a pod's value is its requests in flight", super::goal::name(goal))
        }
        None if source.is_empty() => "A trigger that the scaler refuses".into(),
        None => format!(
            "{metric} from {source}, over {window_seconds}s, with a target of {}",
            number(Some(workload.target))
        ),
    });
    if !workload.pods.is_empty() {
        let rows = workload.pods.iter().map(|pod| {
            let gpus: Vec<_> = pod.gpus.iter().map(|id| screen.gpu_id(id)).collect();
            let age = pod.age_seconds.map_or("-".into(), |age| format!("{age:.1}s"));
            vec![
                pod.name.clone(),
                or_dash(&pod.node),
                or_dash(&gpus.join(" ")),
                number(pod.value),
                age,
                pod_state(pod).into(),
            ]
        });
        screen.table(
            2,
            &["POD", "NODE", "GPUS", "VALUE", "AGE", "STATE"],
            &["POD", "NODE", "GPUS"],
            rows.collect::<Vec<_>>().into_iter(),
        );
        screen.blank();
    }
    let mut reasons: Vec<_> = workload
        .pods
        .iter()
        .filter(|_| workload.error.is_none())
        .filter_map(|pod| Some((&pod.name, pod.reason.as_ref()?)))
        .collect();
    reasons.dedup_by_key(|(_, reason)| *reason);
    reasons.iter().for_each(|(pod, reason)| screen.labelled("  Silent ", Style::Yellow, &format!("{pod}: {reason}")));
    draw_stuck(screen, &workload.pods);
    super::goal::draw(screen, workload);
    if let Some(decision) = &workload.decision {
        decision
            .hold()
            .iter()
            .for_each(|hold| screen.labelled("  Held   ", Style::Yellow, &format!("the value is {hold}")));
        for (number, line) in decision.working().enumerate() {
            screen.labelled(if number == 0 { "  Rule   " } else { "         " }, Style::Bold, line);
        }
        screen.labelled("  State  ", Style::Bold, &decision.activity);
    }
    if let Some(gateway) = workload.gateway.as_ref().filter(|gateway| gateway.problem.is_none()) {
        screen.labelled("  Gateway", Style::Bold, &gateway.summary());
    }
    workload.activation.iter().for_each(|activation| draw_activation(screen, activation));
    if let Some(scale_in) = &workload.scale_in {
        screen.labelled(
            "  Drain  ",
            if scale_in.cut_requests > 0 { Style::Yellow } else { Style::Bold },
            &scale_in.summary(),
        );
    }
    if let Some(gpu_time) = workload.gpu_usage.as_ref().and_then(super::history::gpu_time) {
        screen.labelled("  GPUs   ", Style::Bold, &gpu_time);
    }
    if let Some(at) = workload.reported_at {
        let age = time_between(at, Timestamp::now());
        return screen.labelled("  As of  ", Style::Bold, &format!("{age} ago, when its ScalingReport was written"));
    }
    let told = workload.last_told.as_ref().map_or("has not asked for a value in the last 2 minutes".into(), |told| {
        let what =
            told.error.as_ref().map_or(told.value.map_or("to hold".into(), |value| number(Some(value))), |error| {
                format!("of an error ({error})")
            });
        let held = if told.held && told.value.is_some() { ", which is held" } else { "" };
        format!("was last told {what}{held}, {:.0}s ago", told.seconds_ago)
    });
    screen.labelled("  KEDA   ", Style::Bold, &told);
}

fn or_dash(text: &str) -> String {
    if text.is_empty() { "-".into() } else { text.into() }
}

pub fn pod_state(pod: &PodStatus) -> &str {
    if pod.trouble.is_some() && pod.state != "queued" { "stuck" } else { &pod.state }
}

fn draw_stuck(screen: &mut Screen, pods: &[PodStatus]) {
    let mut stuck: Vec<_> = pods.iter().filter_map(|pod| Some((pod, pod.trouble.as_ref()?))).collect();
    stuck.dedup_by_key(|(_, trouble)| *trouble);
    for (pod, trouble) in stuck {
        let label = if pod.state == "queued" { "  Queued " } else { "  Stuck  " };
        screen.labelled(label, Style::Yellow, &format!("{}: {trouble}", pod.name));
    }
}

fn draw_problem(screen: &mut Screen, Finding { level, message, fix, .. }: &Finding) {
    let style = if *level == Level::Failure { Style::Red } else { Style::Yellow };
    let mut lines = fix.iter().flat_map(|fix| fix.lines());
    screen.labelled("  Problem", style, &format!("{message}; {}", lines.next().unwrap_or_default()));
    lines.for_each(|command| screen.verbatim(10, command));
}

fn draw_activation(screen: &mut Screen, activation: &ActivationStatus) {
    screen.labelled("  Wakes  ", Style::Bold, &format!("on the query {}", activation.query()));
    let result = match (&activation.error, activation.result) {
        (Some(_), _) => "which fails".into(),
        (None, Some(result)) => format!("which gives {result}"),
        (None, None) => "which has no series now, and so shows no demand".into(),
    };
    screen.labelled("         ", Style::Bold, &result);
}
