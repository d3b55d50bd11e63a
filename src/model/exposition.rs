//! A streaming parser for the Prometheus text and OpenMetrics formats.
//!
//! Most of a page is histogram buckets that nobody wants, so a line is dropped as soon as its name is known.

use std::collections::HashMap;

const MAX_LINE: usize = 64 * 1024;
const MAX_SAMPLES: usize = 10_000;
const MAX_LABELS: usize = 64;
/// What the allocator adds to each allocation, at most.
const OVERHEAD: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub name: String,
    pub labels: Vec<(String, String)>,
    pub value: f64,
}

impl Sample {
    pub fn is_named(&self, name: &str) -> bool {
        same_name(self.name.as_bytes(), name.as_bytes())
    }

    /// A label that is absent is the same as an empty one.
    pub fn label(&self, name: &str) -> &str {
        self.labels.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let texts = self.labels.iter().flat_map(|(key, value)| [key, value]).chain([&self.name]);
        let labels = self.labels.capacity() * size_of::<(String, String)>();
        size_of::<Self>() + labels + texts.map(|text| text.capacity() + OVERHEAD).sum::<usize>()
    }
}

/// None of these quotes the page, which is not ours to show.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPage {
    #[error("line {0} is not in the Prometheus text format")]
    Malformed(usize),
    #[error("line {0} is longer than {MAX_LINE} bytes")]
    LongLine(usize),
    #[error("line {0} has more than {MAX_LABELS} labels")]
    ManyLabels(usize),
    #[error("it has more than {MAX_SAMPLES} of the wanted series")]
    TooMany,
}

/// Metric names. Routers and collectors turn `:` into `_`, so the two are the same here.
#[derive(Clone, Default)]
pub struct Names {
    /// Sorted by length.
    names: Vec<Box<[u8]>>,
}

pub fn same_name(one: &[u8], other: &[u8]) -> bool {
    let plain = |byte: &u8| if *byte == b':' { b'_' } else { *byte };
    // Names of one engine differ at their ends.
    one.len() == other.len() && one.iter().rev().map(plain).eq(other.iter().rev().map(plain))
}

impl Names {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut names: Vec<Box<[u8]>> = names.map(|name| name.as_bytes().into()).collect();
        names.sort_by_key(|name| name.len());
        Self { names }
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        let from = self.names.partition_point(|known| known.len() < name.len());
        self.names[from..].iter().take_while(|known| known.len() == name.len()).any(|known| same_name(known, name))
    }
}

/// Decides what becomes of each sample that has a wanted name.
pub trait Filter: Send {
    fn add(&mut self, sample: Sample, kept: &mut KeptSamples);

    /// Otherwise such a line fails the page.
    fn skips_long_lines(&self) -> bool {
        false
    }
}

struct KeepAll;

impl Filter for KeepAll {
    fn add(&mut self, sample: Sample, kept: &mut KeptSamples) {
        kept.push(sample);
    }
}

/// A name with its labels.
type Series = (String, Vec<(String, String)>);

#[derive(Default)]
pub struct KeptSamples {
    samples: Vec<Sample>,
    /// The positions of those that are sums.
    sums: HashMap<Series, usize>,
    bytes: usize,
}

impl KeptSamples {
    pub fn push(&mut self, sample: Sample) {
        self.bytes += sample.bytes();
        self.samples.push(sample);
    }

    /// Adds its value to that of an earlier one with the same name and labels.
    pub fn add_up(&mut self, Sample { name, labels, value }: Sample) {
        let series = (name, labels);
        match self.sums.get(&series) {
            Some(position) => self.samples[*position].value += value,
            None => {
                self.sums.insert(series.clone(), self.samples.len());
                let sample = Sample { name: series.0, labels: series.1, value };
                self.bytes += sample.bytes();
                self.push(sample);
            }
        }
    }
}

pub struct Parser<'a> {
    wanted: &'a Names,
    filter: Box<dyn Filter + 'a>,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    line: usize,
    kept: KeptSamples,
}

impl<'a> Parser<'a> {
    pub fn new(wanted: &'a Names) -> Self {
        Self::with_filter(wanted, Box::new(KeepAll))
    }

    pub fn with_filter(wanted: &'a Names, filter: Box<dyn Filter + 'a>) -> Self {
        Self { wanted, filter, partial: Vec::new(), line: 0, kept: KeptSamples::default() }
    }

