//! What the benchmarks that run the real binary share. Everything stays on loopback.
#![allow(dead_code)]

pub mod api;
pub mod page;
pub mod pod;
pub mod process;

use std::net::SocketAddr;

use anyhow::Result;
use tokio::net::TcpListener;
use tonic::{Status, transport::Channel};

pub mod wire {
    use tonic_prost::ProstCodec as Codec;

    tonic::include_proto!("externalscaler");
    tonic::include_proto!("gpuscaler.agent.v1");
}

pub type Keda = wire::external_scaler_client::ExternalScalerClient<Channel>;

pub async fn serve(address: &str, router: axum::Router) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    let listener = axum::serve::ListenerExt::tap_io(listener, |socket| drop(socket.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
}

pub async fn value(keda: &Keda, object: &wire::ScaledObjectRef) -> Result<Option<f64>, Status> {
    let request = wire::GetMetricsRequest { scaled_object_ref: Some(object.clone()), metric_name: String::new() };
    Ok(keda
        .clone()
        .get_metrics(request)
        .await?
        .into_inner()
        .metric_values
        .first()
        .map(|value| value.metric_value_float))
}

pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share).ceil() as usize).clamp(1, values.len()) - 1]
}
