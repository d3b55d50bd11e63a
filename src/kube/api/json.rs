//! Reads the API server's JSON, which may be nested far more deeply than serde_json allows.

use serde::de::DeserializeOwned;

use super::failure::Failure;

/// serde_json stops at 128. Nothing that is read here comes near either.
const MAX_DEPTH: usize = 100;

/// Anyone who may write an object can nest its `managedFields` at will, and that must not spoil a list that has it.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(json)
        .or_else(|_| serde_json::from_slice(&without_deep_parts(json)))
        .map_err(|error| Failure::other(format!("cannot read the API server's answer: {error}")))
}

/// The objects and arrays at `MAX_DEPTH` are left empty.
fn without_deep_parts(json: &[u8]) -> Vec<u8> {
    let (mut depth, mut is_in_string, mut is_escaped) = (0_usize, false, false);
    let is_shallow = |byte: &u8| {
        let before = depth;
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            b'{' | b'[' if !is_in_string => depth += 1,
            b'}' | b']' if !is_in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        before.min(depth) < MAX_DEPTH
    };
    json.iter().copied().filter(is_shallow).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_part_that_is_nested_too_deeply_costs_nothing_else() {
        let deep = r#"{"f:}\"]\\":["#.repeat(5000) + &"]}".repeat(5000);
        let text = format!(r#"[{{"fields": {deep}, "name": "a{{"}}, {{"name": "b"}}]"#);
        let list: Value = parse(text.as_bytes()).unwrap();
        assert_eq!((&list[0]["name"], &list[1]), (&json!("a{"), &json!({"name": "b"})));
        assert!(parse::<Value>(&text.as_bytes()[..text.len() / 2]).is_err());
    }
}
