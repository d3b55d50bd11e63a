//! Sidecars that answer for each other.

use std::time::Duration;

use http::StatusCode;
use nix::sys::signal::Signal;
use tokio::{sync::watch, time::timeout};
use tonic::Code;

use crate::support::{
    ensure, eventually,
    gpus::Gpus,
    keda::Keda,
    pages::Site,
    process::{Process, refusal},
    replace_file, spare_address,
};

/// Sidecars on one machine, on which pod `n` has `GPU-n` and a neighbour keeps `GPU-x` busy.
struct Workload {
    gpus: Gpus,
    addresses: Vec<String>,
}

impl Workload {
    fn new(percents: &[u32]) -> Self {
        let workload = Self { gpus: Gpus::new(""), addresses: percents.iter().map(|_| spare_address()).collect() };
        workload.load(percents);
        workload
    }

    fn load(&self, percents: &[u32]) {
        let lines = percents.iter().enumerate().map(|(pod, percent)| format!("gpu GPU-{pod} util={percent};"));
        self.gpus.play(&(lines.collect::<String>() + "gpu GPU-x util=100"));
    }

    fn command(&self, pod: usize, args: &[&str]) -> std::process::Command {
        let mut command = self.gpus.command(&[
            "sidecar",
            "--agent-listen",
            &self.addresses[pod],
            "--peers",
            &self.addresses.join(","),
        ]);
        command.args(args).env("GPU_SCALER_TOKEN", "shared");
        command
    }

    fn start(&self, pod: usize, args: &[&str]) -> Process {
        Process::start(self.command(pod, args).env("GPU_SCALER_GPUS", format!("GPU-{pod}")))
    }

    fn start_all(&self) -> Vec<Process> {
        (0..self.addresses.len()).map(|pod| self.start(pod, &[])).collect()
    }
}

/// A workload's readiness endpoint, with its switch.
async fn probe(ready: bool) -> (watch::Sender<bool>, String) {
    let (switch, state) = watch::channel(ready);
    let site = Site::new("").await;
    site.answer(move |_| {
        std::future::ready(if *state.borrow() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    });
    (switch, format!("--ready-url={}", site.url()))
}

#[tokio::test]
async fn every_sibling_answers_for_the_whole_workload_and_no_other() {
    let workload = Workload::new(&[90, 10, 10]);
    for sidecar in &workload.start_all() {
        sidecar.keda().await.becomes(110.0).await;
    }
}

#[tokio::test]
async fn eight_busy_siblings_add_up() {
    let workload = Workload::new(&[100; 8]);
    workload.start_all()[3].keda().await.with(&[("targetValue", "75")]).becomes(800.0).await;
}

#[tokio::test]
async fn a_loading_pod_is_not_load_and_holds_back_a_scale_up() {
    let workload = Workload::new(&[100; 4]);
    let (switch, loading) = probe(false).await;
    let sidecars = [
        workload.start(0, &[]),
        workload.start(1, &[]),
        workload.start(2, &[&loading]),
        workload.start(3, &[&loading]),
    ];
    let keda = sidecars[2].keda().await;
    keda.with(&[("targetValue", "500"), ("aggregation", "sum")]).becomes(200.0).await;
    keda.with(&[("targetValue", "50")]).becomes(200.0).await;
    keda.becomes(None).await;
    switch.send_replace(true);
    keda.becomes(400.0).await;
}

#[tokio::test]
async fn a_silent_sibling_keeps_its_replica_and_all_silent_is_an_error() {
    let workload = Workload::new(&[10; 4]);
    let sidecars = workload.start_all();
    let keda = sidecars[0].keda().await;
    keda.becomes(40.0).await;
    sidecars[3].signal(Signal::SIGSTOP);
    keda.becomes(100.0).await;
    sidecars[3].signal(Signal::SIGCONT);
    keda.becomes(40.0).await;
    workload.gpus.play("driver - init=!9");
    keda.fails(Code::Unavailable, "0 of 4").await;
}

#[tokio::test]
async fn a_starting_or_idle_workload_stays_active() {
    let workload = Workload::new(&[0]);
    let (switch, url) = probe(false).await;
    let sidecar = workload.start(0, &[&url]);
    let keda = sidecar.keda().await;
    let always = keda.with(&[("scaleToZero", "always")]);
    keda.becomes(None).await;
    always.becomes_active(true).await;
    switch.send_replace(true);
    keda.becomes(0.0).await;
    tokio::join!(keda.becomes_active(true), always.becomes_active(false));
    // The object may have other triggers, which a pushed `false` would overrule.
    let always = Keda { object: always.object, ..Keda::introducing_itself(&sidecar.address("--listen").await) };
    assert!(timeout(Duration::from_secs(1), always.activity().await.message()).await.is_err());
}

#[tokio::test]
async fn a_stopped_sidecar_keeps_its_replica_unless_its_pod_has_ended() {
    // A sidecar has only a moment to say that its pod has ended. If it misses that, both are silent.
    eventually(async || {
        let workload = Workload::new(&[10; 5]);
        let ((ending, first), (_serving, second)) = (probe(true).await, probe(true).await);
        let mut sidecars = [workload.start(0, &[&first]), workload.start(1, &[&second]), workload.start(2, &[])];
        let _others = [workload.start(3, &[]), workload.start(4, &[])];
        let keda = sidecars[2].keda().await;
        keda.becomes(50.0).await;
        ending.send_replace(false);
        assert!(sidecars[0].terminate().await.success() && sidecars[1].terminate().await.success());
        let settled = keda.value_where(|value| value == Some(30.0 + 70.0) || value == Some(30.0 + 2.0 * 70.0)).await;
        ensure(settled, |value| *value == Some(30.0 + 70.0))
    })
    .await;
}

#[tokio::test]
async fn a_new_sibling_gets_the_history_of_the_others() {
    let workload = Workload::new(&[60, 0]);
    let first = workload.start(0, &[]);
    let alone = first.keda().await.with(&[("targetValue", "0.01")]);
    alone.value_where(|value| value > Some(59.0)).await;
    workload.load(&[0, 0]);
    alone.value_where(|value| value < Some(1.0)).await;
    let second = workload.start(1, &[]);
    let keda = second.keda().await;
    keda.becomes(0.0).await;
    // Only the load from before it started can ask for more replicas.
    let over_five_minutes = keda.with(&[("window", "5m"), ("targetValue", "0.01")]);
    over_five_minutes.value_where(|value| value > Some(0.02)).await;
}

#[tokio::test]
async fn two_siblings_on_one_card_count_it_once() {
    let workload = Workload::new(&[60, 0]);
    let sidecars = [0, 1].map(|pod| workload.start(pod, &["--gpus=GPU-0"]));
    sidecars[1].keda().await.becomes(60.0).await;
}

#[tokio::test]
async fn a_sidecar_that_is_not_told_its_gpus_refuses_but_lives() {
    let workload = Workload::new(&[25]);
    let untold = Process::start(&mut workload.command(0, &[]));
    untold.keda().await.fails(Code::Unavailable, "give --gpus or --gpus-file").await;
    drop(untold);

    let in_pod = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("NVIDIA_VISIBLE_DEVICES", "all")];
    let whole_node = Process::start(workload.command(0, &["--gpus=all"]).envs(in_pod));
    whole_node.keda().await.fails(Code::Unavailable, "other pods' GPUs").await;
}

