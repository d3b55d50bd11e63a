//! Kubernetes objects as plain JSON, since they come from files and from clusters of any version.

use serde_json::Value;

use crate::model::selector::Labels;

pub trait Json {
    /// `path` is a JSON pointer. Whatever is missing is null, or empty.
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn list(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    fn labels(&self, path: &str) -> Labels {
        serde_json::from_value(self.at(path).clone()).unwrap_or_default()
    }

    fn condition(&self, kind: &str) -> &Value {
        self.list("/status/conditions").iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }

    /// Of a workload. A LeaderWorkerSet's is that of its leaders.
    fn pod_template(&self) -> &Value {
        let paths = ["/spec/leaderWorkerTemplate/leaderTemplate", "/spec/leaderWorkerTemplate/workerTemplate"];
        paths
            .into_iter()
            .map(|path| self.at(path))
            .find(|template| !template.is_null())
            .unwrap_or(self.at("/spec/template"))
    }

    /// Of a pod's spec.
    fn containers(&self, path: &str) -> Vec<&Value> {
        ["containers", "initContainers"].iter().flat_map(|kind| self.list(&format!("{path}/{kind}"))).collect()
    }

    /// A container's setting, as a flag or as its environment twin.
    fn settings(&self, flag: &str) -> Vec<&str> {
        let args: Vec<&str> =
            self.list("/command").iter().chain(self.list("/args")).filter_map(Value::as_str).collect();
        let given =
            args.iter().enumerate().filter_map(|(at, arg)| match arg.strip_prefix("--")?.strip_prefix(flag)? {
                "" => Some(args.get(at + 1).copied().filter(|next| !next.starts_with('-')).unwrap_or("true")),
                rest => rest.strip_prefix('='),
            });
        let twin = format!("GPU_SCALER_{}", flag.to_uppercase().replace('-', "_"));
        let inherited = self
            .list("/env")
            .iter()
            .filter(|variable| variable["name"] == *twin)
            .map(|variable| variable.text("/value"));
        given.chain(inherited).flat_map(|value| value.split(',')).collect()
    }
}

impl Json for Value {
    fn at(&self, path: &str) -> &Value {
        self.pointer(path).unwrap_or(&Value::Null)
    }
}
