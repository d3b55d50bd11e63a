//! A pod as the API server sends it, at a real size: about 7 KB, mostly in fields that the scaler skips.

use std::{net::SocketAddr, sync::LazyLock};

use serde_json::{Map, Value, json};

pub struct Pod {
    pub number: usize,
    pub namespace: String,
    pub app: String,
    pub name: String,
    pub node: String,
    pub address: SocketAddr,
}

pub fn uid(number: usize) -> String {
    format!("{number:08x}-1111-4222-8333-444455556666")
}

pub fn container_id(number: usize) -> String {
    format!("{number:064x}")
}

impl Pod {
    /// Filling in a template is many times quicker than building JSON, and a large list has 150,000 pods.
    pub fn to_json(&self, resource_version: usize) -> String {
        static PIECES: LazyLock<Vec<String>> =
            LazyLock::new(|| template().to_string().split('@').map(Into::into).collect());
        let fill = |piece: &String| match piece.as_str() {
            "NAME" => self.name.clone(),
            "NAMESPACE" => self.namespace.clone(),
            "APP" => self.app.clone(),
            "NODE" => self.node.clone(),
            "UID" => uid(self.number),
            "CONTAINER" => container_id(self.number),
            "IP" => self.address.ip().to_string(),
            "VERSION" => resource_version.to_string(),
            text => text.replacen("\"PORT\"", &self.address.port().to_string(), 1),
        };
        PIECES.iter().map(fill).collect()
    }
}

fn template() -> Value {
    const TIME: &str = "2020-01-01T00:00:00Z";
    let labels = json!({
        "app": "@APP@", "pod-template-hash": "7bb69544bc", "app.kubernetes.io/part-of": "@NAMESPACE@", "version": "v1",
    });
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "@APP@-7bb69544bc", "uid": uid(0), "controller": true});
    let managed = |manager: &str, count: usize| {
        let entry = |n| (format!("k:{{\"name\":\"FIELD_{n}\"}}"), json!({".": {}, "f:name": {}, "f:value": {}}));
        let fields: Map<_, _> = (0..count).map(entry).collect();
        json!({"manager": manager, "operation": "Update", "time": TIME, "fieldsType": "FieldsV1", "fieldsV1": fields})
    };
    let metadata = json!({
        "name": "@NAME@", "namespace": "@NAMESPACE@", "uid": "@UID@", "resourceVersion": "@VERSION@", "labels": labels,
        "creationTimestamp": TIME, "ownerReferences": [owner], "annotations": {"checksum/config": container_id(0)},
        "managedFields": [managed("kube-controller-manager", 36), managed("kubelet", 16)],
    });

    let setting = |n| json!({"name": format!("SETTING_{n}"), "value": "a value of the usual length"});
    let probe = json!({"httpGet": {"path": "/health", "port": "http"}, "periodSeconds": 10, "failureThreshold": 3});
    let amounts = json!({"cpu": "4", "memory": "32Gi"});
    let container = json!({
        "name": "main", "image": "server:1", "env": (0..16).map(setting).collect::<Vec<_>>(),
        "ports": [{"name": "http", "containerPort": "PORT", "protocol": "TCP"}],
        "resources": {"requests": amounts, "limits": amounts}, "readinessProbe": probe, "livenessProbe": probe,
        "volumeMounts": [{"name": "kube-api-access", "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    });
    let toleration = |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    let token = json!({"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}});
    let spec = json!({
        "nodeName": "@NODE@", "containers": [container], "restartPolicy": "Always", "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 30,
        "tolerations": (["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].map(toleration)),
        "volumes": [{"name": "kube-api-access", "projected": {"sources": [token], "defaultMode": 420}}],
    });

    let condition = |kind| json!({"type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": TIME});
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let running = json!({
        "name": "main", "containerID": "containerd://@CONTAINER@", "ready": true, "restartCount": 0, "image": "server:1",
        "imageID": format!("sha256:{}", container_id(0)), "state": {"running": {"startedAt": TIME}},
    });
    let status = json!({
        "phase": "Running", "podIP": "@IP@", "podIPs": [{"ip": "@IP@"}], "hostIP": "192.0.2.1", "startTime": TIME,
        "conditions": (conditions.map(condition)), "containerStatuses": [running], "qosClass": "Guaranteed",
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
}
