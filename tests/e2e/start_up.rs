//! Readiness in roll-outs, draining, and the healer.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;
use tonic::transport::Channel;

use crate::{
    cluster::chat,
    service::next,
    support::{
        api_server::SHARED,
        ensure, eventually,
        gpus::Gpus,
        keda::Keda,
        objects::{Space, our_trigger},
        process::Process,
        spare_address,
    },
};

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_cold_replica_is_unready_only_while_a_warm_one_can_serve() {
    let space = Space::new(&SHARED).await;
    let node = chat(&space, &[50]).await;
    // This trigger is another scaler's. Its pod never reports, and must not keep a replica cold.
    space.deploy("other", &["no-agent"]).await;
    let foreign = json!({"type": "external", "metadata": {"scalerAddress": "other:1", "threshold": "5"}});
    space.admin.apply(&space.scaled_object("other", &[foreign])).await;
    let [http, ingest] = [(); 2].map(|()| [(); 4].map(|()| spare_address()));
    let replica = |n: usize, patience: &str| {
        let flags = [
            "--http-listen",
            &http[n],
            "--agent-listen",
            &ingest[n],
            "--peers",
            &http.join(","),
            "--warm-up-timeout",
            patience,
        ];
        Process::start(space.serve(&flags).args(["--namespace", &space.name]))
    };

    let first = replica(0, "1h");
    assert!(first.page_becomes("/readyz", 200).await.contains("[!] warm"));
    let agent = Process::start(&mut node.agent(&ingest[0]));
    first.page_becomes("/readyz/warm", 200).await;

    let (mut second, impatient) = (replica(1, "1h"), replica(2, "3s"));
    eventually(async || {
        ensure(second.page("/readyz").await, |page| page.0 == 503 && page.1.contains("a warm replica serves"))
    })
    .await;
    assert_eq!(space.keda(&second, "chat").await.spec().await.unwrap().target_size, 70);
    impatient.page_becomes("/readyz", 200).await;
    assert_eq!(second.page("/readyz").await.0, 503);
    let other_agent = Process::start(&mut node.agent(&ingest[1]));
    second.page_becomes("/readyz", 200).await;
    assert_eq!(space.keda(&second, "chat").await.value().await.unwrap(), Some(50.0));

    let last = replica(3, "1h");
    eventually(async || ensure(last.page("/readyz").await, |page| page.1.contains("a warm replica serves"))).await;
    drop((first, impatient, agent, other_agent));
    second.terminate().await;
    assert!(last.page_becomes("/readyz", 200).await.contains("[!] warm"));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_replica_that_is_shutting_down_is_unready_but_still_answers() {
    let space = Space::new(&SHARED).await;
    let node = chat(&space, &[50]).await;
    let mut scaler = Process::start(&mut space.serve(&["--shutdown-delay=1h"]));
    let _agent = Process::start(&mut node.agent(&scaler.address("--agent-listen").await));
    assert_eq!(next(&mut space.keda(&scaler, "chat").await.activity().await).await, Some(true));

    scaler.signal(Signal::SIGTERM);
    assert!(scaler.page_becomes("/readyz", 503).await.contains("shutting down"));
    assert_eq!((scaler.page("/readyz/warm").await.0, scaler.page("/healthz").await.0), (503, 200));
    node.gpus.play("gpu GPU-0 util=60");
    space.keda(&scaler, "chat").await.becomes(60.0).await;
    assert!(scaler.terminate().await.success());
}

/// An object whose HPA has the external metrics given, or else the CPU that Kubernetes puts in their place.
async fn with_hpa(space: &Space, name: &str, triggers: &[Value], metrics: &[&str], more: Value) -> Value {
    let mut object = space.scaled_object(name, triggers);
    object["status"] = json!({"hpaName": format!("keda-hpa-{name}"), "externalMetricNames": metrics});
    space.admin.apply(&object).await;
    space.admin.patch(&object, more).await;
    let external = |name: &&str| json!({"type": "External", "external": {"metric": {"name": name}, "target": {"type": "AverageValue", "averageValue": "70"}}});
    let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "maxReplicas": 9,
                      "metrics": metrics.iter().map(external).collect::<Vec<_>>()});
    space
        .admin
        .apply(&space.object(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            &format!("keda-hpa-{name}"),
            json!({"spec": spec}),
        ))
        .await
}

pub async fn caller(scaler: &Process, user_agent: &str) -> Keda {
    let endpoint = Channel::from_shared(format!("http://{}", scaler.address("--listen").await)).unwrap();
    Keda::over(endpoint.user_agent(user_agent).unwrap().connect_lazy())
}