#[tokio::test]
async fn the_gpus_file_is_followed_as_the_workload_writes_it() {
    let workload = Workload::new(&[25]);
    let file = workload.gpus.path("gpus");
    let sidecar = Process::start(workload.command(0, &["--gpus-file"]).arg(&file));
    let keda = sidecar.keda().await;
    keda.fails(Code::Unavailable, "the workload must write").await;
    for (content, reason) in [("all", "must list UUIDs"), ("GPU-9", "not among the 2")] {
        replace_file(&file, content);
        keda.fails(Code::Unavailable, reason).await;
    }
    replace_file(&file, "GPU-0\r\n");
    keda.becomes(25.0).await;
}

#[tokio::test]
async fn a_wrong_token_is_refused_and_a_new_one_needs_no_restart() {
    let workload = Workload::new(&[10; 3]);
    let file = workload.gpus.path("token");
    replace_file(&file, "wrong");
    let sidecars = [workload.start(0, &[]), workload.start(1, &[])];
    let odd = Process::start(
        workload.command(2, &["--gpus=GPU-2", "--token-file"]).arg(&file).env_remove("GPU_SCALER_TOKEN"),
    );
    odd.logs("tokens of the two ends differ").await;
    sidecars[0].keda().await.becomes(90.0).await;
    replace_file(&file, "shared\n");
    sidecars[0].keda().await.becomes(30.0).await;
}

#[tokio::test]
async fn the_scaled_object_flag_keeps_other_workloads_out() {
    let workload = Workload::new(&[20, 30, 100]);
    let sidecars = [(0, "ml/chat"), (1, "chat"), (2, "ml/render")]
        .map(|(pod, name)| workload.start(pod, &["--scaled-object", name]));
    let keda = sidecars[0].keda().await;
    keda.becomes(50.0).await;
    for stranger in [keda.about("ml", "render"), keda.about("other", "chat")] {
        stranger.fails(Code::NotFound, "only for the ScaledObject ml/chat").await;
        assert_eq!(stranger.spec().await.unwrap().metric_name, "gpu_utilization");
    }
}

#[test]
fn listening_off_loopback_without_a_token_takes_a_flag() {
    let mut command = Gpus::new("").command(&["sidecar", "--peers=127.0.0.1:1", "--agent-listen=0.0.0.0:0"]);
    assert!(refusal(&mut command).contains("--allow-unauthenticated"));
}
