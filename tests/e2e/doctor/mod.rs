//! `doctor`, on files and on a real API server.

mod cluster;
mod files;
mod fixes;
mod holders;
mod outage;
mod stacks;

use std::process::Command;

use serde_json::Value;

/// Each warning and failure, as `subject | level check: message | fix`.
pub fn findings(command: &mut Command) -> Vec<String> {
    let output = command.args(["-o", "json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(output.status.success(), report["failures"] == 0);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut found = Vec::new();
    for section in report["sections"].as_array().unwrap() {
        for finding in section["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|f| f["level"] == "warning" || f["level"] == "failure")
        {
            let [level, check, message, fix] = ["level", "check", "message", "fix"].map(|field| text(&finding[field]));
            assert!(!fix.is_empty());
            found.push(format!("{} | {level} {check}: {message} | {fix}", text(&section["subject"])));
        }
    }
    found
}

#[track_caller]
pub fn assert_has(findings: &[String], parts: &[&str]) {
    assert!(
        findings.iter().any(|finding| parts.iter().all(|part| finding.contains(part))),
        "{parts:?} is not in {findings:#?}"
    );
}
