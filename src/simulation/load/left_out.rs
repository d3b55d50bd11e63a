//! The rows of a file that are no part of its load.

use std::collections::BTreeMap;

use crate::model::text::counted;

/// For each reason, how many rows, and the line of the first.
#[derive(Default)]
pub struct LeftOut(BTreeMap<&'static str, (u64, Option<u64>)>);

impl LeftOut {
    pub fn add(&mut self, reason: &'static str, line: Option<u64>) {
        self.0.entry(reason).or_insert((0, line)).0 += 1;
    }

    pub fn notes(&self) -> Vec<String> {
        let note = |(reason, (count, line)): (&&str, &(u64, Option<u64>))| {
            let place = line.map(|line| format!("{} line {line}", if *count > 1 { ", the first on" } else { ", on" }));
            format!("left out {} {reason}{}", counted(*count, "row"), place.unwrap_or_default())
        };
        self.0.iter().map(note).collect()
    }

    /// The error for a file with nothing else in it.
    pub fn no_rows(&self) -> String {
        ["it has no rows".into()].into_iter().chain(self.notes()).collect::<Vec<String>>().join("; ")
    }
}
