//! The change to a pod template that lets its pods drain, as a command that works as it is printed.

use super::survey::session::shell_quoted;
use crate::model::{
    drain::{PreStop, Shutdown},
    scaled_object::{self, ScaleTarget},
};

/// For Services and gateways to stop sending, before a server stops accepting.
pub const PAUSE_SECONDS: u32 = 10;
/// For the server to exit, once its own wait is over.
pub const EXIT_SECONDS: u32 = 5;
/// Where too few requests have been measured.
pub const DEFAULT_SECONDS: u32 = 300;
const MAX_SECONDS: f64 = 86_400.0;

/// A workload whose pods need more time.
pub struct Undrained<'a> {
    /// Empty for kubectl's own.
    pub namespace: &'a str,
    pub target: &'a ScaleTarget,
    pub shutdown: &'a Shutdown,
    /// Of a LeaderWorkerSet's workers, where its leaders have a template of their own.
    pub workers: Option<&'a Shutdown>,
    /// The seconds within which nearly every request ends.
    pub longest: Option<f64>,
    /// Its pods fetch their own work, so only SIGTERM stops them from taking more.
    pub takes_jobs: bool,
    /// The kind of the object from which an operator makes the workload. It would undo a patch.
    pub made_from: Option<&'static str>,
}

impl Undrained<'_> {
    /// A server exits when it has drained, so time to spare costs nothing. A sleep holds its GPUs to the end.
    fn seconds(&self, is_sleep: bool) -> u32 {
        let spare = if is_sleep { 1.0 } else { 2.0 };
        let needed = self.longest.map_or(DEFAULT_SECONDS.into(), |longest| longest * spare);
        ((needed.clamp(1.0, MAX_SECONDS) / 30.0).ceil() * 30.0) as u32
    }

    /// A sentence, and on a second line the command, where the kind's templates are known.
    pub fn fix(&self) -> String {
        let Self { shutdown, workers, .. } = self;
        let waits_by_itself = shutdown.server.is_some_and(|own| own.default_wait.is_none());
        let has_own_hook = shutdown.pre_stop == PreStop::Other;
        let is_sleep = !(waits_by_itself || shutdown.wait_setting.is_some() || has_own_hook || self.takes_jobs);
        let seconds = self.seconds(is_sleep).max(shutdown.server_wait.filter(|_| !is_sleep).unwrap_or(0));
        let is_routed = !self.takes_jobs && shutdown.server.is_none_or(|own| own.is_routed_by_readiness);
        let pause = if is_sleep { seconds } else { PAUSE_SECONDS * u32::from(is_routed) };
        let sleep = pause.max(shutdown.pre_stop.seconds());
        let grace = shutdown.grace.max(sleep.saturating_add(EXIT_SECONDS + if is_sleep { 0 } else { seconds }));
        let advice = match is_sleep {
            true => format!("delay SIGTERM by {sleep}s"),
            false if self.takes_jobs => {
                format!("make the worker finish its job at SIGTERM, and give it {seconds}s or more")
            }
            false => format!("give requests {seconds}s to finish"),
        };
        let Some(template) = self.template_path().filter(|_| self.made_from.is_none()) else {
            let owner = self.made_from.map_or("pods'".into(), |kind| format!("{kind}'s"));
            return format!("{advice} in the {owner} template, with terminationGracePeriodSeconds: {grace}");
        };
        let container = format!("{template}/spec/containers/{}", shutdown.container_position);
        let operation =
            |op: &str, path: String, value: String| format!(r#"{{"op":"{op}","path":"{path}","value":{value}}}"#);
        let grace_of = |template: &str| {
            operation("add", format!("{template}/spec/terminationGracePeriodSeconds"), grace.to_string())
        };
        let mut operations = vec![grace_of(template)];
        operations.extend(workers.filter(|own| own.grace < grace).map(|_| grace_of(WORKERS)));
        // A webhook may have put a container before it, which the template lacks.
        if shutdown.container_position > 0 {
            let name = serde_json::Value::from(&*shutdown.container_name).to_string();
            operations.push(operation("test", format!("{container}/name"), name));
        }
        if !has_own_hook && sleep > shutdown.pre_stop.seconds() {
            let hook = format!(r#"{{"sleep":{{"seconds":{sleep}}}}}"#);
            operations.push(match shutdown.has_lifecycle {
                true => operation("add", format!("{container}/lifecycle/preStop"), hook),
                false => operation("add", format!("{container}/lifecycle"), format!(r#"{{"preStop":{hook}}}"#)),
            });
        }
        if let Some(own) = shutdown.wait_setting.as_ref().filter(|_| shutdown.server_wait != Some(seconds)) {
            let value = own.value.replace("\"SECONDS\"", &format!("\"{seconds}\""));
            let value = value.replace("=SECONDS", &format!("={seconds}"));
            operations.push(operation(own.operation, format!("{container}/{}", own.path), value));
        }
        let namespace = if self.namespace.is_empty() { String::new() } else { format!(" -n {}", self.namespace) };
        let (kind, patch) = (self.target.kind.to_lowercase(), shell_quoted(&format!("[{}]", operations.join(","))));
        format!(
            "{advice}. This replaces the pods, which cuts their requests once, so run it at a quiet time:\nkubectl{namespace} patch {kind} {} --type=json -p {patch}",
            self.target.name
        )
    }

    fn template_path(&self) -> Option<&'static str> {
        // They go into a command that someone will paste.
        scaled_object::name(&self.target.name).ok()?;
        Some(self.namespace).filter(|own| own.is_empty() || scaled_object::name(own).is_ok())?;
        match &*self.target.kind {
            "Deployment" | "StatefulSet" | "Rollout" => Some("/spec/template"),
            "LeaderWorkerSet" if self.workers.is_some() => Some("/spec/leaderWorkerTemplate/leaderTemplate"),
            "LeaderWorkerSet" => Some(WORKERS),
            _ => None,
        }
    }
}

const WORKERS: &str = "/spec/leaderWorkerTemplate/workerTemplate";
