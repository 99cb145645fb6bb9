//! The choice among the pods that may be evicted.

/// A pod that may be evicted, in the resource that is short.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub priority: i32,
    pub request: f64,
    pub used: f64,
}

/// The indices of pods that together use at least `excess`, lowest priority first. `None` if all of them do not.
///
/// No pod goes if those of lower priority suffice. Of the last priority that is needed go as few as can be, and of those
/// the ones that are furthest over their requests. As in the scheduler's preemption, a pod of lower priority stays if
/// the others end the overload without it.
pub fn choose_victims(candidates: &[Candidate], excess: f64) -> Option<Vec<usize>> {
    let mut order = Vec::from_iter((0..candidates.len()).filter(|&index| candidates[index].used > 0.0));
    order.sort_by(|&a, &b| candidates[b].used.total_cmp(&candidates[a].used));
    order.sort_by_key(|&index| candidates[index].priority);
    let tiers = Vec::from_iter(order.chunk_by(|&a, &b| candidates[a].priority == candidates[b].priority));
    let used_by = |pods: &[usize]| pods.iter().map(|&index| candidates[index].used).sum::<f64>();

    let mut victims = Vec::new();
    let mut left = excess;
    for (rank, tier) in tiers.iter().enumerate().rev() {
        let in_lower_tiers: f64 = tiers[..rank].iter().map(|tier| used_by(tier)).sum();
        let chosen = fewest(candidates, tier, left - in_lower_tiers)?;
        left -= used_by(&chosen);
        victims.splice(..0, chosen);
    }
    (!victims.is_empty()).then_some(victims)
}

/// `tier` is sorted by use, largest first.
fn fewest(candidates: &[Candidate], tier: &[usize], excess: f64) -> Option<Vec<usize>> {
    // Sums in another order may differ in their last bits.
    let mut left = excess - excess.abs() * 1e-9;
    let largest = |pods: &[usize], count: usize| pods.iter().take(count).map(|&it| candidates[it].used).sum::<f64>();
    let count = (0..=tier.len()).find(|&count| largest(tier, count) >= left)?;
    let mut pods = tier.to_vec();
    let mut chosen = Vec::new();
    for after_this in (0..count).rev() {
        // Any of the largest will do. Another has to make up what those lack.
        let lacking = left - largest(&pods, after_this);
        let can_do = |&place: &usize| place <= after_this || candidates[pods[place]].used >= lacking;
        let over = |&place: &usize| candidates[pods[place]].used - candidates[pods[place]].request;
        let place = (0..pods.len()).rev().filter(can_do).max_by(|a, b| over(a).total_cmp(&over(b)))?;
        left -= candidates[pods[place]].used;
        chosen.push(pods.remove(place));
    }
    Some(chosen)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn candidates(pods: &[(i32, u32, u32)]) -> Vec<Candidate> {
        let candidate = |&(priority, request, used): &(i32, u32, u32)| Candidate {
            priority,
            request: request.into(),
            used: used.into(),
        };
        pods.iter().map(candidate).collect()
    }

    #[test]
    fn lowest_priority_then_fewest_then_furthest_over_their_requests() {
        // Each pod is its priority, request and use.
        for (case, pods, excess, want) in [
            ("the lowest priority", &[(9, 1, 50), (0, 20, 10)][..], 5, Some(&[1][..])),
            ("two of a low priority before one of a high", &[(9, 1, 50), (0, 9, 3), (0, 9, 3)], 5, Some(&[1, 2])),
            ("one before two", &[(0, 1, 4), (0, 1, 4), (0, 20, 6)], 5, Some(&[2])),
            ("the furthest over its request", &[(0, 40, 30), (0, 2, 8), (0, 5, 9)], 5, Some(&[1])),
            ("but only one that is enough", &[(0, 40, 30), (0, 0, 4)], 5, Some(&[0])),
            ("a pod that would go for nothing stays", &[(0, 1, 1), (9, 1, 50)], 5, Some(&[1])),
            ("a low pod goes in place of a second high one", &[(9, 1, 4), (9, 1, 3), (0, 1, 2)], 5, Some(&[2, 0])),
            ("all are too few", &[(0, 1, 2), (9, 1, 2)], 5, None),
            ("there are none", &[], 5, None),
        ] {
            assert_eq!(choose_victims(&candidates(pods), excess.into()).as_deref(), want, "{case}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_other_set_of_pods_ends_the_overload_more_cheaply(
            pods in prop::collection::vec((0..3, 0..20u32, 0..20u32), 0..9),
            excess in 1..60u32,
        ) {
            // The counts of victims by priority, highest first.
            let cost = |set: &[usize]| [2, 1, 0].map(|priority| set.iter().filter(|&&it| pods[it].0 == priority).count());
            let suffices = |set: &Vec<usize>| set.iter().map(|&it| pods[it].2).sum::<u32>() >= excess;
            let sets = (0..1 << pods.len()).map(|bits| Vec::from_iter((0..pods.len()).filter(|it| bits >> it & 1 == 1)));
            let cheapest = sets.filter(suffices).map(|set| cost(&set)).min();
            let chosen = choose_victims(&candidates(&pods), excess.into());
            prop_assert!(chosen.iter().all(suffices));
            prop_assert_eq!(chosen.map(|set| cost(&set)[0]), cheapest.map(|cost| cost[0]));
        }
    }
}
