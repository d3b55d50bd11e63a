//! The tables and the picture of docs/forecast.md.

use anyhow::Result;
use plotters::prelude::*;

use crate::{Row, START_UPS, contenders::CONTENDERS, frontier::Frontier, simulation::plot, trial::LATE};

/// Positions among the contenders.
const PLAIN: usize = 5;
const FORECAST: usize = 7;
const CHANGES: [&str; 7] =
    ["Plain", "Policy", "Forecast", "At 1% late", "Hindsight", "Untuned plain", "Untuned forecast"];

/// The one that turned out cheapest on the second half.
fn best_baseline(frontiers: &[Frontier], late: f64) -> Option<f64> {
    let baselines = frontiers.iter().zip(CONTENDERS).filter(|(_, (_, kind))| kind.is_baseline());
    baselines.filter_map(|(frontier, _)| frontier.cost_at(late)).min_by(f64::total_cmp)
}

fn changes(row: &Row) -> [Option<f64>; CHANGES.len()] {
    let [plain, forecast] = [PLAIN, FORECAST].map(|ours| row.held_out[ours].cost_at(LATE));
    let pairs = [
        (plain, best_baseline(&row.held_out, LATE)),
        (forecast, plain),
        (forecast, best_baseline(&row.held_out, LATE)),
        (row.held_out[FORECAST].cost_at(1.0), best_baseline(&row.held_out, 1.0)),
        (forecast, row.hindsight.cost_at(LATE)),
        (row.untuned[PLAIN].cost_at(LATE), best_baseline(&row.untuned, LATE)),
        (row.untuned[FORECAST].cost_at(LATE), best_baseline(&row.untuned, LATE)),
    ];
    pairs.map(|(ours, theirs)| Some(ours? / theirs?))
}

pub fn print_tables(rows: &[Row]) {
    let figure = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.1}"));
    let change =
        |ratio: Option<f64>| ratio.map_or("-".into(), |ratio| format!("{:+}%", (ratio * 100.0).round() as i64 - 100));
    let head = |names: &[&str], last: &str| {
        println!("\n| Load, fleet, start-up | {} | {last} |\n{}|", names.join(" | "), "|---".repeat(names.len() + 2));
    };
    let tuned: fn(&Row) -> &[Frontier] = |row| &row.held_out;
    for frontiers in [tuned, |row| &row.untuned] {
        head(&CONTENDERS.map(|(name, _)| name), "fixed");
        for row in rows {
            let costs = frontiers(row).iter().chain([&row.fixed]).map(|frontier| figure(frontier.cost_at(LATE)));
            println!("| {} | {} |", row.name, costs.collect::<Vec<_>>().join(" | "));
        }
    }

    head(&CHANGES, "Late at equal cost");
    for row in rows {
        let late = best_baseline(&row.held_out, LATE).and_then(|cost| row.held_out[FORECAST].late_at(cost));
        let late = late.map_or("-".into(), |late| format!("{late:.1}%"));
        println!("| {} | {} | {late} |", row.name, changes(row).map(change).join(" | "));
    }
    let mean = |column: usize| {
        let logs: Vec<_> = rows.iter().filter_map(|row| Some(changes(row)[column]?.ln())).collect();
        let mean = change((!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp()));
        if logs.len() < rows.len() { format!("{mean} ({} rows)", logs.len()) } else { mean }
    };
    println!("| Geometric mean | {} | |", (0..CHANGES.len()).map(mean).collect::<Vec<_>>().join(" | "));
}

pub fn picture(rows: &[Row]) -> Result<String> {
    let lines = rows.len().div_ceil(START_UPS.len());
    plot::picture("Late requests against cost, on the second half", (1080, 60 + 260 * lines as u32), |root| {
        plot::legend(&root, 70, &CONTENDERS.map(|(name, _)| name))?;
        for (area, row) in root.margin(24, 0, 0, 0).split_evenly((lines, START_UPS.len())).iter().zip(rows) {
            let area = area.titled(&row.name, ("sans-serif", 16))?;
            let (costs, most_late) =
                (best_baseline(&row.held_out, LATE).map_or(0.0..1.0, |cost| cost * 0.6..cost * 1.7), 4.0 * LATE);
            let mut chart = plot::chart(&area, ("mean replicas", costs.clone()), ("late, %", 0.0..most_late))?;
            for (position, (frontier, colour)) in row.held_out.iter().zip(plot::COLOURS).enumerate() {
                let ends = [frontier.cost_at(most_late).unwrap_or(costs.end).max(costs.start), costs.end];
                let corners = frontier.0.iter().map(|point| point.0).filter(|cost| (ends[0]..ends[1]).contains(cost));
                let points = [ends[0]].into_iter().chain(corners).chain([ends[1]]).filter(|_| ends[0] < ends[1]);
                let points = points.filter_map(|cost| Some((cost, frontier.late_at(cost)?)));
                chart.draw_series(LineSeries::new(
                    points,
                    colour.stroke_width(if position == FORECAST { 3 } else { 1 }),
                ))?;
            }
        }
        Ok(())
    })
}
