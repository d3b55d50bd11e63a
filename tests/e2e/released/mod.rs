//! What has been released must keep working. tests/released/ holds the record, and these tests hold today's build to it.

mod chart;
mod flags;
mod http;
mod json;
mod protocols;
mod surface;
mod triggers;

use std::{fs, process::ExitCode};

use crate::manifests::in_project;

/// The whole public Rust API. If it changes, the tests do not compile.
const _: fn() -> ExitCode = gpu_scaler::run;

fn released_file(name: &str) -> String {
    fs::read_to_string(in_project("tests/released").join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}
