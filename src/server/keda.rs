//! KEDA's external scaler service.

use std::sync::Arc;

use futures::stream::BoxStream;
use tokio::time::Instant;
use tonic::{Request, Response, Status};
use tracing::debug;

use super::{caller::Caller, streams::Streams};
use crate::{
    kube::healer::Healer,
    model::{
        error::ScalerError,
        scaled_object::ObjectName,
        trigger::{INVALID_METRIC_NAME, InvalidTrigger, Trigger, TriggerRequest},
    },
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
        Self { streams: Streams::new(scaler.clone(), stop), scaler, healer }
    }

    /// Any call from KEDA shows the healer that KEDA can reach us.
    fn note_call(&self, caller: Caller, object: &ScaledObjectRef) {
        if !caller.is_keda {
            return;
        }
        let name = ObjectName::new(&object.namespace, &object.name);
        debug!(object = %name, "KEDA called");
        if let Some(healer) = &self.healer {
            healer.keda_called(name, &object.scaler_metadata, self.scaler.parse(&object.scaler_metadata).is_ok());
        }
    }

    fn spec_for(&self, request: &Request<ScaledObjectRef>) -> GetMetricSpecResponse {
        self.note_call(Caller::of(request), request.get_ref());
        spec(self.scaler.parse(&request.get_ref().scaler_metadata))
    }

    /// It comes before any look at the metadata, whose errors tell what a namespace may use.
    async fn admit(
        &self,
        caller: Caller,
        object: ScaledObjectRef,
        called: Instant,
    ) -> Result<TriggerRequest, ScalerError> {
        self.note_call(caller, &object);
        let request = trigger_request(object);
        if !caller.is_local {
            self.scaler.until_declared(&request, called).await?;
        }
        Ok(request)
    }

    async fn decide(&self, subscription: &Subscription, called: Instant) -> Result<Decision, ScalerError> {
        let outcome = self.scaler.answer(subscription, called).await;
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
        let spec = self.spec_for(&request);
        Ok(Response::new(self.streams.spec(spec, trigger_request(request.into_inner()))))
    }

    async fn get_metrics(&self, request: Request<GetMetricsRequest>) -> Reply<GetMetricsResponse> {
        let (caller, called) = (Caller::of(&request), Instant::now());
        let object = request.into_inner().scaled_object_ref.ok_or(ScalerError::NoObject)?;
        let request = self.admit(caller, object, called).await?;
        let subscription = self.scaler.subscribe(request.clone()).map_err(|error| {
            let status = Status::from(&error);
            if caller.is_keda {
                self.scaler.note_refusal(request, error.into());
            }
            status
        })?;
        let outcome = self.decide(&subscription, called).await;
        if caller.is_keda {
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
        let (caller, called) = (Caller::of(&request), Instant::now());
        let subscription = self.scaler.subscribe(self.admit(caller, request.into_inner(), called).await?)?;
        Ok(Response::new(IsActiveResponse { result: self.decide(&subscription, called).await?.activity.is_active() }))
    }

    async fn stream_is_active(&self, request: Request<ScaledObjectRef>) -> Reply<Self::StreamIsActiveStream> {
        let caller = Caller::of(&request);
        self.note_call(caller, request.get_ref());
        Ok(Response::new(self.streams.activity(trigger_request(request.into_inner()), caller).await?))
    }
}
