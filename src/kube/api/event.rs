//! An Event on a ScaledObject, or on a workload.

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{client::Api, failure::Failure};
use crate::model::scaled_object::ObjectName;

pub const SCALED_OBJECT: [&str; 2] = ["keda.sh/v1alpha1", "ScaledObject"];

pub struct Event<'a> {
    pub object: &'a ObjectName,
    /// The API version, and the kind.
    pub kind: [&'a str; 2],
    pub uid: &'a str,
    /// `None` lets the API server make one up.
    pub name: Option<String>,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    pub time: Timestamp,
}

impl Event<'_> {
    pub async fn record(&self, api: &Api) -> Result<(), Failure> {
        let Self { object: ObjectName { namespace, name }, uid, reason, message, time, .. } = self;
        let metadata = self.name.as_ref().map_or(json!({"generateName": "gpu-scaler."}), |name| json!({"name": name}));
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": metadata,
            "involvedObject": {
                "apiVersion": self.kind[0], "kind": self.kind[1], "namespace": namespace, "name": name, "uid": uid,
            },
            "type": if self.is_warning { "Warning" } else { "Normal" }, "reason": reason, "message": message,
            "source": {"component": "gpu-scaler"}, "firstTimestamp": time, "lastTimestamp": time, "count": 1,
        });
        api.create::<IgnoredAny>(&format!("/api/v1/namespaces/{namespace}/events"), &event).await.map(drop)
    }
}
