//! KEDA's ScaledObjects.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Item, Kind};
use crate::{
    kube::cluster::index::Namespace,
    model::{scaled_object::ScaledObject, time::Moment, trigger::sources},
};

pub struct ScaledObjects;

impl Kind for ScaledObjects {
    const API: &str = "/apis/keda.sh/v1alpha1";
    const RESOURCE: &str = "scaledobjects";
    type Spec = Value;
    type Status = Value;

    fn apply(namespace: &mut Namespace, object: Item<Self>, _now: Moment) {
        let json = json!({"metadata": object.metadata, "spec": object.spec, "status": object.status});
        let mut record = ScaledObject::parse(&json, &sources::lenient());
        // Other scalers' metadata can hold credentials, and is of no use here.
        for trigger in record.triggers.iter_mut().filter(|trigger| !trigger.is_external()) {
            trigger.metadata = Arc::default();
        }
        namespace.objects.insert(object.metadata.name, record);
    }

    fn remove(namespace: &mut Namespace, name: &str, _now: Moment) {
        namespace.objects.remove(name);
    }

    fn keys(namespace: &Namespace) -> Vec<String> {
        namespace.objects.keys().cloned().collect()
    }
}
