//! KEDA's external scaler service.

use std::sync::Arc;

use futures::stream::BoxStream;
use tonic::{Request, Response, Status};
use tracing::debug;

use super::streams::Streams;
use crate::{
    kube::healer::Healer,
    model::{
        error::ScalerError,
        scaled_object::ObjectName,
        trigger::{INVALID_METRIC_NAME, InvalidTrigger, Trigger, TriggerRequest},
    },
    net::connections::Standing,
    policy::Decision,
    scaler::{Scaler, Subscription},
    wire::keda::{external_scaler_server::ExternalScaler, *},
};

pub struct KedaService {
    scaler: Arc<Scaler>,
    streams: Streams,
    healer: Option<Arc<Healer>>,
}

impl KedaService {
    /// Streams end with OK when `stop` is cancelled.
    pub fn new(scaler: Arc<Scaler>, healer: Option<Arc<Healer>>, stop: tokio_util::sync::CancellationToken) -> Self {
        Self { scaler, streams: Streams::new(stop), healer }
    }

    /// Any call from KEDA shows the healer that KEDA can reach us.
    fn note_call(&self, from_keda: bool, object: &ScaledObjectRef) {
        if !from_keda {
            return;
        }
        let name = ObjectName::new(&object.namespace, &object.name);
        debug!(object = %name, "KEDA called");
        if let Some(healer) = &self.healer {
            healer.keda_called(name, &object.scaler_metadata, self.scaler.parse(&object.scaler_metadata).is_ok());
        }
    }

    fn spec_for(&self, request: &Request<ScaledObjectRef>) -> GetMetricSpecResponse {
        self.note_call(recognize_keda(request), request.get_ref());
        spec(self.scaler.parse(&request.get_ref().scaler_metadata))
    }

    fn subscribe(&self, object: ScaledObjectRef) -> Result<Arc<Subscription>, ScalerError> {
        self.scaler.subscribe(trigger_request(object))
    }

    async fn decide(&self, subscription: &Subscription) -> Result<Decision, ScalerError> {
        let outcome = self.scaler.answer(subscription).await;
        match &outcome {
            Ok(decision) => debug!(object = %subscription.request.object, "{decision}"),
            Err(reason) => debug!(object = %subscription.request.object, "no answer: {reason}"),
        }
        outcome
    }
}

fn trigger_request(ScaledObjectRef { namespace, name, scaler_metadata }: ScaledObjectRef) -> TriggerRequest {
    TriggerRequest { object: ObjectName::new(namespace, name), metadata: scaler_metadata.into() }
}

/// KEDA sends Go's plain user agent. grpcurl and other tools put their own name first.
/// A connection of KEDA's is the last to be closed when the port is full.
fn recognize_keda<T>(request: &Request<T>) -> bool {
    let is_keda = request.metadata().get("user-agent").is_some_and(|agent| agent.as_bytes().starts_with(b"grpc-go/"));
    if is_keda {
        Standing::trust(request.extensions());
    }
    is_keda
}

/// It cannot fail. After a failure KEDA builds the HPA without the metric, and Kubernetes puts CPU in its place.
fn spec(trigger: Result<Trigger, InvalidTrigger>) -> GetMetricSpecResponse {
    let spec = match trigger {
        Ok(trigger) => MetricSpec {
            target_size: whole(trigger.whole_target()),
            target_size_float: trigger.target.to_f64(),
            metric_name: trigger.name,
        },
        Err(_) => MetricSpec { metric_name: INVALID_METRIC_NAME.into(), target_size: 1, target_size_float: 1.0 },
    };
    GetMetricSpecResponse { metric_specs: vec![spec] }
}

fn whole(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl ExternalScaler for KedaService {
    type StreamIsActiveStream = BoxStream<'static, Result<IsActiveResponse, Status>>;
    type StreamMetricSpecStream = BoxStream<'static, Result<GetMetricSpecResponse, Status>>;

    async fn get_metric_spec(&self, request: Request<ScaledObjectRef>) -> Reply<GetMetricSpecResponse> {
        Ok(Response::new(self.spec_for(&request)))
    }

    async fn stream_metric_spec(&self, request: Request<ScaledObjectRef>) -> Reply<Self::StreamMetricSpecStream> {
        Ok(Response::new(self.streams.spec(self.spec_for(&request))))
    }

    async fn get_metrics(&self, request: Request<GetMetricsRequest>) -> Reply<GetMetricsResponse> {
        let from_keda = recognize_keda(&request);
        let object = request.into_inner().scaled_object_ref.ok_or(ScalerError::NoObject)?;
        self.note_call(from_keda, &object);
        let request = trigger_request(object);
        let subscription = self.scaler.subscribe(request.clone()).map_err(|error| {
            let status = Status::from(&error);
            if from_keda {
                self.scaler.note_refusal(request, error.into());
            }
            status
        })?;
        let outcome = self.decide(&subscription).await;
        if from_keda {
            self.scaler.note_response(&subscription, &outcome);
        }
        let value = outcome?.value.map(|value| MetricValue {
            metric_name: subscription.trigger.name.clone(),
            metric_value: whole(value.whole),
            metric_value_float: value.exact.to_f64(),
        });
        Ok(Response::new(GetMetricsResponse { metric_values: value.into_iter().collect() }))
    }

    async fn is_active(&self, request: Request<ScaledObjectRef>) -> Reply<IsActiveResponse> {
        self.note_call(recognize_keda(&request), request.get_ref());
        let subscription = self.subscribe(request.into_inner())?;
        Ok(Response::new(IsActiveResponse { result: self.decide(&subscription).await?.activity.is_active() }))
    }

    async fn stream_is_active(&self, request: Request<ScaledObjectRef>) -> Reply<Self::StreamIsActiveStream> {
        let from_keda = recognize_keda(&request);
        self.note_call(from_keda, request.get_ref());
        let subscription = self.subscribe(request.into_inner())?;
        Ok(Response::new(self.streams.activity(self.scaler.clone(), subscription, from_keda)?))
    }
}
