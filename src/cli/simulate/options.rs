//! The flags of `simulate`.

use std::{ops::Range, path::PathBuf, time::Duration};

use chrono::{DateTime, NaiveDateTime};
use clap::{Args, builder::BoolishValueParser, value_parser};

use crate::{
    cli::screen::Output,
    model::time,
    simulation::{
        Model,
        engines::{batching::BatchingModel, timings::Timings},
        fleet::Balancer,
        load::{Load, cells},
        manifest::{MAX_REPLICAS, Manifest},
    },
};

#[derive(Args)]
pub struct Options {
    /// A file with one ScaledObject, or - for standard input
    pub manifest: PathBuf,
    /// A CSV or JSON file, or a shape in requests a second: steps:2,10,4, ramp:1,20, bursts:2,20 or daily:1,20
    #[arg(long, env = "GPU_SCALER_LOAD", value_name = "LOAD", help_heading = "Load")]
    pub load: String,
    /// For a file whose times are plain numbers that it names no unit for: ns, us, ms, s, min or h
    #[arg(long, env = "GPU_SCALER_TIME_UNIT", value_name = "UNIT", value_parser = time_unit, help_heading = "Load")]
    pub time_unit: Option<f64>,
    /// For a load without token counts: INPUT/OUTPUT, such as 1000/200, or a file of them. Several share the run in equal parts
    #[arg(long, env = "GPU_SCALER_SIZES", value_name = "SIZES", value_delimiter = ',', help_heading = "Load")]
    pub sizes: Vec<String>,
    /// How long a shape lasts, or where to cut a file off [default: 1h, 24h for daily, and all of a file]
    #[arg(long, env = "GPU_SCALER_DURATION", value_name = "TIME", value_parser = span, help_heading = "Load")]
    pub duration: Option<Duration>,
    /// Play this many times as much traffic
    #[arg(long, env = "GPU_SCALER_MULTIPLY", value_name = "N", default_value = "1", value_parser = positive, help_heading = "Load")]
    pub multiply: f64,
    /// For cron triggers: when the load begins, in their time zone, such as "2026-03-02 06:00" [default: a Monday at 00:00]
    #[arg(long, env = "GPU_SCALER_STARTS_AT", value_name = "DATE", value_parser = date_and_time, help_heading = "Load")]
    starts_at: Option<NaiveDateTime>,
    /// The same seed gives the same run
    #[arg(long, env = "GPU_SCALER_SEED", value_name = "N", default_value = "1", help_heading = "Load")]
    pub seed: u64,

    /// For replicas that do not batch: requests a second that one finishes when it is full
    #[arg(long, env = "GPU_SCALER_CAPACITY", value_name = "RATE", value_parser = positive, help_heading = "Replica",
          conflicts_with_all = ["sizes", "engine", "speed", "kv_cache"])]
    pub capacity: Option<f64>,
    /// For replicas that batch: whose step times they have
    #[arg(long, env = "GPU_SCALER_ENGINE", value_enum, default_value_t, help_heading = "Replica")]
    engine: Timings,
    /// For replicas that batch: at 1, an idle one gives a token every 6 ms. Several share the run in equal parts [default: 0.25, and 1 for dense and moe]
    #[arg(long, env = "GPU_SCALER_SPEED", value_name = "N", value_delimiter = ',', value_parser = speed, help_heading = "Replica")]
    speed: Vec<f64>,
    /// For replicas that batch: the tokens that fit into one's KV cache [default: 163840, 394304 for dense, and 135808 for moe]
    #[arg(long, env = "GPU_SCALER_KV_CACHE", value_name = "TOKENS", value_parser = value_parser!(u32).range(1..), help_heading = "Replica")]
    kv_cache: Option<u32>,
    /// Requests that one replica runs at once [default: 16, and 1024 for dense and moe]
    #[arg(long, env = "GPU_SCALER_CONCURRENCY", value_name = "N", value_parser = value_parser!(u32).range(1..=100_000), help_heading = "Replica")]
    concurrency: Option<u32>,
    /// From a pod's creation until it is Ready
    #[arg(long, env = "GPU_SCALER_START_UP", value_name = "TIME", default_value = "2m", value_parser = span, help_heading = "Replica")]
    start_up: Duration,
    /// A request that waits longer for its first token, or for its turn, is late; a trigger's ttft replaces the default [default: 2s]
    #[arg(long, env = "GPU_SCALER_LATENCY_GOAL", value_name = "TIME", value_parser = span, help_heading = "Replica")]
    latency_goal: Option<Duration>,

    /// Replicas at the start [default: enough to be 70% full in the first 5 minutes]
    #[arg(long, env = "GPU_SCALER_REPLICAS", value_name = "N", value_parser = value_parser!(u32).range(..=i64::from(MAX_REPLICAS)), help_heading = "Cluster")]
    replicas: Option<u32>,
    /// Which replica gets a request, where nothing holds it in front
    #[arg(long, env = "GPU_SCALER_BALANCER", value_enum, default_value_t, help_heading = "Cluster")]
    balancer: Balancer,
    /// Hold requests in front until a replica has fewer than this many [default: --concurrency if a trigger has a gateway]
    #[arg(long, env = "GPU_SCALER_GATEWAY_LIMIT", value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Cluster")]
    gateway_limit: Option<u32>,
    /// How often the HPA acts
    #[arg(long, env = "GPU_SCALER_SYNC_PERIOD", value_name = "TIME", default_value = "15s", value_parser = period, help_heading = "Cluster")]
    sync_period: Duration,
    /// A stretch with no readings, such as 20m..25m
    #[arg(long, env = "GPU_SCALER_OUTAGE", value_name = "FROM..TO", value_parser = stretch, help_heading = "Cluster")]
    outage: Option<Range<Duration>>,

    /// Try many targets for the first trigger, and recommend one
    #[arg(long, env = "GPU_SCALER_SWEEP", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    pub sweep: bool,
    /// The share of requests that the recommended target may make late
    #[arg(long, env = "GPU_SCALER_ALLOW_LATE", value_name = "PERCENT", default_value = "1", value_parser = percent, help_heading = "Output")]
    pub allow_late: f64,
    /// Leave this first part of the load out of the figures
    #[arg(long, env = "GPU_SCALER_WARM_UP", value_name = "TIME", default_value = "0s", value_parser = span, help_heading = "Output")]
    warm_up: Duration,
    /// Draw the run, or the sweep, into this file
    #[arg(long, env = "GPU_SCALER_SVG", value_name = "PATH", help_heading = "Output")]
    pub svg: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

