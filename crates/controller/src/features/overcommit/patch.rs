//! The one write that brings a Node nearest to a decision.

use k8s_openapi::api::core::v1::Taint;
use plimsoll_api::overcommit::{annotations, held_up_taint, keys};
use plimsoll_api::placement::HOT_TAINT;
use plimsoll_core::Resource;
use plimsoll_core::overcommit::{Decision, StatusField};
use serde_json::{Value, json};

use crate::state::NodeEntry;

/// The change to a Node, or the first of two.
#[derive(Debug, PartialEq)]
pub(super) struct NodePatch {
    /// Annotations can be written through either, but amounts only through `status` and taints only through the Node.
    pub(super) to_status: bool,
    /// A merge patch, which fails if the Node has changed since the decision.
    pub(super) body: Value,
}

impl NodePatch {
    /// Unless `keeps_evictions`, a node that has no config loses its record of them.
    pub(super) fn between(node: &NodeEntry, decision: &Decision, keeps_evictions: bool) -> Option<Self> {
        let wanted = annotations::write(decision);
        let keys = node.annotations.keys().chain(wanted.keys());
        let mut changed: serde_json::Map<_, _> = keys
            .filter(|&key| node.annotations.get(key) != wanted.get(key))
            .map(|key| (key.clone(), json!(wanted.get(key))))
            .collect();
        let to_status = decision.status != node.state.status;
        let has_config = decision.annotations.as_ref().is_some_and(|it| it.applied_config().is_some());
        if node.relief.is_some() && !has_config && !keeps_evictions {
            changed.insert(plimsoll_api::relief::RECORD.into(), Value::Null);
        }
        let is_obsolete = |taint: &Taint| taint.key == keys::EARLIER_TAINT || (taint.key == HOT_TAINT && !has_config);
        let retaint = decision.tainted != node.state.tainted || node.taints.iter().any(is_obsolete);
        let relabel = decision.annotations.is_some() != node.has_the_managed_label;
        if changed.is_empty() && !to_status && !retaint && !relabel {
            return None;
        }
        let mut body = json!({ "metadata": { "resourceVersion": node.version, "annotations": changed } });
        if relabel {
            body["metadata"]["labels"][keys::MANAGED] = json!(decision.annotations.as_ref().map(|_| "true"));
        }
        if to_status {
            for resource in Resource::ALL {
                for field in StatusField::ALL {
                    body["status"][field.name()][resource.name()] = json!(decision.status[resource][field]);
                }
            }
        } else if retaint {
            let ours = held_up_taint();
            let foreign = node.taints.iter().filter(|taint| taint.key != ours.key && !is_obsolete(taint));
            body["spec"]["taints"] = json!(foreign.chain(decision.tainted.then_some(&ours)).collect::<Vec<_>>());
        }
        Some(Self { to_status, body })
    }
}
