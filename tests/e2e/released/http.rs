//! Each command's HTTP routes, and its series on `/metrics`.

use std::collections::BTreeMap;

use super::surface::Surface;
use crate::support::{
    eventually,
    node::Node,
    process::{Process, gpu_scaler},
};

/// Every command that has an HTTP port, by its name.
async fn start_servers(node: &Node) -> BTreeMap<&'static str, Process> {
    let serve = Process::start(&mut gpu_scaler(&["serve"]));
    let agent = Process::start(&mut node.agent(&serve.address("--agent-listen").await));
    let sidecar = Process::start(&mut node.gpus.command(&["sidecar"]));
    let demo = Process::start(&mut gpu_scaler(&["demo", "--log-level=info"]));
    [("serve", serve), ("agent", agent), ("sidecar", sidecar), ("demo", demo)].into()
}

/// Alerts and dashboards select on the labels' values, so those count too. A histogram's bounds do not.
fn add_series(surface: &mut Surface, command: &str, page: &str) {
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        let (series, _value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
        let labels = labels.split_terminator(',').map(|label| if label.starts_with("le=") { "le" } else { label });
        surface.add(format!("{command} {name}"), labels.map(String::from));
    }
}

#[tokio::test]
async fn every_command_keeps_its_routes() {
    let node = Node::new("a", "gpu GPU-a");
    let servers = start_servers(&node).await;
    for (command, paths) in Surface::released("routes.txt").0 {
        for path in paths {
            let (status, _) = servers[command.as_str()].page(&path).await;
            // A readiness check may not pass yet.
            assert!(matches!(status, 200 | 503), "{command} answers {path} with {status}");
        }
    }
}

#[tokio::test]
async fn every_command_keeps_its_series_and_their_labels() {
    let node = Node::new("a", "gpu GPU-a");
    let servers = start_servers(&node).await;

    // The series about calls appear with the first call of each kind.
    let keda = servers["sidecar"].keda().await;
    keda.spec().await.unwrap();
    eventually(async || keda.value().await).await;
    eventually(async || keda.active().await).await;
    keda.with(&[("metric", "unknown")]).value().await.unwrap_err();
    servers["serve"].keda().await.value().await.unwrap_err();

    eventually(async || {
        let mut today = Surface::default();
        for command in ["serve", "agent", "sidecar"] {
            add_series(&mut today, command, &servers[command].page("/metrics").await.1);
        }
        today.keeps("metrics.txt")
    })
    .await;
}
