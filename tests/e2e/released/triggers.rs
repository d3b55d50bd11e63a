//! Trigger keys and values, and the Prometheus settings that triggers refer to.

use std::{collections::BTreeMap, fs};

use super::released_file;
use crate::support::{
    pages::Site,
    pki::Authority,
    process::{Process, gpu_scaler},
};

/// The metric's name, its target, and the metadata.
type Row = (String, f64, BTreeMap<String, String>);

#[tokio::test]
async fn every_trigger_keeps_its_metric_name_and_target() {
    let (prometheus, folder) = (Site::new("").await, tempfile::tempdir().unwrap());
    let filled_in = |file| {
        released_file(file).replace("$URL", &prometheus.url()).replace("$FOLDER", folder.path().to_str().unwrap())
    };
    let config = folder.path().join("config.yaml");
    fs::write(&config, filled_in("prometheus-config.yaml")).unwrap();
    fs::write(folder.path().join("secret"), "secret").unwrap();
    Authority::new().write(folder.path(), "scaler");
    let flags = ["serve", "--default-source=nvml", "--allow-raw-queries", "--prometheus-config"];
    let scaler = Process::start(gpu_scaler(&flags).arg(config));

    let mut keda = scaler.keda().await;
    for (name, target, metadata) in serde_saphyr::from_str::<Vec<Row>>(&filled_in("triggers.yaml")).unwrap() {
        keda.object.scaler_metadata = metadata.clone();
        let spec = keda.spec().await.unwrap();
        assert_ne!(spec.metric_name, "invalid-trigger", "{metadata:?}: {:?}", keda.value().await);
        assert_eq!((spec.metric_name, spec.target_size_float), (name, target), "{metadata:?}");
    }
}
