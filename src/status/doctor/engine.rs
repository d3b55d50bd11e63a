//! Checks of a trigger against the server that the pod template names.

use serde::Deserialize;
use serde_json::Value;

use super::Section;
use crate::{
    model::{
        arguments::Arguments,
        metric::GpuMetric::{MemoryUsed, MemoryUsedMib, TemperatureCelsius},
        recommendation::{Program, Recommendation},
        trigger::{Signal, Trigger},
    },
    status::{engine_fit::misfit, finding::Finding, survey::json::Json},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Value,
    env_from: Value,
}

impl Container {
    /// False where a variable or a file could set it.
    fn lacks(&self, flag: &str) -> bool {
        let arguments = Arguments::of(&self.command, &self.args);
        let may_set_it =
            |word: &&str| word.replace('_', "-") == flag || *word == "--config" || word.contains(['$', '`']);
        let has_variable = self.env.list("").iter().any(|own| own.text("/name").ends_with("ENDPOINT_METRICS"));
        // Only llama.cpp takes its flags from the environment.
        let may_inherit = flag == "--metrics" && (has_variable || !self.env_from.is_null());
        !may_inherit && !arguments.words().iter().any(may_set_it)
    }
}

fn server_in(template: &Value) -> Option<(Container, &'static Program)> {
    let mut containers = Vec::<Container>::deserialize(template.at("/spec/containers")).ok()?;
    let (position, program) = Program::among(containers.iter().map(|own| (&*own.image, &*own.command, &*own.args)))?;
    Some((containers.swap_remove(position), program))
}

/// The fix for a trigger that does not suit these pods.
pub fn suited_to(template: &Value) -> String {
    Recommendation::fix_for(server_in(template).map_or("", |(_, program)| program.name))
}

pub fn check(section: &mut Section, at: &str, trigger: &Trigger, template: &Value) {
    let Some((container, program)) = server_in(template) else { return };
    let signal = &trigger.signal;
    if let Some(finding) = misfit(program, signal) {
        return section.add("trigger", Finding { message: format!("{at}: {}", finding.message), ..finding });
    }
    let reads_page = matches!(signal, Signal::Goal(_) | Signal::Engine(_));
    if let Some(flag) = program.metrics_flag.filter(|flag| container.lacks(flag)) {
        let lack = format!("the pods' metrics page, which {} has only with {flag}", program.name);
        let fix = format!("add {flag} to the arguments of the container {}", container.name);
        if reads_page {
            section.fail("metrics-page", format!("{at} reads {lack}"), fix);
        } else if signal.is_from_gpus() {
            section.warn("metrics-page", format!("{at} takes a busy GPU for a full one without {lack}"), fix);
        }
    }
    if program.name == "Triton" && container.image.contains("trtllm") && signal.counts_waiting_requests() {
        let cause = format!(
            "{at} scales on {}, but Triton does not export TensorRT-LLM's own queue, so the value is capped at the \
             engine's batch limit",
            signal.name()
        );
        section.warn("metric", cause, Recommendation::fix_for(program.name));
    }
}

/// Warns of a GPU metric that does not follow the load.
pub fn metric_choice(section: &mut Section, at: &str, trigger: &Trigger, template: &Value) {
    let name = server_in(template).map(|(_, program)| program.name);
    let how = match (&trigger.signal, name) {
        (Signal::Gpu(MemoryUsed | MemoryUsedMib), Some(name)) => {
            format!("{name} takes its memory when it loads a model")
        }
        (Signal::Gpu(TemperatureCelsius), _) => "temperature hardly falls when replicas are added".into(),
        _ => return,
    };
    let cause = format!("{at} scales on {}, but {how}, so it does not follow the load", trigger.signal.name());
    section.warn("metric", cause, Recommendation::for_gpu_trigger(name));
}
