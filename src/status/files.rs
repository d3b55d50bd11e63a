//! Manifests from files, however they were saved.

use std::{fs, io, io::Read, path::Path};

use serde_json::Value;
use serde_saphyr::{Error, budget::BudgetBreach};

use super::survey::json::Json;
use crate::model::text;

const LARGEST: u64 = 64 << 20;
const ALIASED_BYTES: usize = 16 << 20;
/// As for JSON.
const MAX_DEPTH: usize = 128;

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
    let documents = as_json.or_else(|_| parse_yaml(text))?;
    let mut objects = Vec::new();
    documents.into_iter().try_for_each(|document| flatten(document, &mut objects)).map(|()| objects)
}

/// The parser's own limits would refuse a whole cluster's manifests. These only bound what aliases can add to the text.
fn parse_yaml(text: &str) -> Result<Vec<Value>, String> {
    let most = text.len() * 2 + (1 << 20);
    let budget = serde_saphyr::budget! {
        max_total_scalar_bytes: most + ALIASED_BYTES,
        max_nodes: most,
        max_events: most * 2,
        max_documents: most,
        max_aliases: most,
        max_anchors: most,
        max_merge_keys: most,
        max_depth: MAX_DEPTH,
        enforce_alias_anchor_ratio: false,
    };
    serde_saphyr::from_multiple_with_options(text, serde_saphyr::options! { budget: budget }).map_err(|error| {
        match error.without_snippet() {
            problem if is_blown_up(problem) => "its aliases expand to far more than a manifest holds".into(),
            problem => format!("it is not YAML or JSON: {problem}"),
        }
    })
}

fn is_blown_up(error: &Error) -> bool {
    match error {
        Error::AliasError { error, .. } => is_blown_up(error),
        Error::Budget { breach, .. } => !matches!(breach, BudgetBreach::Depth { .. }),
        other => matches!(other, Error::AliasReplayLimitExceeded { .. }),
    }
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