impl Options {
    pub fn model(&self, load: &Load, manifest: &Manifest) -> Model {
        let ttft = manifest.goal().and_then(|goal| goal.ttft);
        let concurrency = self.concurrency.unwrap_or(self.engine.defaults().batch_limit);
        let usual = BatchingModel::new(self.engine);
        let batching = BatchingModel {
            kv_cache_tokens: self.kv_cache.unwrap_or(usual.kv_cache_tokens),
            speeds: if self.speed.is_empty() { usual.speeds.clone() } else { self.speed.clone() },
            ..usual
        };
        let replicas = match self.capacity {
            Some(capacity) => Model::with_slots(capacity, concurrency),
            None => Model::with_batching(batching, concurrency, load),
        };
        Model {
            start_up: self.start_up,
            latency_goal: self.latency_goal.or(ttft).unwrap_or(replicas.latency_goal),
            balancer: self.balancer,
            sync_period: self.sync_period,
            replicas: self.replicas,
            gateway_limit: self.gateway_limit.or(manifest.has_gateway().then_some(concurrency)),
            outage: self.outage.clone().unwrap_or_default(),
            warm_up: self.warm_up,
            starts_at: self.starts_at.unwrap_or(replicas.starts_at),
            seed: self.seed,
            ..replicas
        }
    }
}

/// In seconds.
fn time_unit(text: &str) -> Result<f64, &'static str> {
    let unit = time::parse(&format!("1{}", text.trim())).filter(|_| text.trim().starts_with(char::is_alphabetic));
    unit.map(|unit| unit.as_secs_f64()).ok_or("write ns, us, ms, s, min or h")
}

fn speed(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|speed| (0.001..=100.0).contains(speed)).ok_or("write a number from 0.001 to 100")
}

fn span(text: &str) -> Result<Duration, &'static str> {
    time::parse(text.trim()).ok_or("write a time such as 90s, 5m or 2h")
}

fn date_and_time(text: &str) -> Result<NaiveDateTime, &'static str> {
    let [day_first, month_first] = cells::moment(text.trim());
    // A time alone would fall on the first day of 1970, and a zone would shift the clock.
    let is_plain = text.matches('-').count() == 2 && !text.contains('+');
    let seconds = day_first.filter(|_| day_first == month_first && is_plain);
    let time = seconds.and_then(|seconds| DateTime::from_timestamp(seconds as i64, 0));
    time.map(|time| time.naive_utc()).ok_or("write a date and a time with no zone, such as \"2026-03-02 06:00\"")
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let is_whole = |time: &Duration| (1..=3600).contains(&time.as_secs()) && time.subsec_nanos() == 0;
    span(text).ok().filter(is_whole).ok_or("write whole seconds, from 1s to 1h")
}

fn stretch(text: &str) -> Result<Range<Duration>, &'static str> {
    let ends = text.split_once("..").and_then(|(from, to)| Some(span(from).ok()?..span(to).ok()?));
    ends.filter(|ends| !ends.is_empty()).ok_or("write a start and a later end, such as 20m..25m")
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|number| (1e-4..=1e6).contains(number))
        .ok_or("write a number from 0.0001 to 1000000")
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("write a percentage from 0 to 100")
}