    pub fn bytes_kept(&self) -> usize {
        self.kept.bytes + self.partial.capacity()
    }

    pub fn feed(&mut self, mut chunk: &[u8]) -> Result<(), BadPage> {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            if self.partial.is_empty() {
                self.take_line(&chunk[..end])?;
            } else {
                self.hold(&chunk[..end]);
                let line = std::mem::take(&mut self.partial);
                self.take_line(&line)?;
            }
            chunk = &chunk[end + 1..];
        }
        self.hold(chunk);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Sample>, BadPage> {
        self.feed(b"\n")?;
        Ok(self.kept.samples)
    }

    /// One byte past the limit is enough to know that a line is too long.
    fn hold(&mut self, bytes: &[u8]) {
        let room = (MAX_LINE + 1).saturating_sub(self.partial.len());
        self.partial.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn take_line(&mut self, whole: &[u8]) -> Result<(), BadPage> {
        self.line += 1;
        let line = whole[..whole.len().min(MAX_LINE)].trim_ascii();
        let line = if self.line == 1 { line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line) } else { line };
        if line.first().is_none_or(|first| *first == b'#') {
            return Ok(());
        }
        let name = &line[..memchr::memchr3(b'{', b' ', b'\t', line).unwrap_or(line.len())];
        if !name.is_empty() && !self.wanted.contains(name) {
            return Ok(());
        }
        let sample = std::str::from_utf8(line).ok().and_then(|line| sample(line, name.len()));
        match sample {
            // The name is among the labels. If the line cannot be read, it is likelier JSON than a metric.
            None if name.is_empty() => {}
            Some(sample) if !self.wanted.contains(sample.name.as_bytes()) => {}
            _ if whole.len() > MAX_LINE && self.filter.skips_long_lines() => {}
            _ if whole.len() > MAX_LINE => return Err(BadPage::LongLine(self.line)),
            None => return Err(BadPage::Malformed(self.line)),
            Some(sample) if sample.labels.len() > MAX_LABELS => return Err(BadPage::ManyLabels(self.line)),
            Some(sample) => self.filter.add(sample, &mut self.kept),
        }
        if self.kept.samples.len() > MAX_SAMPLES { Err(BadPage::TooMany) } else { Ok(()) }
    }
}

/// A timestamp and an exemplar may follow the value. Neither matters.
fn sample(line: &str, name_length: usize) -> Option<Sample> {
    let (name, mut rest) = line.split_at(name_length);
    let mut sample = Sample { name: name.into(), labels: Vec::new(), value: 0.0 };
    if take(&mut rest, "{") {
        while !take(&mut rest, "}") {
            let key = word(&mut rest)?;
            if take(&mut rest, "=") {
                sample.labels.push((key, string(&mut rest)?));
            } else if sample.name.is_empty() {
                sample.name = key;
            } else {
                return None;
            }
            if !take(&mut rest, ",") && !rest.starts_with('}') {
                return None;
            }
        }
    }
    sample.value = rest.split_ascii_whitespace().next()?.parse().ok()?;
    Some(sample)
}

/// Skips white space, and then `token` if it is there.
pub fn take(rest: &mut &str, token: &str) -> bool {
    *rest = rest.trim_ascii_start();
    rest.strip_prefix(token).map(|after| *rest = after).is_some()
}

/// A name, which needs quotes if it has other characters than the classic ones.
pub fn word(rest: &mut &str) -> Option<String> {
    *rest = rest.trim_ascii_start();
    if rest.starts_with('"') {
        return string(rest);
    }
    let (word, after) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ':').unwrap_or(rest.len()));
    *rest = after;
    (!word.is_empty()).then(|| word.into())
}

pub fn string(rest: &mut &str) -> Option<String> {
    take(rest, "\"").then_some(())?;
    let mut text = String::new();
    loop {
        let (plain, after) = rest.split_at(memchr::memchr2(b'"', b'\\', rest.as_bytes())?);
        text.push_str(plain);
        let mut after = after.chars();
        if after.next() == Some('"') {
            *rest = after.as_str();
            return Some(text);
        }
        match after.next()? {
            'n' => text.push('\n'),
            escaped @ ('"' | '\\') => text.push(escaped),
            other => text.extend(['\\', other]),
        }
        *rest = after.as_str();
    }
}
