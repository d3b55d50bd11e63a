//! Kubernetes objects for tests, in one namespace.

use std::process::Command;

use serde_json::{Value, json};

use super::{
    api_server::{Admin, ApiServer},
    keda::Keda,
    process::{Process, gpu_scaler},
};
use crate::manifests::{documents, in_project};

pub fn crd(group: &str, kind: &str, subresources: Value) -> Value {
    let plural = kind.to_lowercase() + "s";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema, "subresources": subresources}],
        },
    })
}

pub fn keda_crd() -> Value {
    crd("keda.sh", "ScaledObject", json!({"status": {}}))
}

pub fn helm(action: &str, args: &[&str]) -> Result<String, String> {
    let mut helm = Command::new("helm");
    helm.arg(action).args((action == "template").then_some("gpu-scaler")).arg(in_project("deploy/helm/gpu-scaler"));
    let output = helm.arg("--kube-version=1.34.0").args(args).output().expect("helm is not on PATH");
    let text = String::from_utf8(output.stdout).unwrap();
    if output.status.success() { Ok(text) } else { Err(text + &String::from_utf8(output.stderr).unwrap()) }
}

/// The trigger that `Keda` asks about by default.
pub fn our_trigger() -> Value {
    json!({"type": "external-push", "metadata": {"window": "1s"}})
}

/// A new namespace with the chart installed, so that the scaler has exactly the chart's permissions.
#[derive(Clone)]
pub struct Space {
    pub admin: Admin,
    pub name: String,
    pub chart: Vec<Value>,
    pub token: String,
    kubeconfig: std::path::PathBuf,
}

impl Space {
    pub async fn new(server: &ApiServer) -> Self {
        let space = Self::without_keda(server, &[]).await;
        space.admin.apply(&keda_crd()).await;
        space
    }

    /// `{}` in a value stands for the namespace.
    pub async fn without_keda(server: &ApiServer, values: &[&str]) -> Self {
        let (admin, name) = (server.admin().await, format!("test-{}", fastrand::u32(..)));
        admin.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
        let values: Vec<String> = values.iter().map(|value| format!("--set={}", value.replace("{}", &name))).collect();
        let args: Vec<&str> = values.iter().map(String::as_str).chain(["--namespace", &name]).collect();
        let chart = documents(&helm("template", &args).unwrap());
        for object in &chart {
            admin.apply(object).await;
        }
        let token = admin.token(&name, "gpu-scaler", json!({})).await;
        Self { kubeconfig: server.kubeconfig(&server.address, &token), admin, name, chart, token }
    }

    pub fn serve(&self, args: &[&str]) -> Command {
        let mut command = gpu_scaler(&["serve"]);
        command.args(args).env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// Those of the chart's flags that start in one of these ways.
    pub fn scaler_flags(&self, starts: &[&str]) -> Vec<&str> {
        let args = crate::chart::pod_spec(&self.chart, "Deployment")["containers"][0]["args"].as_array().unwrap();
        args.iter().filter_map(Value::as_str).filter(|arg| starts.iter().any(|start| arg.starts_with(start))).collect()
    }

    pub async fn keda(&self, scaler: &Process, name: &str) -> Keda {
        scaler.keda().await.about(&self.name, name)
    }

    pub fn object(&self, version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
        (rest["apiVersion"], rest["kind"]) = (version.into(), kind.into());
        (rest["metadata"]["name"], rest["metadata"]["namespace"]) = (name.into(), self.name.as_str().into());
        rest
    }

    pub fn workload(&self, kind: &str, name: &str, spec: usize, status: usize) -> Value {
        let template =
            json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "none"}]}});
        let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [name, "absent"]}]});
        let rest = json!({"spec": {"replicas": spec, "selector": selector, "template": template}, "status": {"replicas": status}});
        self.object("apps/v1", kind, name, rest)
    }

    pub fn scaled_object(&self, name: &str, triggers: &[Value]) -> Value {
        let spec = json!({"scaleTargetRef": {"name": name}, "triggers": triggers});
        self.object("keda.sh/v1alpha1", "ScaledObject", name, json!({"spec": spec}))
    }

    /// `chat-0` has the label `app=chat`.
    pub fn pod(&self, name: &str, node: &str, ready: bool) -> Value {
        let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let rest = json!({
            "metadata": {"labels": {"app": name.rsplit_once('-').unwrap().0}},
            "spec": {"nodeName": node, "containers": [{"name": "main", "image": "none"}]},
            "status": {"phase": "Running", "conditions": [condition]},
        });
        self.object("v1", "Pod", name, rest)
    }

    /// Ready pods `name-0` and on, one for each node given. Returns their UIDs.
    pub async fn pods(&self, name: &str, nodes: &[&str]) -> Vec<String> {
        let mut uids = Vec::new();
        for (number, node) in nodes.iter().enumerate() {
            let pod = self.admin.apply(&self.pod(&format!("{name}-{number}"), node, true)).await;
            uids.push(pod["metadata"]["uid"].as_str().unwrap().into());
        }
        uids
    }

    /// A Deployment with its pods and its ScaledObject.
    pub async fn deploy(&self, name: &str, nodes: &[&str]) -> Vec<String> {
        self.admin.apply(&self.workload("Deployment", name, nodes.len(), nodes.len())).await;
        self.admin.apply(&self.scaled_object(name, &[our_trigger()])).await;
        self.pods(name, nodes).await
    }

    /// What the kubelet would project into a pod of that account on that node.
    pub async fn node_token(&self, account: &str, node: &str, audience: &str) -> String {
        let name = format!("{account}-{node}");
        let mut pod = self.pod(&name, node, true);
        pod["spec"]["serviceAccountName"] = account.into();
        self.admin.apply(&pod).await;
        let spec =
            json!({"audiences": [audience], "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}});
        self.admin.token(&self.name, account, spec).await
    }
}
