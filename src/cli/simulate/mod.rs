//! `simulate`.

mod options;
mod report;

use std::{fs::File, path::Path};

use anyhow::{Context, Result, anyhow, ensure};

pub use self::options::Options;
use self::report::{Scenario, Single, Swept};
use super::progress::Progress;
use crate::{
    simulation,
    simulation::{
        Model,
        load::{LONGEST, Load, Shape, SizeMix, file, file::LoadFile},
        manifest::Manifest,
        plot,
        sleep::SleepSummary,
        sweep,
    },
    status::files,
};

pub fn run(options: Options) -> Result<()> {
    let manifest = manifest(&options.manifest)?;
    if let Some(path) = &options.svg {
        // Before the work, and so that no slip of the hand writes a picture over an input.
        ensure!(
            path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("svg")),
            "--svg needs a name that ends in .svg"
        );
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        ensure!(folder.is_none_or(Path::is_dir), "--svg: the folder for {} does not exist", path.display());
    }
    let (load, columns, notes) = load(&options)?;
    let goal = manifest.goal();
    ensure!(
        goal.is_none() || options.capacity.is_none(),
        "a latency goal needs replicas that batch; give --sizes in place of --capacity"
    );
    ensure!(goal.is_none() || !options.sweep, "a latency goal has no target to sweep; remove --sweep");
    let model = options.model(&load, &manifest);
    ensure!(model.warm_up.as_secs() < load.seconds.into(), "--warm-up leaves nothing of the load's {}s", load.seconds);
    check_size(&model, &load, manifest.object.max_replicas)?;
    let scenario = Scenario::new(&manifest, &load, columns, notes, &model);

    let picture = if options.sweep {
        let targets = sweep::targets(&manifest, &model);
        let progress = Progress::new("simulating", targets.len());
        let points = sweep::sweep(&manifest, &load, &model, &targets, &|run, done| progress.note(run, done));
        drop(progress);
        let best = sweep::recommend(&points, options.allow_late);
        let swept = Swept {
            scenario,
            allow_late_percent: options.allow_late,
            recommended: best.map(|best| best.target),
            points: &points,
        };
        options.output.show(&swept, report::draw_swept)?;
        let title = format!("{}: cost against lateness, by target", manifest.name);
        options.svg.is_some().then(|| plot::trade_off(&title, &points, best, options.allow_late))
    } else {
        let progress = Progress::new("simulating", 1);
        let outcome = simulation::run(&manifest, &load, &model, &|done| progress.note(0, done));
        let sleep = SleepSummary::of(&outcome, &manifest, &load, &model, &|done| progress.note(0, done));
        drop(progress);
        let single = Single { scenario, figures: outcome.summary(&model), sleep, events: outcome.events().collect() };
        options.output.show(&single, report::draw_single)?;
        options.svg.is_some().then(|| plot::timeline(&manifest.name, &outcome, &model))
    };
    options.svg.zip(picture).map_or(Ok(()), |(path, picture)| {
        std::fs::write(&path, picture?).with_context(|| format!("cannot write {}", path.display()))
    })
}

fn manifest(path: &Path) -> Result<Manifest> {
    let mut objects = Vec::new();
    for (name, read) in files::read(path) {
        objects.extend(read.map_err(|problem| anyhow!("{name}: {problem}"))?);
    }
    Manifest::pick(&objects).with_context(|| path.display().to_string())
}

/// The requests to play, the names of the columns that they came from, and what was left out.
fn load(options: &Options) -> Result<(Load, Vec<String>, Vec<String>)> {
    let shape = Shape::parse(&options.load).filter(|_| !Path::new(&options.load).exists());
    let LoadFile { pattern, columns, mut notes } = match shape {
        Some(shape) => {
            let pattern = shape.and_then(|shape| shape.pattern(options.duration)).context("--load")?;
            LoadFile { pattern, columns: Vec::new(), notes: Vec::new() }
        }
        None => read_file(&options.load, Shape::EXAMPLES)
            .and_then(|text| file::read(&text, options.time_unit))
            .with_context(|| options.load.clone())?,
    };
    let mut mixes = Vec::new();
    for sizes in &options.sizes {
        let (mix, own_notes) = size_mix(sizes).with_context(|| format!("--sizes {sizes}"))?;
        mixes.push(mix);
        notes.extend(own_notes.iter().map(|note| format!("--sizes {sizes}: {note}")));
    }
    ensure!(mixes.is_empty() || !pattern.has_tokens(), "the load has token counts of its own; remove --sizes");
    ensure!(
        options.capacity.is_some() || pattern.has_tokens() || !mixes.is_empty(),
        "the load has no input and output tokens; give --sizes, such as 1000/200, for an LLM server, or --capacity for any other"
    );
    let mut load =
        pattern.play(options.multiply, options.duration, options.seed).with_context(|| options.load.clone())?;
    if !mixes.is_empty() {
        load.draw_sizes(&mixes, options.seed);
    }
    Ok((load, columns, notes))
}

/// Refuses requests that no server would take, and a backlog that would take too long to play to its end.
fn check_size(model: &Model, load: &Load, max_replicas: u32) -> Result<()> {
    let Some(batching) = &model.batching else { return Ok(()) };
    let (mean, cache) = (load.first_mean_tokens(), batching.kv_cache_tokens);
    ensure!(
        mean.input + mean.output <= cache,
        "an average request has {} tokens, and a replica's KV cache holds {cache}; check the sizes, or raise --kv-cache",
        mean.input + mean.output
    );
    let work = load.mean_tokens().map(|(count, mean)| count as f64 / batching.capacity(mean, model.concurrency));
    let backlog = work.sum::<f64>() / f64::from(max_replicas) - f64::from(load.seconds);
    ensure!(
        backlog <= LONGEST.as_secs_f64(),
        "at maxReplicaCount, the load would leave a queue of {:.0} days; check the sizes and the rate",
        backlog / 86_400.0
    );
    Ok(())
}

fn size_mix(sizes: &str) -> Result<(SizeMix, Vec<String>)> {
    match SizeMix::parse(sizes) {
        Some(mix) => Ok((mix?, Vec::new())),
        None => file::read_sizes(&read_file(sizes, "INPUT/OUTPUT in tokens, such as 1000/200")?),
    }
}

/// `alternatives` are what else the flag takes.
fn read_file(path: &str, alternatives: &str) -> Result<String> {
    file::text_of(File::open(path).map_err(|error| anyhow!("{error}; give a CSV or JSON file, or {alternatives}"))?)
}
