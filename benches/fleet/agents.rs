//! Agents that speak the real protocol, each over a TLS connection of its own with a token of its own.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use tempfile::TempDir;
use tokio::{
    sync::mpsc::{UnboundedSender, unbounded_channel},
    time::{Instant, interval_at, sleep},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Streaming,
    transport::{ClientTlsConfig, Endpoint},
};

use crate::{
    model::{self, Fleet, GPUS},
    support::{
        api::token,
        pod::{self, Pod},
        wire::{report::Body, *},
    },
};

/// As a real agent's.
const PING_PERIOD: Duration = Duration::from_secs(9);
/// One node in this many has news in every reading, and so holds nothing back.
const RESTLESS_NODES: usize = 10;
/// NVML gives utilization and the others in this list in whole numbers. The rest have fractions, and take more memory.
const WHOLE_METRICS: [i32; 5] = [1, 4, 6, 7, 10];

pub struct Certificate(TempDir);

impl Certificate {
    pub fn new() -> Result<Self> {
        let (folder, made) = (TempDir::new()?, rcgen::generate_simple_self_signed(["gpu-scaler".into()])?);
        std::fs::write(folder.path().join("tls.crt"), made.cert.pem())?;
        std::fs::write(folder.path().join("tls.key"), made.signing_key.serialize_pem())?;
        Ok(Self(folder))
    }

    pub fn path(&self) -> std::path::PathBuf {
        self.0.path().join("tls.crt")
    }

    pub fn flags(&self) -> [String; 2] {
        [("cert", "crt"), ("key", "key")]
            .map(|(flag, file)| format!("--agent-tls-{flag}-file={}/tls.{file}", self.0.path().display()))
    }

    /// It pings as a real agent does, but is more patient, since here all agents share the machine.
    pub fn endpoint(&self, address: &str) -> Result<Endpoint> {
        let tls = ClientTlsConfig::new()
            .domain_name("gpu-scaler")
            .ca_certificate(tonic::transport::Certificate::from_pem(std::fs::read(self.path())?));
        Ok(Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?.http2_keep_alive_interval(PING_PERIOD))
    }
}

/// Every GPU has every metric, one pod and one process.
fn snapshot(fleet: &Fleet, node: usize) -> Snapshot {
    let device = |gpu: usize| {
        let pod = gpu * fleet.nodes + node;
        let (id, Pod { namespace, name, .. }) = (format!("GPU-{node:08x}-0000-0000-0000-{gpu:012x}"), fleet.pod(pod));
        let value = |metric| model::percent(pod) * 1000 + u32::from(!WHOLE_METRICS.contains(&metric));
        let reading = |metric| Reading { metric, result: Some(reading::Result::Value(value(metric))) };
        let claim = Claim { namespace, pod: name, container: "main".into(), doubtful: false, slot: id.clone() };
        let user = User {
            pod_uid: pod::uid(pod),
            container_id: pod::container_id(pod),
            readings: [1, 4, 5, 6, 7, 8].map(reading).into(),
        };
        Device {
            id,
            mig: false,
            readings: (1..=12).map(reading).collect(),
            claims: vec![claim],
            users: vec![user],
            users_known: true,
        }
    };
    Snapshot { devices: (0..GPUS).map(device).collect(), ..Snapshot::default() }
}

/// The same readings, as an agent sends them while the holders stay the same.
fn cells(snapshot: &Snapshot, metrics: &[i32]) -> Vec<u64> {
    let users = snapshot.devices.iter().flat_map(|device| &device.users).map(|user| &user.readings);
    let rows: Vec<_> = snapshot.devices.iter().map(|device| &device.readings).chain(users).collect();
    let cell = |row: &[Reading], metric| match row
        .iter()
        .find(|reading| reading.metric == metric)
        .and_then(|reading| reading.result)
    {
        Some(reading::Result::Value(value)) => u64::from(value) + 8,
        _ => Missing::Unsupported as u64,
    };
    let sent = (1..=12).filter(|metric| metrics.is_empty() || metrics.contains(metric));
    sent.flat_map(|metric| rows.iter().map(move |row| cell(row, metric))).collect()
}

