//! `doctor`.

use std::{path::PathBuf, process::ExitCode};

use clap::Args;
use serde::Serialize;

use super::screen::{Output, Screen, Style};
use crate::{
    model::{scaled_object::name, text::counted},
    status::{doctor, doctor::Section, finding::Level, survey::session},
};

#[derive(Args)]
pub struct Options {
    /// Check only this ScaledObject
    #[arg(value_parser = name, conflicts_with = "filename")]
    name: Option<String>,
    /// Check manifests instead, with no cluster: a file, a folder, or - for standard input
    #[arg(short, long, env = "GPU_SCALER_FILENAME", value_name = "PATH", num_args = 1..)]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    session: session::Options,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    failures: usize,
    warnings: usize,
    sections: Vec<Section>,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let sections = match options.filename.is_empty() {
        true => doctor::of_cluster(&options.session.open().await?, options.name.as_deref()).await,
        false => doctor::of_files(&options.filename),
    };
    let count =
        |level| sections.iter().flat_map(|section| &section.findings).filter(|finding| finding.level == level).count();
    let report = Report { failures: count(Level::Failure), warnings: count(Level::Warning), sections };
    let shown = options.output.show(&report, draw);
    // A reader that stops early must not turn a failure into a success.
    if report.failures > 0 { Ok(ExitCode::FAILURE) } else { shown.map(|()| ExitCode::SUCCESS) }
}

fn draw(screen: &mut Screen, report: &Report) {
    for section in &report.sections {
        screen.heading(&section.subject);
        for finding in &section.findings {
            let (mark, style) = match finding.level {
                Level::Ok => ("ok  ", Style::Green),
                Level::Skipped => ("skip", Style::Dim),
                Level::Warning => ("WARN", Style::Yellow),
                Level::Failure => ("FAIL", Style::Red),
            };
            screen.labelled(&format!("  {mark}"), style, &format!("{}: {}", finding.check, finding.message));
            // A fix's further lines are commands or YAML.
            let mut lines = finding.fix.iter().flat_map(|fix| fix.lines());
            if finding.level != Level::Ok {
                lines.next().into_iter().for_each(|line| screen.labelled("       fix:", Style::Bold, line));
            }
            lines.for_each(|line| screen.verbatim(9, line));
        }
        screen.blank();
    }
    screen.heading(&format!(
        "{}, {}",
        counted(report.failures as u64, "failure"),
        counted(report.warnings as u64, "warning")
    ));
}
