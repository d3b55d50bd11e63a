//! `preview`.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use clap::{ArgGroup, Args};
use jiff::Timestamp;

use super::{
    progress::Progress,
    screen::{Output, Screen, Style},
};
use crate::{
    app::options::duration,
    collect::prometheus::config::Config,
    model::{
        preview::KINDS,
        scaled_object::{ScaleTarget, name},
        text::counted,
        time::time_between,
        trigger::Metadata,
    },
    simulation::plot,
    status::{
        preview::{Answer, Figures, Overrides, Range, Workload, from_prometheus, from_report},
        survey::session,
    },
};

const USUAL_SINCE: Duration = Duration::from_secs(7 * 86_400);
const MAX_SINCE: Duration = Duration::from_secs(366 * 86_400);
const MAX_START_UP: Duration = Duration::from_secs(3600);

#[derive(Args)]
#[command(group = ArgGroup::new("time").multiple(true))]
pub struct Options {
    /// Such as deployment/chat or statefulset/chat. With no goal here, it shows the preview of its annotation
    #[arg(value_name = "KIND/NAME", value_parser = target)]
    workload: ScaleTarget,
    /// The longest time to the first token, such as 2s
    #[arg(long, env = "GPU_SCALER_TTFT", value_name = "TIME", group = "time", help_heading = "The goal")]
    ttft: Option<String>,
    /// The longest time between tokens, such as 100ms
    #[arg(long, env = "GPU_SCALER_ITL", value_name = "TIME", group = "time", help_heading = "The goal")]
    itl: Option<String>,
    /// The share that must be on time [default: p95]
    #[arg(long, env = "GPU_SCALER_PERCENTILE", value_name = "P", requires = "time", help_heading = "The goal")]
    percentile: Option<String>,
    /// The server that has scraped its pods
    #[arg(
        long,
        env = "GPU_SCALER_PROMETHEUS_URL",
        value_name = "URL",
        hide_env_values = true,
        help_heading = "The history"
    )]
    prometheus_url: Option<String>,
    /// A YAML file as for serve, with credentials. Its first server is used
    #[arg(long, env = "GPU_SCALER_PROMETHEUS_CONFIG", value_name = "PATH", help_heading = "The history")]
    prometheus_config: Option<PathBuf>,
    /// How far back to look [default: 7d]
    #[arg(long, env = "GPU_SCALER_SINCE", value_name = "TIME", value_parser = duration, requires = "time", help_heading = "The history")]
    since: Option<Duration>,
    #[command(flatten)]
    overrides: OverrideOptions,
    #[command(flatten)]
    session: session::Options,
    /// Draw the load, the actual replicas and the goal's into this file
    #[arg(long, env = "GPU_SCALER_SVG", value_name = "PATH", help_heading = "Output")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
#[command(next_help_heading = "In place of what the cluster says")]
struct OverrideOptions {
    /// From a pod's creation until it is Ready
    #[arg(long, env = "GPU_SCALER_START_UP", value_name = "TIME", value_parser = duration, requires = "time")]
    start_up: Option<Duration>,
    /// The fewest replicas [default: its HPA's, or 1]
    #[arg(long, env = "GPU_SCALER_MIN_REPLICAS", value_name = "COUNT", requires = "time")]
    min_replicas: Option<u32>,
    /// The most replicas [default: its HPA's, or no limit]
    #[arg(long, env = "GPU_SCALER_MAX_REPLICAS", value_name = "COUNT", requires = "time")]
    max_replicas: Option<u32>,
    /// The GPUs of one replica
    #[arg(long, env = "GPU_SCALER_GPUS", value_name = "COUNT")]
    gpus: Option<NonZeroU32>,
    /// The most requests that a replica runs at once, where a script or a file sets that
    #[arg(long, env = "GPU_SCALER_BATCH_LIMIT", value_name = "COUNT", requires = "time")]
    batch_limit: Option<NonZeroU32>,
}

