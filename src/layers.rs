//! Keeps the imports between the folders of `src` pointing one way.

use std::{fs, path::Path};

use regex_lite::Regex;

/// A folder may import only those after it. docs/explanation/architecture.md has the same list.
const LAYERS: [&str; 15] = [
    "cli",
    "app",
    "simulation",
    "server",
    "status",
    "scaler",
    "collect",
    "kube",
    "agent",
    "wire",
    "net",
    "runtime",
    "policy",
    "demand",
    "model",
];
/// These have no I/O, lock or clock.
const PURE: [&str; 3] = ["policy", "demand", "model"];

/// Calls `check` with each file's path and text, and its depth below `src`.
fn visit(folder: &Path, depth: usize, check: &mut impl FnMut(&Path, &str, usize)) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            visit(&path, depth + 1, check);
        } else {
            check(&path, &fs::read_to_string(&path).unwrap(), depth + usize::from(!path.ends_with("mod.rs")));
        }
    }
}

/// The first name of each path in `crate::a::b` or `crate::{a::{b, c}, d}`, given the text after `crate::`.
fn first_names(rest: &str) -> Vec<&str> {
    let name = |at: usize| rest[at..].trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let (mut names, mut depth) = (vec![name(0)], 0);
    for (at, character) in rest.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => names.push(name(at + 1)),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn a_folder_imports_only_those_below_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let impure = Regex::new(r"\b(tokio|tonic|parking_lot|reqwest)::|\b(SystemTime|Instant|Timestamp)::now").unwrap();
    let mut faults = Vec::new();
    for folder in fs::read_dir(&source).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()) {
        let layer = folder.file_name().unwrap().to_str().unwrap();
        let allowed = &LAYERS[LAYERS.iter().position(|own| *own == layer).expect("a new folder needs a layer")..];
        visit(&folder, 1, &mut |path, text, depth| {
            // An inline test module is one level deeper than its file.
            let code = text.split("\nmod tests {").next().unwrap();
            let up_to_root = "super::".repeat(depth);
            let imports = text.split("crate::").skip(1).chain(code.split(&up_to_root).skip(1));
            let upward = imports.flat_map(first_names).filter(|name| LAYERS.contains(name) && !allowed.contains(name));
            faults.extend(upward.map(|name| format!("{} imports {name}", path.display())));
            if let Some(found) = impure.find(text).filter(|_| PURE.contains(&layer)) {
                faults.push(format!("{} uses {}", path.display(), found.as_str()));
            }
        });
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_name_of_a_nested_import_is_seen() {
    assert_eq!(first_names("{\n    a::{b, c},\n    d,\n};\nuse e;"), ["a", "d"]);
    assert_eq!(first_names("a::{b, c};"), ["a"]);
}
