//! A gauge or counter that a trigger names itself: `name{label="x"}` or `rate(name{label=~"x|y"})`.

use std::{
    hash::{Hash, Hasher},
    str::FromStr,
};

use regex_lite::{Regex, RegexBuilder};

use super::exposition::{Sample, same_name, string, take, word};

const LONGEST: usize = 1024;
const MAX_PATTERNS: usize = 8;
/// A compiled pattern may take this much, and `BYTES_PER_CHARACTER` more for each of its own. That is room for any list
/// of names, but not for `(a{50}){40}`.
const PATTERN_BYTES: usize = 8 << 10;
const BYTES_PER_CHARACTER: usize = 64;

#[derive(Clone)]
enum Expected {
    Text(String),
    Pattern(Regex),
}

#[derive(Clone)]
pub struct SeriesSelector {
    /// As it was written, which identifies it.
    pub text: String,
    pub name: String,
    pub is_rate: bool,
    /// A label, what it must match, and whether it must not instead.
    matchers: Vec<(String, Expected, bool)>,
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
        let form = r#"write name, name{label="value"} or rate(name{label=~"a|b"}), in 1024 bytes at most, with up to 8 simple patterns"#;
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
                    let expected = if operator.ends_with('~') { pattern(&value)? } else { Expected::Text(value) };
                    series.matchers.push((label, expected, operator.starts_with('!')));
                }
                None if series.name.is_empty() => series.name = label,
                None => return None,
            }
            if !take(&mut rest, ",") && !rest.starts_with('}') {
                return None;
            }
        }
    }
    (!series.name.is_empty() && rest.trim().is_empty() && series.patterns() <= MAX_PATTERNS).then_some(series)
}

fn pattern(text: &str) -> Option<Expected> {
    let limit = PATTERN_BYTES + BYTES_PER_CHARACTER * text.len();
    RegexBuilder::new(&format!("^(?s:{text})$")).size_limit(limit).build().ok().map(Expected::Pattern)
}

impl Expected {
    fn matches(&self, value: &str) -> bool {
        match self {
            Self::Text(text) => text == value,
            Self::Pattern(pattern) => pattern.is_match(value),
        }
    }
}

impl SeriesSelector {
    fn patterns(&self) -> usize {
        self.matchers.iter().filter(|(_, expected, _)| matches!(expected, Expected::Pattern(_))).count()
    }

    pub fn has_pattern(&self) -> bool {
        self.patterns() > 0
    }

    pub fn matches(&self, sample: &Sample) -> bool {
        same_name(sample.name.as_bytes(), self.name.as_bytes())
            && self.matchers.iter().all(|(label, expected, negated)| expected.matches(sample.label(label)) != *negated)
    }
}
