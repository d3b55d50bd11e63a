//! Kubernetes' own HPA, Deployment and ReplicaSet controllers act on the scaler's values. The tests play KEDA and the
//! kubelet. The target is the default one, 70% of a GPU for each replica.

mod adapter;
mod control_plane;
mod kubelet;
mod workload;

use self::workload::{Start, Workload};

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager and helm"]
async fn the_replicas_follow_the_demand_up_and_down() {
    let mut chat = Workload::start(Start { replicas: 2, max_ready: usize::MAX, demand: 270 }).await;
    // Two GPUs can show no more than 200, so the fourth replica comes only once the third is at work.
    chat.run_until_replicas(4).await;
    chat.run_for_syncs(4).await;
    assert_eq!(chat.replica_history, [2, 3, 4]);

    chat.kubelet.demand = 100;
    chat.run_until_replicas(2).await;
    chat.run_for_syncs(3).await;
    assert!(chat.replica_history[2..].is_sorted_by(|a, b| a > b), "{:?}", chat.replica_history);
    assert_eq!(chat.replicas(), 2);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager and helm"]
async fn a_pod_that_is_slow_to_start_buys_no_more_pods() {
    // Counting the third pod's busy GPU, or giving it the others' mean, would make 300 and call for 5 replicas.
    let mut chat = Workload::start(Start { replicas: 2, max_ready: 2, demand: 200 }).await;
    chat.run_until_replicas(3).await;
    chat.run_for_syncs(5).await;
    assert_eq!(chat.replica_history, [2, 3]);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager and helm"]
async fn pods_that_are_slow_to_start_are_not_removed() {
    // The Ready pods' sum alone would call for 2 replicas, and for the minimum.
    let run = async |max_ready| {
        let mut chat = Workload::start(Start { replicas: 5, max_ready, demand: 350 }).await;
        chat.run_for_syncs(4).await;
        assert_eq!(chat.replica_history, [5], "with {max_ready} Ready");
    };
    tokio::join!(run(1), run(0));
}

/// Every pod is at 75%, which is within the HPA's tolerance until the surge pod counts as a replica. A value of
/// target × replicas would then add a replica at every sync.
async fn stuck_roll_out(replicas: usize, needed: usize) {
    let mut chat = Workload::start(Start { replicas, max_ready: replicas, demand: 75 * replicas }).await;
    chat.run_for_syncs(2).await;
    assert_eq!(chat.replica_history, [replicas]);

    chat.start_roll_out().await;
    chat.run_until_replicas(needed).await;
    chat.run_for_syncs(5).await;
    // On a busy machine, the HPA may once see a new pod in the Deployment's status before the scaler does.
    assert!((needed..=needed + 1).contains(&chat.replicas()), "{:?}", chat.replica_history);
    assert_eq!(chat.deployment().await["status"]["replicas"], chat.replicas() + 1, "the surge pod is gone");
}

/// Here the scaler can send a value just outside the tolerance.
#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager and helm"]
async fn a_stuck_roll_out_of_10_replicas_does_not_climb() {
    stuck_roll_out(10, 11).await;
}

/// Here no value gives the right count, so the scaler sends none.
#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager and helm"]
async fn a_stuck_roll_out_of_20_replicas_does_not_climb() {
    stuck_roll_out(20, 22).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager and helm"]
async fn the_replicas_hold_while_there_are_no_readings() {
    let mut chat = Workload::start(Start { replicas: 3, max_ready: 3, demand: 210 }).await;
    chat.run_for_syncs(1).await;

    chat.stop_agent();
    chat.kubelet.demand = 0;
    chat.run_until_hpa_reports("FailedGetExternalMetric").await;
    chat.run_for_syncs(3).await;
    assert_eq!(chat.replica_history, [3]);

    chat.start_agent().await;
    chat.run_until_replicas(1).await;
}
