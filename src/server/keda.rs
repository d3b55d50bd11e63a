//! KEDA's external scaler service.

use std::sync::Arc;

use futures::stream::BoxStream;
use tonic::{Request, Response, Status};
use tracing::debug;

use super::streams::Streams;
use crate::{
    core::{
        policy::Decision,
        scaled_object::ObjectName,
        trigger::{InvalidTrigger, Trigger},
    },
    healer::Healer,
    scaler::{Scaler, ScalerError},
    wire::keda::{external_scaler_server::ExternalScaler, *},
    workloads::kubernetes::index::TriggerRequest,
};

pub struct KedaService {
    scaler: Scaler,
    streams: Streams,
    healer: Option<Arc<Healer>>,
}

impl KedaService {
    /// Streams end with OK when `stop` is cancelled.
    pub fn new(scaler: Scaler, healer: Option<Arc<Healer>>, stop: tokio_util::sync::CancellationToken) -> Self {
        Self { scaler, streams: Streams::new(stop), healer }
    }

    /// KEDA sends Go's plain user agent. grpcurl and other tools put their own name first.
    fn note_caller<T>(&self, request: &Request<T>, object: &ScaledObjectRef) -> bool {
        let from_keda =
            request.metadata().get("user-agent").is_some_and(|agent| agent.as_bytes().starts_with(b"grpc-go/"));
        if from_keda {
            let name = ObjectName::new(&object.namespace, &object.name);
            debug!(object = %name, "KEDA called");
            if let Some(healer) = &self.healer {
                healer.keda_called(name, &object.scaler_metadata);
            }
        }
        from_keda
    }

    fn request(&self, object: ScaledObjectRef) -> Result<TriggerRequest, ScalerError> {
        self.scaler.request(ObjectName::new(object.namespace, object.name), object.scaler_metadata)
    }

    async fn decide(
        &self,
        object: ScaledObjectRef,
    ) -> Result<(Arc<TriggerRequest>, Result<Decision, ScalerError>), ScalerError> {
        let (request, outcome) =
            self.scaler.ask(ObjectName::new(object.namespace, object.name), object.scaler_metadata).await?;
        match &outcome {
            Ok(decision) => debug!(object = %request.object, "{decision}"),
            Err(reason) => debug!(object = %request.object, "no answer: {reason}"),
        }
        Ok((request, outcome))
    }
}

/// It cannot fail. After a failure KEDA builds the HPA without the metric, and Kubernetes puts CPU in its place.
fn spec(trigger: Result<Trigger, InvalidTrigger>) -> GetMetricSpecResponse {
    let spec = match trigger {
        Ok(trigger) => MetricSpec {
            target_size: whole(trigger.whole_target()),
            target_size_float: trigger.target.to_f64(),
            metric_name: trigger.name,
        },
        Err(_) => MetricSpec { metric_name: "invalid-trigger".into(), target_size: 1, target_size_float: 1.0 },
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
        self.note_caller(&request, request.get_ref());
        Ok(Response::new(spec(self.scaler.parse(&request.get_ref().scaler_metadata))))
    }

    async fn stream_metric_spec(&self, request: Request<ScaledObjectRef>) -> Reply<Self::StreamMetricSpecStream> {
        self.note_caller(&request, request.get_ref());
        Ok(Response::new(self.streams.spec(spec(self.scaler.parse(&request.get_ref().scaler_metadata)))))
    }

    async fn get_metrics(&self, request: Request<GetMetricsRequest>) -> Reply<GetMetricsResponse> {
        let from_keda = request.get_ref().scaled_object_ref.iter().any(|object| self.note_caller(&request, object));
        let (request, outcome) =
            self.decide(request.into_inner().scaled_object_ref.ok_or(ScalerError::NoObject)?).await?;
        if from_keda {
            self.scaler.note_told(&request, &outcome);
        }
        let value = outcome?.value.map(|value| MetricValue {
            metric_name: request.trigger.name.clone(),
            metric_value: whole(value.whole),
            metric_value_float: value.exact.to_f64(),
        });
        Ok(Response::new(GetMetricsResponse { metric_values: value.into_iter().collect() }))
    }

    async fn is_active(&self, request: Request<ScaledObjectRef>) -> Reply<IsActiveResponse> {
        self.note_caller(&request, request.get_ref());
        let decision = self.decide(request.into_inner()).await?.1?;
        Ok(Response::new(IsActiveResponse { result: decision.activity.is_active() }))
    }

    async fn stream_is_active(&self, request: Request<ScaledObjectRef>) -> Reply<Self::StreamIsActiveStream> {
        self.note_caller(&request, request.get_ref());
        Ok(Response::new(self.streams.activity(self.scaler.clone(), self.request(request.into_inner())?)?))
    }
}
