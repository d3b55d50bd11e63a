//! What one namespace can do to the scaler with its own pods and ScaledObjects.

use axum::body::Bytes;
use serde_json::{Value, json};

use crate::support::page::vllm_page;

pub struct Neighbour {
    pub name: &'static str,
    /// Each has the label `app=heavy`, which the Deployment and the Service `heavy` select.
    pub pods: usize,
    pub page: fn() -> Bytes,
    pub objects: usize,
    pub triggers_each: usize,
    /// The metadata of the trigger with this number.
    pub trigger: fn(usize) -> Value,
}

const ONE_TRIGGER: Neighbour =
    Neighbour { name: "", pods: 0, page: || vllm_page(3).into(), objects: 1, triggers_each: 1, trigger: requests };

pub static NEIGHBOURS: [Neighbour; 7] = [
    Neighbour { name: "large-pages", pods: 300, page: || vllm_page(3).repeat(125).into(), ..ONE_TRIGGER },
    Neighbour { name: "large-series", pods: 300, page: large_series, ..ONE_TRIGGER },
    Neighbour { name: "many-labels", pods: 1, page: many_labels, ..ONE_TRIGGER },
    Neighbour { name: "gateway", pods: 1, page: many_models, objects: 200, trigger: own_model, ..ONE_TRIGGER },
    Neighbour { name: "many-triggers", pods: 10, triggers_each: 9000, ..ONE_TRIGGER },
    Neighbour { name: "many-objects", pods: 10, objects: 100, triggers_each: 100, ..ONE_TRIGGER },
    Neighbour { name: "selectors", pods: 1000, objects: 100, triggers_each: 100, trigger: selector, ..ONE_TRIGGER },
];

fn requests(number: usize) -> Value {
    json!({"metric": "requests", "targetValue": (number + 1).to_string(), "port": "http"})
}

fn own_model(number: usize) -> Value {
    let mut trigger = requests(number);
    (trigger["gateway"], trigger["gatewayModel"]) = ("heavy:http".into(), format!("model-{number}").into());
    trigger
}

/// It has to be tested in full against each pod, and selects none.
fn selector(number: usize) -> Value {
    let mut trigger = requests(number);
    trigger["podSelector"] = ("!absent,".repeat(60) + "absent").into();
    trigger
}

/// 8 MB, all of which is wanted.
fn large_series() -> Bytes {
    let line = |number| format!("vllm:num_requests_running{{model_name=\"{number:0>850}\"}} 1\n");
    ((0..9000).map(line).collect::<String>() + "vllm:num_requests_waiting 0\n").into()
}

fn many_labels() -> Bytes {
    format!("vllm:num_requests_running{{{}}} 1\n", "a=\"\",".repeat(13_000)).repeat(128).into()
}

fn many_models() -> Bytes {
    let line = |number| {
        format!("llm_d_epp_flow_control_queue_size{{model_name=\"model-{number}\",fairness_id=\"{number:0>700}\"}} 1\n")
    };
    (0..9900).map(line).collect::<String>().into()
}
