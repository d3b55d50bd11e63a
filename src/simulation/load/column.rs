//! One column's cells, read under the one convention that fits them all.

use anyhow::{Result, bail, ensure};

use super::{cells, cells::Either, roles::Role};
use crate::model::text::quoted;

const DAY: f64 = 86_400.0;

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
}

impl Column {
    pub fn new(name: &str, position: usize, role: Role) -> Self {
        Self { name: name.into(), position, role, cells: Vec::new(), misfits: [None, None], numbers: true }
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
        let whole = matches!(self.role, Role::Input | Role::Output | Role::Tokens);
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

    /// Under the one convention that fits every cell.
    pub fn values(&self) -> Result<Vec<f64>> {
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
        } else if self.cells.iter().any(|[point, comma]| point > comma)
            && !matches!(self.role, Role::Input | Role::Output | Role::Tokens | Role::Count)
        {
            bail!("the commas in {name} could mark decimals or thousands; write 1.234 or 1234");
        } else if self.role == Role::Count && self.cells.iter().any(|[point, comma]| point < comma) {
            bail!("the points in {name} could mark decimals or thousands; write 1234 with no point");
        } else if matches!(self.role, Role::Input | Role::Output | Role::Tokens) {
            // Nobody counts tokens to three decimals, so 2.000 is two thousand.
            return Ok(self.cells.iter().map(|[point, comma]| point.max(*comma)).collect());
        }
        Ok(under(0).collect())
    }

    /// From the earliest on. Plain numbers too large to be seconds since 1970 are in a finer unit.
    pub fn seconds(&self) -> Result<Vec<f64>> {
        let values = self.values()?;
        let first = values.iter().copied().fold(f64::INFINITY, f64::min);
        if !self.numbers && first < DAY {
            let mut sorted = values.clone();
            sorted.sort_by(f64::total_cmp);
            let parted = sorted.windows(2).any(|pair| pair[1] - pair[0] > DAY / 2.0);
            ensure!(!parted, "the times in {} seem to pass midnight; add their dates", quoted(&self.name));
        }
        let guessed = [(1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3)].into_iter().find(|(least, _)| first > *least);
        let unit = match self.role {
            _ if !self.numbers => 1.0,
            // A column called timestamps is not one called timestamp (s).
            Role::Time(Some(unit)) if unit != 1.0 => unit,
            Role::Date => bail!("{} has plain numbers; write dates, or call it seconds", quoted(&self.name)),
            _ => guessed.map_or(1.0, |(_, unit)| unit),
        };
        Ok(values.into_iter().map(|value| ((value - first) * unit * 1000.0).round() / 1000.0).collect())
    }
}
