//! KEDA's service, through a sidecar that is alone.

use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};
use tonic::{Code, Streaming};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::support::{
    PATIENCE, ensure, eventually,
    gpus::Gpus,
    keda::Keda,
    process::{Process, gpu_scaler, refusal},
    wire::{GetMetricsRequest, IsActiveResponse},
};

pub async fn sidecar(script: &str) -> (Gpus, Process, Keda) {
    let gpus = Gpus::new(script);
    let process = Process::start(&mut gpus.command(&["sidecar", "--nvml-timeout=2s", "--log-level=debug"]));
    let keda = process.keda().await;
    (gpus, process, keda)
}

pub async fn next(stream: &mut Streaming<IsActiveResponse>) -> Option<bool> {
    timeout(PATIENCE, stream.message()).await.unwrap().unwrap().map(|message| message.result)
}

#[tokio::test]
async fn with_no_data_the_spec_is_answered_and_values_wait_and_then_fail() {
    let (_gpus, process, keda) = eventually(async || {
        let (gpus, process, keda) = sidecar("driver - hang=1").await;
        let began = Instant::now();
        let ((code, value_took), (spec, spec_took)) =
            tokio::join!(async { (keda.value().await.unwrap_err().code(), began.elapsed()) }, async {
                (keda.spec().await.unwrap(), began.elapsed())
            });
        assert_eq!(
            (spec.metric_name.as_str(), spec.target_size, spec.target_size_float),
            ("gpu_utilization", 70, 70.0)
        );
        // A call that outlasted the 3 s deadline would have another code.
        let wait = Duration::from_secs(2);
        let is_as_promised = spec_took < wait && value_took >= wait && code == Code::Unavailable;
        is_as_promised.then_some((gpus, process, keda)).ok_or((spec_took, value_took, code))
    })
    .await;

    let health = HealthClient::new(keda.channel).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.into_inner().status(), ServingStatus::Serving);
    process.page_becomes("/readyz", 200).await;
}

#[tokio::test]
async fn a_reading_that_arrives_during_a_call_is_returned() {
    eventually(async || {
        let (gpus, _process, keda) = sidecar("driver - hang=1").await;
        let arrival = async {
            tokio::time::sleep(Duration::from_millis(500)).await;
            gpus.play("gpu GPU-a util=42");
        };
        ensure(tokio::join!(keda.value(), arrival).0.map_err(|status| status.code()), |value| *value == Ok(Some(42.0)))
            .map(drop)
    })
    .await;
}

