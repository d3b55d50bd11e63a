//! The soak: pods, objects, streams and connections come and go for SOAK_MINUTES, and nothing may pile up.

use std::{
    collections::VecDeque,
    fs,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{rig::Rig, setting};
use crate::support::{
    objects::{crd, our_trigger},
    process::Process,
};

/// Resident KiB, tasks and file descriptors.
async fn usage(process: &Process) -> [u64; 3] {
    let number_after =
        |text: &str, label: &str| text.split(label).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    let files = fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().count() as u64;
    [number_after(&status, "RssAnon:"), number_after(&process.page("/metrics").await.1, "\ngpu_scaler_tasks"), files]
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs etcd, kube-apiserver, helm and prometheus, and takes 20 minutes"]
async fn memory_tasks_and_files_stay_flat() {
    let minutes = setting("SOAK_MINUTES", 20);
    assert!(minutes >= 12, "five minutes of history have to fill up first");
    let mut rig = Rig::start().await;
    let space = rig.space.clone();
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    space.admin.apply(&crd("example.com", "Pool", json!({"scale": scale}))).await;

    let (began, mut live, mut rows) = (Instant::now(), VecDeque::new(), Vec::new());
    let mut ticks = tokio::time::interval(Duration::from_millis(500));
    println!("minute, then for a scaler and an agent: [KiB, tasks, files]");
    for round in 0.. {
        ticks.tick().await;
        let name = format!("churn{round}");
        let mut object = space.scaled_object(&name, &[our_trigger()]);
        let mut target = space.workload("Deployment", &name, 2, 2);
        if round % 4 == 0 {
            object["spec"]["scaleTargetRef"] =
                json!({"apiVersion": "example.com/v1alpha1", "kind": "Pool", "name": name});
            target = space.object("example.com/v1alpha1", "Pool", &name, json!({"spec": {"replicas": 2}}));
        }
        let objects =
            [object, target, space.pod(&format!("{name}-0"), "a", true), space.pod(&format!("{name}-1"), "b", true)];
        for object in &objects {
            space.admin.apply(object).await;
        }
        let keda = rig.keda(0, &name);
        live.push_back((
            objects,
            keda.activity().await,
            keda.client().stream_metric_spec(keda.object.clone()).await.unwrap(),
        ));
        if live.len() > 20 {
            for object in &live.pop_front().unwrap().0 {
                space.admin.delete(object, 0).await;
            }
        }

        if began.elapsed().as_secs() / 60 > rows.len() as u64 {
            rows.push([usage(&rig.scalers[0]).await, usage(&rig.agents[0]).await]);
            println!("{:>2} {:?}", rows.len(), rows.last().unwrap());
            rig.reconnect_agents(Duration::from_millis(200)).await;
            rig.change_and_settle().await;
            rig.assert_promises_kept();
        }
        if rows.len() as u64 == minutes {
            break;
        }
    }
    for (process, measure) in (0..2).flat_map(|process| (0..3).map(move |measure| (process, measure))) {
        let peak = |rows: &[[[u64; 3]; 2]]| rows.iter().map(|row| row[process][measure]).max().unwrap();
        let (early, late) = (peak(&rows[6..9]), peak(&rows[rows.len() - 3..]));
        assert!(late <= early + early / 10 + 5, "measure {measure} of process {process} grew from {early} to {late}");
    }
}
