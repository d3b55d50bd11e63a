//! `top`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::bail;
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use serde::Serialize;

use super::screen::{Output, Screen, Style, number, sparkline};
use crate::{
    collect::agents::status::NodeStatus,
    model::{text::counted, time::time_between},
    status::{
        survey::{Question, Survey, holders::Holders, object::Object, session},
        trigger::{State, TriggerStatus},
    },
};

/// The largest. `-o json` has them all.
const SHOWN_HOLDERS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    Workloads,
    Pods,
    Gpus,
}

#[derive(Args)]
pub struct Options {
    /// Show only this table
    part: Option<Part>,
    /// Refresh every 2s
    #[arg(short, long, env = "GPU_SCALER_WATCH")]
    watch: bool,
    #[command(flatten)]
    session: session::Options,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Top<'a> {
    workloads: Vec<&'a TriggerStatus>,
    nodes: Vec<&'a NodeStatus>,
    /// While a workload finds no node.
    #[serde(skip_serializing_if = "Option::is_none")]
    holders: Option<&'a Holders>,
    /// What is missing from it, and why.
    notes: Vec<String>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let session = options.session.open().await?;
    loop {
        let question = Question { name: None, keda_namespace: "keda", with_probe: false, with_history: false };
        let survey = Survey::take(&session, question).await;
        let problem = why_nothing_is_known(&survey);
        if let Some(problem) = problem.as_ref().filter(|_| !options.watch) {
            bail!("{problem}; `gpu-scaler doctor` says more");
        }
        let nodes: BTreeMap<_, _> =
            survey.scalers.statuses().flat_map(|status| &status.nodes).map(|node| (&node.name, node)).collect();
        let (holders, mut notes) = (survey.holders.as_ref(), notes(&survey));
        notes.extend(holders.and_then(|own| Some(format!("the holders of GPUs leave out {}", own.unseen.as_ref()?))));
        let top = Top { workloads: survey.workloads(), nodes: nodes.into_values().collect(), holders, notes };
        options.output.show(&top, |screen, top| {
            if options.watch {
                screen.clear_if_terminal();
            }
            match &problem {
                Some(problem) => screen.heading(problem),
                None => draw(screen, top, options.part, &session.namespace),
            }
        })?;
        if !options.watch {
            return Ok(());
        }
        // Reports change more slowly, and cost the API server more.
        tokio::time::sleep(Duration::from_secs(if survey.reports.is_some() { 10 } else { 2 })).await;
    }
}

fn why_nothing_is_known(survey: &Survey) -> Option<String> {
    let problem = survey.scalers.problem().filter(|_| survey.workloads().is_empty())?;
    match (&survey.objects, survey.scalers.missing_right()) {
        (Err(failure), _) => Some(format!("cannot list ScaledObjects: {failure}")),
        (Ok(_), Some(right)) => Some(format!("{right}, and {}", survey.reports.as_ref()?.unavailable()?)),
        (Ok(_), None) => Some(problem),
    }
}

fn notes(survey: &Survey) -> Vec<String> {
    let is_down = survey.scalers.is_down() || survey.outage_by_reports().is_some();
    if let Some(outage) = survey.scaler_problem().filter(|_| is_down) {
        return vec![format!("{outage}; `gpu-scaler doctor` says more")];
    }
    let Some(problem) = survey.scalers.missing_right().or_else(|| survey.scalers.problem()) else { return Vec::new() };
    let of_object = |object: &Object| Some(format!("{}: {}", object.name(), survey.report_problem(object)?));
    let source = format!("{problem}. The figures are from ScalingReports, and may be 5 minutes old");
    [source].into_iter().chain(survey.objects().iter().filter_map(of_object)).collect()
}

