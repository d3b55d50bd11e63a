//! Every trigger in the docs and in deploy/ goes through the real parser.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::service::sidecar;

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn files(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(in_project(folder)).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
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
    let mut examples = Vec::new();
    for path in files("docs").chain(files("deploy/examples")).chain([in_project("README.md")]) {
        let text = fs::read_to_string(&path).unwrap();
        match path.extension().unwrap().to_str() {
            Some("yaml") => examples.extend(documents(&text)),
            _ => examples
                .extend(text.split("```yaml").skip(1).flat_map(|block| documents(block.split("```").next().unwrap()))),
        }
    }
    let mut found = Vec::new();
    examples.iter().for_each(|example| triggers(example, &mut found));
    assert!(found.len() >= 3);
    for metadata in found {
        // As in KEDA's schema, every value must be a string.
        keda.object.scaler_metadata = serde_json::from_value(metadata.clone()).unwrap();
        assert_ne!(keda.spec().await.unwrap().metric_name, "invalid-trigger", "{:?}", keda.value().await);
    }
}
