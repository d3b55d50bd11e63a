//! Divides a limit among namespaces, so that one which asks for too much takes nothing from the others.

use std::collections::BTreeMap;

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

/// The first item of each owner, then the second of each, and so on. The order is otherwise kept.
pub fn in_turns<Item, Owner: Ord>(items: Vec<Item>, owner: impl Fn(&Item) -> Owner) -> Vec<Item> {
    let mut counts = BTreeMap::new();
    let turn_of = |item: Item| (*counts.entry(owner(&item)).and_modify(|count| *count += 1).or_insert(0_usize), item);
    let mut numbered: Vec<_> = items.into_iter().map(turn_of).collect();
    numbered.sort_by_key(|(turn, _)| *turn);
    numbered.into_iter().map(|(_, item)| item).collect()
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
