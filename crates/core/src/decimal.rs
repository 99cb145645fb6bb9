//! Decimal numbers of any length, read without passing through a float.

/// `digits × 10^exponent`, with a sign.
pub(crate) struct Decimal {
    pub(crate) negative: bool,
    /// Least significant first.
    digits: Vec<u8>,
    exponent: i64,
}

/// The magnitude of a [`Decimal`] in billionths.
pub(crate) struct Billionths {
    /// Saturates far above anything that Kubernetes stores.
    pub(crate) whole: u128,
    pub(crate) has_remainder: bool,
}

impl Decimal {
    /// Reads `[+-]digits[.digits]` from the start of `text`, and returns what follows.
    pub(crate) fn scan(text: &str) -> Option<(Self, &str)> {
        let negative = text.starts_with('-');
        let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let digits: Vec<u8> = whole.bytes().chain(fraction.bytes()).rev().map(|digit| digit - b'0').collect();
        let exponent = -i64::try_from(fraction.len()).ok()?;
        (!digits.is_empty()).then_some((Self { negative, digits, exponent }, rest))
    }

    pub(crate) fn times_power_of_ten(self, power: i32) -> Self {
        Self { exponent: self.exponent + i64::from(power), ..self }
    }

    pub(crate) fn times_power_of_1024(mut self, power: usize) -> Self {
        for _ in 0..power {
            let mut carry = 0;
            self.digits.extend([0; 4]);
            for digit in &mut self.digits {
                carry += u32::from(*digit) * 1024;
                *digit = (carry % 10) as u8;
                carry /= 10;
            }
        }
        self
    }

    pub(crate) fn billionths(&self) -> Billionths {
        let shift = self.exponent + 9;
        let cut = usize::try_from(-shift).unwrap_or(0).min(self.digits.len());
        let (dropped, kept) = self.digits.split_at(cut);
        let whole = kept.iter().rev().fold(0u128, |sum, &digit| sum.saturating_mul(10).saturating_add(digit.into()));
        Billionths {
            whole: whole.saturating_mul(10u128.saturating_pow(shift.clamp(0, 40) as u32)),
            has_remainder: dropped.iter().any(|&digit| digit != 0),
        }
    }
}

/// Reads a whole suffix such as `e3` or `E-6`.
pub(crate) fn exponent(suffix: &str) -> Option<i32> {
    suffix.strip_prefix(['e', 'E'])?.parse().ok()
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}
