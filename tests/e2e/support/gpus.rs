//! A machine's GPUs, played by the stand-in NVML. tests/nvml/stand_in.c describes the script.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use tempfile::TempDir;

use super::{process::gpu_scaler, replace_file};

pub static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libnvidia-ml.so.1");
    let draft = library.with_extension(std::process::id().to_string());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvml/stand_in.c");
    let compiler = Command::new("cc").args(["-Wall", "-Wextra", "-shared", "-fPIC", source, "-o"]).arg(&draft).status();
    assert!(compiler.unwrap().success());
    std::fs::rename(draft, &library).unwrap();
    library
});

pub struct Gpus(TempDir);

impl Gpus {
    pub fn new(script: &str) -> Self {
        let gpus = Self(TempDir::new().unwrap());
        gpus.play(script);
        gpus
    }

    /// A semicolon ends a line.
    pub fn play(&self, script: &str) {
        replace_file(&self.path("script"), &script.replace(';', "\n"));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = gpu_scaler(args);
        command.env("GPU_SCALER_NVML_LIBRARY", &*LIBRARY).env("STAND_IN_NVML", self.path("script"));
        command
    }
}