/// When a snapshot was taken, and the metrics to send of it. None stands for all.
type Taken = (Instant, Vec<i32>);

fn send(sender: &UnboundedSender<Taken>, times: &[Instant], terms: &Welcome) -> Result<()> {
    for (number, at) in times.iter().enumerate() {
        let is_partial = terms.keeps_only_wanted && number + 1 < times.len();
        sender.send((*at, if is_partial { terms.wanted.clone() } else { Vec::new() }))?;
    }
    Ok(())
}

/// Returns the way to send the snapshot as taken at some time, and the scaler's wishes.
async fn open(
    endpoint: &Endpoint,
    name: &str,
    snapshot: Snapshot,
) -> Result<(UnboundedSender<Taken>, Streaming<Welcome>)> {
    let mut client = ingest_client::IngestClient::new(endpoint.connect().await?);
    let (began, (taken, times)) = (Instant::now(), unbounded_channel::<Taken>());
    let stamp = move |body| Report { stopwatch_ms: began.elapsed().as_millis() as u64, body: Some(body) };
    let mut whole = Some(snapshot.clone());
    let snapshots = UnboundedReceiverStream::new(times).map(move |(at, metrics)| {
        let age_ms = at.elapsed().as_millis() as u32;
        match whole.take() {
            Some(whole) => Body::Snapshot(Snapshot { age_ms, ..whole }),
            None => Body::Numbers(Numbers { age_ms, cells: cells(&snapshot, &metrics), metrics }),
        }
    });
    let hello = Body::Hello(Hello { reporter: name.into(), ..Hello::default() });
    let mut request = tonic::Request::new(stream::iter([hello]).chain(snapshots).map(stamp));
    request.metadata_mut().insert("authorization", format!("Bearer {}", token(name)).parse()?);
    Ok((taken, client.stream(request).await?.into_inner()))
}

/// Like a real agent, it tries until it is let in. It returns only if the scaler drops it after that.
pub async fn run(endpoint: Endpoint, fleet: Arc<Fleet>, node: usize) -> Result<()> {
    let (name, second) = (model::node_name(node), Duration::from_secs(1));
    let (taken, mut welcomes) = loop {
        match open(&endpoint, &name, snapshot(&fleet, node)).await {
            Ok(opened) => break opened,
            Err(_) => sleep(second).await,
        }
    };

    // It has been running for a long time, at a beat of its own.
    let mut last = Instant::now() - second.mul_f64((node * 7919 % 1000) as f64 / 1000.0);
    let (mut ticks, mut served) = (interval_at(last + second, second), Welcome::default());
    let (mut held, is_restless) = (Vec::new(), node.is_multiple_of(RESTLESS_NODES));
    // Real agents do not all start to hold in the same second.
    let mut last_sent = last - second * (node % 9) as u32;
    loop {
        tokio::select! {
            at = ticks.tick() => {
                last = at;
                held.push(at);
                if is_restless || at - last_sent >= Duration::from_millis(served.hold_ms.into()) {
                    last_sent = at;
                    send(&taken, &std::mem::take(&mut held), &served)?;
                }
            }
            welcome = welcomes.message() => {
                let Some(welcome) = welcome.with_context(|| name.clone())? else { bail!("the scaler ended the stream of {name}") };
                if welcome.history_ms > served.history_ms || welcome.wanted.iter().any(|metric| !served.wanted.contains(metric)) {
                    held.clear();
                    let history: Vec<_> = (0..welcome.history_ms / 1000).rev().map(|age| last - second * age).collect();
                    send(&taken, &history, &welcome)?;
                }
                served = welcome;
            }
        }
    }
}
