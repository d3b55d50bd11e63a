//! Every trigger in the docs and in deploy/ goes through the real parser.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    service::sidecar,
    support::{
        pages::Site,
        pki::Authority,
        process::{Process, gpu_scaler},
    },
};

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// With those of the folders within it.
pub fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(in_project("").join(folder)).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(path) } else { vec![path] }).collect()
}

/// The contents of the manual's code blocks in that language.
pub fn code_blocks(language: &str) -> Vec<String> {
    let at_top = ["README.md", "SECURITY.md", "CONTRIBUTING.md"].map(in_project);
    let pages = files("docs").into_iter().chain(at_top).filter(|path| path.extension().unwrap() == "md");
    let blocks = |page: String| {
        let starts = page.split(&format!("```{language}\n")).skip(1).map(String::from).collect::<Vec<_>>();
        starts.into_iter().map(|rest| rest.split("```").next().unwrap().to_owned())
    };
    pages.flat_map(|path| blocks(fs::read_to_string(path).unwrap())).collect()
}

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("{error}"))
}

fn triggers<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    match value {
        Value::Object(fields) if fields.contains_key("scalerAddress") && !fields.contains_key("interceptorRoute") => {
            found.push(value)
        }
        Value::Object(fields) => fields.values().for_each(|field| triggers(field, found)),
        Value::Array(items) => items.iter().for_each(|item| triggers(item, found)),
        _ => {}
    }
}

#[tokio::test]
async fn every_example_trigger_is_valid() {
    let (_gpus, _process, mut keda) = sidecar("gpu GPU-a").await;
    let in_files = files("deploy/examples").into_iter().map(|path| fs::read_to_string(path).unwrap());
    let examples: Vec<Value> = in_files.chain(code_blocks("yaml")).flat_map(|text| documents(&text)).collect();
    let mut found = Vec::new();
    examples.iter().for_each(|example| triggers(example, &mut found));
    assert!(found.len() >= 3);
    for metadata in found {
        // As in KEDA's schema, every value must be a string.
        keda.object.scaler_metadata = serde_json::from_value(metadata.clone()).unwrap();
        assert_ne!(keda.spec().await.unwrap().metric_name, "invalid-trigger", "{:?}", keda.value().await);
    }
}

#[tokio::test]
async fn every_documented_key_gives_its_metric_name_and_target() {
    let (prometheus, folder) = (Site::new("").await, tempfile::tempdir().unwrap());
    let filled_in = |file| {
        let text = fs::read_to_string(in_project(file)).unwrap();
        text.replace("$URL", &prometheus.url()).replace("$FOLDER", folder.path().to_str().unwrap())
    };
    let config = folder.path().join("config.yaml");
    fs::write(&config, filled_in("tests/prometheus-config.yaml")).unwrap();
    fs::write(folder.path().join("secret"), "secret").unwrap();
    Authority::new().write(folder.path(), "scaler");
    let flags = ["serve", "--default-source=nvml", "--allow-raw-queries", "--prometheus-config"];
    let scaler = Process::start(gpu_scaler(&flags).arg(config));

    let mut keda = scaler.keda().await;
    let rows: Vec<(String, f64, BTreeMap<_, _>)> = serde_saphyr::from_str(&filled_in("tests/triggers.yaml")).unwrap();
    for (name, target, metadata) in rows {
        keda.object.scaler_metadata = metadata.clone();
        let spec = keda.spec().await.unwrap();
        assert_eq!(
            (spec.metric_name, spec.target_size_float),
            (name, target),
            "{metadata:?}: {:?}",
            keda.value().await
        );
    }
}
