//! Which zone each pinned container is in, packed as the scheduler's preemption reads it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use twox_hash::XxHash64;

use super::PodKey;

const FINAL_DIGITS: usize = 64;
const LEADING_DIGITS: usize = 25;

/// The zone of each pinned container, for the scheduler's preemption.
pub(super) struct Placement {
    pub(super) metadata: String,
    /// By zone. The zone with the most containers has none: it holds all that the others do not name.
    pub(super) vectors: BTreeMap<u32, String>,
}

/// `zone_count` is above every zone's id.
pub(super) fn encode(containers: &[(&PodKey, &str, u32)], zone_count: u32) -> Placement {
    let hash = |pod: &PodKey, name| XxHash64::oneshot(0, format!("{}\0{}\0{name}", pod.namespace, pod.name).as_bytes());
    let ranked: BTreeMap<u64, u32> = containers.iter().map(|&(pod, name, zone)| (hash(pod, name), zone)).collect();
    let mut ranks_by_zone = BTreeMap::<u32, Vec<usize>>::new();
    for (rank, &zone) in ranked.values().enumerate() {
        ranks_by_zone.entry(zone).or_default().push(rank);
    }
    let busiest = ranks_by_zone.iter().min_by_key(|(_, ranks)| Reverse(ranks.len())).map_or(0, |(&zone, _)| zone);
    ranks_by_zone.remove(&busiest);
    let vector =
        |ranks: Vec<usize>| ranks.iter().zip([&0].into_iter().chain(&ranks)).map(|(a, b)| leb89(a - b)).collect();
    Placement {
        metadata: format!("npv0v001::ve=leb89::cc={}::nn={zone_count}::bn={busiest}", ranked.len()),
        vectors: ranks_by_zone.into_iter().map(|(zone, ranks)| (zone, vector(ranks))).collect(),
    }
}

/// A number in the 89 printable characters that JSON does not escape.
fn leb89(value: usize) -> String {
    let alphabet: Vec<char> = ('!'..='~').filter(|c| !r#""&<>\"#.contains(*c)).collect();
    let mut digits = vec![value % FINAL_DIGITS];
    let mut rest = (value / FINAL_DIGITS).checked_sub(1);
    while let Some(high) = rest {
        digits.push(FINAL_DIGITS + high % LEADING_DIGITS);
        rest = Some(high / LEADING_DIGITS).filter(|&higher| higher > 0);
    }
    digits.into_iter().rev().map(|digit| alphabet[digit]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_take_one_character_up_to_63() {
        for (value, want) in [(0, "!"), (1, "#"), (63, "e"), (64, "f!"), (127, "fe"), (1663, "~e"), (1664, "gf!")] {
            assert_eq!(leb89(value), want, "{value}");
        }
    }
}
