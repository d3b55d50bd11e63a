//! What the process serves: KEDA's service, the port for readings, and health over HTTP.

mod activity;
pub mod auth;
mod background;
mod caller;
mod error_codes;
pub mod grpc;
pub mod health;
pub mod http;
pub mod ingest;
pub mod keda;
mod layers;
mod metrics;
mod streams;
mod workload_metrics;
