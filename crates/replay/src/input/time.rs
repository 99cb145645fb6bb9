//! Times, as numbers or dates.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::quoted;

/// Those in which the order of day and month is beyond doubt.
const DATE_FORMATS: [&str; 6] = [
    "%Y/%m/%d %H:%M:%S",
    "%Y/%m/%d %H:%M",
    "%d.%m.%Y %H:%M:%S",
    "%d.%m.%Y %H:%M",
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%d %H:%M",
];

/// In milliseconds. A date with no offset is in UTC.
pub(super) fn read(text: &str) -> Result<i64, String> {
    let civil = |text: &str| {
        let date =
            text.parse().ok().or_else(|| DATE_FORMATS.iter().find_map(|format| DateTime::strptime(format, text).ok()));
        TimeZone::UTC.to_timestamp(date?).ok()
    };
    let date = || text.parse::<Timestamp>().ok().or_else(|| civil(text.strip_suffix(" UTC").unwrap_or(text)));
    let millis = text.parse().ok().and_then(from_number).or_else(|| date().map(Timestamp::as_millisecond));
    millis.ok_or_else(|| {
        let problem =
            if text.matches('/').count() == 2 { "could have the day or the month first" } else { "is no time" };
        format!("{} {problem}; write seconds, or a date such as 2026-03-01 14:05:00", quoted(text))
    })
}

/// A number that is too large for seconds since 1970 is in milli-, micro- or nanoseconds.
pub(super) fn from_number(number: f64) -> Option<i64> {
    let (_, scale) =
        [(1e11, 1e3), (1e14, 1.0), (1e17, 1e-3), (1e20, 1e-6)].into_iter().find(|(below, _)| number.abs() < *below)?;
    Some((number * scale).round() as i64)
}
