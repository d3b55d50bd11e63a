//! NVML's readings and failures, through nvml-wrapper and the stand-in library.

use tonic::Code;

use crate::{
    service::sidecar,
    support::{
        ensure, eventually,
        gpus::{Gpus, LIBRARY},
        process::{Process, gpu_scaler, refusal},
    },
};

#[tokio::test]
async fn every_gpu_metric_is_read_in_its_unit() {
    let (_gpus, _process, keda) = sidecar(
        "gpu GPU-a gpm=1 util=81 sm=62.5 tensor=33 bandwidth=44 dram=9 mib=20480 enc=5 dec=6 watts=312.5 celsius=67 \
         gpm_pcie=700 gpm_nvlink=9000",
    )
    .await;
    for (metric, value) in [
        ("gpu_utilization", 81.0),
        ("gpu_sm_activity", 62.5),
        ("gpu_tensor_activity", 33.0),
        ("gpu_memory_bandwidth", 44.0),
        ("gpu_memory_used", 25.0),
        ("gpu_encoder", 5.0),
        ("gpu_decoder", 6.0),
        ("gpu_memory_used_mib", 20480.0),
        ("gpu_power_watts", 312.5),
        ("gpu_temperature_celsius", 67.0),
        ("gpu_pcie_mibps", 1400.0),
        ("gpu_nvlink_mibps", 18000.0),
    ] {
        keda.metric(metric).becomes(value).await;
    }
}

#[tokio::test]
async fn without_gpm_rates_come_from_counters_and_sm_activity_is_refused() {
    let (_gpus, _process, keda) = sidecar("gpu GPU-a pcie=100 nvlink=500").await;
    keda.metric("gpu_pcie_mibps").becomes(200.0).await;
    keda.metric("gpu_nvlink_mibps").becomes_about(1000.0).await;
    keda.metric("gpu_sm_activity").fails(Code::FailedPrecondition, "needs GPM").await;
}

#[tokio::test]
async fn aggregation_is_over_the_pods_gpus() {
    let (_gpus, _process, keda) =
        sidecar("gpu GPU-a util=100; gpu GPU-b util=100; gpu GPU-c util=60; gpu GPU-d util=60").await;
    for (how, value) in [("avg", 80.0), ("max", 100.0), ("min", 60.0), ("sum", 320.0)] {
        keda.with(&[("aggregation", how)]).becomes(value).await;
    }
}

#[tokio::test]
async fn a_mig_slice_is_read_through_gpm_or_points_to_prometheus() {
    let (gpus, _process, keda) = sidecar("gpu GPU-a util=10").await;
    keda.becomes(10.0).await;
    gpus.play("gpu GPU-a gpm=1 watts=300; mig MIG-a gi=3 graphics=90; mig MIG-b gi=4 graphics=70");
    keda.becomes(80.0).await;
    keda.metric("gpu_power_watts").becomes(150.0).await;
    gpus.play("gpu GPU-a; mig MIG-c gi=1 mib=2500 total=5000");
    keda.fails(Code::FailedPrecondition, "source: prometheus").await;
    keda.metric("gpu_memory_used").becomes(50.0).await;
}

#[tokio::test]
async fn a_lost_gpu_silences_its_pod_and_no_other() {
    let gpus = Gpus::new("gpu GPU-a util=100; gpu GPU-b util=20; gpu GPU-c util=30");
    let [busy, other] =
        ["GPU-a,GPU-b", "GPU-c"].map(|own| Process::start(&mut gpus.command(&["sidecar", "--gpus", own])));
    busy.keda().await.becomes(60.0).await;
    for loss in ["handle=!15", "calls=!15"] {
        gpus.play(&format!("gpu GPU-a {loss}; gpu GPU-b util=20; gpu GPU-c util=35"));
        busy.keda().await.fails(Code::Unavailable, "GPU-a is lost").await;
        other.keda().await.becomes(35.0).await;
    }
    busy.page_becomes("/healthz", 200).await;
}

async fn goes_silent_fails_liveness_and_recovers(fault: &str, reason: &str) {
    let (gpus, mut process, keda) = sidecar("gpu GPU-a util=90").await;
    keda.becomes(90.0).await;
    gpus.play(fault);
    eventually(async || {
        ensure(keda.value().await, |value| value.as_ref().map(|v| assert_eq!(*v, Some(90.0))).is_err())
    })
    .await
    .unwrap_err();
    keda.fails(Code::Unavailable, reason).await;
    assert!(process.page_becomes("/healthz", 503).await.contains("[-] nvml"));

    gpus.play("gpu GPU-a util=80");
    keda.becomes(80.0).await;
    process.page_becomes("/healthz", 200).await;
    gpus.play(fault);
    process.page_becomes("/healthz", 503).await;
    assert!(process.terminate().await.success());
}

#[tokio::test]
async fn a_driver_that_fails_every_call_is_silent_and_not_zero() {
    goes_silent_fails_liveness_and_recovers("driver - calls=!999; gpu GPU-a", "NVML does not start").await;
}

#[tokio::test]
async fn a_call_that_never_returns_is_silent_and_does_not_block_shutdown() {
    goes_silent_fails_liveness_and_recovers("driver - hang=1; gpu GPU-a", "does not answer").await;
}

