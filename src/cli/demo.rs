//! What `demo` prints.

use std::{io, io::Write, net::SocketAddr};

use serde_json::json;

use crate::{
    app::demo::{
        Event,
        workloads::{
            FIXED_WORKLOAD, GOAL_SPEED_UP, GOAL_WORKLOAD, GPU_CAPACITY, GPU_WORKLOADS, NAMESPACE, Row, STABILIZATION,
            START_UP, SYNC, gpu_trigger,
        },
    },
    model::error::ScalerError,
    policy::{Activity, Decision},
    status::{preview::Figures, trigger::TriggerStatus},
};

pub fn show(event: Event) -> io::Result<()> {
    let mut out = io::stdout().lock();
    match event {
        Event::Listening { grpc, http } => introduce(&mut out, grpc, http),
        Event::Synced { gpus, goal, preview } => {
            if gpus.first().is_some_and(|(row, _)| row.simulated.as_secs() / SYNC.as_secs() % 6 == 1) {
                writeln!(out, "time  workload  load  ready    value  replicas  why")?;
            }
            gpus.iter().try_for_each(|(row, answer)| print_row(&mut out, row, answer))?;
            goal.map_or(Ok(()), |goal| print_goal_row(&mut out, &goal.0, &goal.1))?;
            preview.map_or(Ok(()), |own| print_preview_row(&mut out, &own.0, &own.1))?;
            writeln!(out)
        }
    }
}

fn introduce(out: &mut impl Write, address: SocketAddr, http: SocketAddr) -> io::Result<()> {
    let object = json!({"name": GPU_WORKLOADS[0].0, "namespace": NAMESPACE, "scalerMetadata": gpu_trigger()});
    let names = GPU_WORKLOADS.map(|(name, _)| name).join(", ");
    writeln!(out, "The real scaler and two agents, on simulated GPUs. The workloads are {names}.")?;
    writeln!(out, "Ask as KEDA does, from another terminal:\n\n  grpcurl -plaintext {address} list")?;
    for (method, request) in [
        ("GetMetricSpec", &object),
        ("GetMetrics", &json!({"scaledObjectRef": object})),
        ("IsActive", &object),
        ("StreamIsActive", &object),
    ] {
        writeln!(out, "  grpcurl -plaintext -d '{request}' {address} externalscaler.ExternalScaler/{method}")?;
    }
    writeln!(
        out,
        "\nOr look inside:\n\n  gpu-scaler explain chat --address {http}\n  gpu-scaler top --watch --address {http}"
    )?;
    writeln!(out, "  gpu-scaler explain {GOAL_WORKLOAD} --address {http}")?;
    writeln!(
        out,
        "\nThe workload {GOAL_WORKLOAD} is an LLM server with no target, only the goal ttft: 2s. Its load is in requests"
    )?;
    writeln!(
        out,
        "a second. It has a scaler of its own, whose clock runs {GOAL_SPEED_UP} times as fast, so you can watch it learn."
    )?;
    writeln!(out, "The workload {FIXED_WORKLOAD} has the same traffic on a fixed fleet, and only previews that goal.")?;
    writeln!(
        out,
        "\nThe others' load is in percent of one GPU, for a target of 70 a replica. Pods take {START_UP:?} to"
    )?;
    writeln!(
        out,
        "start. The HPA looks every {SYNC:?}, and waits {STABILIZATION:?} before it shrinks. Ctrl-C ends it.\n"
    )
}

fn print_row(out: &mut impl Write, row: &Row, answer: &Result<Decision, ScalerError>) -> io::Result<()> {
    let Row { name, simulated, requests_per_second, ready, replicas: (before, after) } = row;
    let (second, demand) = (simulated.as_secs(), requests_per_second * 100.0 / f64::from(GPU_CAPACITY));
    let (value, why) = match answer {
        Ok(decision) => (
            decision.value.map_or("hold".into(), |value| format!("{:.1}", value.exact.to_f64())),
            match decision.activity {
                Activity::NothingCouldWakeIt if !decision.is_held => "idle, but nothing could wake it".into(),
                _ => decision.rule.to_string(),
            },
        ),
        Err(reason) => ("error".into(), reason.to_string()),
    };
    let replicas = change(*before, *after);
    writeln!(out, "{second:>3}s  {name:<8}  {demand:>4.0}  {ready:>5}  {value:>7}  {replicas:>8}  {why}")
}

fn print_goal_row(out: &mut impl Write, row: &Row, status: &TriggerStatus) -> io::Result<()> {
    let Row { name, simulated, requests_per_second, ready, replicas: (before, after) } = row;
    let Some([goal, met, _, capacity, full, model]) = super::goal::table_cells(status) else { return Ok(()) };
    let value = status
        .decision
        .as_ref()
        .and_then(|decision| decision.value)
        .map_or("hold".into(), |value| format!("{value:.1}"));
    let (minutes, replicas) = (simulated.as_secs() / 60, change(*before, *after));
    let why = format!("{goal}: {met} met, {full} full, capacity {capacity} ({model})");
    writeln!(out, "{minutes:>3}m  {name:<8}  {requests_per_second:>4.1}  {ready:>5}  {value:>7}  {replicas:>8}  {why}")
}

fn print_preview_row(out: &mut impl Write, row: &Row, figures: &Figures) -> io::Result<()> {
    let Row { name, simulated, requests_per_second, ready, replicas: (_, replicas) } = row;
    let (minutes, why) = (simulated.as_secs() / 60, super::preview::headline(figures));
    writeln!(
        out,
        "{minutes:>3}m  {name:<8}  {requests_per_second:>4.1}  {ready:>5}  {:>7}  {replicas:>8}  preview: {why}",
        "-"
    )
}

fn change(before: u32, after: u32) -> String {
    if before == after { after.to_string() } else { format!("{before} -> {after}") }
}
