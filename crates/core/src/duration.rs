use std::time::Duration;

/// Reads a duration as Go does, such as `1h30m` or `1.5s`. A negative one counts as zero.
pub fn go_duration(text: &str) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let negative = text.starts_with('-');
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let mut nanos = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let units =
            [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("μs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 6e10), ("h", 3.6e12)];
        nanos += number.parse::<f64>().ok()? * units.into_iter().find(|(name, _)| *name == unit)?.1;
        rest = tail;
        if rest.is_empty() {
            return (nanos < i64::MAX as f64)
                .then(|| Duration::from_nanos(if negative { 0 } else { nanos.round() as u64 }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_as_go_does() {
        for (text, micros) in
            [("1m30s", 90_000_000), ("1.5h", 5_400_000_000), (".5ms", 500), ("2µs", 2), ("0", 0), ("-3s", 0)]
        {
            assert_eq!(go_duration(text), Some(Duration::from_micros(micros)), "{text}");
        }
        for text in ["", "60", "1d", "s", "1 s", "1m30", "1.2.3s", ".s", "9999999h"] {
            assert_eq!(go_duration(text), None, "{text}");
        }
    }
}
