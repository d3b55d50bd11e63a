//! `top`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::bail;
use clap::{Args, ValueEnum};
use serde::Serialize;

use super::screen::{Output, Screen, number, sparkline};
use crate::{
    core::{
        status::{NodeStatus, WorkloadStatus},
        text::counted,
    },
    diagnosis::{facts, json::Json, scalers::Scalers, session},
};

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
struct Top<'a> {
    workloads: Vec<&'a WorkloadStatus>,
    nodes: Vec<&'a NodeStatus>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let session = options.session.open().await?;
    let query = format!("namespace={}", session.namespace);
    loop {
        let objects = facts::objects(&session, None).await;
        let scalers = Scalers::find(&session, objects.as_deref().unwrap_or_default(), "keda", &query).await;
        let problem = scalers.problem().map(|problem| {
            objects.as_ref().err().map_or(problem, |failure| format!("cannot list ScaledObjects: {failure}"))
        });
        if let Some(problem) = problem.as_ref().filter(|_| !options.watch) {
            bail!("{problem}; `gpu-scaler doctor` says more");
        }
        // The scaler lists every external trigger that it could answer, even one that is meant for another.
        let by_name: BTreeMap<_, _> =
            objects.iter().flatten().map(|object| ((object.json.namespace(), object.json.name()), object)).collect();
        let foreign = |workload: &WorkloadStatus| {
            let object = by_name.get(&(&*workload.namespace, &*workload.name));
            let mut triggers = object.into_iter().flat_map(|object| object.triggers());
            triggers.any(|trigger| trigger.describes(workload) && !scalers.own(&trigger))
        };
        let nodes: BTreeMap<_, _> =
            scalers.statuses().flat_map(|status| &status.nodes).map(|node| (&node.name, node)).collect();
        let workloads =
            scalers.workloads().into_iter().map(|(_, workload)| workload).filter(|workload| !foreign(workload));
        options.output.show(
            &Top { workloads: workloads.collect(), nodes: nodes.into_values().collect() },
            |screen, top| {
                if options.watch {
                    screen.clear_if_terminal();
                }
                match &problem {
                    Some(problem) => screen.heading(problem),
                    None => draw(screen, top, options.part, &session.namespace),
                }
            },
        )?;
        if !options.watch {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

fn draw(screen: &mut Screen, top: &Top<'_>, only: Option<Part>, namespace: &str) {
    let cells = if screen.is_narrow() { 10 } else { 30 };
    let named = |own: &str, name: &str| if own == namespace { name.into() } else { format!("{own}/{name}") };
    let workloads = top.workloads.iter().map(|workload| {
        let decision = workload.decision.as_ref();
        let value = decision
            .map_or("error".into(), |decision| decision.value.map_or("hold".into(), |value| number(Some(value))));
        let replicas = match (workload.replicas, decision.and_then(|decision| decision.proposal)) {
            (Some(now), Some(next)) if now != next.max(1) => format!("{now} -> {}", next.max(1)),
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
                pod.state.clone(),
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
    let tables: [(Part, &[&str], Vec<_>); 4] = [
        (Part::Workloads, &["WORKLOAD", "METRIC", "VALUE", "TARGET", "REPLICAS", "HISTORY"], workloads.collect()),
        (Part::Workloads, &super::goal::TABLE_HEADER, goals.collect()),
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
        screen.table(0, header, &["WORKLOAD", "POD", "NODE", "HELD BY"], rows.into_iter());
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
}
