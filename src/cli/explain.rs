//! `explain`.

use clap::Args;

use super::screen::{Output, Screen, Style, number};
use crate::{
    core::{scaled_object::name, status::WorkloadStatus},
    diagnosis::{
        explanation::{Explanation, explain},
        session,
    },
};

#[derive(Args)]
pub struct Options {
    /// The ScaledObject
    #[arg(value_parser = name)]
    name: String,
    #[command(flatten)]
    session: session::Options,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    options.output.show(&explain(&options.session.open().await?, &options.name).await?, draw)
}

fn draw(screen: &mut Screen, explanation: &Explanation) {
    let Explanation { namespace, name, target, .. } = explanation;
    let scales = target.as_ref().map(|target| format!(" scales {target}")).unwrap_or_default();
    screen.heading(&format!("{namespace}{}{name}{scales}", if namespace.is_empty() { "" } else { "/" }));
    for problem in &explanation.problems {
        screen.labelled("  Problem", Style::Red, problem);
    }
    if !explanation.problems.is_empty() {
        screen.verbatim(10, &format!("gpu-scaler doctor {name}"));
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
            screen.labelled("  Reads  ", Style::Bold, &format!("{} = {got}", metric.name));
        }
        screen.labelled("  Does   ", Style::Bold, &hpa.reasons.join(" "));
    }
    if !explanation.commands.is_empty() {
        screen.blank();
        screen.heading("Ask by hand");
        explanation.commands.iter().for_each(|command| screen.verbatim(2, command));
    }
}

fn draw_trigger(screen: &mut Screen, workload: &WorkloadStatus) {
    let WorkloadStatus { metric, source, window_seconds, .. } = workload;
    screen.blank();
    screen.heading(&match &workload.goal {
        Some(goal) => {
            format!("A goal of {}, from {source}; a pod's value is its requests in flight", super::goal::name(goal))
        }
        None => format!(
            "{metric} from {source}, over {window_seconds}s, with a target of {}",
            number(Some(workload.target))
        ),
    });
    if !workload.pods.is_empty() {
        let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
        let rows = workload.pods.iter().map(|pod| {
            let gpus: Vec<_> = pod.gpus.iter().map(|id| screen.gpu_id(id)).collect();
            let age = pod.age_seconds.map_or("-".into(), |age| format!("{age:.1}s"));
            vec![
                pod.name.clone(),
                or_dash(pod.node.clone()),
                or_dash(gpus.join(" ")),
                number(pod.value),
                age,
                pod.state.clone(),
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
    if let Some(error) = &workload.error {
        screen.labelled("  Error  ", Style::Red, error);
    }
    super::goal::draw(screen, workload);
    if let Some(decision) = &workload.decision {
        screen.labelled("  Rule   ", Style::Bold, &decision.rule);
        decision.arithmetic.iter().for_each(|line| screen.labelled("         ", Style::Bold, line));
        screen.labelled("  State  ", Style::Bold, &decision.activity);
    }
    let told = workload.last_told.as_ref().map_or("has not asked for a value in the last 2 minutes".into(), |told| {
        let what =
            told.error.as_ref().map_or(told.value.map_or("to hold".into(), |value| number(Some(value))), |error| {
                format!("of an error ({error})")
            });
        format!("was last told {what}, {:.0}s ago", told.seconds_ago)
    });
    screen.labelled("  KEDA   ", Style::Bold, &told);
}
