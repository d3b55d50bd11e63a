//! Pictures of a run, of a preview and of a sweep, as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::{
    coord::{Shift, types::RangedCoordf64},
    prelude::*,
};

use super::{
    Model,
    outcome::{Outcome, Second, percentiles},
    sweep::Point,
};
use crate::{demand::preview::PreviewTotals, model::text::printable};

const FONT: &str = "sans-serif";
const MAX_COLUMNS: usize = 360;
/// They stay apart for the colour-blind.
pub const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(150, 150, 150),
    RGBColor(0, 0, 0),
];

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

pub fn picture(title: &str, size: (u32, u32), draw: impl FnOnce(Area<'_>) -> Result<()>) -> Result<String> {
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        root.fill(&WHITE)?;
        draw(root.titled(&printable(title, 120), (FONT, 20))?)?;
        root.present()?;
    }
    Ok(svg)
}

pub fn chart<'a, 'b>(area: &'a Area<'b>, x: (&str, Range<f64>), y: (&str, Range<f64>)) -> Result<Chart<'a, 'b>> {
    let short = |value: &f64| format!("{value:.4}").trim_end_matches('0').trim_end_matches('.').to_owned();
    let mut chart =
        ChartBuilder::on(area).margin(12).x_label_area_size(40).y_label_area_size(58).build_cartesian_2d(x.1, y.1)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(BLACK.mix(0.08)).label_style((FONT, 15)).x_labels(8).y_labels(6);
    mesh.x_desc(x.0).y_desc(y.0).x_label_formatter(&short).y_label_formatter(&short).draw()?;
    Ok(chart)
}

/// One entry for each colour, in a row.
pub fn legend(area: &Area<'_>, mut left: i32, names: &[&str]) -> Result<()> {
    for (name, colour) in names.iter().zip(COLOURS) {
        area.draw(&Rectangle::new([(left, 4), (left + 14, 8)], colour.filled()))?;
        area.draw(&Text::new(*name, (left + 19, 0), (FONT, 15)))?;
        left += 38 + name.len() as i32 * 7;
    }
    Ok(())
}

fn top(values: impl Iterator<Item = f64>) -> Range<f64> {
    0.0..values.fold(0.0, f64::max).max(0.01) * 1.08
}

pub fn timeline(title: &str, outcome: &Outcome, model: &Model) -> Result<String> {
    let length = outcome.seconds.len();
    let width = length.div_ceil(MAX_COLUMNS).max(5);
    let (unit, per) = if length > 4 * 3600 { ("hours", 3600.0) } else { ("minutes", 60.0) };
    let line = |value: &dyn Fn(Range<usize>) -> Option<f64>| -> Vec<(f64, f64)> {
        let columns = (0..length).step_by(width).map(|from| from..length.min(from + width));
        let level =
            |column: Range<usize>| Some([column.start, column.end].map(|at| at as f64 / per)).zip(value(column));
        columns.filter_map(level).flat_map(|(ends, value)| ends.map(|at| (at, value))).collect()
    };
    let mean = |pick: fn(&Second) -> u32, column: Range<usize>| {
        Some(
            outcome.seconds[column.clone()].iter().map(|second| f64::from(pick(second))).sum::<f64>()
                / column.len() as f64,
        )
    };
    let latency = |column: Range<usize>| {
        let (waits, until_the_end) = (outcome.waits_in(column.clone()), (length - column.start) as f64);
        Some(if waits.is_empty() { 0.0 } else { percentiles(waits, [0.95])[0].unwrap_or(until_the_end) })
    };
    // What a replica that batches can do depends on the sizes of the moment.
    let fixed_capacity = model.batching.is_none().then_some(model.capacity);
    let panels = [
        (
            "requests a second",
            ["load", "capacity of the Ready replicas"],
            [
                line(&|column| Some(outcome.waits_in(column.clone()).len() as f64 / column.len() as f64)),
                line(&|column| Some(mean(|second| second.serving, column)? * fixed_capacity?)),
            ],
        ),
        (
            "replicas",
            ["wanted", "Ready"],
            [
                line(&|column| mean(|second| second.replicas, column)),
                line(&|column| mean(|second| second.serving, column)),
            ],
        ),
        ("latency, seconds", ["p95", "goal"], [line(&latency), line(&|_| Some(model.latency_goal.as_secs_f64()))]),
    ];
    picture(title, (960, 720), |root| {
        for (area, (measure, names, lines)) in root.split_evenly((3, 1)).iter().zip(panels) {
            let drawn = names.into_iter().zip(&lines).filter(|(_, points)| !points.is_empty());
            legend(area, 72, &drawn.map(|(name, _)| name).collect::<Vec<_>>())?;
            let area = area.margin(8, 0, 0, 0);
            let heights = top(lines.iter().flatten().map(|(_, value)| *value));
            let mut chart = chart(&area, (unit, 0.0..length as f64 / per), (measure, heights))?;
            for (points, colour) in lines.into_iter().zip(COLOURS) {
                chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
            }
        }
        Ok(())
    })
}

