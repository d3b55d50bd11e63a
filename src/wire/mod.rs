//! The generated gRPC types, and their translation to and from those of `model`.

mod codec;
pub mod delta;
mod page;
pub mod snapshot;
pub mod stopwatch;

pub mod keda {
    use super::codec::Lean as Codec;

    tonic::include_proto!("externalscaler");

    pub const DESCRIPTOR: &[u8] = tonic::include_file_descriptor_set!("externalscaler");
}

pub mod agent {
    use super::codec::Lean as Codec;

    tonic::include_proto!("gpuscaler.agent.v1");
}

pub mod kubelet {
    tonic::include_proto!("v1");
}

/// The limit on one message, on the ports for KEDA and for agents alike.
pub const MAX_MESSAGE_BYTES: usize = 256 * 1024;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
