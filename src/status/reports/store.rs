//! ScalingReports in the API server.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::{Value, json, value::RawValue};

use crate::{
    kube::api::{client::Api, failure::Failure},
    model::scaled_object::ObjectName,
    status::reports::format::{API_VERSION, RESOURCE, Report},
};

pub struct ReportStore(pub Api);

#[derive(Default)]
pub struct Stored {
    /// The object without its status. `None` if there is none.
    envelope: Option<Value>,
    /// Empty if there is none, or if it is ignored.
    pub report: Report,
    /// Why it is ignored.
    pub problem: Option<String>,
}

fn collection(object: &ObjectName) -> String {
    format!("/apis/{API_VERSION}/namespaces/{}/{RESOURCE}", object.namespace)
}

impl ReportStore {
    pub async fn read(&self, object: &ObjectName) -> Result<Stored, Failure> {
        // Field by field, so that a status which is nested too deeply to be parsed can still be replaced.
        let fields: BTreeMap<String, Box<RawValue>> =
            match self.0.get(&format!("{}/{}", collection(object), object.name)).await {
                Err(Failure { code: Some(404), .. }) => return Ok(Stored::default()),
                other => other?,
            };
        let parse =
            |(name, field): (String, Box<RawValue>)| (name, serde_json::from_str(field.get()).unwrap_or(Value::Null));
        let mut json = Value::Object(fields.into_iter().map(parse).collect());
        let (report, problem) = match Report::read(&json) {
            Ok(report) => (report, None),
            Err(problem) => (Report::default(), Some(problem)),
        };
        json["status"].take();
        Ok(Stored { envelope: Some(json), report, problem })
    }

    /// Fails with 409 if anyone has written since `stored` was read.
    pub async fn write(
        &self,
        object: &ObjectName,
        owner_uid: &str,
        stored: &Stored,
        report: &Report,
    ) -> Result<(), Failure> {
        let new = || json!({"apiVersion": API_VERSION, "kind": "ScalingReport", "metadata": {"name": object.name}});
        let mut json = stored.envelope.clone().unwrap_or_else(new);
        // With blockOwnerDeletion, the scaler would need the right to update the ScaledObject's finalizers.
        json["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": object.name, "uid": owner_uid}]);
        json["status"] = report.to_json();
        match stored.envelope {
            Some(_) => self.0.replace(&format!("{}/{}", collection(object), object.name), &json).await,
            None => self.0.create::<IgnoredAny>(&collection(object), &json).await.map(drop),
        }
    }
}
