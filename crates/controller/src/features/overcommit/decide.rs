//! From the state to the core's decision. The reconciler and the commands both come through here, so they agree.

use plimsoll_api::overcommit::annotations;
use plimsoll_core::Timestamp;
use plimsoll_core::overcommit::{AgentReport, Config, Decision, NodeAnnotations, NodeInputs, decide};

use crate::options::DecisionOptions;
use crate::state::{Cluster, NodeEntry};

/// `None` means that the node is not Plimsoll's to touch.
pub(crate) fn decide_for(
    cluster: &Cluster,
    node: &NodeEntry,
    options: &DecisionOptions,
    is_enforced: bool,
    now: Timestamp,
) -> Option<Decision> {
    if annotations::newer_version(&node.annotations).is_some() {
        return None;
    }
    // With overcommit off, a node that another program has amplified is that one's.
    if !options.overcommit && !node.is_managed() {
        return None;
    }
    let silent = AgentReport::default();
    let mut expected = options.expected_from(&node.labels);
    expected.estimate |= cluster.pool_has_an_estimate(&node.state.pool);
    decide(&NodeInputs {
        node: &node.state,
        configs: &if options.overcommit { configs_for(cluster, node) } else { Vec::new() },
        report: cluster.reports.get(&node.name).map_or(&silent, |entry| &entry.report),
        expected,
        load: &cluster.pods.demand(&node.name),
        enforced: is_enforced,
        now,
    })
}

/// Those of the node's pool, and the one that it has applied.
fn configs_for<'a>(cluster: &'a Cluster, node: &NodeEntry) -> Vec<&'a Config> {
    let applied = node.state.annotations.as_ref().and_then(NodeAnnotations::applied_config);
    let may_govern = |config: &&Config| {
        config.pool == node.state.pool || applied.is_some_and(|applied| applied.config == config.name)
    };
    cluster.configs.values().filter(|entry| !entry.is_released).map(|entry| &entry.config).filter(may_govern).collect()
}
