//! Manifests from files, however they were saved.

use std::{fs, io, io::Read, path::Path};

use serde_json::Value;

use super::survey::json::Json;
use crate::model::text;

const LARGEST: u64 = 64 << 20;

/// Each file's name, with its objects or the reason why it cannot be read. `-` is standard input.
pub fn read(path: &Path) -> Vec<(String, Result<Vec<Value>, String>)> {
    if path == Path::new("-") {
        return vec![("standard input".into(), parse(io::stdin()))];
    }
    let Ok(entries) = fs::read_dir(path) else {
        return vec![(
            path.display().to_string(),
            fs::File::open(path).map_err(|error| error.to_string()).and_then(parse),
        )];
    };
    let is_manifest = |path: &Path| {
        path.is_file()
            && path
                .extension()
                .is_some_and(|kind| ["yaml", "yml", "json"].iter().any(|known| kind.eq_ignore_ascii_case(known)))
    };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(|path| is_manifest(path)).collect();
    paths.sort();
    paths.iter().flat_map(|path| read(path)).collect()
}

fn parse(file: impl Read) -> Result<Vec<Value>, String> {
    let mut bytes = Vec::new();
    if file.take(LARGEST + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())? as u64 > LARGEST {
        return Err(format!("it is larger than {} MiB", LARGEST >> 20));
    }
    // Files that were joined together have byte order marks in the middle, and DOS ends a file with Ctrl-Z.
    let text = text::decode(&bytes).map_err(|error| error.to_string())?.replace('\u{feff}', "");
    let text = text.trim_end_matches('\u{1a}');
    let as_json = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>();
    let documents = as_json.or_else(|_| {
        let unbounded = serde_saphyr::options! { budget: None };
        serde_saphyr::from_multiple_with_options(text, unbounded)
            .map_err(|error| format!("it is not YAML or JSON: {}", error.without_snippet()))
    })?;
    let mut objects = Vec::new();
    documents.into_iter().try_for_each(|document| flatten(document, &mut objects)).map(|()| objects)
}

fn flatten(mut document: Value, objects: &mut Vec<Value>) -> Result<(), String> {
    if document.text("/kind").ends_with("List") && document.get("items").is_some() {
        document = document["items"].take();
    }
    match document {
        Value::Null => {}
        Value::Array(items) => items.into_iter().try_for_each(|item| flatten(item, objects))?,
        Value::Object(_) => objects.push(document),
        _ => return Err("it has plain text where a Kubernetes object should be".into()),
    }
    Ok(())
}
