//! Multi-node replicas under Dynamo's operator, whose scaling adapter selects leaders and workers alike.

use super::*;
use crate::kube::cluster::kinds::{Kind, Pods};

fn under_leader_worker_set(group: u32, node: u32) -> Value {
    let key = |name| format!("leaderworkerset.sigs.k8s.io/{name}");
    let labels =
        json!({key("name"): "chat", key("group-index"): group.to_string(), key("worker-index"): node.to_string()});
    json!({"metadata": {"labels": labels, "annotations": {key("size"): "3"}}})
}

fn under_grove(group: u32, node: u32) -> Value {
    let labels = json!({
        "grove.io/podclique": format!("chat-0-worker-{group}-worker-{}", if node == 0 { "ldr" } else { "wkr" }),
        "grove.io/podcliquescalinggroup": "chat-0-worker",
        "grove.io/podcliquescalinggroup-replica-index": group.to_string(),
    });
    let env = json!([{"name": "GROVE_PCSG_TEMPLATE_NUM_PODS", "value": "3"}]);
    json!({"metadata": {"labels": labels}, "spec": {"containers": [{"env": env}]}})
}

#[test]
fn workers_with_no_page_keep_no_replica_and_a_group_that_misses_one_is_not_serving() {
    for make in [under_leader_worker_set, under_grove] {
        let (world, entries) = (World::default(), json!({"metric": "requests", "targetValue": "24"}));
        world.declare("ml", "chat", &entries, Value::Null);
        world.scale("ml", 4);
        for (group, node) in (0..12).map(|number| (number / 3, number % 3)) {
            let (mut pod, name) = (make(group, node), format!("chat-{group}-{node}"));
            (pod["metadata"]["uid"], pod["metadata"]["name"]) = (format!("ml/{name}").into(), name.into());
            pod["metadata"]["labels"]["app"] = "chat".into();
            pod["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            Pods::apply(world.index.write().namespace("ml"), serde_json::from_value(pod).unwrap(), world.clock.now());
        }
        let scaler = world.start_scaler();
        let decide = || {
            world.run(&[&scaler], 30, |pod, _| pod.name.ends_with("-0").then_some(5));
            let decision = scaler.ask(request("ml", "chat", &entries)).unwrap();
            (decision.is_held, decision.total.to_f64(), decision.proposal)
        };
        assert_eq!(decide(), (false, 20.0, Some(1)));
        world.remove_pod("ml", "chat-3-2");
        assert_eq!(decide(), (false, 15.0, Some(1)));
    }
}
