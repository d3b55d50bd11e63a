//! KEDA's ScaledObjects and ScaledJobs.

use std::{collections::HashMap, fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};
use serde_json::{Map, Value, json};

use super::{Item, Kind};
use crate::{
    kube::cluster::index::Namespace,
    model::{error::MAX_TRIGGERS_PER_OBJECT, scaled_object::ScaledObject, time::Moment, trigger::sources},
};

pub struct Scaled<const JOBS: bool>;
pub type ScaledObjects = Scaled<false>;
pub type ScaledJobs = Scaled<true>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    triggers: First<MAX_TRIGGERS_PER_OBJECT>,
    #[serde(rename = "jobTargetRef")]
    _job: IgnoredAny,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    hpa_name: Value,
    /// Another scaler's trigger may have several.
    external_metric_names: First<{ 2 * MAX_TRIGGERS_PER_OBJECT }>,
}

/// The start of a list. The rest is skipped as it is read.
#[derive(Clone, Default)]
struct First<const COUNT: usize> {
    items: Vec<Value>,
    has_more: bool,
}

impl<'de, const COUNT: usize> Deserialize<'de> for First<COUNT> {
    fn deserialize<D: Deserializer<'de>>(list: D) -> Result<Self, D::Error> {
        list.deserialize_any(Self::default())
    }
}

impl<'de, const COUNT: usize> Visitor<'de> for First<COUNT> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while self.items.len() < COUNT {
            let Some(item) = list.next_element()? else { return Ok(self) };
            self.items.push(item);
        }
        while list.next_element::<IgnoredAny>()?.is_some() {
            self.has_more = true;
        }
        Ok(self)
    }
}

impl<const JOBS: bool> Scaled<JOBS> {
    fn records(namespace: &mut Namespace) -> &mut HashMap<String, ScaledObject> {
        if JOBS { &mut namespace.jobs } else { &mut namespace.objects }
    }
}

impl<const JOBS: bool> Kind for Scaled<JOBS> {
    const API: &str = "/apis/keda.sh/v1alpha1";
    const RESOURCE: &str = if JOBS { "scaledjobs" } else { "scaledobjects" };
    type Spec = Spec;
    type Status = Status;

    fn apply(namespace: &mut Namespace, object: Item<Self>, _now: Moment) {
        let (Spec { triggers, rest: mut spec, .. }, status) = (object.spec, object.status);
        spec.insert("triggers".into(), triggers.items.into());
        let status = json!({"hpaName": status.hpa_name, "externalMetricNames": status.external_metric_names.items});
        let json = json!({"metadata": object.metadata, "spec": spec, "status": status});
        let mut record = ScaledObject::parse(&json, &sources::lenient());
        record.has_unread_triggers = triggers.has_more;
        // Other scalers' metadata can hold credentials, and is of no use here.
        for trigger in record.triggers.iter_mut().filter(|trigger| !trigger.is_external()) {
            trigger.metadata = Arc::default();
        }
        Self::records(namespace).insert(object.metadata.name, record);
    }

    fn remove(namespace: &mut Namespace, name: &str, _now: Moment) {
        Self::records(namespace).remove(name);
    }

    fn keys(namespace: &Namespace) -> Vec<String> {
        if JOBS { &namespace.jobs } else { &namespace.objects }.keys().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        kube::cluster::index::Index,
        model::{scaled_object::ObjectName, trigger::TriggerRequest},
    };

    fn index_with<K: Kind>(metadata: impl Iterator<Item = Value>) -> Index {
        let triggers: Vec<_> = metadata.map(|metadata| json!({"type": "external", "metadata": metadata})).collect();
        let object = json!({"metadata": {"name": "chat"}, "spec": {"maxReplicaCount": 7, "triggers": triggers}});
        let mut index = Index::default();
        K::apply(index.namespace("ml"), serde_json::from_str(&object.to_string()).unwrap(), Moment(0));
        index
    }

    fn check(index: &Index, namespace: &str, sent: Value) -> Result<(), String> {
        let metadata = Arc::new(serde_json::from_value(sent).unwrap());
        let request = TriggerRequest { object: ObjectName::new(namespace, "chat"), metadata };
        index.check_declared(&request).map_err(|error| error.to_string())
    }

    #[test]
    fn a_trigger_is_declared_only_in_the_forms_that_keda_can_send() {
        let written = json!({"series": "jobs", "targetValueFromEnv": "TARGET"});
        let indexes =
            [index_with::<ScaledObjects>, index_with::<ScaledJobs>].map(|of| of([written.clone()].into_iter()));
        for index in indexes {
            for (sent, is_declared) in [
                (json!({"series": "jobs", "targetValueFromEnv": "8"}), true),
                (json!({"series": "jobs"}), true),
                (json!({"series": "revenue", "targetValueFromEnv": "8"}), false),
                (json!({"series": "jobs", "podSelector": "app=other"}), false),
                (json!({"series": "jobs", "podSelectorFromEnv": "app=other"}), false),
                (json!({"series": "jobs", "podSelectorfromenv ": "app=other"}), false),
                (json!({}), false),
            ] {
                assert_eq!(check(&index, "ml", sent.clone()).is_ok(), is_declared, "{sent}");
            }
            assert!(check(&index, "other", written.clone()).is_err());
        }
    }

    #[test]
    fn only_the_first_triggers_of_an_object_are_kept_and_the_rest_are_told_so() {
        let trigger = |number: usize| json!({"targetValue": number.to_string()});
        let index = index_with::<ScaledObjects>((1..=9000).map(trigger));
        assert_eq!(index.external_triggers().len(), 100);
        assert_eq!(index.object(&ObjectName::new("ml", "chat")).unwrap().max_replicas, 7);
        assert_eq!(check(&index, "ml", trigger(100)), Ok(()));
        assert!(check(&index, "ml", trigger(101)).unwrap_err().contains("only its first 100 triggers"));

        let full = index_with::<ScaledObjects>((1..=100).map(trigger));
        assert!(check(&full, "ml", trigger(101)).unwrap_err().contains("has a trigger with exactly this metadata"));
    }
}
