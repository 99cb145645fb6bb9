//! The reply to a range query.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use super::fetch::Grid;

/// Each is its place in the grid, and a value that is no less than zero.
type Points = Vec<(u64, f64)>;

/// The series in one reply.
pub struct Reply {
    /// With their labels.
    pub series: Vec<(BTreeMap<String, String>, Points)>,
    pub(super) warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Wire {
    data: Data,
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics says so in place of a warning.
    #[serde(rename = "isPartial", default)]
    is_partial: bool,
}

#[derive(Deserialize)]
struct Data {
    result: Option<Vec<Series>>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    #[serde(default)]
    values: Vec<Sample>,
}

/// Its time in seconds, and its value.
#[derive(Deserialize)]
struct Sample(f64, #[serde(deserialize_with = "number_in_a_string")] f64);

fn number_in_a_string<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(<&str>::deserialize(deserializer)?.parse().unwrap_or(f64::NAN))
}

impl Reply {
    /// `None` if it is not one.
    pub fn decode(body: &[u8], grid: Grid) -> Option<Self> {
        let Wire { data, warnings, is_partial } = serde_json::from_str(str::from_utf8(body).ok()?).ok()?;
        let point = |Sample(seconds, value)| {
            // A server may move the times to a grid of its own, so this rounds.
            let place = (seconds - grid.start_seconds as f64) / grid.step_seconds as f64 + 0.5;
            let is_usable = (0.0..grid.points as f64).contains(&place) && value.is_finite() && value >= 0.0;
            is_usable.then_some((place as u64, value))
        };
        let series = data.result.into_iter().flatten();
        let partial = is_partial.then(|| "a reply is partial, since some storage did not answer".into());
        Some(Self {
            series: series.map(|it| (it.metric, it.values.into_iter().filter_map(point).collect())).collect(),
            warnings: warnings.into_iter().flatten().chain(partial).collect(),
        })
    }
}
