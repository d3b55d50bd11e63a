//! A Prometheus that is overloaded, or busy with one namespace's queries.

use std::time::Duration;

use axum::extract::Request;
use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;
use tonic::Code;

use crate::support::{
    ensure, eventually,
    front::{Condition, Front},
    keda::Keda,
    pages::Site,
    process::{Process, gpu_scaler},
};

/// Every query gives 7. One that contains `slow` takes 5 s.
async fn start() -> (Front, Process, Keda) {
    let site = Site::new("").await;
    site.answer(async |request: Request| {
        let form = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap();
        if String::from_utf8_lossy(&form).contains("slow") {
            sleep(Duration::from_secs(5)).await;
        }
        json!({"status": "success", "data": {"resultType": "scalar", "result": [1, "7"]}}).to_string()
    });
    let front = Front::to(&site.url()).await;
    let mut command = gpu_scaler(&["serve", "--allow-raw-queries", "--prometheus-url", &front.site.url()]);
    let scaler = Process::start(&mut command);
    let keda = scaler.keda().await.only(&[("query", "queue"), ("threshold", "1")]);
    keda.becomes(7.0).await;
    (front, scaler, keda)
}

#[tokio::test]
async fn retry_after_pauses_every_query_and_is_named() {
    let (front, _scaler, keda) = start().await;
    front.set(Condition::Throttling(300));
    keda.with(&[("query", "second")]).fails(Code::Unavailable, "it is limiting queries").await;
    let newcomer = keda.with(&[("query", "third")]);
    let (requests, ()) = tokio::join!(front.requests_during(5), newcomer.fails(Code::Unavailable, "asked for a pause"));
    assert_eq!(requests, [""; 0]);
}

#[tokio::test]
async fn an_overloaded_server_is_asked_less_often_and_its_last_answer_is_used() {
    // The last answer serves for 15 s, and the scenario has to fit into that.
    eventually(async || {
        let (front, _scaler, keda) = start().await;
        front.set(Condition::Unavailable);
        let newcomers = join_all((0..20).map(async |number| {
            let query = format!("queue_{number}");
            keda.with(&[("query", &query)]).fails(Code::Unavailable, "starting, overloaded or down").await
        }));
        // A query that has shown no work runs every second. With the least jitter, a failing one runs 5 times in 7 s.
        let (requests, _) = tokio::join!(front.requests_during(7), newcomers);
        let outcome = (requests.len(), keda.value().await.ok().flatten());
        ensure(outcome, |(queries, value)| (21..=21 * 5).contains(queries) && *value == Some(7.0))
    })
    .await;
}

#[tokio::test]
async fn a_timeout_in_prometheus_itself_is_overload_and_no_refusal() {
    eventually(async || {
        let (front, _scaler, keda) = start().await;
        let timeout = json!({"status": "error", "errorType": "timeout", "error": "query timed out in query queue"});
        front.site.answer(move |_| std::future::ready((http::StatusCode::SERVICE_UNAVAILABLE, timeout.to_string())));
        keda.with(&[("query", "second")]).fails(Code::Unavailable, "timed out there").await;
        let outcome = (front.requests_during(3).await.len(), keda.value().await.ok().flatten());
        ensure(outcome, |(queries, value)| *queries > 0 && *value == Some(7.0))
    })
    .await;
}

#[tokio::test]
async fn one_namespaces_slow_queries_fail_none_of_anothers() {
    // Each quick query has to be answered within its first call.
    eventually(async || {
        let (_front, _scaler, keda) = start().await;
        let slow = |number| keda.about("greedy", &format!("w{number}")).with(&[("query", &format!("slow_{number}"))]);
        join_all((0..60).map(async |number| slow(number).value().await)).await;
        for number in 0..20 {
            assert_eq!(keda.with(&[("query", &format!("quick_{number}"))]).value().await?, Some(7.0));
        }
        Ok::<_, tonic::Status>(())
    })
    .await;
}
