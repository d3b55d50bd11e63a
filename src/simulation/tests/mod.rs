mod batching;
mod defaults;
mod engines;
mod faulty_pages;
mod gateways;
mod manifests;
mod restarts;
mod runs;
mod scale_in;
mod status;
mod stuck_pods;

use serde_json::{Value, json};

use super::{load::Shape, manifest::Manifest, *};

fn ours(metadata: Value) -> Value {
    json!({"type": "external-push", "metadata": metadata})
}

fn prometheus(query: &str, threshold: u32) -> Value {
    json!({"type": "prometheus", "metadata": {"serverAddress": "http://p", "query": query, "threshold": threshold}})
}

fn read(triggers: &[Value], mut spec: Value) -> anyhow::Result<Manifest> {
    spec["triggers"] = triggers.into();
    Manifest::pick(&[json!({"kind": "Deployment"}), json!({"kind": "ScaledObject", "spec": spec})])
}

/// A replica is 70% full at 7 requests a second.
fn model() -> Model {
    Model::with_slots(10.0, 20)
}

fn load(shape: &str, minutes: u64) -> load::Load {
    Shape::parse(shape)
        .unwrap()
        .unwrap()
        .pattern(Some(Duration::from_secs(minutes * 60)))
        .unwrap()
        .play(1.0, None, 1)
        .unwrap()
}
