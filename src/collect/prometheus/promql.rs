//! The little PromQL that is written here. Every name goes through `string`.

use std::time::Duration;

/// A string literal, which JSON's is too.
pub fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// In the answer to `which_exist`, it has the position of each group that does.
pub const POSITION_LABEL: &str = "position";

/// A literal for `=~` that matches exactly these texts.
pub fn one_of<'a>(texts: impl Iterator<Item = &'a str>) -> String {
    string(&texts.map(regex_lite::escape).collect::<Vec<_>>().join("|"))
}

/// The raw samples of the last `range`. `matchers` are labels with their operators and literals, or nothing.
pub fn samples(name: &str, matchers: &str, range: Duration) -> String {
    let comma = if matchers.is_empty() { "" } else { "," };
    format!("{{__name__={}{comma}{matchers}}}[{}s]", string(name), range.as_secs() + 1)
}

/// Gives a series for each group of names of which any had a sample within `range`.
pub fn which_exist<'a>(groups: impl Iterator<Item = Vec<&'a str>>, matchers: &str, range: Duration) -> String {
    let exists = |(position, names): (usize, Vec<&str>)| {
        let counts: Vec<_> =
            names.iter().map(|name| format!("count_over_time({})", samples(name, matchers, range))).collect();
        format!(r#"label_replace(count({}),"{POSITION_LABEL}","{position}","job",".*")"#, counts.join(" or "))
    };
    groups.enumerate().map(exists).collect::<Vec<_>>().join(" or ")
}

/// Fills `$namespace` and `$name` into an operator's query, in which they stand inside string literals.
pub fn fill(template: &str, namespace: &str, name: &str) -> Option<String> {
    // Nothing else can be a Kubernetes name, and nothing in these can end a literal or widen a regex beyond a dot.
    let valid = |text: &str| !text.is_empty() && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'));
    (valid(namespace) && valid(name) && !namespace.contains('.'))
        .then(|| template.replace("$namespace", namespace).replace("$name", name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_literal() {
        assert_eq!(string("a\"} or up{b=\"\\\n"), r#""a\"} or up{b=\"\\\n""#);
        assert_eq!(one_of(["a.b|c", "x:y"].into_iter()), r#""a\\.b\\|c|x:y""#);
        assert_eq!(fill("q{ns=\"$namespace\",n=\"$name\"}", "ml", "chat").unwrap(), "q{ns=\"ml\",n=\"chat\"}");
        for (namespace, name) in [("ml\"}", "chat"), ("ml", "a|.*"), ("..", "chat"), ("", "chat"), ("$name", "chat")] {
            assert_eq!(fill("$namespace $name", namespace, name), None);
        }
    }
}
