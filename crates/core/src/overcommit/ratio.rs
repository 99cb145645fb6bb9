use std::fmt;
use std::str::FromStr;

use crate::decimal::{self, Decimal};
use crate::{Quantity, Resource};

const BILLION: u64 = 1_000_000_000;

/// An overcommit ratio: a decimal from 1 to [`Ratio::MAX`]. Places beyond the ninth are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ratio {
    billionths: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a ratio from 1 to {max}; write a decimal number such as \"1.5\"")]
pub struct RatioError {
    text: String,
    max: Ratio,
}

impl Ratio {
    pub const ONE: Self = Self { billionths: BILLION };
    /// The most that any installation may allow.
    pub const MAX: Self = Self { billionths: 100 * BILLION };

    fn parse_up_to(text: &str, max: Self) -> Result<Self, RatioError> {
        let read = || {
            let (number, suffix) = Decimal::scan(text).filter(|(number, _)| !number.negative)?;
            let power = if suffix.is_empty() { 0 } else { decimal::exponent(suffix)? };
            Some(Self { billionths: number.times_power_of_ten(power).billionths().whole.try_into().ok()? })
        };
        read().filter(|ratio| (Self::ONE..=max).contains(ratio)).ok_or_else(|| RatioError { text: text.into(), max })
    }

    /// `(physical − pinned) × self + pinned`, rounded down: what is pinned to one pod cannot be sold twice.
    pub fn amplify(self, resource: Resource, physical: Quantity, pinned: Quantity) -> Quantity {
        if self == Self::ONE {
            return physical;
        }
        scale(resource, physical, pinned, self.billionths, BILLION)
    }

    /// The physical amount behind an amplified one, give or take the rounding.
    pub(super) fn undo(self, resource: Resource, amplified: Quantity, pinned: Quantity) -> Quantity {
        scale(resource, amplified, pinned, BILLION, self.billionths)
    }

    /// For metrics and display only.
    pub fn approximate(self) -> f64 {
        self.billionths as f64 / BILLION as f64
    }
}

fn scale(resource: Resource, amount: Quantity, pinned: Quantity, numerator: u64, denominator: u64) -> Quantity {
    let pinned = pinned.min(amount).max(Quantity::ZERO);
    let shared = (amount - pinned).steps_of(resource.unit());
    let scaled = shared * i128::from(numerator) / i128::from(denominator);
    (resource.unit().times(scaled) + pinned).written_like(amount)
}

impl FromStr for Ratio {
    type Err = RatioError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse_up_to(text, Self::MAX)
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:09}", self.billionths / BILLION, self.billionths % BILLION);
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

/// A ratio with its author's spelling, which Katalyst's annotations repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WrittenRatio {
    value: Ratio,
    text: String,
}

impl WrittenRatio {
    pub(super) fn parse_up_to(text: &str, max: Ratio) -> Result<Self, RatioError> {
        Ok(Self { value: Ratio::parse_up_to(text, max)?, text: text.to_owned() })
    }

    pub fn value(&self) -> Ratio {
        self.value
    }
}

impl From<Ratio> for WrittenRatio {
    fn from(value: Ratio) -> Self {
        Self { value, text: value.to_string() }
    }
}

impl Default for WrittenRatio {
    fn default() -> Self {
        Ratio::ONE.into()
    }
}

impl FromStr for WrittenRatio {
    type Err = RatioError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse_up_to(text, Ratio::MAX)
    }
}

impl fmt::Display for WrittenRatio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

crate::serde_as_text!(WrittenRatio);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Resource::{Cpu, Memory};
    use super::*;
    use crate::quantity::q;

    #[test]
    fn amplifies_exactly_and_rounds_down() {
        for (resource, physical, ratio, pinned, want) in [
            (Cpu, "4", "2.5", "0", "10"),
            (Cpu, "15600m", "1.2", "0", "18720m"),
            (Cpu, "15600m", "1.2", "4", "17920m"),
            (Cpu, "250", "4", "0", "1k"),
            (Cpu, "3", "1.15", "0", "3450m"),
            (Cpu, "1", "1.0019", "0", "1001m"),
            (Memory, "8151352Ki", "2.5", "0", "20378380Ki"),
            (Memory, "32612508Ki", "1.2", "0", "40074249830"),
            (Memory, "100Gi", "1.15", "0", "115Gi"),
            (Memory, "29258114498560m", "1.2", "0", "35109737398"),
            (Memory, "29258114498560m", "1", "0", "29258114498560m"),
            (Memory, "7Ei", "100", "0", "9223372036854775807"),
        ] {
            let got = ratio.parse::<Ratio>().unwrap().amplify(resource, q(physical), q(pinned));
            assert_eq!(got.to_string(), want, "{physical} × {ratio}");
        }
    }

    #[test]
    fn more_pinned_cpus_than_exist_leave_the_node_at_its_physical_size() {
        let ratio: Ratio = "3".parse().unwrap();
        assert_eq!(ratio.amplify(Cpu, q("4"), q("8")), q("4"));
        assert_eq!(ratio.amplify(Cpu, q("4"), q("-8")), q("12"));
    }

    #[test]
    fn reads_every_finite_spelling_that_katalyst_reads() {
        for (text, want) in
            [("2", "2"), ("+2.50", "2.5"), ("1e1", "10"), ("15E-1", "1.5"), ("1.0000000019", "1.000000001")]
        {
            assert_eq!(text.parse::<Ratio>().unwrap().to_string(), want);
        }
    }

    #[test]
    fn refuses_what_is_not_a_ratio_in_range() {
        let max = "10".parse().unwrap();
        for text in ["", "NaN", "Inf", "1e300", "2,5", "200%", "0.5", "0.9999999999", "-2", " 2", "2k", "25", "0x2"] {
            assert_eq!(Ratio::parse_up_to(text, max), Err(RatioError { text: text.into(), max }));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_higher_ratio_never_gives_less(
            millis in 0i64..1 << 40,
            pinned in 0i64..512,
            a in BILLION..100 * BILLION,
            b in BILLION..100 * BILLION,
        ) {
            let physical = Quantity::from_millis(millis);
            let amount = |billionths| Ratio { billionths }.amplify(Cpu, physical, Quantity::from_units(pinned));
            prop_assert!(physical <= amount(a.min(b)) && amount(a.min(b)) <= amount(a.max(b)));
        }

        #[test]
        fn printing_loses_nothing(billionths in BILLION..=100 * BILLION) {
            prop_assert_eq!(Ratio { billionths }.to_string().parse(), Ok(Ratio { billionths }));
        }
    }
}
