//! Quantities in whole thousandths, the precision in which the HPA computes.

use std::{fmt, iter::Sum, ops};

/// A quantity that is never negative. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Milli(u64);

impl Milli {
    pub const ZERO: Self = Self(0);
    /// For one replica. It keeps target × replicas far inside the HPA's 64-bit thousandths.
    pub const LARGEST: Self = Self::whole(1_000_000_000);

    pub const fn new(thousandths: u64) -> Self {
        Self(thousandths)
    }

    pub const fn whole(units: u64) -> Self {
        Self(units.saturating_mul(1000))
    }

    /// Rounds to the nearest thousandth. Negative and non-finite numbers have no such value.
    pub fn from_f64(units: f64) -> Option<Self> {
        (units.is_finite() && units >= 0.0).then(|| Self((units * 1000.0).round() as u64))
    }

    pub const fn thousandths(self) -> u64 {
        self.0
    }

    /// A float from which KEDA gets these thousandths back, whether it truncates (up to 2.19) or rounds.
    ///
    /// The plain quotient will not do: 1.001 × 1000 is 1000.999….
    pub fn to_f64(self) -> f64 {
        let plain = self.0 as f64 / 1000.0;
        if ((plain * 1000.0) as u64) < self.0 { plain.next_up() } else { plain }
    }

    pub fn times(self, factor: Self) -> Self {
        Self(self.0.saturating_mul(factor.0) / 1000)
    }

    /// How many `part`s it takes to cover this quantity.
    pub fn covered_by(self, part: Self) -> u32 {
        u32::try_from(self.0.div_ceil(part.0.max(1))).unwrap_or(u32::MAX)
    }

    pub fn mean(values: impl IntoIterator<Item = Self>) -> Option<Self> {
        let (sum, count) = values.into_iter().fold((Self::ZERO, 0), |(sum, count), value| (sum + value, count + 1));
        sum.0.checked_div(count).map(Self)
    }
}

impl ops::Add for Milli {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Sub for Milli {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl ops::Mul<u32> for Milli {
    type Output = Self;
    fn mul(self, times: u32) -> Self {
        Self(self.0.saturating_mul(times.into()))
    }
}

/// Rounds down. Dividing among nobody leaves the quantity whole.
impl ops::Div<u32> for Milli {
    type Output = Self;
    fn div(self, parts: u32) -> Self {
        Self(self.0 / u64::from(parts.max(1)))
    }
}

impl Sum for Milli {
    fn sum<I: Iterator<Item = Self>>(values: I) -> Self {
        values.fold(Self::ZERO, |sum, value| sum + value)
    }
}

impl fmt::Display for Milli {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:03}", self.0 / 1000, self.0 % 1000);
        f.pad(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_survive_both_truncation_and_rounding() {
        for thousandths in (0..200_000).chain(999_999_900_000..1_000_000_000_000) {
            let scaled = Milli::new(thousandths).to_f64() * 1000.0;
            assert_eq!((scaled as u64, scaled.round() as u64), (thousandths, thousandths));
        }
    }

    #[test]
    fn prints_without_needless_zeros() {
        assert_eq!([0, 100_000, 70_500, 1].map(|n| Milli::new(n).to_string()), ["0", "100", "70.5", "0.001"]);
    }

    #[test]
    fn the_mean_of_nothing_is_not_zero() {
        assert_eq!(Milli::mean([]), None);
    }
}
