//! The little PromQL that is written here. Every name goes through `string`.

use std::time::Duration;

/// A string literal, which JSON's is too.
pub fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A literal for `=~` that matches exactly these texts, with `:` and `_` alike.
pub fn one_of<'a>(texts: impl Iterator<Item = &'a str>) -> String {
    let alike = |text| regex_lite::escape(text).replace(':', "[:_]");
    string(&texts.map(alike).collect::<Vec<_>>().join("|"))
}

/// The raw samples of the last `range`. `matcher` is a label with its operator and literal.
pub fn samples(names: &[String], matcher: &str, range: Duration) -> String {
    format!("{{__name__=~{},{matcher}}}[{}s]", one_of(names.iter().map(String::as_str)), range.as_secs() + 1)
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
        assert_eq!(one_of(["a.b|c", "x:y"].into_iter()), r#""a\\.b\\|c|x[:_]y""#);
        assert_eq!(fill("q{ns=\"$namespace\",n=\"$name\"}", "ml", "chat").unwrap(), "q{ns=\"ml\",n=\"chat\"}");
        for (namespace, name) in [("ml\"}", "chat"), ("ml", "a|.*"), ("..", "chat"), ("", "chat"), ("$name", "chat")] {
            assert_eq!(fill("$namespace $name", namespace, name), None);
        }
    }
}
