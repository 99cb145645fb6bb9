//! Plimsoll's decisions. Everything here takes values and returns values: no client, file, clock or `async`.
//!
//! This crate is a part of the `plimsoll` binary and has no stable API of its own.

pub mod config;
mod cpuset;
mod decimal;
mod duration;
pub mod estimate;
mod names;
pub mod overcommit;
mod pace;
pub mod placement;
mod pod_tag;
mod quantity;
pub mod relief;
pub mod report;
mod resource;
mod timestamp;
pub mod topology;
mod wording;

pub use cpuset::{CpuSet, CpuSetError};
pub use duration::go_duration;
pub use names::{is_key, is_label_value};
pub use pace::{DEFAULT_WARM_UP, Pace};
pub use pod_tag::PodTag;
pub use quantity::{Quantity, QuantityError};
pub use resource::{Amounts, PerResource, Resource};
pub use timestamp::{DAY_SECONDS, Timestamp};
pub use wording::{count, first_few};

/// Stores a type as the text of its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_as_text;

/// Property tests draw the same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config { cases: 2000, failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(1876), ..config },
        RngSeed::Fixed(_) => config,
    }
}