fn target(text: &str) -> Result<ScaleTarget, &'static str> {
    let (kind, own) = text.split_once('/').ok_or("give its kind too, as in deployment/chat")?;
    let kind = match kind.to_lowercase().trim_end_matches(".apps") {
        "deployment" | "deployments" | "deploy" => KINDS[0],
        "statefulset" | "statefulsets" | "sts" => KINDS[1],
        _ => return Err("only a deployment or a statefulset can be previewed"),
    };
    Ok(ScaleTarget::apps(kind, name(own)?))
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let OverrideOptions { start_up, min_replicas, max_replicas, gpus, batch_limit } = options.overrides;
    let since = options.since.unwrap_or(USUAL_SINCE);
    ensure!(!since.is_zero() && since <= MAX_SINCE, "--since must be more than 0, and a year at most");
    ensure!(start_up.is_none_or(|time| time <= MAX_START_UP), "--start-up may be an hour at most");
    let given = [("ttft", options.ttft), ("itl", options.itl), ("percentile", options.percentile)];
    let keys: Metadata = given.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
    let config = Config::load(options.prometheus_url.as_deref(), options.prometheus_config.as_deref())?;
    let server = config.servers.into_iter().next();
    ensure!(
        keys.is_empty() || server.is_some(),
        "a goal is played against the history in Prometheus, so give --prometheus-url too. With no Prometheus, annotate \
         the workload with gpu-scaler.dev/preview=ttft=2s, and give no goal here"
    );

    let session = options.session.open().await?;
    let overrides = Overrides { start_up, min_replicas, max_replicas, gpus, batch_limit };
    let workload = Workload::read(&session, options.workload, &overrides).await?;
    let answer = match server.filter(|_| !keys.is_empty()) {
        Some(server) => {
            let progress = Progress::new("reading", 1);
            from_prometheus(&session, &workload, (server, keys, since), &|done| progress.note(0, done)).await?
        }
        None => from_report(&session, &workload).await?,
    };
    options.output.show(&answer, |screen, answer| draw(screen, answer, &session.kubectl))?;
    if let Some(path) = &options.svg {
        let svg = plot::preview(&format!("{}, with {}", answer.workload, goal_of(&answer)), &answer.totals)?;
        std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// `ttft 2s at p95`.
fn goal_of(answer: &Answer) -> String {
    let times = answer.goal.iter().filter(|(key, _)| ["ttft", "itl"].contains(&&*key.to_lowercase()));
    let times: Vec<_> = times.rev().map(|(key, time)| format!("{key} {time}")).collect();
    format!("{} at p{}", times.join(" and "), answer.totals.projected.first().map_or(0.0, |own| own.percentile))
}

fn hours(hours: f64) -> String {
    if hours < 100.0 { format!("{hours:.1}") } else { format!("{hours:.0}") }
}

fn span(seconds: f64) -> String {
    let time = time_between(Timestamp::UNIX_EPOCH, Timestamp::from_second(seconds as i64).unwrap_or_default());
    time.trim_end_matches(" 0h").trim_end_matches(" 0m").into()
}

/// `a saving of 29% to 34%`.
fn verdict(figures: &Figures, gpu_hours: Range) -> String {
    let (Range { low, high }, percent) = (figures.saving(gpu_hours), |own: f64| format!("{own}%"));
    match (low, high) {
        (0.0, 0.0) => "no saving".into(),
        (0.0.., _) => format!("a saving of {}", Range { low, high }.in_words(percent)),
        (_, ..=0.0) => format!("no saving: {} more", Range { low: high.abs(), high: -low }.in_words(percent)),
        _ => format!("no sure saving: from {high}% less to {}% more", -low),
    }
}

pub fn headline(figures: &Figures) -> String {
    format!(
        "it took {} GPU-hours; the goal would have taken {}, which is {}",
        hours(figures.actual_gpu_hours),
        figures.gpu_hours.in_words(hours),
        verdict(figures, figures.gpu_hours)
    )
}

fn draw(screen: &mut Screen, answer: &Answer, kubectl: &str) {
    let figures = &answer.figures;
    screen.heading(&format!("{} in {}, with {}", answer.workload, answer.namespace, goal_of(answer)));
    answer.problem.iter().for_each(|problem| screen.labelled("  Problem", Style::Red, problem));
    screen.labelled("  Cost   ", Style::Bold, &headline(figures));
    screen.labelled("  Late   ", Style::Bold, &lateness(answer));
    let start_up = answer.start_up_seconds.map(|seconds| format!(" that start in {seconds:.0}s")).unwrap_or_default();
    let read = match figures.read_percent < 99.0 {
        true => format!(
            "{} of the last {}, and the rest is in neither figure",
            span(answer.totals.read_seconds),
            span(figures.seconds)
        ),
        false => format!("the last {}", span(figures.seconds)),
    };
    let (least, gpus) = (answer.min_replicas, counted(figures.gpus_per_replica.into(), "GPU"));
    let floor = if least > 1 { ". A lower minReplicaCount may save more" } else { "" };
    let read = format!("{read}. It assumes {least} to {} replicas of {gpus}{start_up}{floor}", answer.max_replicas);
    screen.labelled("  Read   ", Style::Bold, &read);
    screen.labelled("  Range  ", Style::Bold, &doubt(answer));
    draw_drain(screen, answer);
    screen.blank();
    let rows = figures.percentiles.iter().map(|own| {
        let (cost, late) = (own.gpu_hours.in_words(hours), format!("{:.1}%", own.late_percent));
        vec![format!("p{}", own.percentile), cost, late, verdict(figures, own.gpu_hours)]
    });
    screen.table(2, &["GOAL", "GPU-HOURS", "LATE", "RESULT"], &["RESULT"], rows);
    screen.blank();
    let patched = if answer.drain.as_ref().is_some_and(|own| !own.can_drain) { " and the pods patched" } else { "" };
    screen.heading(&format!("To hand it over, with gpu-scaler installed{patched}"));
    let apply = [format!("{kubectl} apply -f - <<'EOF'"), answer.scaled_object.clone(), "EOF".into()];
    let commands = answer.commands_before.iter().chain(&apply).chain(&answer.commands_after);
    commands.flat_map(|command| command.lines()).for_each(|line| screen.verbatim(0, line));
}

fn lateness(answer: &Answer) -> String {
    let figures = &answer.figures;
    let actual = figures
        .actual_late_percent
        .map_or("no _bucket series shows how many were late".into(), |late| format!("{late:.1}% were late"));
    let allowed = 100.0 - answer.totals.projected.first().map_or(0.0, |own| own.percentile);
    let is_capped = answer.totals.projected.first().is_some_and(|own| own.most_replicas >= answer.max_replicas);
    let miss = match (figures.late_percent > allowed, is_capped) {
        (false, _) => "",
        (true, true) => ", which misses it; a higher maximum may help",
        (true, false) => ", which misses it",
    };
    format!("{actual}; with the goal, about {:.1}%{miss}", figures.late_percent)
}

fn doubt(answer: &Answer) -> String {
    let full = answer.figures.fullest_percent;
    if answer.hardly_decodes {
        "these requests hardly decode, so a goal would remove no replica while there is traffic; use metric: requests"
            .into()
    } else if answer.may_hide_batch_limit {
        "the high end is for a batch limit that a script or a file may set. To narrow it, put --max-num-seqs in the pods' \
         arguments, or give --batch-limit with Prometheus".into()
    } else if full < 80.0 {
        format!(
            "the replicas were {full:.0}% full at most, so what they can take is an estimate. A busy hour on fewer would narrow it"
        )
    } else {
        format!("the replicas have been {full:.0}% full, so what they can take is known well")
    }
}

fn draw_drain(screen: &mut Screen, answer: &Answer) {
    let Some(drain) = &answer.drain else {
        return screen.labelled("  Drain  ", Style::Bold, "not known without the pods' spec");
    };
    let times =
        format!("a removed pod has {}s, and a request takes {}s on average", drain.seconds, drain.mean_request_seconds);
    let Some(fix) = &drain.fix else {
        return screen.labelled("  Drain  ", Style::Bold, &format!("the pods can drain: {times}"));
    };
    let mut lines = fix.lines();
    let advice = lines.next().unwrap_or_default();
    let text =
        format!("the pods cannot drain: {times}. Only idle ones would go, and little be saved, until you {advice}");
    screen.labelled("  Drain  ", Style::Yellow, &text);
    lines.for_each(|command| screen.verbatim(10, command));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_that_saves_nothing_or_costs_more_is_said_to() {
        let said = |low, high| verdict(&Figures { actual_gpu_hours: 100.0, ..Figures::default() }, Range { low, high });
        assert_eq!(said(66.0, 71.0), "a saving of 29% to 34%");
        assert_eq!(said(100.0, 100.0), "no saving");
        assert_eq!(said(110.0, 125.0), "no saving: 10% to 25% more");
        assert_eq!(said(95.0, 108.0), "no sure saving: from 5% less to 8% more");
    }
}
