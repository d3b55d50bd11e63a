//! One column's cells, read under the one convention that fits them all.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::{cells, cells::Either, roles::Role};
use crate::model::text::quoted;

const DAY: f64 = 86_400.0;
/// As seconds since 1970, these are the years 2001 to 2286. No number is among them in two units.
pub const SINCE_1970: Range<f64> = 1e9..1e10;

pub struct Column {
    pub name: String,
    pub position: usize,
    pub role: Role,
    /// NaN where a cell has no meaning under that convention.
    cells: Vec<[f64; 2]>,
    /// For each convention, the first cell that rules it out.
    misfits: [Option<String>; 2],
    /// Times are all plain numbers, or none is.
    numbers: bool,
    /// A file with semicolons is from a country where a point may mark thousands.
    pub has_semicolons: bool,
}

impl Column {
    pub fn new(name: &str, position: usize, role: Role) -> Self {
        Self {
            name: name.into(),
            position,
            role,
            cells: Vec::new(),
            misfits: [None, None],
            numbers: true,
            has_semicolons: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub fn push(&mut self, line: u64, cell: &str) -> Result<()> {
        let place = || format!("line {line}: {} in {}", quoted(cell), quoted(&self.name));
        ensure!(
            !cell.is_empty(),
            "line {line}: the cell for {} is empty; fill it in, or remove the row",
            quoted(&self.name)
        );
        if self.cells.is_empty() && self.role.tells_time() {
            self.numbers = cells::moment(cell) == [None; 2];
        }
        let rounded = cell
            .split_once(['E', 'e'])
            .is_some_and(|(digits, power)| power.parse().is_ok_and(|power: usize| power >= digits.len().max(9)));
        ensure!(!(rounded && self.role.tells_time()), "{} has lost its last digits; save the times in full", place());
        let whole = self.role.counts_tokens();
        let read: Either = if self.numbers { cells::number(cell) } else { cells::moment(cell) };
        let read = read.map(|value| {
            value.filter(|value| (self.role.tells_time() || *value >= 0.0) && (!whole || value.fract() == 0.0))
        });
        if read == [None; 2] {
            bail!(match (self.role.tells_time(), whole) {
                (true, _) => format!("{} is no time like the others; write 2026-03-01 18:17:03, or seconds", place()),
                (false, true) => format!("{} is no whole number of tokens", place()),
                (false, false) => format!("{} is no number of requests", place()),
            });
        }
        for (misfit, _) in self.misfits.iter_mut().zip(read).filter(|(_, value)| value.is_none()) {
            misfit.get_or_insert_with(place);
        }
        self.cells.push(read.map(|value| value.unwrap_or(f64::NAN)));
        Ok(())
    }

    pub fn values(&self) -> Result<Vec<f64>> {
        let values = self.under_one_convention()?;
        if let Some(part) = values.iter().find(|value| self.role == Role::Count && value.fract() != 0.0) {
            bail!(
                "{part} in {} is no count; if it is requests a second, call the column rate, and if it counts each \
                 row's requests, round it",
                quoted(&self.name)
            );
        }
        Ok(values)
    }

    fn under_one_convention(&self) -> Result<Vec<f64>> {
        let under = |convention: usize| self.cells.iter().map(move |cell| cell[convention]);
        match &self.misfits {
            [Some(one), Some(other)] => bail!("{one} is written one way, and {other} another; use one of them"),
            [Some(_), None] => return Ok(under(1).collect()),
            [None, Some(_)] => return Ok(under(0).collect()),
            [None, None] => {}
        }
        let name = quoted(&self.name);
        if !self.numbers {
            // Within one day it makes no difference.
            let shift = self.cells[0][0] - self.cells[0][1];
            let agree = self.cells.iter().all(|[one, other]| (one - other - shift).abs() < 1.0);
            ensure!(agree, "the dates in {name} could have the day or the month first; write them as 2026-03-01");
        } else if self.role.counts_tokens() {
            // Nobody counts tokens to three decimals, so 2.000 is two thousand.
            return Ok(self.cells.iter().map(|[point, comma]| point.max(*comma)).collect());
        } else {
            // Only a count has thousands, and only other numbers have decimals.
            let is_plain = |[point, comma]: &[f64; 2]| {
                point == comma || !self.has_semicolons && (point > comma) == (self.role == Role::Count)
            };
            ensure!(
                self.cells.iter().all(is_plain),
                "the points or commas in {name} could mark decimals or thousands; write 1234, or 1.2340 with four decimals"
            );
        }
        Ok(under(0).collect())
    }

    /// From the earliest on. `flag` is the unit that the user gave, and `format` that of the tool which wrote the file.
    pub fn seconds(&self, flag: Option<f64>, format: Option<f64>) -> Result<Vec<f64>> {
        let (values, name) = (self.values()?, quoted(&self.name));
        let first = values.iter().copied().fold(f64::INFINITY, f64::min);
        let span = values.iter().map(|value| value - first).fold(0.0, f64::max);
        if !self.numbers && first < DAY {
            let mut sorted = values.clone();
            sorted.sort_by(f64::total_cmp);
            let parted = sorted.windows(2).any(|pair| pair[1] - pair[0] > DAY / 2.0);
            ensure!(!parted, "the times in {name} seem to pass midnight; add their dates");
        }
        let unit = match self.role {
            _ if !self.numbers || span == 0.0 => 1.0,
            Role::Time(Some(named)) => {
                ensure!(flag.is_none_or(|flag| flag == named), "{name} names another unit; remove --time-unit");
                named
            }
            _ => {
                let since_1970 = [1.0, 1e-3, 1e-6, 1e-9].into_iter().find(|unit| SINCE_1970.contains(&(first * unit)));
                flag.or(since_1970).or(format).with_context(|| {
                    format!(
                        "{name} has numbers from {first} to {}, in a unit that the file does not name; give --time-unit, \
                         such as s or ms, or call the column seconds or ms", first + span
                    )
                })?
            }
        };
        ensure!((span * unit * 1000.0).is_finite(), "the times in {name} are too far apart");
        Ok(values.into_iter().map(|value| ((value - first) * unit * 1000.0).round() / 1000.0).collect())
    }
}
