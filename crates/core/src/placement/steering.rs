//! Which node suits a pod best, and where to send one that the guard has refused.

use std::collections::BTreeSet;

/// The highest score that the scheduler takes from an extender.
pub const MAX_SCORE: u8 = 10;
/// How much the zone counts for a pod that pins CPUs. Whole zones are what the next large pod needs.
const WEIGHT_OF_TIGHTNESS: f64 = 0.6;

/// Prefers the tightest zone and the coolest node. Both are from 0 to 1, and a load that is not known counts as a half.
pub fn score(tightness: Option<f64>, load: Option<f64>) -> u8 {
    let coolness = 1.0 - load.unwrap_or(0.5).clamp(0.0, 1.0);
    let merit = tightness.map_or(coolness, |it| WEIGHT_OF_TIGHTNESS * it + (1.0 - WEIGHT_OF_TIGHTNESS) * coolness);
    (merit.clamp(0.0, 1.0) * f64::from(MAX_SCORE)).round() as u8
}

/// What one node that the scheduler could choose has for a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prospect {
    Fits {
        score: u8,
    },
    Undecided,
    /// The scheduler sees room there, and the guard would refuse the pod.
    Misleads,
}

/// What to do for a pod that has been refused.
#[derive(Clone, Debug, PartialEq)]
pub enum Course {
    /// No node misleads the scheduler any more, so it needs no help.
    LeaveAlone,
    SendTo(String),
    /// Some node will be decided in a moment.
    LookAgain,
    /// It has been sent to each node that fits, and the scheduler has turned those down.
    AllTried,
    FitsNowhere,
}

/// Among nodes of the same score the first wins.
pub fn steer(prospects: &[(&str, Prospect)], tried: &BTreeSet<String>) -> Course {
    let any = |wanted: Prospect| prospects.iter().any(|&(_, prospect)| prospect == wanted);
    let fitting = || {
        prospects.iter().filter_map(
            |&(node, prospect)| if let Prospect::Fits { score } = prospect { Some((node, score)) } else { None },
        )
    };
    let untried = fitting().filter(|(node, _)| !tried.contains(*node));
    match untried.min_by_key(|&(_, score)| MAX_SCORE - score) {
        _ if !any(Prospect::Misleads) && !any(Prospect::Undecided) => Course::LeaveAlone,
        Some((node, _)) => Course::SendTo(node.into()),
        None if any(Prospect::Undecided) => Course::LookAgain,
        None if fitting().next().is_some() => Course::AllTried,
        None => Course::FitsNowhere,
    }
}

#[cfg(test)]
mod tests {
    use super::Prospect::{Fits, Misleads, Undecided};
    use super::*;

    #[test]
    fn a_tighter_zone_and_a_cooler_node_score_higher() {
        let scores =
            [(None, Some(0.9)), (None, None), (None, Some(0.1)), (Some(0.25), Some(0.5)), (Some(1.0), Some(0.5))];
        assert_eq!(scores.map(|(tightness, load)| score(tightness, load)), [1, 5, 9, 4, 8]);
    }

    #[test]
    fn a_refused_pod_goes_through_the_nodes_that_fit_from_the_best_down() {
        let choice = [("a", Misleads), ("b", Fits { score: 3 }), ("c", Fits { score: 7 })];
        for (prospects, tried, want) in [
            (&choice[..], &[][..], Course::SendTo("c".into())),
            (&choice, &["c"], Course::SendTo("b".into())),
            (&choice, &["b", "c"], Course::AllTried),
            (&choice[..1], &[], Course::FitsNowhere),
            (&choice[1..], &[], Course::LeaveAlone),
            (&[], &[], Course::LeaveAlone),
            (&[("a", Misleads), ("b", Undecided)], &[], Course::LookAgain),
        ] {
            assert_eq!(steer(prospects, &tried.iter().map(|&node| node.into()).collect()), want);
        }
    }
}
