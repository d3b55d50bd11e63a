//! A scaler replica under measurement, with TLS and tokens for its agents.

use std::path::Path;

use anyhow::Result;
use tonic::transport::Channel;

use crate::{
    agents::Certificate,
    support::{
        Keda,
        process::{Process, free_address, gpu_scaler},
    },
};

pub struct Scaler {
    pub process: Process,
    pub channel: Channel,
    pub ingest: String,
    pub status_url: String,
    listen: String,
}

impl Scaler {
    /// Returns as soon as the spec is answered.
    pub async fn start(kubeconfig: &Path, certificate: &Certificate) -> Result<Self> {
        let (listen, ingest, http) = (free_address()?, free_address()?, free_address()?);
        let mut command = gpu_scaler(&["serve", "--agent-service-account=keda/agent"]);
        command.args(["--listen", &listen, "--agent-listen", &ingest, "--http-listen", &http]);
        let process = Process::start(command.args(certificate.flags()).env("KUBECONFIG", kubeconfig))?;
        let channel = process.connect(&listen).await?;
        Ok(Self { process, channel, ingest, status_url: format!("http://{http}/status"), listen })
    }

    /// A client that the scaler takes for KEDA.
    pub async fn connect_as_keda(&self) -> Result<Keda> {
        let endpoint = Channel::from_shared(format!("http://{}", self.listen))?.user_agent("grpc-go/1.75.0")?;
        Ok(Keda::new(endpoint.connect().await?))
    }
}
