//! Sets of CPUs, in the kernel's list (`0-3,8`) and mask (`ff,00000100`) forms.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

/// Far above the kernel's own limit, and low enough that a bad range cannot exhaust memory.
const MAX_CPU: u32 = 65_535;

/// A set of CPU ids.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(BTreeSet<u32>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a set of CPUs")]
pub struct CpuSetError(String);

impl CpuSet {
    pub fn from_mask(text: &str) -> Result<Self, CpuSetError> {
        let mut cpus = BTreeSet::new();
        for (digit, first) in text.chars().rev().filter(|&c| c != ',').zip((0..).step_by(4)) {
            let bits = digit.to_digit(16).filter(|_| first <= MAX_CPU).ok_or_else(|| CpuSetError(text.to_owned()))?;
            cpus.extend((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| first + bit));
        }
        Ok(Self(cpus))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.0.contains(&cpu)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().copied()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub fn difference(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl Extend<u32> for CpuSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, cpus: I) {
        self.0.extend(cpus);
    }
}

impl FromStr for CpuSet {
    type Err = CpuSetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let cpu = |id: &str| id.parse::<u32>().ok().filter(|&id| id <= MAX_CPU);
        let mut cpus = BTreeSet::new();
        for range in text.split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (cpu(first), cpu(last)) {
                (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
                _ => return Err(CpuSetError(text.to_owned())),
            }
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u32> = self.iter().collect();
        let ranges = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&ranges.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_masks_of_several_words() {
        for (mask, list) in [("0", ""), ("aaaa0", "5,7,9,11,13,15,17,19"), ("00000003,80000001", "0,31-33")] {
            assert_eq!(CpuSet::from_mask(mask).unwrap().to_string(), list);
        }
        assert!(CpuSet::from_mask("0xff").is_err());
    }

    #[test]
    fn refuses_broken_and_enormous_lists() {
        for text in ["3-1", "1,,2", "-1", "a", "0-4000000000"] {
            assert_eq!(text.parse::<CpuSet>(), Err(CpuSetError(text.into())));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn printing_loses_nothing(cpus in prop::collection::btree_set(0u32..96, 0..64)) {
            let cpus = CpuSet(cpus);
            prop_assert_eq!(cpus.to_string().parse(), Ok(cpus));
        }
    }
}