/// Time that could not be read is left blank.
pub fn preview(title: &str, totals: &PreviewTotals) -> Result<String> {
    let (unit, per) = if totals.seconds > 4.0 * 3600.0 { ("hours", 3600.0) } else { ("minutes", 60.0) };
    let cells: Vec<_> = totals.timeline.iter().map(|cell| cell.means()).enumerate().collect();
    let at = |position: usize| position as f64 * totals.cell_seconds / per;
    let panels: [(_, &[_], _); 2] = [
        ("requests a second", &["load"], 0..1),
        ("replicas", &["actual", "the goal, low end", "the goal, high end"], 1..4),
    ];
    picture(title, (960, 560), |root| {
        for (area, (measure, names, parts)) in root.split_evenly((2, 1)).iter().zip(panels) {
            legend(area, 72, names)?;
            let area = area.margin(8, 0, 0, 0);
            let heights =
                top(cells.iter().filter_map(|(_, means)| *means).flat_map(|means| means[parts.clone()].to_vec()));
            let mut chart = chart(&area, (unit, 0.0..at(cells.len())), (measure, heights))?;
            for (part, colour) in parts.zip(COLOURS) {
                for stretch in cells.split(|(_, means)| means.is_none()) {
                    let level = |(position, means): &(usize, Option<[f64; 4]>)| {
                        [*position, position + 1].map(|end| (at(end), means.unwrap_or_default()[part]))
                    };
                    chart.draw_series(LineSeries::new(stretch.iter().flat_map(level), colour.stroke_width(2)))?;
                }
            }
        }
        Ok(())
    })
}

/// Lateness is drawn up to five times the allowance, or 25%, so that the part that matters can be read.
pub fn trade_off(title: &str, points: &[Point], best: Option<&Point>, allowed: f64) -> Result<String> {
    let place = |point: &Point| (point.figures.gpu_hours, point.figures.late_percent);
    let least = points.iter().map(|point| place(point).1).fold(100.0, f64::min);
    let shown: Vec<_> = points.iter().filter(|point| place(point).1 <= (allowed * 5.0).max(least + 25.0)).collect();
    picture(title, (960, 560), |root| {
        legend(&root, 72, &["each target", "recommended", "allowed"])?;
        let root = root.margin(10, 0, 0, 0);
        let costs = top(shown.iter().map(|point| place(point).0));
        let late = top(shown.iter().map(|point| place(point).1).chain([allowed * 2.0]));
        let mut chart = chart(&root, ("GPU-hours", costs.clone()), ("late requests, %", late))?;
        chart.draw_series(LineSeries::new([(0.0, allowed), (costs.end, allowed)], COLOURS[2]))?;
        chart.draw_series(LineSeries::new(shown.iter().map(|point| place(point)), COLOURS[0].mix(0.4)))?;
        let is_best = |point: &Point| best.is_some_and(|best| best.target == point.target);
        let mut labelled: Vec<(i32, i32)> = Vec::new();
        for point in best.into_iter().chain(shown.into_iter().filter(|point| !is_best(point))) {
            // A label that would cover another is left out.
            let (x, y) = chart.backend_coord(&place(point));
            let has_room = labelled.iter().all(|other| (other.0 - x).abs() > 26 || (other.1 - y).abs() > 14);
            labelled.extend(has_room.then_some((x, y)));
            let label = if has_room { point.target.to_string() } else { String::new() };
            let (radius, colour) = if is_best(point) { (7, COLOURS[1]) } else { (4, COLOURS[0]) };
            let mark = EmptyElement::at(place(point))
                + Circle::new((0, 0), radius, colour.filled())
                + Text::new(label, (6, -18), (FONT, 15));
            chart.draw_series([mark])?;
        }
        Ok(())
    })
}
