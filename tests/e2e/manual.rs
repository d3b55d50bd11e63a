//! The manual's commands, manifests and chart values work as they are printed.

use std::fs;

use regex_lite::Regex;
use serde_json::Value;

use crate::{
    doctor::findings,
    manifests::{code_blocks, documents, files, in_project},
    support::{objects::helm, process::gpu_scaler},
};

/// The words after `program` in each command that starts with it.
fn commands_of(program: &str) -> Vec<Vec<String>> {
    let word = Regex::new(r#"(?:"[^"]*"|'[^']*'|[^\s"'])+"#).unwrap();
    let script = code_blocks("sh").concat().replace("\\\n", " ");
    let arguments = |line: &str| {
        let words = word.find_iter(line.strip_prefix(program)?.strip_prefix(' ')?).map(|word| word.as_str());
        Some(
            words
                .take_while(|word| !["#", "&", "|"].contains(word))
                .map(|word| word.replace(['"', '\''], ""))
                .collect(),
        )
    };
    script.lines().filter_map(arguments).collect()
}

#[test]
fn every_command_of_ours_has_flags_that_exist() {
    let commands = commands_of("gpu-scaler");
    assert!(commands.len() > 10);
    for arguments in commands {
        let output = gpu_scaler(&[]).args(&arguments).arg("--help").output().unwrap();
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn every_whole_manifest_passes_doctor() {
    let whole: Vec<_> =
        code_blocks("yaml").into_iter().filter(|block| block.contains("\nkind: ScaledObject")).collect();
    assert!(whole.len() > 1);
    for manifest in whole {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &manifest).unwrap();
        assert_eq!(findings(gpu_scaler(&["doctor", "-f"]).arg(file.path())), [""; 0], "{manifest}");
    }
}

#[test]
#[ignore = "needs helm"]
fn every_chart_value_is_accepted() {
    let settings = commands_of("helm").into_iter().map(|words| {
        let values = words.windows(2).filter(|pair| pair[0] == "--set");
        values.map(|pair| format!("--set={}", pair[1])).collect::<Vec<_>>()
    });
    for flags in settings.filter(|flags| !flags.is_empty()) {
        helm("template", &flags.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
    }
    let defaults = documents(&fs::read_to_string(in_project("deploy/helm/gpu-scaler/values.yaml")).unwrap()).remove(0);
    let is_values =
        |yaml: &Value| yaml.as_object().is_some_and(|keys| keys.keys().any(|key| defaults.get(key).is_some()));
    let examples = files("deploy/examples").into_iter().map(|path| fs::read_to_string(path).unwrap());
    let blocks: Vec<_> = examples.chain(code_blocks("yaml")).filter(|block| is_values(&documents(block)[0])).collect();
    assert!(blocks.len() > 3);
    for block in blocks {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &block).unwrap();
        helm("template", &["-f", file.path().to_str().unwrap()]).unwrap();
    }
}

#[test]
fn every_page_and_example_that_is_named_in_plain_text_exists() {
    let path = Regex::new(r"\b(docs|deploy)/[a-z/-]+\.(md|yaml)").unwrap();
    // Python and its linters leave caches beside the source.
    let cache = Regex::new(r"/(\.\w+_cache|__pycache__)/").unwrap();
    let sources =
        ["src", "benches", "deploy"].into_iter().flat_map(files).filter(|file| !cache.is_match(file.to_str().unwrap()));
    let sources = sources.map(|file| fs::read_to_string(file).unwrap());
    for text in sources.chain(code_blocks("sh")) {
        path.find_iter(&text).for_each(|named| assert!(in_project(named.as_str()).exists(), "{}", named.as_str()));
    }
}
