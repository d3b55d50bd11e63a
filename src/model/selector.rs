//! Kubernetes label selectors, in the syntax of `kubectl -l`.

use std::{collections::BTreeMap, str::FromStr};

use super::pairs::Pairs;

pub type Labels = BTreeMap<String, String>;

/// Each is tested against each pod of a namespace, again and again.
const MAX_REQUIREMENTS: usize = 64;
const MAX_VALUES: usize = 256;

/// Never empty, so it cannot select a whole namespace by accident.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Requirement {
    key: String,
    /// `None` tests only that the label exists.
    values: Option<Vec<String>>,
    negated: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "write a label selector as for kubectl -l, such as app=chat,tier in (gpu,big), with up to {MAX_REQUIREMENTS} labels and {MAX_VALUES} values"
)]
pub struct BadSelector;

impl Selector {
    /// The labels that must be there, each with the values that it may have.
    pub fn required(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0.iter().filter(|own| !own.negated).filter_map(|own| Some((own.key.as_str(), own.values.as_deref()?)))
    }

    /// `None` unless it requires exactly this value of the label, and something else too.
    pub fn without(&self, key: &str, value: &str) -> Option<Self> {
        let dropped = Requirement { key: key.into(), values: Some(vec![value.into()]), negated: false };
        let rest: Vec<_> = self.0.iter().filter(|own| **own != dropped).cloned().collect();
        (1..self.0.len()).contains(&rest.len()).then_some(Self(rest))
    }

    pub fn matches(&self, labels: &Pairs) -> bool {
        self.0.iter().all(|Requirement { key, values, negated }| {
            let found = labels
                .get(key)
                .is_some_and(|value| values.as_ref().is_none_or(|set| set.iter().any(|allowed| allowed == value)));
            found != *negated
        })
    }
}

impl FromStr for Selector {
    type Err = BadSelector;

    fn from_str(text: &str) -> Result<Self, BadSelector> {
        let mut in_set = false;
        let between_requirements = |character| {
            in_set = (in_set || character == '(') && character != ')';
            character == ',' && !in_set
        };
        let all: Vec<_> =
            text.split(between_requirements).map(|part| requirement(part.trim())).collect::<Result<_, _>>()?;
        let values = all.iter().filter_map(|own| own.values.as_ref()).flatten().count();
        (all.len() <= MAX_REQUIREMENTS && values <= MAX_VALUES).then_some(Self(all)).ok_or(BadSelector)
    }
}

fn requirement(text: &str) -> Result<Requirement, BadSelector> {
    let (key, values, negated) = if let Some((head, set)) = text.split_once('(') {
        let (key, operator) = head.trim().split_once(char::is_whitespace).ok_or(BadSelector)?;
        let negated = match operator.trim() {
            "in" => false,
            "notin" => true,
            _ => return Err(BadSelector),
        };
        (key, Some(set.strip_suffix(')').ok_or(BadSelector)?.split(',').collect()), negated)
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Some(vec![value]), true)
    } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        (key, Some(vec![value]), false)
    } else {
        (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
    };

    let word = |text: &str, extra: &str| {
        let valid = text.trim().chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c));
        if valid { Ok(text.trim().to_owned()) } else { Err(BadSelector) }
    };
    if key.trim().is_empty() {
        return Err(BadSelector);
    }
    let values = values.map(|set: Vec<&str>| set.into_iter().map(|value| word(value, "-_.")).collect()).transpose()?;
    Ok(Requirement { key: word(key, "-_./")?, values, negated })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_selects_as_kubernetes_does() {
        let labels = Pairs::from_iter([("app", "chat"), ("a.io/tier", "gpu")]);
        for (text, selected) in [
            ("app=chat", true),
            (" app == chat , a.io/tier ", true),
            ("app=chat,a.io/tier=cpu", false),
            ("app!=chat", false),
            ("absent!=x", true),
            ("app in (x, chat),!absent", true),
            ("app notin (x,chat)", false),
            ("absent notin (x)", true),
            ("absent=", false),
            ("!app", false),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), selected, "{text}");
        }
    }

    #[test]
    fn a_selector_of_great_size_is_refused() {
        let is_taken = |text: String| text.parse::<Selector>().is_ok();
        assert_eq!([64, 65].map(|count| is_taken(vec!["!a"; count].join(","))), [true, false]);
        assert_eq!([256, 257].map(|count| is_taken(format!("a in ({})", vec!["x"; count].join(",")))), [true, false]);
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", " ", "app: chat", "app=chat,", "=x", "a in (x", "a near (x)", "a=b=c", "{app=x}", "!", "a=é"]
        {
            assert_eq!(text.parse::<Selector>(), Err(BadSelector), "{text}");
        }
    }
}
