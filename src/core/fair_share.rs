//! Divides a limit among namespaces, so that one which asks for too much takes nothing from the others.

/// The most that any one may have, so that all together stay within `limit`. `None` when everyone gets all.
///
/// With a limit of 100 and demands of 10, 60 and 500, the first gets its 10 and the others get 45 each.
pub fn fair_share(demands: impl IntoIterator<Item = usize>, limit: usize) -> Option<usize> {
    let mut demands: Vec<usize> = demands.into_iter().collect();
    demands.sort_unstable();
    let mut left = limit;
    for (satisfied, demand) in demands.iter().enumerate() {
        let equal_part = left / (demands.len() - satisfied);
        if *demand > equal_part {
            return Some(equal_part);
        }
        left -= demand;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_who_ask_for_most_are_cut() {
        assert_eq!(fair_share([500, 10, 60], 100), Some(45));
        assert_eq!(fair_share([500, 1], 100), Some(99));
        assert_eq!(fair_share([90, 10], 100), None);
    }
}
