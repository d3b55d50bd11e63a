//! A simulation's result, as text and as JSON.

use std::time::Duration;

use serde::Serialize;

use crate::{
    cli::screen::{Screen, Style, number},
    model::{text::counted, trigger::Policy},
    simulation::{
        Model,
        load::Load,
        manifest::{Manifest, Scaling},
        outcome::{Event, RunSummary},
        sleep::SleepSummary,
        sweep::Point,
    },
};

const MAX_EVENTS: usize = 20;

/// What was simulated.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scenario {
    name: String,
    triggers: Vec<String>,
    seconds: u32,
    /// Those of the file that were read.
    columns: Vec<String>,
    /// The rows of the files that were not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    max_replicas: u32,
    /// What the manifest's pod template gives a removed replica.
    #[serde(skip_serializing_if = "Option::is_none")]
    drain_seconds: Option<u64>,
    #[serde(skip)]
    requests: usize,
    #[serde(skip)]
    model: Model,
}

#[derive(Serialize)]
pub struct Single {
    #[serde(flatten)]
    pub scenario: Scenario,
    #[serde(flatten)]
    pub figures: RunSummary,
    /// For a run that was at zero for some time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sleep: Option<SleepSummary>,
    pub events: Vec<Event>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Swept<'a> {
    #[serde(flatten)]
    pub scenario: Scenario,
    pub allow_late_percent: f64,
    pub recommended: Option<f64>,
    pub points: &'a [Point],
}

impl Scenario {
    pub fn new(manifest: &Manifest, load: &Load, columns: Vec<String>, notes: Vec<String>, model: &Model) -> Self {
        let describe = |scaling: &Scaling| {
            let trigger = &scaling.trigger;
            let policy = if trigger.policy == Policy::Forecast { ", by forecast" } else { "" };
            let source = trigger.source.name;
            format!("{} from {source}, with a target of {}{policy}", trigger.signal.name(), trigger.target)
        };
        let start = model.starts_at.format("%A at %H:%M");
        let schedules = manifest.schedules.iter().map(|schedule| {
            format!("cron for {}, with the load beginning on a {start}", counted(schedule.replicas.into(), "replica"))
        });
        Self {
            name: manifest.name.clone(),
            triggers: manifest.triggers.iter().map(describe).chain(schedules).collect(),
            seconds: load.seconds,
            columns,
            notes,
            max_replicas: manifest.object.max_replicas,
            drain_seconds: manifest.shutdown.as_ref().map(|own| own.drain_time().as_secs()),
            requests: load.requests.len(),
            model: model.clone(),
        }
    }

    fn draw(&self, screen: &mut Screen) {
        let Model { capacity, concurrency, start_up, warm_up, .. } = self.model;
        let long = humantime::format_duration;
        screen.heading(&format!("{}: {}", self.name, self.triggers.join("; ")));
        let mut load = format!(
            "{} in {}",
            counted(self.requests as u64, "request"),
            long(Duration::from_secs(self.seconds.into()))
        );
        if !self.columns.is_empty() {
            load += &format!(", read from {}", self.columns.join(", "));
        }
        if !warm_up.is_zero() {
            load += &format!("; the figures leave out the first {}", long(warm_up));
        }
        screen.labelled("  Load     ", Style::Bold, &load);
        self.notes.iter().for_each(|note| screen.labelled("  Note     ", Style::Yellow, note));
        let work = match &self.model.batching {
            Some(batching) => format!(
                "batches of up to {concurrency}, a KV cache of {} tokens, and about {} requests a second at first",
                batching.kv_cache_tokens,
                number(Some(capacity))
            ),
            None => format!(
                "{capacity} a second, {concurrency} at once, so {}s each",
                number(Some(self.model.service_seconds()))
            ),
        };
        let replica = format!("{work}; Ready after {}", long(start_up));
        screen.labelled("  Replica  ", Style::Bold, &replica);
        if let Some(limit) = self.model.gateway_limit {
            screen.labelled(
                "  Gateway  ",
                Style::Bold,
                &format!("holds a request until a replica has fewer than {limit}"),
            );
        }
        screen.blank();
    }

    fn goal(&self) -> String {
        humantime::format_duration(self.model.latency_goal).to_string()
    }
}

fn wait(seconds: Option<f64>) -> String {
    seconds.map_or("never".into(), |seconds| format!("{}s", number(Some(seconds))))
}

