//! `simulate`.

mod options;
mod progress;
mod report;

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};

pub use self::options::Options;
use self::{
    progress::Progress,
    report::{Scenario, Single, Swept},
};
use crate::{
    core::text,
    diagnosis::files,
    simulation,
    simulation::{
        load::{Pattern, Shape, table},
        manifest::Manifest,
        plot, sweep,
    },
};

const MAX_FILE_BYTES: u64 = 2 << 30;

pub fn run(options: Options) -> Result<()> {
    let (manifest, model) = (manifest(&options.manifest)?, options.model());
    if let Some(path) = &options.svg {
        // Before the work, and so that no slip of the hand writes a picture over an input.
        ensure!(
            path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("svg")),
            "--svg needs a name that ends in .svg"
        );
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        ensure!(folder.is_none_or(Path::is_dir), "--svg: the folder for {} does not exist", path.display());
    }
    let (pattern, columns) = match Shape::parse(&options.load).filter(|_| !Path::new(&options.load).exists()) {
        Some(shape) => (shape.and_then(|shape| shape.pattern(options.duration)).context("--load")?, Vec::new()),
        None => file(&options.load).with_context(|| options.load.clone())?,
    };
    let load = pattern.play(options.multiply, options.duration, options.seed).with_context(|| options.load.clone())?;
    drop(pattern);
    ensure!(model.warm_up.as_secs() < load.seconds.into(), "--warm-up leaves nothing of the load's {}s", load.seconds);
    let scenario = Scenario::new(&manifest, &load, columns, &model);

    let picture = if options.sweep {
        let targets = sweep::targets(&manifest, &model);
        let progress = Progress::new(targets.len());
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
        let progress = Progress::new(1);
        let outcome = simulation::run(&manifest, &load, &model, &|done| progress.note(0, done));
        drop(progress);
        let single = Single { scenario, figures: outcome.figures(&model), events: outcome.events().collect() };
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

fn file(path: &str) -> Result<(Pattern, Vec<String>)> {
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(|error| anyhow!("{error}; give a CSV file, or {}", Shape::EXAMPLES))?;
    let too_large = || format!("it is larger than {} GiB; cut out a part", MAX_FILE_BYTES >> 30);
    ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, too_large());
    ensure!(file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 <= MAX_FILE_BYTES, too_large());
    let text = text::decode(&bytes)?;
    drop(bytes);
    table::read(&text)
}
