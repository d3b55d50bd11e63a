//! Without Kubernetes, pods are told by their names.

pub mod pod_names;
