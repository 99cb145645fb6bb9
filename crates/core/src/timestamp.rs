use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub const DAY_SECONDS: u64 = 86_400;

/// A wall-clock moment, to the millisecond.
///
/// It is stored as milliseconds since 1970, and shown in RFC 3339. Unlike jiff's own, its arithmetic saturates, so a
/// date from outside cannot cause a panic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(jiff::Timestamp);

impl Timestamp {
    pub fn from_millis(millis: i64) -> Self {
        let in_range = millis.clamp(jiff::Timestamp::MIN.as_millisecond(), jiff::Timestamp::MAX.as_second() * 1000);
        Self(jiff::Timestamp::from_millisecond(in_range).unwrap_or_default())
    }

    pub fn millis(self) -> i64 {
        self.0.as_millisecond()
    }

    pub fn seconds(self) -> i64 {
        self.0.as_second()
    }

    /// The time that has passed since `earlier`, or zero if that lies ahead.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).try_into().unwrap_or_default()
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(moment: jiff::Timestamp) -> Self {
        Self::from_millis(moment.as_millisecond())
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        self.0.checked_add(span).unwrap_or(jiff::Timestamp::MAX).into()
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        self.0.checked_sub(span).unwrap_or(jiff::Timestamp::MIN).into()
    }
}

/// In whole seconds, as Kubernetes writes dates.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.0)
    }
}

impl FromStr for Timestamp {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<jiff::Timestamp>().map(Self::from)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.millis().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        i64::deserialize(deserializer).map(Self::from_millis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extremes_saturate() {
        let latest = Timestamp::from_millis(i64::MAX);
        let earliest = Timestamp::from_millis(i64::MIN);
        assert!(earliest < Timestamp::default() && Timestamp::default() < latest);
        assert_eq!(latest + Duration::from_secs(5), latest);
        assert_eq!(earliest + Duration::MAX, latest);
        assert_eq!(earliest.since(latest), Duration::ZERO);
    }
}
