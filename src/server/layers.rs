//! What surrounds every gRPC call: tracing, counting, a catch for panics, a limit on concurrency and a deadline.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Request, State},
    middleware::{Next, from_fn, from_fn_with_state},
    response::Response,
};
use tokio::sync::Semaphore;
use tonic::{Status, service::Routes};
use tower::ServiceBuilder;
use tower_http::{catch_panic::CatchPanicLayer, trace::TraceLayer};

use crate::runtime::counters::COUNTERS;

const MAX_CALLS: usize = 1024;

/// Calls that wait at the gate have a pool of their own, so they can never crowd out the spec.
struct Pools {
    gated: Semaphore,
    other: Semaphore,
}

/// `deadline` runs until the response begins, so it does not cut streams short.
pub fn wrap(routes: Routes, deadline: Duration) -> Routes {
    let pools = Arc::new(Pools { gated: Semaphore::new(MAX_CALLS), other: Semaphore::new(MAX_CALLS) });
    let layers = ServiceBuilder::new()
        .layer(TraceLayer::new_for_grpc().on_failure(()))
        .layer(from_fn(count))
        .layer(CatchPanicLayer::custom(|_| refusal(Status::internal("the scaler has a bug; its log has the details"))))
        .layer(from_fn_with_state(pools, limit))
        .layer(from_fn_with_state(deadline, time_out));
    routes.into_axum_router().layer(layers).into()
}

/// A call that fails before its reply begins has its code among the headers.
async fn count(request: Request, next: Next) -> Response {
    const METHODS: [&str; 5] = ["GetMetricSpec", "GetMetrics", "IsActive", "StreamIsActive", "StreamMetricSpec"];
    const CODES: [&str; 17] = [
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ];
    let called = request.uri().path().strip_prefix("/externalscaler.ExternalScaler/");
    let Some(method) = METHODS.into_iter().find(|method| Some(*method) == called) else {
        return next.run(request).await;
    };
    let began = std::time::Instant::now();
    let response = next.run(request).await;
    let code =
        response.headers().get("grpc-status").map_or(tonic::Code::Ok, |code| tonic::Code::from_bytes(code.as_bytes()));
    COUNTERS.calls.get_or_create(&[("method", method), ("code", CODES[code as usize])]).inc();
    COUNTERS.call_seconds.get_or_create(&[("method", method)]).observe(began.elapsed().as_secs_f64());
    response
}

async fn limit(State(pools): State<Arc<Pools>>, request: Request, next: Next) -> Response {
    let gated = matches!(request.uri().path().rsplit('/').next(), Some("GetMetrics" | "IsActive"));
    match if gated { &pools.gated } else { &pools.other }.try_acquire() {
        Ok(_slot) => next.run(request).await,
        Err(_) => refusal(Status::resource_exhausted(format!("{MAX_CALLS} calls are under way, which is the limit"))),
    }
}

async fn time_out(State(deadline): State<Duration>, request: Request, next: Next) -> Response {
    let late = || Status::deadline_exceeded(format!("the call was not complete within {deadline:?}"));
    tokio::time::timeout(deadline, next.run(request)).await.unwrap_or_else(|_| refusal(late()))
}

fn refusal(status: Status) -> Response {
    status.into_http::<Body>()
}

#[cfg(test)]
mod tests {
    #![allow(clippy::disallowed_methods)]

    use axum::routing::any;
    use tonic::Code;
    use tower::ServiceExt;

    use super::*;

    fn routes() -> Routes {
        async fn bug() {
            panic!("a bug");
        }
        let router = axum::Router::new()
            .route("/s/Bug", any(bug))
            .route("/s/GetMetrics", any(std::future::pending::<()>))
            .route("/s/GetMetricSpec", any(async || refusal(Status::ok(""))));
        wrap(router.into(), Duration::from_secs(3))
    }

    async fn call(routes: Routes, method: &str) -> Code {
        let request = Request::post(format!("/s/{method}")).body(Body::empty()).unwrap();
        Status::from_header_map(routes.oneshot(request).await.unwrap().headers()).unwrap().code()
    }

    #[tokio::test]
    async fn a_panic_costs_one_call() {
        let routes = routes();
        assert_eq!(call(routes.clone(), "Bug").await, Code::Internal);
        assert_eq!(call(routes, "GetMetricSpec").await, Code::Ok);
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_calls_are_limited_and_timed_out_but_never_block_the_spec() {
        let routes = routes();
        let waiting: Vec<_> = (0..MAX_CALLS).map(|_| tokio::spawn(call(routes.clone(), "GetMetrics"))).collect();
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(call(routes.clone(), "GetMetrics").await, Code::ResourceExhausted);
        assert_eq!(call(routes, "GetMetricSpec").await, Code::Ok);
        for call in waiting {
            assert_eq!(call.await.unwrap(), Code::DeadlineExceeded);
        }
    }
}
