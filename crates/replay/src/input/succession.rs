//! Joins each pod to the one that it replaced, so that a workload reads the same whatever its pods are called.
//!
//! Generated names end in hashes, in a form that differs from one controller to the next. So no form is assumed. A pod
//! continues one that ended before it with the same request, and of those the one whose name starts most like its own.

use std::collections::BTreeMap;

use super::PodName;
use crate::trace::Point;

/// In a rolling update a pod starts before the one that it replaces has ended. In steps.
const MAX_OVERLAP: usize = 3;
/// How many of a name's parts between dashes are compared.
const MAX_PARTS: usize = 12;

/// The samples of a pod, and then of its successors, at one request.
pub(super) struct Replica<'a> {
    /// That of its first pod.
    pub(super) name: &'a PodName,
    /// Where the input first names one of its pods.
    pub(super) position: usize,
    pub(super) request: u32,
    /// In order, and at least one.
    pub(super) points: Vec<Point>,
}

/// Returns them in the order of the input.
pub(super) fn join(mut replicas: Vec<Replica<'_>>) -> Vec<Replica<'_>> {
    for parts in (0..=MAX_PARTS).rev() {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for replica in replicas {
            let PodName { scope, workload, pod } = replica.name;
            // Where the input names the workload, only its pods can follow each other.
            groups.entry((scope, workload, replica.request, start_of(pod, parts))).or_default().push(replica);
        }
        replicas = groups.into_values().flat_map(join_in_turn).collect();
    }
    replicas.sort_by_key(|replica| (replica.position, replica.points[0].step));
    replicas
}

fn start_of(name: &str, parts: usize) -> &str {
    match parts.checked_sub(1) {
        Some(dashes) => name.match_indices('-').nth(dashes).map_or(name, |(end, _)| &name[..end]),
        None => "",
    }
}

/// The last step and value of each replica so far, with its index.
type Ends = std::collections::BTreeSet<(u32, u32, usize)>;

fn join_in_turn(mut group: Vec<Replica<'_>>) -> Vec<Replica<'_>> {
    group.sort_by_key(|replica| (replica.points[0].step, replica.position));
    let mut joined = Vec::<Replica<'_>>::new();
    let mut ends = Ends::new();
    for replica in group {
        let Point { step, value } = replica.points[replica.points.len() - 1];
        match predecessor(&ends, &replica) {
            Some(end @ (last_step, _, index)) => {
                ends.remove(&end);
                ends.insert((step, value, index));
                joined[index].position = joined[index].position.min(replica.position);
                joined[index].points.extend(replica.points.into_iter().filter(|point| point.step > last_step));
            }
            None => {
                ends.insert((step, value, joined.len()));
                joined.push(replica);
            }
        }
    }
    joined
}

/// Best is one that ended just before, then one that ends just after, then the last to have ended. Of several that
/// end together it is the one whose usage was nearest.
fn predecessor(ends: &Ends, replica: &Replica<'_>) -> Option<(u32, u32, usize)> {
    let first = replica.points[0];
    // Short pods that run side by side are no rolling update.
    let overlap = MAX_OVERLAP.min(replica.points.len() / 4) as u32;
    let before = ends.range(..(first.step, 0, 0)).next_back().map(|&(step, ..)| step);
    let after = ends.range((first.step, 0, 0)..(first.step + overlap, 0, 0)).next().map(|&(step, ..)| step);
    let step = before.filter(|step| step + 1 == first.step).or(after).or(before)?;
    let below = ends.range((step, 0, 0)..(step, first.value, 0)).next_back();
    let above = ends.range((step, first.value, 0)..(step + 1, 0, 0)).next();
    below.into_iter().chain(above).min_by_key(|(_, value, _)| value.abs_diff(first.value)).copied()
}
