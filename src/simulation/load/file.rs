//! A load from a file in any of the formats. A unit or a meaning comes from the file or from the user, never from a guess.

use std::{
    borrow::Cow,
    fs::File,
    io::{BufRead, BufReader, Read, Seek},
};

use anyhow::{Result, ensure};

use super::{MAX_REQUESTS, Pattern, SizeMix, json, roles::Role, table};
use crate::model::text;

const MAX_BYTES: u64 = 2 << 30;

pub struct LoadFile {
    pub pattern: Pattern,
    /// The names of the columns or keys that it came from.
    pub columns: Vec<String>,
    /// What was left out.
    pub notes: Vec<String>,
}

/// A file that is too large is refused before any of it is kept.
pub fn text_of(mut file: File) -> Result<String> {
    let too_large = || format!("it is larger than {} GiB; cut out a part", MAX_BYTES >> 30);
    let size = file.metadata()?.len();
    ensure!(size <= MAX_BYTES, too_large());
    if size as f64 > MAX_REQUESTS {
        refuse_many_lines(BufReader::new(&file))?;
        file.rewind()?;
    }
    let mut bytes = Vec::new();
    ensure!(file.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 <= MAX_BYTES, too_large());
    // A pipe can be read only once.
    refuse_many_lines(&bytes[..])?;
    Ok(text::decode(&bytes)?)
}

fn refuse_many_lines(mut file: impl BufRead) -> Result<()> {
    let mut line_ends = 0;
    while let chunk @ [_, ..] = file.fill_buf()? {
        line_ends += memchr::memchr_iter(b'\n', chunk).count();
        let length = chunk.len();
        file.consume(length);
        ensure!(line_ends as f64 <= MAX_REQUESTS + 1.0, "it has more than {MAX_REQUESTS} rows; cut out a part");
    }
    Ok(())
}

/// `time_unit` is how many seconds a plain number in the column of times stands for, if the user has said.
pub fn read(text: &str, time_unit: Option<f64>) -> Result<LoadFile> {
    let text = with_plain_line_ends(text);
    if json::is_json(&text) { json::read(&text, time_unit) } else { table::read(&text, time_unit) }
}

/// The tokens of each request in the file, and what was left out.
pub fn read_sizes(text: &str) -> Result<(SizeMix, Vec<String>)> {
    let text = with_plain_line_ends(text);
    let columns = if json::is_json(&text) {
        json::trace(&text, Role::counts_tokens_apart)?
    } else {
        table::read_token_columns(&text)?
    };
    ensure!(columns.read.len() == 2, "no header names its columns of tokens; call them input_tokens and output_tokens");
    let tokens = columns.tokens()?;
    ensure!(!tokens.is_empty(), columns.left_out.no_rows());
    Ok((SizeMix::Sampled(tokens), columns.left_out.notes()))
}

fn with_plain_line_ends(text: &str) -> Cow<'_, str> {
    if !text.contains(['\r', '\u{feff}', '\u{1a}']) {
        return text.into();
    }
    text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{feff}', '\u{1a}'], "").into()
}