#[tokio::test]
async fn a_typo_keeps_the_spec_and_is_named_in_the_value_error() {
    let (_gpus, _process, keda) = sidecar("gpu GPU-a util=50").await;
    let keda = keda.with(&[("targetVaule", "80")]);
    let spec = keda.spec().await.unwrap();
    assert_eq!((spec.metric_name.as_str(), spec.target_size), ("invalid-trigger", 1));
    keda.fails(Code::InvalidArgument, "did you mean targetValue?").await;
    assert_eq!(keda.client().stream_is_active(keda.object.clone()).await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn bad_requests_are_refused_and_the_process_lives() {
    let (_gpus, process, keda) = sidecar("gpu GPU-a util=50").await;
    assert_eq!(
        keda.client().get_metrics(GetMetricsRequest::default()).await.unwrap_err().code(),
        Code::InvalidArgument
    );
    for entry in [("targetValue", "0"), ("targetValue", "NaN"), ("targetValue", "-5"), ("window", "0")] {
        keda.with(&[entry]).fails(Code::InvalidArgument, entry.0).await;
    }
    keda.with(&[("windowFromEnv", "hunter2")]).fails(Code::InvalidArgument, "windowFromEnv").await;
    keda.with(&[("container", "main")]).fails(Code::InvalidArgument, "a sidecar").await;
    keda.only(&[("query", "up"), ("threshold", "1")]).fails(Code::InvalidArgument, "Prometheus").await;
    keda.becomes(50.0).await;
    assert!(!process.log().contains("hunter2"));
}

#[tokio::test]
async fn no_request_however_malformed_or_large_ends_the_process() {
    let (_gpus, process, keda) = sidecar("gpu GPU-a util=50").await;
    keda.with(&[("query", &"x".repeat(8 << 20))]).fails(Code::OutOfRange, "").await;

    let mut random = fastrand::Rng::with_seed(1);
    let mut noise =
        |most: usize| std::iter::repeat_n((), random.usize(..most)).map(|()| random.u8(..)).collect::<Vec<_>>();
    for method in ["GetMetrics", "GetMetricSpec", "IsActive", "StreamIsActive", "StreamMetricSpec", "Nothing"] {
        for round in 0..40 {
            let mut frame = noise(40);
            if round % 2 == 0 {
                frame.splice(..0, [0, 0, 0, 0, frame.len() as u8]);
            }
            let request = http::Request::post(format!("/externalscaler.ExternalScaler/{method}"))
                .header("content-type", "application/grpc")
                .body(tonic::body::Body::new(axum::body::Body::from(frame)));
            tower::ServiceExt::oneshot(keda.channel.clone(), request.unwrap()).await.unwrap();
        }
    }
    for flag in ["--listen", "--http-listen"] {
        for opening in [&b""[..], b"GET / HTTP/1.1\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"].repeat(10) {
            let mut socket = TcpStream::connect(process.address(flag).await).await.unwrap();
            let _ = socket.write_all(&[opening, &noise(100_000)].concat()).await;
        }
    }
    keda.becomes(50.0).await;
    process.page_becomes("/healthz", 200).await;
    assert!(!process.log().contains("panicked"));
}

#[tokio::test]
async fn values_and_targets_are_sent_as_integers_and_as_floats() {
    let (_gpus, _process, keda) = sidecar("gpu GPU-a util=90; gpu GPU-b util=45").await;
    let keda = keda.with(&[("targetValue", "33.4%"), ("metricName", "Chat-GPU")]);
    keda.becomes(67.5).await;
    let (spec, value) = (keda.spec().await.unwrap(), eventually(async || keda.values().await).await.remove(0));
    assert_eq!((spec.target_size, spec.target_size_float, value.metric_value), (33, 33.4, 67));
    assert_eq!([spec.metric_name, value.metric_name], ["chat-gpu"; 2]);
}

#[tokio::test]
async fn the_stream_pushes_only_known_states_and_ends_with_ok() {
    let (gpus, mut process, keda) = sidecar("driver - init=!9").await;
    let keda = keda.with(&[("activationTargetValue", "10")]);
    let mut activity = keda.activity().await;
    let mut specs = keda.client().stream_metric_spec(keda.object.clone()).await.unwrap().into_inner();
    assert_eq!(specs.message().await.unwrap().unwrap().metric_specs, [keda.spec().await.unwrap()]);

    keda.fails(Code::Unavailable, "waiting for the NVIDIA driver").await;
    gpus.play("gpu GPU-a util=11");
    assert_eq!([next(&mut activity).await, next(&mut activity).await], [Some(true); 2]);
    gpus.play("gpu GPU-a util=10");
    // `true` is repeated until the new reading has arrived.
    eventually(async || ensure(next(&mut activity).await, |pushed| *pushed == Some(false))).await;
    keda.becomes_active(false).await;

    assert!(process.terminate().await.success());
    assert_eq!(next(&mut activity).await, None);
    assert_eq!(specs.message().await.unwrap(), None);
}

#[tokio::test]
async fn many_streams_on_one_connection_leave_room_for_calls() {
    let (_gpus, _process, keda) = sidecar("gpu GPU-a util=50").await;
    let mut streams = Vec::new();
    for _ in 0..6 {
        streams.extend(timeout(PATIENCE, join_all((0..100).map(|_| keda.activity()))).await.unwrap());
    }
    timeout(PATIENCE, keda.spec()).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let text = refusal(&mut gpu_scaler(&["demo", "--listen", &taken.local_addr().unwrap().to_string()]));
    assert!(text.contains("choose another with --listen") && text.contains("in use"), "{text}");
}