pub fn draw_single(screen: &mut Screen, Single { scenario, figures, sleep, events }: &Single) {
    scenario.draw(screen);
    let RunSummary { late_requests, late_percent, requests, gpu_hours, mean_replicas, most_replicas, .. } = figures;
    let or_cut = if figures.cut_requests > 0 { ", or were cut" } else { "" };
    let late = format!("{late_percent:.2}%: {late_requests} of {requests} waited over {}{or_cut}", scenario.goal());
    screen.labelled("  Late     ", Style::Bold, &late);
    if let Some(seconds) = scenario.drain_seconds {
        let cut =
            format!("{}; a removed replica has {seconds}s to finish", counted(figures.cut_requests as u64, "request"));
        screen.labelled("  Cut      ", Style::Bold, &cut);
    }
    let waits = &figures.latency_seconds;
    let [p50, p95, p99, max] = [waits.p50, waits.p95, waits.p99, waits.max].map(wait);
    let label = if scenario.model.batching.is_some() { "  TTFT     " } else { "  Latency  " };
    screen.labelled(label, Style::Bold, &format!("p50 {p50}, p95 {p95}, p99 {p99}, longest {max}"));
    if let Some(gaps) = &figures.time_between_tokens_seconds {
        let [p50, p95, p99, max] =
            [gaps.p50, gaps.p95, gaps.p99, gaps.max].map(|seconds| number(seconds.map(|seconds| seconds * 1000.0)));
        screen.labelled("  ITL      ", Style::Bold, &format!("p50 {p50}ms, p95 {p95}ms, p99 {p99}ms, longest {max}ms"));
    }
    let cost = format!("{gpu_hours:.2} GPU-hours: {mean_replicas:.1} replicas on average, and {most_replicas} at most");
    screen.labelled("  Cost     ", Style::Bold, &cost);
    screen.labelled("  Scaling  ", Style::Bold, &format!("{} up, {} down", figures.scale_ups, figures.scale_downs));
    sleep.iter().for_each(|sleep| draw_sleep(screen, sleep, *gpu_hours));
    let warnings = [
        (
            figures.unserved_requests > 0,
            format!("{} found no replica", counted(figures.unserved_requests as u64, "request")),
        ),
        (figures.failed_reads > 0, format!("the HPA got no value at {}", counted(figures.failed_reads.into(), "sync"))),
        (figures.has_kept_busy_replicas, "replicas were kept that could not drain; see docs/guides/scale-in.md".into()),
        (*most_replicas >= scenario.max_replicas, "it reached maxReplicaCount".into()),
    ];
    warnings
        .iter()
        .filter(|(holds, _)| *holds)
        .for_each(|(_, text)| screen.labelled("  Note     ", Style::Yellow, text));

    if !events.is_empty() {
        screen.blank();
        let row = |Event { second, from, to }: &Event| {
            vec![format!("{}:{:02}:{:02}", second / 3600, second / 60 % 60, second % 60), format!("{from} -> {to}")]
        };
        screen.table(2, &["AT", "REPLICAS"], &[], events.iter().take(MAX_EVENTS).map(row));
        if events.len() > MAX_EVENTS {
            screen.verbatim(2, &format!("and {} more, which --output json lists", events.len() - MAX_EVENTS));
        }
    }
}

fn draw_sleep(screen: &mut Screen, sleep: &SleepSummary, gpu_hours: f64) {
    let SleepSummary { asleep_percent, gpu_hours_if_awake, late_percent_if_awake, .. } = sleep;
    let saved = gpu_hours_if_awake - gpu_hours;
    let saving = format!(
        "{asleep_percent:.0}% of the time, which saves {saved:.2} GPU-hours. If it never sleeps it costs \
         {gpu_hours_if_awake:.2}, and {late_percent_if_awake:.2}% are late"
    );
    screen.labelled("  Asleep   ", Style::Bold, &saving);
    if sleep.wakings > 0 {
        let [median, longest] = [sleep.median_first_wait_seconds, sleep.longest_first_wait_seconds].map(wait);
        let times = counted(sleep.wakings as u64, "time");
        screen.labelled(
            "  Woken    ",
            Style::Bold,
            &format!("{times}; the first request waits {median}, and at most {longest}"),
        );
    }
}

pub fn draw_swept(screen: &mut Screen, swept: &Swept<'_>) {
    swept.scenario.draw(screen);
    let is_best = |point: &&Point| swept.recommended == Some(point.target);
    let row = |point: &Point| {
        let figures = &point.figures;
        vec![
            point.target.to_string(),
            format!("{:.2}%", figures.late_percent),
            wait(figures.latency_seconds.p99),
            format!("{:.2}", figures.gpu_hours),
            figures.most_replicas.to_string(),
            (figures.scale_ups + figures.scale_downs).to_string(),
            if is_best(&point) { "<- recommended".into() } else { String::new() },
        ]
    };
    screen.table(2, &["TARGET", "LATE", "P99", "GPU-HOURS", "MOST", "EVENTS", ""], &[], swept.points.iter().map(row));
    screen.blank();
    let (allowed, goal) = (swept.allow_late_percent, swept.scenario.goal());
    match swept.points.iter().find(is_best) {
        Some(best) => {
            let text = format!("{}: the cheapest at which no more than {allowed}% wait over {goal}", best.target);
            screen.labelled("  Target   ", Style::Green, &text);
            if best.figures.mean_replicas > 0.9 * f64::from(swept.scenario.max_replicas) {
                screen.labelled(
                    "  Note     ",
                    Style::Yellow,
                    "it stays near maxReplicaCount, and so hardly scales at all",
                );
            }
        }
        None => {
            let text = format!(
                "none keeps the requests that wait over {goal} to {allowed}%. Raise minReplicaCount or maxReplicaCount, or --allow-late"
            );
            screen.labelled("  Target   ", Style::Red, &text);
        }
    }
}
