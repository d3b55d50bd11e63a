//! The trade between cost and lateness, read off between the targets that were tried.

/// Mean replicas, and the percentage of requests that were late.
pub type Point = (f64, f64);

/// Cheapest first, each with fewer late requests than the one before.
#[derive(Clone, Default)]
pub struct Frontier(pub Vec<Point>);

impl FromIterator<Point> for Frontier {
    fn from_iter<I: IntoIterator<Item = Point>>(points: I) -> Self {
        let mut points: Vec<_> = points.into_iter().collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        points.dedup_by(|dearer, cheaper| dearer.1 >= cheaper.1);
        Self(points)
    }
}

impl Frontier {
    /// `None` when it never gets that punctual.
    pub fn cost_at(&self, late: f64) -> Option<f64> {
        let position = self.0.iter().position(|point| point.1 <= late)?;
        let (before, after) = (self.0[position.saturating_sub(1)], self.0[position]);
        Some(if position == 0 {
            after.0
        } else {
            before.0 + (after.0 - before.0) * (before.1 - late) / (before.1 - after.1)
        })
    }

    /// `None` when it never gets that cheap.
    pub fn late_at(&self, cost: f64) -> Option<f64> {
        let position = self.0.iter().rposition(|point| point.0 <= cost)?;
        let before = self.0[position];
        Some(
            self.0
                .get(position + 1)
                .map_or(before.1, |after| before.1 + (after.1 - before.1) * (cost - before.0) / (after.0 - before.0)),
        )
    }
}