fn draw(screen: &mut Screen, top: &Top<'_>, only: Option<Part>, namespace: &str) {
    let cells = if screen.is_narrow() { 10 } else { 30 };
    let named = |own: &str, name: &str| if own == namespace { name.into() } else { format!("{own}/{name}") };
    let workloads = top.workloads.iter().map(|workload| {
        let decision = workload.decision.as_ref();
        let value = match decision {
            _ if workload.state == State::Paused => "paused".into(),
            None if workload.state == State::Unknown => "unknown".into(),
            None => "error".into(),
            Some(decision) if !decision.held => number(decision.value),
            Some(decision) => {
                format!("held {} (load {})", number(decision.value), number(decision.load)).replace("held - ", "held ")
            }
        };
        let replicas = match (workload.replicas, decision.and_then(|decision| decision.proposal)) {
            (Some(now), Some(next)) if now != next.max(1) && workload.state != State::Paused => {
                format!("{now} -> {}", next.max(1))
            }
            (now, _) => number(now.map(f64::from)),
        };
        // A goal's history is in requests, which its target is not.
        let full_height = if workload.goal.is_some() { 1.0 } else { workload.target };
        let history = sparkline(&workload.history, full_height, cells);
        vec![
            named(&workload.namespace, &workload.name),
            workload.metric.clone(),
            value,
            number(Some(workload.target)),
            replicas,
            history,
        ]
    });
    let pods = top.workloads.iter().flat_map(|workload| {
        workload.pods.iter().map(|pod| {
            vec![
                named(&workload.namespace, &pod.name),
                pod.node.clone(),
                workload.metric.clone(),
                number(pod.value),
                super::explain::pod_state(pod).into(),
            ]
        })
    });
    let gpus = top.nodes.iter().flat_map(|node| node.gpus.iter().map(move |gpu| (node, gpu))).map(|(node, gpu)| {
        let holders: Vec<_> = gpu
            .holders
            .iter()
            .filter_map(|holder| holder.split_once('/'))
            .map(|(own, name)| named(own, name))
            .collect();
        let holders = holders.join(" ")
            + if gpu.lost {
                " (LOST)"
            } else if gpu.idle {
                " (IDLE)"
            } else {
                ""
            };
        vec![
            node.name.clone(),
            screen.gpu_id(&gpu.id),
            number(gpu.utilization),
            number(gpu.memory_used),
            sparkline(&gpu.history, 100.0, cells),
            holders,
        ]
    });
    let goals = top.workloads.iter().filter_map(|workload| {
        Some(
            [named(&workload.namespace, &workload.name)]
                .into_iter()
                .chain(super::goal::table_cells(workload)?)
                .collect(),
        )
    });
    let by_object = top.workloads.chunk_by(|a, b| a.object() == b.object());
    let usage = by_object.filter_map(|triggers| {
        let (workload, wanted) = (triggers[0], triggers.iter().filter_map(|own| own.wanted_gpus).max());
        let usage = workload.gpu_usage.as_ref().filter(|usage| usage.allocated_seconds > 0.0 || wanted > Some(0))?;
        Some(vec![
            named(&workload.namespace, &workload.name),
            number(Some(usage.gpus)),
            number(wanted.map(f64::from)),
            format!("{:.2}", usage.hours()),
            usage.idle_percent().map_or("-".into(), |idle| format!("{idle:.0}%")),
            time_between(usage.since, usage.until),
        ])
    });
    let holders = top.holders.iter().flat_map(|holders| &holders.workloads).take(SHOWN_HOLDERS).map(|holder| {
        let class = holder.priority_class.clone().unwrap_or("-".into());
        vec![named(&holder.namespace, &holder.name), holder.gpus.to_string(), class]
    });
    let problems = top.workloads.iter().flat_map(|workload| {
        let name = || named(&workload.namespace, &workload.name);
        let conditions = workload.conditions.iter().map(move |condition| {
            let lasted = time_between(condition.last_transition_time, Timestamp::now());
            vec![name(), condition.r#type.clone(), lasted, condition.cause().into()]
        });
        conditions
            .chain(workload.problems().map(move |own| vec![name(), own.check.clone(), "-".into(), own.message.clone()]))
    });
    let tables: [(Part, &[&str], Vec<_>); 7] = [
        (Part::Workloads, &["WORKLOAD", "METRIC", "VALUE", "TARGET", "REPLICAS", "HISTORY"], workloads.collect()),
        (Part::Workloads, &["WORKLOAD", "PROBLEM", "FOR", "CAUSE"], problems.collect()),
        (Part::Workloads, &super::goal::TABLE_HEADER, goals.collect()),
        (Part::Workloads, &["WORKLOAD", "GPUS", "WANTS", "GPU-HOURS", "IDLE", "OVER"], usage.collect()),
        (Part::Workloads, &["HOLDER", "GPUS", "PRIORITY"], holders.collect()),
        (Part::Pods, &["POD", "NODE", "METRIC", "VALUE", "STATE"], pods.collect()),
        (Part::Gpus, &["NODE", "GPU", "USE%", "MEM%", "HISTORY", "HELD BY"], gpus.collect()),
    ];
    let mut shown = 0;
    for (_, header, rows) in
        tables.into_iter().filter(|(part, _, rows)| only.is_none_or(|only| only == *part) && !rows.is_empty())
    {
        if shown > 0 {
            screen.blank();
        }
        screen.table(0, header, &["WORKLOAD", "HOLDER", "POD", "NODE", "HELD BY", "CAUSE"], rows.into_iter());
        shown += 1;
    }
    let idle = top.nodes.iter().flat_map(|node| &node.gpus).filter(|gpu| gpu.idle).count();
    if shown == 0 {
        screen.verbatim(
            0,
            if namespace.is_empty() { "Nothing to show." } else { "Nothing to show in this namespace; try -A." },
        );
    } else if idle > 0 && only.is_none() {
        screen.blank();
        screen.heading(&format!("Allocated but idle: {}", counted(idle as u64, "GPU")));
    }
    if !top.notes.is_empty() {
        screen.blank();
    }
    top.notes.iter().for_each(|note| screen.labelled("Note:", Style::Dim, note));
}
