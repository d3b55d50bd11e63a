//! A stand-in API server, and the scaler replicas that run against it.

use std::{collections::BTreeMap, convert::Infallible};

use futures::FutureExt;
use http_body_util::BodyExt;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::*;

pub const CHAT: &str = "/apis/gpu-scaler.dev/v1alpha1/namespaces/ml/scalingreports/chat";

/// Get, create and update, with the API server's checks of names and versions.
#[derive(Default)]
pub struct Objects {
    pub by_path: BTreeMap<String, Value>,
    pub version: u32,
    /// Of reports and Events.
    pub writes: u32,
    pub is_lease_forbidden: bool,
    /// The answer to every request about reports, if they fail.
    pub reports_status: Option<u16>,
    /// What a webhook makes of writes in the namespaces `bad-…`: after how long, and with which status.
    pub webhook: Option<(Duration, u16)>,
}

impl Objects {
    fn answer(&mut self, method: &str, uri: &http::Uri, mut sent: Value) -> (u16, Value) {
        if let Some(status) = self.reports_status.filter(|_| uri.path().contains("scalingreports")) {
            return (status, Value::Null);
        }
        let is_lease = uri.path().contains("/leases/");
        if is_lease && self.is_lease_forbidden {
            return (403, Value::Null);
        }
        let path = match method {
            "POST" => format!("{}/{}", uri.path(), sent["metadata"]["name"].as_str().unwrap()),
            _ => uri.path().into(),
        };
        let present = self.by_path.get(&path);
        if method == "GET" {
            return present.map_or((404, Value::Null), |object| (200, object.clone()));
        }
        (self.version, self.writes) = (self.version + 1, self.writes + u32::from(!is_lease));
        if present.map(|object| &object["metadata"]["resourceVersion"]) != sent["metadata"].get("resourceVersion") {
            return (409, Value::Null);
        }
        sent["metadata"]["resourceVersion"] = self.version.into();
        self.by_path.insert(path, sent.clone());
        (200, sent)
    }
}

#[derive(Default)]
pub struct Cluster {
    pub world: World,
    pub objects: Arc<Mutex<Objects>>,
    /// Namespaces, names and the keys of their trigger.
    pub declared: Vec<(String, String, Value)>,
}

pub struct Running {
    pub replica: Replica,
    pub lease: Arc<Lease>,
    pub tasks: [JoinHandle<()>; 2],
}

impl Drop for Running {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

impl Cluster {
    pub fn with_chat(replicas: u32) -> Self {
        let mut cluster = Self::default();
        cluster.declare("ml", "chat");
        cluster.resize("ml", replicas);
        cluster
    }

    pub fn declare(&mut self, namespace: &str, name: &str) {
        self.declare_with(namespace, name, json!({"scalerAddress": "gpu-scaler.keda:6000"}), "s0-gpu_utilization");
    }

    /// `metric` is the name that KEDA has recorded for the trigger.
    pub fn declare_with(&mut self, namespace: &str, name: &str, entries: Value, metric: &str) {
        declare(&self.world, namespace, name, &entries, Value::Null);
        self.world.index.write().namespace(namespace).objects.get_mut(name).unwrap().metric_names = vec![metric.into()];
        self.declared.push((namespace.into(), name.into(), entries));
    }

    pub fn resize(&self, namespace: &str, replicas: u32) {
        self.world.scale(namespace, replicas);
        set_pods(&self.world, namespace, 0..replicas, PodIs::Ready);
        (replicas..8).for_each(|number| self.world.remove_pod(namespace, &format!("p{number}")));
    }

    pub fn start(&self) -> Running {
        let objects = self.objects.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let objects = objects.clone();
            async move {
                let (head, body) = request.into_parts();
                let sent = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
                // So that two replicas can both read before either writes.
                sleep(Duration::from_millis(5)).await;
                let is_judged = head.method != "GET" && head.uri.path().contains("/namespaces/bad-");
                let webhook = objects.lock().webhook.filter(|_| is_judged);
                let (status, answer) = match webhook {
                    Some((delay, status)) => sleep(delay).map(|()| (status, Value::Null)).await,
                    None => objects.lock().answer(head.method.as_str(), &head.uri, sent),
                };
                Ok::<_, Infallible>(
                    http::Response::builder().status(status).body(Body::from(answer.to_string().into_bytes())).unwrap(),
                )
            }
        });
        let api = Api::for_test(kube::Client::new(service, "default"));
        let replica = Replica::start(&self.world);
        let scaler = replica.pipeline.scaler.clone();
        let lease =
            Lease::new(api.clone(), ObjectName::new("keda", "gpu-scaler"), move || !scaler.asked_lately().is_empty());
        let reporter = Reporter::new(replica.tracker.clone(), api, Some(lease.clone()));
        let tasks = [
            supervisor::spawn_essential("reports", reporter.run()),
            supervisor::spawn_essential("competes", lease.clone().compete()),
        ];
        Running { replica, lease, tasks }
    }

    /// KEDA asks the first `asked` of the replicas. Every pod reads `value`.
    pub async fn play(&self, replicas: &[&Running], asked: usize, seconds: u32, value: u64) {
        let pipelines: Vec<_> = replicas.iter().map(|running| &running.replica.pipeline).collect();
        for _ in 0..seconds / 5 {
            self.world.clock.set(self.world.clock.now() + STEP * 4);
            self.world.run(&pipelines, 1, |_, _| Some(value));
            for (number, Running { replica, .. }) in replicas.iter().enumerate() {
                let asked_about = self.declared.iter().filter(|_| number < asked);
                asked_about.for_each(|(namespace, name, entries)| replica.keda_asks(namespace, name, entries));
                replica.tracker.update_all();
            }
            sleep(STEP * 5).await;
        }
    }

    pub fn stored(&self) -> Value {
        self.objects.lock().by_path[CHAT].clone()
    }

    pub fn report(&self) -> Report {
        Report::read(&self.stored()).unwrap()
    }

    pub fn store(&self, object: Value) {
        self.objects.lock().by_path.insert(CHAT.into(), object);
    }

    pub fn writes(&self) -> u32 {
        self.objects.lock().writes
    }

    pub fn event_reasons(&self) -> Vec<String> {
        let objects = self.objects.lock();
        let mut events: Vec<_> = objects.by_path.values().filter(|object| object["kind"] == "Event").collect();
        events.sort_by_key(|event| event["metadata"]["resourceVersion"].as_u64());
        events.iter().map(|event| event["reason"].as_str().unwrap().into()).collect()
    }

    pub fn changes_of(&self, subject: &str) -> Vec<String> {
        let changes = self.report().triggers[&0].changes.clone();
        changes.into_iter().filter(|change| change.subject == subject).map(|change| change.to).collect()
    }
}
