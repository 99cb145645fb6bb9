//! Kubernetes quantities, held exactly.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Sub};
use std::str::FromStr;

use crate::decimal::{self, Decimal};

const NANOS_PER_UNIT: i128 = 1_000_000_000;
const MAX_NANOS: i128 = i64::MAX as i128 * NANOS_PER_UNIT;
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An amount such as `1500m` or `64Gi`.
///
/// It compares by value, so `1Gi == 1024Mi`, and prints in the canonical form of the notation that it was written
/// in. As in Kubernetes, anything finer than a billionth rounds away from zero and magnitudes stop at 2⁶³ − 1.
#[derive(Clone, Copy, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity; write a number with an optional suffix, such as 2, 500m or 64Gi")]
pub struct QuantityError(String);

impl Quantity {
    pub const ZERO: Self = Self { nanos: 0, notation: Notation::Decimal };

    pub fn from_units(units: impl Into<i128>) -> Self {
        Self::ZERO.with_nanos(units.into().saturating_mul(NANOS_PER_UNIT))
    }

    pub fn from_millis(millis: i64) -> Self {
        Self::ZERO.with_nanos(i128::from(millis) * (NANOS_PER_UNIT / 1000))
    }

    /// A size that prints as `2Mi` rather than `2097152`.
    pub fn from_bytes(bytes: u64) -> Self {
        Self { notation: Notation::Binary, ..Self::from_units(bytes) }
    }

    /// The same value, to be printed in the notation of `other`.
    pub fn written_like(self, other: Self) -> Self {
        Self { notation: other.notation, ..self }
    }

    /// How many `step`s it takes to cover this amount. `step` is positive.
    pub(crate) fn steps_of(self, step: Self) -> i128 {
        -(-self.nanos).div_euclid(step.nanos)
    }

    pub(crate) fn times(self, factor: i128) -> Self {
        self.with_nanos(self.nanos.saturating_mul(factor))
    }

    pub fn is_whole(self) -> bool {
        self.nanos % NANOS_PER_UNIT == 0
    }

    /// For metrics and display only.
    pub fn approximate(self) -> f64 {
        self.nanos as f64 / NANOS_PER_UNIT as f64
    }

    fn with_nanos(self, nanos: i128) -> Self {
        Self { nanos: nanos.clamp(-MAX_NANOS, MAX_NANOS), ..self }
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let invalid = || QuantityError(text.to_owned());
        let (number, suffix) = Decimal::scan(text).ok_or_else(invalid)?;
        let (number, notation) = if let Some(index) = DECIMAL_SUFFIXES.iter().position(|&known| known == suffix) {
            (number.times_power_of_ten(index as i32 * 3 - 9), Notation::Decimal)
        } else if let Some(power) = BINARY_SUFFIXES.iter().position(|&known| known == suffix) {
            (number.times_power_of_1024(power), Notation::Binary)
        } else {
            (number.times_power_of_ten(decimal::exponent(suffix).ok_or_else(invalid)?), Notation::Exponent)
        };
        let scaled = number.billionths();
        let magnitude = i128::try_from(scaled.whole.saturating_add(scaled.has_remainder.into())).unwrap_or(MAX_NANOS);
        Ok(Self { nanos: 0, notation }.with_nanos(if number.negative { -magnitude } else { magnitude }))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        if self.notation == Notation::Binary && self.is_whole() && self.nanos.abs() >= 1024 * NANOS_PER_UNIT {
            let (number, power) = factor_out(self.nanos / NANOS_PER_UNIT, 1024);
            return write!(f, "{number}{}", BINARY_SUFFIXES[power]);
        }
        let (number, power) = factor_out(self.nanos, 1000);
        match (self.notation, power as i32 * 3 - 9) {
            (Notation::Exponent, exponent) if exponent != 0 => write!(f, "{number}e{exponent}"),
            _ => write!(f, "{number}{}", DECIMAL_SUFFIXES[power]),
        }
    }
}

/// The bound on magnitudes keeps the power within the suffix tables. `number` is not zero.
fn factor_out(mut number: i128, base: i128) -> (i128, usize) {
    let mut power = 0;
    while number % base == 0 {
        number /= base;
        power += 1;
    }
    (number, power)
}

crate::serde_as_text!(Quantity);

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Add for Quantity {
    type Output = Self;

    /// The sum takes the notation of its first term that is not zero.
    fn add(self, other: Self) -> Self {
        if self.nanos == 0 { other } else { self.with_nanos(self.nanos + other.nanos) }
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.with_nanos(self.nanos - other.nanos)
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
pub(crate) fn q(text: &str) -> Quantity {
    text.parse().unwrap()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn prints_the_canonical_form_of_its_notation() {
        for (written, canonical) in [
            ("0Gi", "0"),
            ("-0", "0"),
            ("+1", "1"),
            ("5.", "5"),
            (".5", "500m"),
            ("1000", "1k"),
            ("1500", "1500"),
            ("2048000000", "2048M"),
            ("1.5Gi", "1536Mi"),
            ("1024Mi", "1Gi"),
            ("0.5Ki", "512"),
            ("0.9765625Ki", "1k"),
            ("1.1Ki", "1126400m"),
            ("-2048Ki", "-2Mi"),
            ("12e4", "120e3"),
            ("1E-2", "10e-3"),
            ("10e-1", "1"),
            ("1E", "1E"),
            ("29258114498560m", "29258114498560m"),
            ("0.0000000001", "1n"),
            ("-0.0000000011", "-2n"),
            ("1e-2000000000", "1e-9"),
            ("9Ei", "9223372036854775807"),
            ("1e2000000000", "9223372036854775807"),
        ] {
            assert_eq!(q(written).to_string(), canonical, "{written}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_quantity() {
        for text in ["", ".", "Gi", "1K", "1ki", "1 Gi", " 1", "1,5", "1e", "1e1.5", "--1", "1.2.3", "NaN", "１"] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError(text.into())));
        }
    }

    const WRITTEN: &str = r"[+-]?[0-9]{1,22}(\.[0-9]{0,12})?([numkMGTPE]|[KMGTPE]i|e-?[0-9]{1,2})?";

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn printing_loses_nothing(text in WRITTEN) {
            prop_assert_eq!(q(&q(&text).to_string()), q(&text));
        }

        #[test]
        fn suffixes_scale_exactly(number in 0i64..8000, power in 0usize..6) {
            let binary = q(&format!("{number}{}", BINARY_SUFFIXES[power]));
            let decimal = q(&format!("{number}{}", DECIMAL_SUFFIXES[power + 3]));
            prop_assert_eq!(binary, Quantity::from_units(number * 1024i64.pow(power as u32)));
            prop_assert_eq!(decimal, Quantity::from_units(number * 1000i64.pow(power as u32)));
        }

        #[test]
        fn adds_and_orders_like_integers(a: i32, b: i32) {
            let millis = |n: i32| q(&format!("{n}m"));
            prop_assert_eq!(millis(a) + millis(b), Quantity::from_millis(i64::from(a) + i64::from(b)));
            prop_assert_eq!(millis(a) - millis(b), Quantity::from_millis(i64::from(a) - i64::from(b)));
            prop_assert_eq!(millis(a).cmp(&millis(b)), a.cmp(&b));
        }

        #[test]
        fn any_text_is_read_or_named_in_the_error(text in r"[-+.0-9eEKimµ ]{0,30}") {
            match text.parse::<Quantity>() {
                Ok(quantity) => prop_assert_eq!(q(&quantity.to_string()), quantity),
                Err(error) => prop_assert_eq!(error.0, text),
            }
        }
    }
}
