//! Asks the kubelet which container was given which GPU.

use std::{path::PathBuf, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tonic::transport::{Channel, Endpoint};

use super::{attribution::Allocation, device_id::DeviceId};
use crate::{
    model::{gpu::snapshot::Claim, text::with_causes},
    runtime::{error_log::ErrorLog, supervisor},
    wire::kubelet::{pod_resources_lister_client::PodResourcesListerClient, *},
};

const PERIOD: Duration = Duration::from_secs(2);
/// No pod starts while the kubelet is down, so its last answer outlasts a restart. But it may be only the socket
/// that we have lost, and a new pod may take an old one's name.
const ANSWER_LIFE: Duration = Duration::from_secs(60);
/// Answers of over 5 MB occur on large nodes.
const MAX_ANSWER_BYTES: usize = 32 << 20;

/// Returns after the first attempt, so that the first snapshot already has its claims.
pub async fn follow(socket: PathBuf) -> watch::Receiver<Vec<Allocation>> {
    let (sender, mut allocations) = watch::channel(Vec::new());
    supervisor::spawn_essential("asks the kubelet", async move {
        let mut error_log = ErrorLog::about(format!("asking the kubelet at {}", socket.display()));
        let (mut channel, mut answered) = (None, Instant::now());
        while !sender.is_closed() {
            let answer =
                timeout(PERIOD, list(&socket, &mut channel)).await.unwrap_or_else(|_| Err("it does not answer".into()));
            error_log.note(answer.as_ref().err().map(String::as_str));
            sender.send_modify(|known| match answer {
                Ok(pods) => (*known, answered) = (pods.iter().flat_map(allocations_of).collect(), Instant::now()),
                Err(_) if answered.elapsed() > ANSWER_LIFE => known.clear(),
                Err(_) => {}
            });
            sleep(PERIOD).await;
        }
    });
    let _ = allocations.changed().await;
    allocations
}

/// The connection is kept only after a success, since a restarted kubelet has a new socket.
async fn list(socket: &std::path::Path, kept: &mut Option<Channel>) -> Result<Vec<PodResources>, String> {
    let channel = match kept.take() {
        Some(channel) => channel,
        None => {
            let endpoint =
                Endpoint::from_shared(format!("unix://{}", socket.display())).map_err(|error| with_causes(&error))?;
            endpoint.connect().await.map_err(|error| with_causes(&error))?
        }
    };
    let mut client = PodResourcesListerClient::new(channel.clone()).max_decoding_message_size(MAX_ANSWER_BYTES);
    let answer = client.list(ListPodResourcesRequest {}).await.map_err(|status| status.message().to_owned())?;
    *kept = Some(channel);
    Ok(answer.into_inner().pod_resources)
}

fn allocations_of(pod: &PodResources) -> Vec<Allocation> {
    let mut allocations = Vec::new();
    for container in &pod.containers {
        let mut add = |device: Option<DeviceId>, label: &str, slot: &str| {
            let (namespace, pod, container) = (pod.namespace.clone(), pod.name.clone(), container.name.clone());
            let claim = Claim { namespace, pod, container, doubtful: false, slot: slot.into() };
            allocations.extend(device.map(|device| Allocation { claim, device, label: label.into() }));
        };
        for id in container.devices.iter().flat_map(|devices| &devices.device_ids) {
            add(DeviceId::from_plugin(id), id, id);
        }
        for claimed in container.dynamic_resources.iter().flat_map(|claim| &claim.claim_resources) {
            match claimed.driver_name.as_str() {
                "gpu.nvidia.com" => add(DeviceId::from_dra(&claimed.device_name), &claimed.device_name, ""),
                "" => claimed.cdi_devices.iter().for_each(|cdi| add(DeviceId::from_cdi(&cdi.name), &cdi.name, "")),
                _ => {}
            }
        }
    }
    allocations
}
