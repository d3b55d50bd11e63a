//! A load from a file in any of the formats.

use anyhow::{Result, ensure};

use super::{Pattern, SizeMix, columns, json, roles::Role, table};

/// The pattern, and the names of the columns or keys that it came from.
pub fn read(text: &str) -> Result<(Pattern, Vec<String>)> {
    let text = with_plain_line_ends(text);
    if json::is_json(&text) { json::read(&text) } else { table::read(&text) }
}

/// The tokens of each request in the file.
pub fn read_sizes(text: &str) -> Result<SizeMix> {
    let text = with_plain_line_ends(text);
    let columns = if json::is_json(&text) {
        json::trace(&text, Role::counts_tokens_apart)?
    } else {
        table::read_token_columns(&text)?
    };
    ensure!(columns.len() == 2, "no header names its columns of tokens; call them input_tokens and output_tokens");
    let tokens = columns::tokens(&columns)?;
    ensure!(!tokens.is_empty(), "it has no rows");
    Ok(SizeMix::Sampled(tokens))
}

fn with_plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{feff}', '\u{1a}'], "")
}
