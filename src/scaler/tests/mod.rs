//! The pipeline, over an index and a source that the tests control.

mod agents;
mod dynamo;
mod fairness;
mod groups;
mod history;
mod replicas;
mod source;
mod subscriptions;

use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::{Value, json};

use self::source::ScriptedSource;
use super::*;
use crate::{
    collect::Sources,
    kube::cluster::index::{Index, PodUpdate, Scale},
    model::{
        pod::{KubernetesPod, Pod},
        scaled_object::{ObjectName, ScaleTarget, ScaledObject},
        time::{Moment, STEP},
        trigger::{Metadata, TriggerRequest, sources},
    },
    policy::Decision,
    runtime::clock::ManualClock,
};

#[derive(Clone, Default)]
pub struct World {
    pub index: Arc<RwLock<Index>>,
    pub clock: Arc<ManualClock>,
}

/// One scaler replica.
pub struct TestScaler {
    pub scaler: Arc<Scaler>,
    source: ScriptedSource,
}

fn metadata(entries: &Value) -> Metadata {
    let mut metadata: Metadata = serde_json::from_value(entries.clone()).unwrap();
    metadata.entry("source".into()).or_insert("scripted".into());
    metadata
}

pub fn request(namespace: &str, name: &str, entries: &Value) -> TriggerRequest {
    TriggerRequest { object: ObjectName::new(namespace, name), metadata: metadata(entries).into() }
}

impl World {
    /// A new source takes its own module, and the one line here that adds it.
    pub fn start_scaler(&self) -> TestScaler {
        let source = ScriptedSource::default();
        let sources =
            Sources::new(|unsupported| ScalerError::NotSetUp(format!("no {unsupported}"))).with(source.clone());
        TestScaler { scaler: Scaler::new(self.index.clone(), sources, self.clock.clone()).into(), source }
    }

    /// A ScaledObject on the Deployment `chat`, which is younger than any before it.
    pub fn declare(&self, namespace: &str, name: &str, entries: &Value, status: Value) {
        let mut index = self.index.write();
        let objects = &mut index.namespace(namespace).objects;
        let object = json!({
            "metadata": {"creationTimestamp": format!("{:09}", objects.len())},
            "spec": {"scaleTargetRef": {"name": "chat"}, "triggers": [{"type": "external", "metadata": metadata(entries)}]},
            "status": status,
        });
        objects.insert(name.into(), ScaledObject::parse(&object, &sources::lenient()));
    }

    pub fn scale(&self, namespace: &str, replicas: u32) {
        let scale = Scale { spec: replicas, status: replicas, selector: "app=chat".parse().ok() };
        self.index.write().namespace(namespace).scales.insert(ScaleTarget::apps("Deployment", "chat"), scale);
    }

    fn pod(&self, namespace: &str, name: &str, ready: bool, more_labels: &[(&str, &str)]) {
        let labels = [("app", "chat")].iter().chain(more_labels).copied().collect();
        let details = KubernetesPod { labels, ..KubernetesPod::default() };
        let pod = PodUpdate {
            name: name.into(),
            uid: format!("{namespace}/{name}").into(),
            details,
            ready,
            ..PodUpdate::default()
        };
        self.index.write().namespace(namespace).pods.apply(pod, self.clock.now());
    }

    pub fn remove_pod(&self, namespace: &str, name: &str) {
        self.index.write().namespace(namespace).pods.leave(&format!("{namespace}/{name}"), self.clock.now());
    }

    /// The Deployment `chat` with Ready pods `p0` and on, and its ScaledObject.
    fn deploy(&self, namespace: &str, replicas: u32, pods: u32, entries: &Value) {
        self.scale(namespace, replicas);
        self.declare(namespace, "chat", entries, Value::Null);
        (0..pods).for_each(|number| self.pod(namespace, &format!("p{number}"), true, &[]));
    }

    /// Plays some seconds, in which each subscribed pod reads what `value` gives. `None` is silence.
    pub fn run(&self, scalers: &[&TestScaler], seconds: u32, value: impl Fn(&Pod, Moment) -> Option<u64>) {
        for _ in 0..seconds {
            let now = self.clock.now() + STEP;
            self.clock.set(now);
            for own in scalers {
                own.scaler.reconcile();
                own.source.sample(now, &value);
            }
        }
    }
}

impl TestScaler {
    fn ask(&self, request: TriggerRequest) -> Result<Decision, ScalerError> {
        self.scaler.answer_now(&*self.scaler.subscribe(request)?)
    }

    fn value(&self, entries: &Value) -> f64 {
        self.ask(request("ml", "chat", entries)).unwrap().value.unwrap().exact.to_f64()
    }

    /// What `explain` prints of the arithmetic.
    fn explanation(&self) -> String {
        let subscription = &self.scaler.subscriptions()[0];
        self.scaler.answer_now(subscription).unwrap().arithmetic(&subscription.trigger).join("\n")
    }
}
