//! Watches that lag or stall while the API server answers everything else, in virtual time.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use futures::{StreamExt, stream};
use hyper::body::{Bytes, Frame};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Server {
    /// Each with its resource. The first has version 1.
    events: Vec<(&'static str, Value)>,
    /// How long each event of a resource takes to pass, on the watches up to this number.
    delay: Option<(&'static str, Duration, usize)>,
    /// The path and the query of each.
    requests: Vec<String>,
}

#[derive(Clone, Default)]
struct Rig(Arc<Mutex<Server>>);

impl Rig {
    fn put(&self, resource: &'static str, name: &str, spec: Value) {
        let events = &mut self.0.lock().events;
        let version = (events.len() + 1).to_string();
        let metadata = json!({"name": name, "uid": name, "namespace": "ml", "resourceVersion": version});
        events.push((resource, json!({"metadata": metadata, "spec": spec})));
    }

    async fn with_chat() -> (Self, Arc<Cluster>) {
        let rig = Self::default();
        let spec = json!({"scaleTargetRef": {"name": "chat"}, "triggers": [{"type": "external"}]});
        rig.put("scaledobjects", "chat", spec);
        rig.put("deployments", "chat", json!({"replicas": 2}));
        let server = rig.clone();
        let service = tower::service_fn(move |request: http::Request<_>| {
            let body = http_body_util::StreamBody::new(
                server
                    .answer(request.uri())
                    .map(|line| Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{line}\n"))))),
            );
            std::future::ready(Ok::<_, Infallible>(http::Response::new(body)))
        });
        let cluster = Cluster::of_workloads(Api::for_test(kube::Client::new(service, "default")), Vec::new()).unwrap();
        sleep(SECOND * 5).await;
        (rig, cluster)
    }

    fn answer(&self, uri: &http::Uri) -> stream::BoxStream<'static, Value> {
        let query: HashMap<_, _> = form_urlencoded::parse(uri.query().unwrap().as_bytes()).collect();
        let resource = uri.path().rsplit('/').next().unwrap().to_owned();
        let mut server = self.0.lock();
        server.requests.push(uri.to_string());
        if !query.contains_key("watch") {
            let listed = server.events.iter().filter(|(own, _)| *own == resource && query.contains_key("limit"));
            let items: Vec<_> = listed.map(|(_, object)| object).collect();
            let version = server.events.len().to_string();
            return stream::iter([json!({"metadata": {"resourceVersion": version}, "items": items})]).boxed();
        }
        let (rig, number) = (self.clone(), server.requests.len());
        let end = query.get("timeoutSeconds").map(|seconds| Instant::now() + SECOND * seconds.parse::<u32>().unwrap());
        let next_event = move |after: usize| {
            let (rig, resource) = (rig.clone(), resource.clone());
            async move {
                while end.is_none_or(|end| Instant::now() < end) {
                    let next = rig.0.lock().events.iter().skip(after).position(|(own, _)| *own == resource);
                    if let Some(place) = next.map(|next| after + next) {
                        let delay = rig.0.lock().delay.filter(|(own, _, last)| *own == resource && number <= *last);
                        sleep(delay.map_or(Duration::ZERO, |(_, delay, _)| delay)).await;
                        return Some((json!({"type": "MODIFIED", "object": rig.0.lock().events[place].1}), place + 1));
                    }
                    sleep(SECOND / 10).await;
                }
                None
            }
        };
        stream::unfold(query["resourceVersion"].parse().unwrap(), next_event).boxed()
    }

    /// Other resources change all the time, and `busy` once a second. Returns whether each second ended with a hold.
    async fn play(&self, cluster: &Cluster, busy: &[&'static str], seconds: usize) -> Vec<bool> {
        let mut holds = Vec::new();
        for _ in 0..seconds {
            busy.iter().chain(&["leases"]).for_each(|resource| self.put(resource, "other", json!({})));
            sleep(SECOND).await;
            holds.push(check_chat(cluster).is_err());
        }
        holds
    }

    fn take_short_watches(&self) -> usize {
        self.0.lock().requests.drain(..).filter(|request| request.contains("timeoutSeconds")).count()
    }
}

fn check_chat(cluster: &Cluster) -> Result<(), Outdated> {
    let state = cluster.state.read();
    cluster.view(&state, "ml", clock::now()).unwrap().check_object(&ObjectName::new("ml", "chat"))
}

#[tokio::test(start_paused = true)]
async fn watches_that_keep_up_cause_no_hold_and_only_quiet_ones_cost_requests() {
    let (rig, cluster) = Rig::with_chat().await;
    rig.take_short_watches();
    assert!(!rig.play(&cluster, &[], 360).await.contains(&true));
    // Nothing here scales a StatefulSet, so three resources are asked about, each once in 18 s.
    let requests = rig.take_short_watches();
    assert!((57..=63).contains(&requests), "{requests}");

    let busy = ["pods", "deployments", "scaledobjects"];
    assert!(!rig.play(&cluster, &busy, 30).await.contains(&true));
    rig.take_short_watches();
    assert!(!rig.play(&cluster, &busy, 360).await.contains(&true));
    assert_eq!(rig.take_short_watches(), 0);
}

#[tokio::test(start_paused = true)]
async fn events_at_a_tenth_of_their_pace_hold_the_replicas_within_30_seconds_until_they_have_caught_up() {
    for (resource, start) in ["pods", "deployments", "scaledobjects"].into_iter().zip([0, 7, 13]) {
        let (rig, cluster) = Rig::with_chat().await;
        rig.play(&cluster, &[resource], start).await;
        rig.0.lock().delay = Some((resource, SECOND * 10, usize::MAX));
        let holds = rig.play(&cluster, &[resource], 120).await;
        assert!(holds[29..].iter().all(|is_held| *is_held), "{resource}: {holds:?}");
        let reason = check_chat(&cluster).unwrap_err();
        assert!(
            matches!(&reason, Outdated::Stale(why) if why.contains(resource) && why.contains("behind")),
            "{reason}"
        );

        rig.0.lock().delay = None;
        assert!(!rig.play(&cluster, &[], 60).await[35..].contains(&true), "{resource}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_event_that_no_watch_brings_holds_the_replicas_within_30_seconds() {
    let (rig, cluster) = Rig::with_chat().await;
    rig.0.lock().delay = Some(("deployments", SECOND * 3600, usize::MAX));
    rig.put("deployments", "chat", json!({"replicas": 8}));
    assert!(rig.play(&cluster, &[], 90).await[29..].iter().all(|is_held| *is_held));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_alone_has_stalled_is_reopened_before_any_hold() {
    let (rig, cluster) = Rig::with_chat().await;
    let opened = rig.0.lock().requests.len();
    rig.0.lock().delay = Some(("deployments", SECOND * 3600, opened));
    rig.put("deployments", "chat", json!({"replicas": 8}));
    assert!(!rig.play(&cluster, &[], 25).await.contains(&true));
    assert_eq!(cluster.state.read().index.scale_of(&ObjectName::new("ml", "chat")).unwrap().spec, 8);
    assert!(!rig.play(&cluster, &[], 30).await.contains(&true));
}
