//! Other people's text, made safe to show in an error, a log or a terminal.

/// Escapes control characters and cuts the text to `limit` characters.
pub fn printable(text: &str, limit: usize) -> String {
    let mut shown = String::new();
    for (count, character) in text.chars().enumerate() {
        if count == limit {
            shown.push_str("...");
            break;
        }
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text, 80))
}

/// An error with its causes, which is where transport errors keep the useful part.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    printable(&text, 500)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_escapes_and_line_breaks_are_defused() {
        assert_eq!(quoted("a\x1b[2J\n\u{202e}é"), r#""a\u{1b}[2J\n\u{202e}é""#);
        assert_eq!(printable("ééééé", 2), "éé...");
    }
}
