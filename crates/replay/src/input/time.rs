//! Times, as numbers or dates.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::Offset;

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

/// In milliseconds.
pub(super) fn read(text: &str) -> Result<i64, String> {
    let millis = match text.parse::<f64>() {
        Ok(number) => compact_date(text).map(Timestamp::as_millisecond).or(from_number(number)),
        Err(_) => date(text).map(Timestamp::as_millisecond),
    };
    millis.ok_or_else(|| {
        let problem = if text.matches('/').count() == 2 {
            "is in a form that has the day or the month first"
        } else {
            "is no time"
        };
        format!("{} {problem}; write seconds, or a date such as 2026-03-01 14:05:00", quoted(text))
    })
}

/// One with no offset is in UTC. What follows an offset is the zone's name.
fn date(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| {
        let (civil, offset) = match text.find(" +").or(text.find(" -")) {
            Some(at) => (&text[..at], offset(text[at + 1..].split(' ').next()?)?),
            None => (text.trim_end_matches(" UTC").trim_end_matches(" GMT"), Offset::UTC),
        };
        let known = || DATE_FORMATS.iter().find_map(|format| DateTime::strptime(format, civil).ok());
        offset.to_timestamp(civil.parse().ok().or_else(known)?).ok()
    })
}

fn offset(text: &str) -> Option<Offset> {
    ["%z", "%:z"].into_iter().find_map(|format| strtime::parse(format, text).ok()?.offset())
}

/// Such as 202603011405. As milliseconds since 1970 it would be in 1976, or with seconds in 2612.
fn compact_date(text: &str) -> Option<Timestamp> {
    let format = match text.strip_prefix("20")?.len() {
        10 => "%Y%m%d%H%M",
        12 => "%Y%m%d%H%M%S",
        _ => return None,
    };
    Offset::UTC.to_timestamp(DateTime::strptime(format, text).ok()?).ok()
}

/// A number that is too large for seconds since 1970 is in milli-, micro- or nanoseconds.
pub(super) fn from_number(number: f64) -> Option<i64> {
    let (_, scale) =
        [(1e11, 1e3), (1e14, 1.0), (1e17, 1e-3), (1e20, 1e-6)].into_iter().find(|(below, _)| number.abs() < *below)?;
    Some((number * scale).round() as i64)
}
