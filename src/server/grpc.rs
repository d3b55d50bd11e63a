//! The two gRPC servers, with their limits.

use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{service::Routes, transport::Server};
use tonic_health::{ServingStatus, server::health_reporter};
use tracing::warn;

use super::{ingest::Ingest, keda::KedaService, layers};
use crate::{
    collect::agents::store::MAX_SENDERS,
    net::{
        connections::LimitedListener,
        listener::{ServerTls, incoming},
    },
    runtime::supervisor,
    wire::{
        MAX_MESSAGE_BYTES, agent::ingest_server::IngestServer, keda, keda::external_scaler_server::ExternalScalerServer,
    },
};

const PING: Duration = Duration::from_secs(10);

pub struct Port {
    pub listener: TcpListener,
    pub tls: Option<ServerTls>,
}

struct Limits {
    connections: usize,
    streams_per_connection: u32,
    deadline: Duration,
    /// How many bytes a stream may have under way.
    window: Option<u32>,
}

/// Health says SERVING from the first moment: a scaler that is hidden while it is cold loses the metric.
pub async fn serve_keda(
    port: Port,
    scaler: KedaService,
    draining: CancellationToken,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let (reporter, health) = health_reporter();
    reporter.set_serving::<ExternalScalerServer<KedaService>>().await;
    supervisor::spawn_essential("reports gRPC health", async move {
        draining.cancelled().await;
        reporter.set_not_serving::<ExternalScalerServer<KedaService>>().await;
        reporter.set_service_status("", ServingStatus::NotServing).await;
    });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(keda::DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(ExternalScalerServer::new(scaler).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(health.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_MESSAGE_BYTES));
    // KEDA has one connection for everything, so all of its streams and calls must fit into one.
    let limits =
        Limits { connections: 512, streams_per_connection: 16_384, deadline: Duration::from_secs(3), window: None };
    serve(port, routes, limits, stop).await
}

pub async fn serve_ingest(port: Port, ingest: Ingest, stop: CancellationToken) -> anyhow::Result<()> {
    let routes = Routes::new(IngestServer::new(ingest).max_decoding_message_size(MAX_MESSAGE_BYTES));
    let limits = Limits {
        // Each node has two agents during a roll-out.
        connections: descriptors_for_agents()?.min(2 * MAX_SENDERS),
        streams_per_connection: 4,
        deadline: Duration::from_secs(10),
        // Buffers never shrink, so the history that opens a stream would set its memory for good.
        window: Some(4096),
    };
    serve(port, routes, limits, stop).await
}

/// Agents must not use up the file descriptors that KEDA's port, the HTTP port and the scaler's own requests need.
fn descriptors_for_agents() -> std::io::Result<usize> {
    const KEPT_BACK: u64 = 1024;
    // The usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        warn!("cannot raise the limit on open files: {error}");
    }
    let (limit, _) = rlimit::Resource::NOFILE.get()?;
    Ok(limit.saturating_sub(KEPT_BACK).max(limit / 4).try_into().unwrap_or(usize::MAX))
}

async fn serve(port: Port, routes: Routes, limits: Limits, stop: CancellationToken) -> anyhow::Result<()> {
    let connections = incoming(LimitedListener::new(port.listener, limits.connections), port.tls);
    Server::builder()
        .max_concurrent_streams(limits.streams_per_connection)
        .initial_stream_window_size(limits.window)
        .http2_keepalive_interval(Some(PING))
        .http2_keepalive_timeout(Some(PING))
        .add_routes(layers::wrap(routes, limits.deadline))
        .serve_with_incoming_shutdown(connections, stop.cancelled_owned())
        .await?;
    Ok(())
}
