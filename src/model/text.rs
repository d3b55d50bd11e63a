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

/// The same JSON, with the characters escaped that JSON allows in a string and a terminal would act on.
pub fn printable_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        if character <= '~' || character.escape_debug().len() == 1 {
            shown.push(character);
        } else {
            shown.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    shown
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text, 80))
}

/// `1 replica`, `2 replicas`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few, and how many more.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    let first: Vec<&str> = names.iter().take(4).map(AsRef::as_ref).collect();
    first.join(", ") + &if names.len() > 4 { format!(" and {} more", names.len() - 4) } else { String::new() }
}

/// The known word that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    known
        .map(|name| (strsim::jaro_winkler(&word, &name.to_ascii_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// A text file as editors and shells save it: UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| match rest.as_chunks() {
        (pairs, []) => char::decode_utf16(pairs.iter().map(|pair| unit(*pair))).collect::<Result<String, _>>().ok(),
        _ => None,
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        // A Windows code page differs from UTF-8 only outside ASCII, which is to say in comments.
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Some(String::from_utf8_lossy(rest).into()),
    };
    text.filter(|text| !text.contains('\0')).ok_or(NotText)
}

#[derive(Debug, thiserror::Error)]
#[error("it is not text; save it as UTF-8")]
pub struct NotText;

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

    #[test]
    fn json_loses_its_control_characters_and_keeps_its_meaning() {
        let text = "é\u{7f}\u{9b}2J\u{202e}\u{e0041}\\\n";
        let json = printable_json(&serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""é\u007f\u009b2J\u202e\udb40\udc41\\\n""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
