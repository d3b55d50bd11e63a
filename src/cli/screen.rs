//! Text for a terminal of any width, or for a pipe. Everything that goes through it is made printable.

use std::{
    io,
    io::{IsTerminal, Write},
};

use clap::{Args, ValueEnum};
use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};

use crate::model::{
    text::{printable, printable_json},
    units::Milli,
};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct Output {
    /// The form of the output
    #[arg(
        short,
        long,
        env = "GPU_SCALER_OUTPUT",
        value_name = "FORM",
        default_value = "text",
        help_heading = "Output"
    )]
    pub output: Format,
}

impl Output {
    pub fn show<T: serde::Serialize>(&self, value: &T, draw: impl FnOnce(&mut Screen, &T)) -> anyhow::Result<()> {
        let mut screen = Screen::new();
        match self.output {
            Format::Json => screen.text = printable_json(&serde_json::to_string_pretty(value)?) + "\n",
            Format::Text => draw(&mut screen, value),
        }
        Ok(io::stdout().lock().write_all(screen.text.as_bytes())?)
    }
}

#[derive(Clone, Copy)]
pub enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub struct Screen {
    text: String,
    /// `None` in a pipe, where nothing is wrapped.
    width: Option<usize>,
    colour: bool,
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

impl Screen {
    fn new() -> Self {
        let measured = terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into());
        let width = measured.or_else(|| std::env::var("COLUMNS").ok()?.parse().ok()).map(|width: usize| width.max(30));
        Self { text: String::new(), width, colour: wants_colour(&io::stdout()) }
    }

    pub fn is_narrow(&self) -> bool {
        self.width.is_some_and(|width| width < 110)
    }

    pub fn clear_if_terminal(&mut self) {
        self.text += if io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" };
    }

    fn paint(&self, text: &str, style: Style) -> String {
        if self.colour { format!("\x1b[{}m{text}\x1b[0m", style as u8) } else { text.into() }
    }

    pub fn blank(&mut self) {
        self.text.push('\n');
    }

    pub fn heading(&mut self, text: &str) {
        self.text += &(self.paint(&printable(text, 300), Style::Bold) + "\n");
    }

    /// Never wrapped, so that it can be pasted.
    pub fn verbatim(&mut self, indent: usize, text: &str) {
        self.text += &format!("{:indent$}{}\n", "", printable(text, usize::MAX));
    }

    /// A label, and text that wraps beside it.
    pub fn labelled(&mut self, label: &str, style: Style, text: &str) {
        let indent = label.chars().count() + 1;
        let room = self.width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(20));
        self.text += &self.paint(label, style);
        let mut used = 0;
        for word in printable(text, 2000).split(' ') {
            let length = word.chars().count();
            if used > 0 && used + length > room {
                self.text += &format!("\n{:1$}", "", indent - 1);
                used = 0;
            }
            self.text += &format!(" {word}");
            used += length + 1;
        }
        self.blank();
    }

    /// The columns in `loose` give way when the terminal is narrow.
    pub fn table(&mut self, indent: usize, header: &[&str], loose: &[&str], rows: impl Iterator<Item = Vec<String>>) {
        let mut table = Table::new();
        table
            .load_preset(presets::NOTHING)
            .set_header(header)
            .add_rows(rows.map(|row| row.into_iter().map(|cell| printable(&cell, 300))));
        for (column, name) in table.column_iter_mut().zip(header) {
            column.set_padding((0, 2));
            if !loose.contains(name) {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        if let Some(width) = self.width {
            table
                .set_content_arrangement(ContentArrangement::Dynamic)
                .set_width((width + 2 - indent).try_into().unwrap_or(u16::MAX));
        }
        for (number, line) in table.lines().enumerate() {
            let line = format!("{:indent$}{}", "", line.trim_end());
            self.text += &(if number == 0 { self.paint(&line, Style::Dim) } else { line } + "\n");
        }
    }

    /// A narrow terminal gets a UUID's two ends.
    pub fn gpu_id(&self, id: &str) -> String {
        let ends = id.get(..8).zip(id.get(id.len().saturating_sub(4)..)).filter(|_| self.is_narrow() && id.len() > 16);
        ends.map_or(id.into(), |(start, end)| format!("{start}…{end}"))
    }
}

/// To a tenth, which is all that a table needs.
pub fn number(value: Option<f64>) -> String {
    value
        .and_then(|value| Milli::from_f64(if value < 1.0 { value } else { (value * 10.0).round() / 10.0 }))
        .map_or("-".into(), |value| value.to_string())
}

/// The means of `cells` equal stretches. One with no data is a dot, and never the lowest bar.
pub fn sparkline(values: &[Option<f64>], top: f64, cells: usize) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let top = values.iter().flatten().copied().fold(top, f64::max);
    let bar = |stretch: &[Option<f64>]| match stretch.iter().flatten().count() {
        0 => '·',
        count => BARS[((stretch.iter().flatten().sum::<f64>() / count as f64 / top * 7.0).round() as usize).min(7)],
    };
    values.chunks(values.len().div_ceil(cells).max(1)).map(bar).collect()
}
