//! A gauge or counter that a trigger names itself: `name{label="x"}` or `rate(name{label=~"x|y"})`.

use std::{
    hash::{Hash, Hasher},
    str::FromStr,
};

use regex_lite::{Regex, RegexBuilder};

use super::exposition::{Sample, same_name, string, take, word};

const LONGEST: usize = 1024;

#[derive(Clone)]
pub struct SeriesSelector {
    /// As it was written, which identifies it.
    pub text: String,
    pub name: String,
    pub is_rate: bool,
    /// A label, what it must match, and whether it must not instead.
    matchers: Vec<(String, Regex, bool)>,
}

impl PartialEq for SeriesSelector {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for SeriesSelector {}

impl Hash for SeriesSelector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl FromStr for SeriesSelector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let form = r#"write name, name{label="value"} or rate(name{label=~"a|b"}), in 1024 bytes at most"#;
        (text.len() <= LONGEST).then(|| parse(text)).flatten().ok_or(form)
    }
}

fn parse(text: &str) -> Option<SeriesSelector> {
    let inner = text.strip_prefix("rate(").and_then(|inner| inner.strip_suffix(')'));
    let mut rest = inner.unwrap_or(text);
    let mut series = SeriesSelector {
        text: text.into(),
        name: word(&mut rest).unwrap_or_default(),
        is_rate: inner.is_some(),
        matchers: vec![],
    };
    if take(&mut rest, "{") {
        while !take(&mut rest, "}") {
            let label = word(&mut rest)?;
            match ["=~", "!~", "!=", "="].into_iter().find(|operator| take(&mut rest, operator)) {
                Some(operator) => {
                    let value = string(&mut rest)?;
                    let pattern = if operator.ends_with('~') { value } else { regex_lite::escape(&value) };
                    let regex = RegexBuilder::new(&format!("^(?s:{pattern})$")).size_limit(64 * 1024).build().ok()?;
                    series.matchers.push((label, regex, operator.starts_with('!')));
                }
                None if series.name.is_empty() => series.name = label,
                None => return None,
            }
            if !take(&mut rest, ",") && !rest.starts_with('}') {
                return None;
            }
        }
    }
    (!series.name.is_empty() && rest.trim().is_empty()).then_some(series)
}

impl SeriesSelector {
    pub fn matches(&self, sample: &Sample) -> bool {
        same_name(sample.name.as_bytes(), self.name.as_bytes())
            && self.matchers.iter().all(|(label, regex, negated)| regex.is_match(sample.label(label)) != *negated)
    }
}