/// The objects that have had an Event, once for each.
async fn healed(space: &Space) -> Vec<String> {
    let events =
        space.admin.get(&format!("/api/v1/namespaces/{}/events?fieldSelector=reason=HealingHPA", space.name)).await;
    let mut names: Vec<String> = events["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|e| e["involvedObject"]["name"].as_str().unwrap().into())
        .collect();
    names.sort();
    names
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn two_healers_nudge_each_broken_hpa_once_and_leave_the_rest_alone() {
    let space = Space::new(&SHARED).await;
    let (ours, cron) = (our_trigger(), json!({"type": "cron"}));
    let other = json!({"type": "external", "metadata": {"scalerAddress": "other:1"}});
    let paused =
        |key: &str, value: &str| json!({"metadata": {"annotations": {format!("autoscaling.keda.sh/{key}"): value}}});
    let formula = json!({"spec": {"advanced": {"scalingModifiers": {"formula": "a + b"}}}});
    let (alone, none) = (vec![ours.clone()], json!({}));
    let cases = [
        ("broken-alone", alone.clone(), &[][..], none.clone()),
        ("broken-formula", vec![cron.clone(), ours.clone()], &["s0-cron"], formula.clone()),
        // An earlier release refused the trigger.
        ("broken-refused", alone.clone(), &["s0-invalid-trigger"], none.clone()),
        ("broken-second", vec![cron.clone(), ours.clone()], &["s0-cron"], none.clone()),
        ("broken-unpaused", alone.clone(), &[], paused("paused", "false")),
        ("whole", alone.clone(), &["s0-gpu_utilization"], none.clone()),
        ("whole-formula", vec![cron, ours.clone()], &["s0-cron", "s1-gpu_utilization"], formula),
        ("theirs", vec![other, ours], &["s1-gpu_utilization"], none.clone()),
        ("paused", alone.clone(), &[], paused("paused", "true")),
        ("pinned", alone.clone(), &[], paused("paused-replicas", "0")),
    ];
    let mut hpas = Vec::new();
    for (name, triggers, metrics, more) in &cases {
        hpas.push(with_hpa(&space, name, triggers, metrics, more.clone()).await);
    }
    for name in ["by-hand", "switched-off", "never-asked"] {
        hpas.push(with_hpa(&space, name, &alone, &[], none.clone()).await);
    }

    let lease = space.scaler_flags(&["--lease"]);
    let scalers = ["--heal-hpa", "--heal-hpa=true", "--heal-hpa=false"]
        .map(|flag| Process::start(space.serve(&[flag]).args(&lease)));
    caller(&scalers[0], "grpcurl/1.9 grpc-go/1.61.0").await.about(&space.name, "by-hand").spec().await.unwrap();
    caller(&scalers[2], "grpc-go/1.63.2").await.about(&space.name, "switched-off").spec().await.unwrap();
    for scaler in &scalers[..2] {
        for (name, ..) in &cases {
            caller(scaler, "grpc-go/1.63.2").await.about(&space.name, name).spec().await.unwrap();
        }
    }
    let broken: Vec<&str> = cases.iter().map(|case| case.0).filter(|name| name.starts_with("broken")).collect();
    eventually(async || ensure(healed(&space).await, |names| names.len() >= broken.len())).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(healed(&space).await, broken);
    for hpa in &hpas {
        let marked = space.admin.read(hpa).await["metadata"]["annotations"]["gpu-scaler/healed-at"].is_string();
        assert_eq!(marked, hpa["metadata"]["name"].as_str().unwrap().contains("broken"), "{}", hpa["metadata"]["name"]);
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_sidecar_heals_with_the_examples_role_and_lives_without_it() {
    let space = Space::new(&SHARED).await;
    with_hpa(&space, "chat", &[our_trigger()], &[], json!({})).await;
    let example = std::fs::read_to_string(crate::manifests::in_project("deploy/examples/sidecar-healer.yaml")).unwrap();
    for object in crate::manifests::documents(&example.replace("namespace: ml", &format!("namespace: {}", space.name)))
    {
        space.admin.apply(&object).await;
    }
    let gpus = Gpus::new("gpu GPU-a util=5");
    let sidecar = || gpus.command(&["sidecar", "--heal-hpa", "--scaled-object", &format!("{}/chat", space.name)]);
    let powerless = Process::start(&mut sidecar());
    powerless.logs("--heal-hpa has no effect").await;
    space.keda(&powerless, "chat").await.becomes(5.0).await;

    let kubeconfig = SHARED.kubeconfig(&SHARED.address, &space.admin.token(&space.name, "chat", json!({})).await);
    let healer = Process::start(sidecar().arg("--kubeconfig").arg(kubeconfig));
    caller(&healer, "grpc-go/1.63.2").await.about(&space.name, "chat").spec().await.unwrap();
    eventually(async || ensure(healed(&space).await, |names| *names == ["chat"])).await;
}
