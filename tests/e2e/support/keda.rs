//! A client that asks as KEDA does.

use tonic::{Code, Status, Streaming, transport::Channel};

use super::{
    ensure, eventually,
    wire::{external_scaler_client::ExternalScalerClient, *},
};

/// It asks about `ml/chat` with the shortest window, unless told otherwise.
#[derive(Clone)]
pub struct Keda {
    pub channel: Channel,
    pub object: ScaledObjectRef,
}

impl Keda {
    pub fn to(address: &str) -> Self {
        Self::over(Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy())
    }

    /// With KEDA's user agent, by which the scaler knows what to push.
    pub fn introducing_itself(address: &str) -> Self {
        let endpoint = Channel::from_shared(format!("http://{address}")).unwrap();
        Self::over(endpoint.user_agent("grpc-go/1.75.0").unwrap().connect_lazy())
    }

    /// From an address that the scaler does not take for its own pod's.
    pub fn from_afar(address: &str) -> Self {
        let endpoint = Channel::from_shared(format!("http://{address}")).unwrap();
        Self::over(endpoint.local_address(Some([127, 0, 0, 6].into())).connect_lazy())
    }

    pub fn over(channel: Channel) -> Self {
        Self { channel, object: ScaledObjectRef::default() }.about("ml", "chat").with(&[("window", "1s")])
    }

    pub fn about(&self, namespace: &str, name: &str) -> Self {
        let object = ScaledObjectRef { namespace: namespace.into(), name: name.into(), ..self.object.clone() };
        Self { object, channel: self.channel.clone() }
    }

    pub fn with(&self, entries: &[(&str, &str)]) -> Self {
        let mut keda = self.clone();
        keda.object.scaler_metadata.extend(entries.iter().map(|(key, value)| (key.to_string(), value.to_string())));
        keda
    }

    /// With no other metadata.
    pub fn only(&self, entries: &[(&str, &str)]) -> Self {
        let mut keda = self.clone();
        keda.object.scaler_metadata.clear();
        keda.with(entries)
    }

    pub fn metric(&self, name: &str) -> Self {
        self.with(&[("metric", name), ("targetValue", "1000000")])
    }

    pub fn client(&self) -> ExternalScalerClient<Channel> {
        ExternalScalerClient::new(self.channel.clone())
    }

    pub async fn spec(&self) -> Result<MetricSpec, Status> {
        let mut specs = self.client().get_metric_spec(self.object.clone()).await?.into_inner().metric_specs;
        assert_eq!(specs.len(), 1);
        Ok(specs.remove(0))
    }

    pub async fn values(&self) -> Result<Vec<MetricValue>, Status> {
        let request = GetMetricsRequest { scaled_object_ref: Some(self.object.clone()), metric_name: String::new() };
        Ok(self.client().get_metrics(request).await?.into_inner().metric_values)
    }

    /// `None` is the empty list.
    pub async fn value(&self) -> Result<Option<f64>, Status> {
        Ok(self.values().await?.first().map(|value| value.metric_value_float))
    }

    pub async fn active(&self) -> Result<bool, Status> {
        Ok(self.client().is_active(self.object.clone()).await?.into_inner().result)
    }

    pub async fn activity(&self) -> Streaming<IsActiveResponse> {
        self.client().stream_is_active(self.object.clone()).await.unwrap().into_inner()
    }

    /// Waits for a value that passes the test, and returns it.
    pub async fn value_where(&self, test: impl Fn(Option<f64>) -> bool) -> Option<f64> {
        eventually(async || ensure(self.value().await, |value| value.as_ref().is_ok_and(|value| test(*value))))
            .await
            .unwrap()
    }

    pub async fn becomes(&self, expected: impl Into<Option<f64>>) {
        let expected = expected.into();
        let arrived = |value: &Result<_, _>| value.as_ref().is_ok_and(|value| *value == expected);
        let _ =
            eventually(async || ensure(self.value().await, arrived).map_err(|last| (last, "wanted", expected))).await;
    }

    /// For rates, which depend on when each sample was taken.
    pub async fn becomes_about(&self, expected: f64) {
        self.value_where(|value| value.is_some_and(|value| (value - expected).abs() < expected / 20.0)).await;
    }

    pub async fn becomes_active(&self, expected: bool) {
        eventually(async || ensure(self.active().await, |active| active.as_ref().ok() == Some(&expected)))
            .await
            .unwrap();
    }

    /// Waits until the value and the activity are both refused.
    pub async fn fails(&self, code: Code, text: &str) {
        let fits = |(value, active): &(Result<_, Status>, Result<_, Status>)| {
            value.as_ref().is_err_and(|status| status.code() == code && status.message().contains(text))
                && active.as_ref().is_err_and(|status| status.code() == code)
        };
        let _ = eventually(async || ensure(tokio::join!(self.value(), self.active()), fits)).await;
    }
}
