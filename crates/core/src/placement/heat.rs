//! Which nodes of a pool new pods should avoid.

use std::time::Duration;

use crate::Timestamp;

/// A node is hot from this load, and until it is below the next.
const HOT_FROM: f64 = 0.8;
const COOL_BELOW: f64 = 0.65;
/// The share of its allocatable that a cool node must have free for pods to be sent there, and for that to go on.
const ROOM_TO_START: f64 = 0.1;
const ROOM_TO_GO_ON: f64 = 0.05;
/// A taint stands at least this long, so that a load that jumps about does not make it flap.
const SHORTEST_TAINT: Duration = Duration::from_secs(30);
/// Karpenter takes the taint for a hard one. So on its nodes it stands for this long, and then rests for as long.
const KARPENTERS_TURN: Duration = Duration::from_secs(600);

/// One node of a pool.
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolMember {
    /// The higher of the shares in use of its shared CPUs and its memory. `None` without a fresh measurement.
    pub load: Option<f64>,
    /// The lower of the shares of its allocatable that no pod requests. It is zero if it takes no new pods.
    pub room: f64,
    pub is_karpenters: bool,
    pub taint: HotTaint,
}

/// Where a node's taint stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum HotTaint {
    #[default]
    Off,
    On {
        since: Timestamp,
    },
    /// It is off although the node is hot.
    Resting {
        until: Timestamp,
    },
}

pub fn is_hot(load: f64, was_hot: bool) -> bool {
    load >= if was_hot { COOL_BELOW } else { HOT_FROM }
}

/// The next state of each member's taint.
pub fn hot_taints(pool: &[PoolMember], now: Timestamp) -> Vec<HotTaint> {
    let cool = pool.iter().filter(|member| member.load.is_some_and(|load| load < COOL_BELOW));
    let room_elsewhere = cool.map(|member| member.room).fold(0.0, f64::max);
    let next = |member: &PoolMember| {
        let is_on = matches!(member.taint, HotTaint::On { .. });
        let has_alternative = room_elsewhere >= if is_on { ROOM_TO_GO_ON } else { ROOM_TO_START };
        let is_needed = has_alternative && member.load.is_some_and(|load| is_hot(load, is_on));
        match member.taint {
            HotTaint::On { since } if member.is_karpenters && now >= since + KARPENTERS_TURN => {
                HotTaint::Resting { until: now + KARPENTERS_TURN }
            }
            HotTaint::On { since } if is_needed || (since <= now && now < since + SHORTEST_TAINT) => member.taint,
            HotTaint::Resting { until } if now < until => member.taint,
            _ if is_needed => HotTaint::On { since: now },
            _ => HotTaint::Off,
        }
    };
    pool.iter().map(next).collect()
}

#[cfg(test)]
mod tests {
    use super::HotTaint::{Off, On, Resting};
    use super::*;

    #[test]
    fn a_node_is_avoided_while_it_is_hot_and_a_cooler_one_has_room() {
        let at = |seconds: i64| Timestamp::from_millis(seconds * 1000);
        let now = at(1000);
        let long_on = On { since: at(400) };
        for (case, load, taint, is_karpenters, other, want) in [
            ("hot", Some(0.9), Off, false, (Some(0.1), 0.5), On { since: now }),
            ("warm", Some(0.7), Off, false, (Some(0.1), 0.5), Off),
            ("warm on the way down", Some(0.7), long_on, false, (Some(0.1), 0.5), long_on),
            ("cool again", Some(0.6), long_on, false, (Some(0.1), 0.5), Off),
            ("cool for a moment", Some(0.1), On { since: at(990) }, false, (Some(0.1), 0.5), On { since: at(990) }),
            ("the other is warm too", Some(0.9), Off, false, (Some(0.7), 0.5), Off),
            ("the other is not measured", Some(0.9), Off, false, (None, 0.5), Off),
            ("the other is nearly full", Some(0.9), Off, false, (Some(0.1), 0.07), Off),
            ("the other fills up", Some(0.9), long_on, false, (Some(0.1), 0.07), long_on),
            ("the other is full", Some(0.9), long_on, false, (Some(0.1), 0.0), Off),
            ("its measurement is stale", None, long_on, false, (Some(0.1), 0.5), Off),
            ("Karpenter has waited enough", Some(0.9), long_on, true, (Some(0.1), 0.5), Resting { until: at(1600) }),
            ("and has had its turn", Some(0.9), Resting { until: now }, true, (Some(0.1), 0.5), On { since: now }),
        ] {
            let member = PoolMember { load, room: 0.5, is_karpenters, taint };
            let other = PoolMember { load: other.0, room: other.1, ..PoolMember::default() };
            assert_eq!(hot_taints(&[member, other], now), [want, Off], "{case}");
        }
    }
}
