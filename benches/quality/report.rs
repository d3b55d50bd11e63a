//! The results as Markdown.

use crate::trial::Score;

pub struct Row {
    pub case: String,
    pub is_held_out: bool,
    pub has_steady_sizes: bool,
    pub goal: Score,
    /// Tuned with hindsight. `None` where it was not played, or no setting meets the goal.
    pub arrival_rate: Option<Score>,
}

fn cell(score: Option<Score>) -> String {
    match score {
        Some(Score { replicas, late_percent, meets_goal: true }) => format!("{replicas:.1}; {late_percent:.2}%"),
        Some(Score { replicas, late_percent, .. }) => format!("{replicas:.1}; **{late_percent:.2}%**"),
        None => "-".into(),
    }
}

impl Row {
    fn ratio(&self) -> Option<f64> {
        Some(self.goal.replicas / self.arrival_rate?.replicas)
    }
}

pub fn print(rows: &[Row]) {
    println!("| Case | Goal | Arrival rate, tuned | Ratio |\n|---|---|---|---|");
    for row in rows {
        let ratio = row.ratio().map_or("-".into(), |ratio| format!("{ratio:.2}"));
        println!("| {} | {} | {} | {ratio} |", row.case, cell(Some(row.goal)), cell(row.arrival_rate));
    }
    println!("\n| Cases | Goal met | Ratio, geometric mean | Highest ratio |\n|---|---|---|---|");
    print_summary("Steady sizes", rows.iter().filter(|row| row.has_steady_sizes));
    print_summary("Changing sizes", rows.iter().filter(|row| !row.has_steady_sizes));
    if rows.iter().any(|row| row.is_held_out) {
        print_summary("The held-out trace", rows.iter().filter(|row| row.is_held_out));
    }
}

fn print_summary<'a>(name: &str, rows: impl Iterator<Item = &'a Row> + Clone) {
    let (met, all) = (rows.clone().filter(|row| row.goal.meets_goal).count(), rows.clone().count());
    let ratios: Vec<f64> = rows.filter_map(Row::ratio).collect();
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    match ratios.into_iter().reduce(f64::max) {
        Some(highest) => println!("| {name} | {met} of {all} | {mean:.3} | {highest:.2} |"),
        None => println!("| {name} | {met} of {all} | - | - |"),
    }
}