#[tokio::test]
async fn an_unsupported_or_impossible_reading_costs_only_itself() {
    let (_gpus, _process, keda) = sidecar("gpu GPU-a util=55 mib=!3 enc=4000").await;
    keda.becomes(55.0).await;
    keda.metric("gpu_memory_used").fails(Code::FailedPrecondition, "does not offer gpu_memory_used").await;
    keda.metric("gpu_encoder").fails(Code::Unavailable, "failed to read").await;
}

#[tokio::test]
async fn a_late_library_or_driver_does_not_fail_liveness() {
    let gpus = Gpus::new("driver - init=!9");
    let library = gpus.path("libnvidia-ml.so.1");
    let paths = format!("--nvml-library=/nowhere.so,{}", library.display());
    let process = Process::start(&mut gpus.command(&["sidecar", "--nvml-timeout=0s", &paths]));
    let keda = process.keda().await;
    keda.fails(Code::Unavailable, "NVML cannot be loaded").await;
    process.page_becomes("/healthz", 200).await;
    std::os::unix::fs::symlink(&*LIBRARY, library).unwrap();
    keda.fails(Code::Unavailable, "waiting for the NVIDIA driver").await;
    process.page_becomes("/healthz", 200).await;
    gpus.play("gpu GPU-a util=12");
    keda.becomes(12.0).await;
}

/// A sweep that the machine delays shows a card as slow, so the command may have to run again.
async fn hardware_check_shows(script: &str, parts: &[&str]) {
    let gpus = Gpus::new(script);
    eventually(async || {
        let output = gpus.command(&["gpus"]).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        ensure(text, |text| parts.iter().all(|part| text.contains(part)))
    })
    .await;
}

#[tokio::test]
async fn the_hardware_check_prints_readings_and_what_is_unsupported() {
    let script = "gpu GPU-a util=81 minor=3; proc 4100 sm=60; gpu GPU-b gpm=1; mig MIG-c gi=2 graphics=40";
    let parts = [
        "GPU-a, /dev/nvidia3",
        "pid 4100 gpu_utilization 81 60 gpu_sm_activity unsupported",
        "MIG instance 2",
        "gpu_utilization 40",
    ];
    hardware_check_shows(script, &parts).await;
    let gpus = Gpus::new("driver - init=!9");
    assert!(refusal(&mut gpus.command(&["gpus"])).contains("NVIDIA driver"));
}

#[tokio::test]
async fn an_agent_in_a_pod_without_the_library_is_unready_and_asks_for_a_restart() {
    let scaler = Process::start(&mut gpu_scaler(&["serve"]));
    let mut command =
        gpu_scaler(&["agent", "--nvml-timeout=0", "--nvml-library=libabsent.so.1", "--kubelet-socket=absent"]);
    let agent = Process::start(
        command
            .args(["--scalers", &scaler.address("--agent-listen").await])
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
    );
    agent.page_becomes("/healthz", 503).await;
    eventually(async || {
        ensure(agent.page("/readyz").await, |page| page.1.contains("[+] scaler\n[-] gpus: NVML cannot"))
    })
    .await;
}

#[tokio::test]
async fn processes_are_read_through_either_nvml_call() {
    for card in ["sized=1", "old_call=!3"] {
        let script = format!("gpu GPU-a util=81 mib=900 {card}; proc 1 sm=60 mib=512; proc 2 mib=256");
        hardware_check_shows(&script, &["gpu_utilization 81 60 no sample", "gpu_memory_used_mib 900 512 256"]).await;
    }
}

#[tokio::test]
async fn a_slow_gpu_silences_its_pod_and_no_other() {
    let script = |slow: &str, load: u32| {
        let others: String = (2..8).map(|number| format!("; gpu GPU-{number}")).collect();
        format!("gpu GPU-0 util=50 {slow}; gpu GPU-1 util={load}{others}")
    };
    let gpus = Gpus::new(&script("", 20));
    let [slow, other] = ["GPU-0", "GPU-1"].map(|own| Process::start(&mut gpus.command(&["sidecar", "--gpus", own])));
    let (on_slow, on_other) = (slow.keda().await, other.keda().await);
    tokio::join!(on_slow.becomes(50.0), on_other.becomes(20.0));
    gpus.play(&script("util_ms=6000", 35));
    tokio::join!(on_slow.fails(Code::Unavailable, "slow to answer for GPU-0"), on_other.becomes(35.0));
    on_other.becomes(35.0).await;
    slow.page_becomes("/healthz", 200).await;
    gpus.play(&script("", 35));
    on_slow.becomes(50.0).await;
}

#[tokio::test]
async fn nvml_is_closed_while_the_pause_file_exists() {
    let gpus = Gpus::new("gpu GPU-a util=50");
    let (pause, open) = (gpus.path("pause"), gpus.path("script.open"));
    let process = Process::start(gpus.command(&["sidecar", "--nvml-timeout=0s", "--nvml-pause-file"]).arg(&pause));
    let keda = process.keda().await;
    keda.becomes(50.0).await;
    assert!(open.exists());
    std::fs::write(&pause, "").unwrap();
    keda.fails(Code::Unavailable, "closed for maintenance").await;
    eventually(async || ensure(open.exists(), |is_open| !is_open)).await;
    process.page_becomes("/healthz", 200).await;
    gpus.play("gpu GPU-a gpm=1; mig MIG-a gi=1 graphics=30");
    std::fs::remove_file(&pause).unwrap();
    keda.becomes(30.0).await;
}
