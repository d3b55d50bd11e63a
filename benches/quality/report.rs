//! The results as Markdown tables.

use crate::trial::{Score, cheapest};

pub const BASELINES: [&str; 4] = ["Fixed fleet", "Requests", "Arrival rate", "llm-d's rule"];

pub struct Row {
    pub case: String,
    pub is_held_out: bool,
    pub goal: Score,
    /// `None` when only the goal is played.
    pub others: Option<Others>,
}

pub struct Others {
    pub requests: Score,
    pub forecast: Score,
    pub published: [Score; 4],
    pub tuned: [Option<Score>; 4],
}

impl Others {
    /// A search can miss a setting that the published one shows to work.
    fn best_of(&self, baseline: usize) -> Option<Score> {
        cheapest(
            self.tuned[baseline].into_iter().chain(Some(self.published[baseline]).filter(|score| score.meets_goal)),
        )
    }
}

fn cell(score: Option<Score>) -> String {
    match score {
        Some(Score { replicas, late_percent, meets_goal: true }) => format!("{replicas:.1}; {late_percent:.1}%"),
        Some(Score { replicas, late_percent, .. }) => format!("{replicas:.1}; **{late_percent:.1}%**"),
        None => "none".into(),
    }
}

pub fn print_cases(rows: &[Row]) {
    println!("| Case | Goal | `requests` | With forecast | {}, tuned |", BASELINES.join(", tuned | "));
    println!("|---|---|---|---|---|---|---|---|");
    for row in rows {
        let mut scores = vec![Some(row.goal)];
        if let Some(others) = &row.others {
            scores.extend([Some(others.requests), Some(others.forecast)]);
            scores.extend((0..BASELINES.len()).map(|baseline| others.best_of(baseline)));
        }
        println!("| {} | {} |", row.case, scores.into_iter().map(cell).collect::<Vec<_>>().join(" | "));
    }
}

fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0_u32), |(sum, count), value| (sum + value.ln(), count + 1));
    (sum / f64::from(count)).exp()
}

/// How often a contender meets the goal, and in those cases what the goal costs against it.
fn summary_cells(rows: &[&Row], contender: &dyn Fn(&Others) -> Option<Score>) -> String {
    let scores = rows.iter().filter_map(|row| Some((row.goal, contender(row.others.as_ref()?)?)));
    let met: Vec<_> = scores.filter(|(_, theirs)| theirs.meets_goal).collect();
    let ratio = geometric_mean(met.iter().map(|(ours, theirs)| ours.replicas / theirs.replicas));
    let cost = if met.is_empty() { String::new() } else { format!("{:+.0}%", (ratio - 1.0) * 100.0) };
    format!("{} of {} | {cost}", met.len(), rows.len())
}

pub fn print_summary(rows: &[Row]) {
    let (held_out, tuned_on): (Vec<&Row>, Vec<&Row>) = rows.iter().partition(|row| row.is_held_out);
    let met = rows.iter().filter(|row| row.goal.meets_goal).count();
    let replicas = geometric_mean(rows.iter().map(|row| row.goal.replicas));
    println!("\nThe goal is met in {met} of {} cases, on {replicas:.3} replicas as a geometric mean.", rows.len());
    if rows.iter().any(|row| row.others.is_none()) {
        return;
    }
    println!(
        "\n| Contender | Meets the goal | The goal's GPU-hours against it | Held out: meets it | Held out: GPU-hours |"
    );
    println!("|---|---|---|---|---|");
    let print = |name: &str, contender: &dyn Fn(&Others) -> Option<Score>| {
        println!("| {name} | {} | {} |", summary_cells(&tuned_on, contender), summary_cells(&held_out, contender));
    };
    print("`requests`", &|others| Some(others.requests));
    print("`requests` with forecast", &|others| Some(others.forecast));
    for (baseline, name) in BASELINES.iter().enumerate() {
        print(&format!("{name}, as published"), &|others| Some(others.published[baseline]));
        print(&format!("{name}, tuned"), &|others| others.best_of(baseline));
    }
    print("The best tuned baseline of each case", &|others| {
        cheapest((0..BASELINES.len()).filter_map(|baseline| others.best_of(baseline)))
    });
}
