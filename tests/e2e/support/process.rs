//! A running `gpu-scaler`.

use std::{
    fs::{self, File},
    process::{Child, Command, ExitStatus, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use super::{ensure, eventually, keda::Keda};

/// On free loopback ports, and untouched by the environment of whoever runs the tests.
pub fn gpu_scaler(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-scaler"));
    command.args(args).env_clear().stdin(Stdio::null());
    command.envs(["LISTEN", "AGENT_LISTEN", "HTTP_LISTEN"].map(|flag| (format!("GPU_SCALER_{flag}"), "127.0.0.1:0")));
    command
}

/// What a command that must fail prints.
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

pub struct Process {
    child: Child,
    folder: TempDir,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let child = command.current_dir(&folder).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program())),
            folder,
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub async fn logs(&self, text: &str) -> String {
        eventually(async || ensure(self.log(), |log| log.contains(text) && log.ends_with('\n'))).await
    }

    /// Where a `--…listen` flag ended up.
    pub async fn address(&self, flag: &str) -> String {
        let announcement = format!(" {flag} is ");
        self.logs(&announcement).await.split(&announcement).nth(1).unwrap().lines().next().unwrap().into()
    }

    pub async fn keda(&self) -> Keda {
        Keda::to(&self.address("--listen").await)
    }

    pub async fn page(&self, path: &str) -> (u16, String) {
        let client = super::http();
        let response =
            client.get(format!("http://{}{path}", self.address("--http-listen").await)).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn page_becomes(&self, path: &str, status: u16) -> String {
        eventually(async || ensure(self.page(path).await, |page| page.0 == status)).await.1
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exit().await
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually(async || self.child.try_wait().unwrap().ok_or("still running")).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let tail: Vec<_> = log.lines().rev().take(25).collect();
            eprintln!("--- process {}\n{}", self.pid(), tail.into_iter().rev().collect::<Vec<_>>().join("\n"));
        }
    }
}
