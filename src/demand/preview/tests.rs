use super::*;
use crate::demand::tests::{CAPACITY, Workload};

/// Hours at each load, in full replicas, on a fixed fleet.
fn previewed(replicas: usize, loads: &[f64], change: impl Fn(&mut Workload)) -> PreviewTotals {
    let mut workload = Workload::new(95.0);
    workload.settings.replicas = replicas as f64;
    change(&mut workload);
    workload.preview = Some(Preview::new(&workload.settings.goal.unwrap()));
    for load in loads {
        match load {
            0.0.. => _ = workload.run(240, replicas, load * CAPACITY, |_| {}),
            _ => workload.now = workload.now + BLOCK * 240,
        }
    }
    workload.preview.unwrap().totals
}

fn hours(totals: &PreviewTotals, position: usize) -> [f64; 2] {
    totals.projected[position].replica_seconds.map(|seconds| seconds / 3600.0)
}

#[test]
fn a_fleet_that_is_too_large_is_shown_to_need_a_little_over_its_load() {
    let totals = previewed(16, &[7.0, 9.0, 7.0], |_| {});
    let [low, high] = hours(&totals, 0);
    assert_eq!(totals.replica_seconds / 3600.0, 48.0);
    assert!(22.0 < low && low < high && high < 38.0, "{low} to {high}");
    assert_eq!(totals.projected.iter().map(|own| own.percentile).collect::<Vec<_>>(), [95.0, 90.0, 99.0]);
    assert!(hours(&totals, 1)[1] <= hours(&totals, 2)[1]);
}

#[test]
fn a_fleet_that_is_too_small_is_shown_to_cost_more_and_to_have_been_late() {
    let totals = previewed(4, &[5.0], |_| {});
    assert!(hours(&totals, 0)[0] > 4.8, "{:?}", hours(&totals, 0));
    assert!(totals.late[0][0] > 0.9 * totals.late[0][1]);
}

#[test]
fn the_bounds_hold_and_a_maximum_that_is_too_low_shows_as_lateness() {
    let capped = previewed(10, &[6.0], |own| own.settings.hpa.max_replicas = Some(4));
    assert_eq!(hours(&capped, 0), [4.0; 2]);
    assert!(capped.projected[0].late_requests[0] > 0.9 * capped.requests);
    assert_eq!(hours(&previewed(10, &[2.0], |own| own.settings.hpa.min_replicas = 10), 0), [10.0; 2]);
}

#[test]
fn a_gap_is_in_neither_figure() {
    let (with_gap, without) = (previewed(10, &[6.0, -1.0, 6.0], |_| {}), previewed(10, &[6.0, 6.0], |_| {}));
    assert_eq!((with_gap.seconds, with_gap.read_seconds), (3.0 * 3600.0, 2.0 * 3600.0));
    assert_eq!(with_gap.replica_seconds, without.replica_seconds);
    assert!((hours(&with_gap, 0)[0] / hours(&without, 0)[0] - 1.0).abs() < 0.05);
    assert!(with_gap.timeline.iter().filter(|cell| cell.means().is_none()).count() >= 28);
}

#[test]
fn stored_totals_that_cannot_be_true_or_are_of_another_percentile_are_dropped() {
    let (totals, workload) = (previewed(4, &[2.0], |_| {}), Workload::new(95.0));
    let restored = |totals: &PreviewTotals, percentile| {
        let mut preview = Preview::new(&Goal { percentile, ..workload.settings.goal.unwrap() });
        preview.restore(totals, Duration::from_secs(60), &workload.learner);
        preview.totals.seconds
    };
    assert_eq!(restored(&totals, 95.0), 3660.0);
    assert_eq!(restored(&totals, 99.0), 0.0);
    assert_eq!(restored(&PreviewTotals { cell_seconds: 0.0, ..totals }, 95.0), 0.0);
}

#[test]
fn a_running_goal_saves_against_the_fleet_that_its_peak_needs() {
    let mut workload = Workload::new(95.0);
    for (replicas, load) in [(3, 2.0), (10, 8.0), (3, 2.0)] {
        workload.settings.replicas = replicas as f64;
        workload.run(240, replicas, load * CAPACITY, |_| {});
    }
    let saving = workload.learner.demand().saving.unwrap();
    assert!((9..=10).contains(&saving.fixed_replicas) && (saving.mean_replicas - 5.3).abs() < 0.1, "{saving:?}");
}
