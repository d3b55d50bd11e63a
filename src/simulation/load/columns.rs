//! From a file's columns to the load that they describe.

use anyhow::{Context, Result, bail, ensure};

use super::{
    Pattern, Tokens,
    column::Column,
    file::LoadFile,
    left_out::LeftOut,
    roles::{Role, plain_name},
    series::series,
};
use crate::model::text::{printable, quoted};

/// How many input tokens take as long as one output token. Input is read in one pass, and output made one by one.
const INPUT_PER_OUTPUT: f64 = 50.0;
/// How people and tools write that a failed request has no token count.
const NO_VALUE: [&str; 7] = ["", "-", "null", "none", "nan", "na", "n/a"];

#[derive(Default)]
pub struct Columns {
    pub read: Vec<Column>,
    /// The names that have no role.
    pub unread: Vec<String>,
    pub left_out: LeftOut,
}

impl Columns {
    /// An empty column for each name whose role is wanted. `line` is where the names stand.
    pub fn named<'a>(names: impl Iterator<Item = &'a str>, line: u64, is_wanted: fn(Role) -> bool) -> Result<Self> {
        let (mut read, mut unread) = (Vec::<Column>::new(), Vec::new());
        for (position, name) in names.enumerate().filter(|(_, name)| !name.is_empty()) {
            match Role::of(name) {
                Some(role) if is_wanted(role) => {
                    if let Some(other) = read.iter().find(|other| other.role.clashes_with(role)) {
                        bail!("line {line}: {} and {} mean the same; keep one", quoted(&other.name), quoted(name));
                    }
                    read.push(Column::new(name, position, role));
                }
                Some(_) => {}
                None => unread.push(name.into()),
            }
        }
        // A series says nothing of single requests, and a total adds nothing to its parts.
        let [is_series, has_parts] =
            [Role::is_amount, Role::counts_tokens_apart].map(|test| read.iter().any(|column| test(column.role)));
        read.retain(|column| !(is_series && column.role.counts_tokens() || has_parts && column.role == Role::Tokens));
        Ok(Self { read, unread, left_out: LeftOut::default() })
    }

    /// One cell for each column that is read.
    pub fn push(&mut self, line: u64, cells: &[impl AsRef<str>]) -> Result<()> {
        let is_missing = |cell: &str| NO_VALUE.iter().any(|word| word.eq_ignore_ascii_case(cell));
        if self.read.iter().zip(cells).any(|(column, cell)| column.role.counts_tokens() && is_missing(cell.as_ref())) {
            self.left_out.add("with no token count", Some(line));
            return Ok(());
        }
        self.read.iter_mut().zip(cells).try_for_each(|(column, cell)| column.push(line, cell.as_ref()))
    }

    fn find(&self, test: fn(Role) -> bool) -> Option<&Column> {
        self.read.iter().find(|column| test(column.role))
    }

    /// Empty unless both input and output have a column.
    pub fn tokens(&self) -> Result<Vec<Tokens>> {
        let (input, output) = (self.find(|role| role == Role::Input), self.find(|role| role == Role::Output));
        let Some((input, output)) = input.zip(output) else { return Ok(Vec::new()) };
        input.values()?.into_iter().zip(output.values()?).map(|(input, output)| Tokens::new(input, output)).collect()
    }

    /// That of the times in a format which has one, and which its names identify.
    fn unit_of_format(&self, times: &Column) -> Result<Option<f64>> {
        let names = || self.read.iter().map(|column| &column.name).chain(&self.unread);
        let has = |wanted: [&str; 2]| wanted.iter().all(|wanted| names().any(|name| plain_name(name) == *wanted));
        let (is_vidur, is_vllm) = (has(["arrivedat", "numprefilltokens"]), has(["starttimes", "inputlens"]));
        // Other traces have Mooncake's keys, but seconds with a fraction.
        let is_mooncake = has(["timestamp", "hashids"]) && times.values()?.iter().all(|time| time.fract() == 0.0);
        Ok((is_vidur || is_vllm).then_some(1.0).or(is_mooncake.then_some(0.001)))
    }

    pub fn load(self, time_unit: Option<f64>) -> Result<LoadFile> {
        let times = self.find(Role::tells_time).context("no key names a time; call it timestamp, seconds or ms")?;
        ensure!(!times.is_empty(), self.left_out.no_rows());
        let times = times.seconds(time_unit, self.unit_of_format(times)?)?;
        let pattern = match self.find(Role::is_amount) {
            Some(amounts) => series(in_order(&times, amounts.values()?), amounts.role)?,
            None => self.requests(&times)?,
        };
        let columns = self.read.into_iter().map(|column| printable(&column.name, 80)).collect();
        Ok(LoadFile { pattern, columns, notes: self.left_out.notes() })
    }

    fn requests(&self, times: &[f64]) -> Result<Pattern> {
        let mut work = vec![0.0; times.len()];
        for column in self.read.iter().filter(|column| column.role.counts_tokens()) {
            let weight = if column.role == Role::Input { 1.0 / INPUT_PER_OUTPUT } else { 1.0 };
            for (work, tokens) in work.iter_mut().zip(column.values()?) {
                Tokens::new(tokens, 0.0)?;
                *work += tokens * weight;
            }
        }
        let each = in_order(times, work.into_iter().map(|work| work.max(1.0)).collect());
        // Beside columns of tokens, only a name that suggests it can be the amount.
        let may_be_amount = |name: &&String| self.read.len() == 1 || plain_name(name).contains("requests");
        if let Some(name) = self.unread.iter().find(may_be_amount).filter(|_| each.len() > 2) {
            let steps: Vec<_> = each.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
            let even =
                steps.iter().filter(|step| **step > 0.0 && (**step - steps[0]).abs() < 0.01).count() * 2 > steps.len();
            ensure!(
                !even,
                "its times are evenly spaced, as in a series; if {} is requests a second, call it rate; if it counts \
                 each row's requests, call it requests; and otherwise remove it",
                quoted(name)
            );
        }
        let grain = [3600.0, 60.0, 1.0].into_iter().find(|grain| each.iter().all(|(at, _)| at % grain == 0.0));
        let mut tokens: Vec<_> = times.iter().zip(self.tokens()?).collect();
        tokens.sort_by(|a, b| a.0.total_cmp(b.0).then(a.1.cmp(&b.1)));
        let tokens = tokens.into_iter().map(|(_, tokens)| tokens).collect();
        Ok(Pattern::Requests { each, tokens, grain: grain.unwrap_or(0.0) })
    }
}

fn in_order(times: &[f64], amounts: Vec<f64>) -> Vec<(f64, f64)> {
    let mut each: Vec<_> = times.iter().copied().zip(amounts).collect();
    each.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    each
}
