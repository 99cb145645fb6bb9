//! The webhook's answer to one review. It needs nothing but the request.

use k8s_openapi::api::core::v1::NodeCondition;
use plimsoll_api::node::NodeStatus;
use plimsoll_api::overcommit::keys;
use plimsoll_core::Resource;
use plimsoll_core::overcommit::{Size, StatusField, StatusWrite};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{HEARTBEAT_PERIOD, Mode, PROBE_ANSWER};
use crate::context::FIELD_MANAGER;
use crate::overcommit::annotations::{self, Annotations};
use crate::overcommit::status_size;

/// The controller's annotations, which a stale copy of the Node must not turn back.
pub(super) const CARRIED_OVER: [&str; 2] = [keys::RECORD, keys::OVERFULL];

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request {
    pub(super) uid: String,
    sub_resource: Option<String>,
    dry_run: Option<bool>,
    #[serde(default)]
    options: Value,
    object: Option<ReviewedNode>,
    old_object: Option<ReviewedNode>,
}

#[derive(Debug, Deserialize)]
struct ReviewedNode {
    #[serde(default)]
    metadata: Metadata,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Debug, Default, Deserialize)]
struct Metadata {
    annotations: Option<Annotations>,
}

impl Request {
    /// A JSON patch that names only what it changes, so that fields unknown to this build are kept.
    pub(super) fn patch(&self) -> Vec<Value> {
        let (Some(new), Some(old), Some("status")) = (&self.object, &self.old_object, self.sub_resource.as_deref())
        else {
            return Vec::new();
        };
        let mut patch = Vec::new();
        if self.options["fieldManager"] != FIELD_MANAGER {
            patch = hold_to_terms(old, new).unwrap_or_default();
        }
        let probe = new.metadata.annotations.as_ref().and_then(|annotations| annotations.get(keys::PROBE));
        if self.dry_run == Some(true) && probe.is_some_and(|step| step == Mode::Webhook.reason()) {
            patch.push(add(&pointer(keys::PROBE), json!(PROBE_ANSWER)));
        }
        patch
    }
}

fn hold_to_terms(old: &ReviewedNode, new: &ReviewedNode) -> Option<Vec<Value>> {
    let none = Annotations::new();
    let before = old.metadata.annotations.as_ref()?;
    let incoming = new.metadata.annotations.as_ref().unwrap_or(&none);
    let maps = [
        ("/metadata/annotations", new.metadata.annotations.is_some()),
        ("/status/allocatable", new.status.allocatable.is_some()),
        ("/status/capacity", new.status.capacity.is_some()),
    ];
    let mut patch: Vec<_> =
        maps.into_iter().filter(|(_, present)| !present).map(|(path, _)| add(path, json!({}))).collect();
    let mut wanted: Annotations =
        CARRIED_OVER.iter().filter_map(|&key| Some((key.to_owned(), before.get(key)?.clone()))).collect();
    let mut kubelet_disagrees = false;
    for resource in Resource::ALL {
        let write = status_write(resource, (&old.status, before), (&new.status, incoming));
        let terms = annotations::read_terms(before, resource)?.admit(resource, &write);
        for field in StatusField::ALL.into_iter().filter(|&field| write.incoming[field] != terms.advertised[field]) {
            patch.push(add(&format!("/status/{}/{}", field.name(), resource.name()), json!(terms.advertised[field])));
        }
        wanted.extend(annotations::write_terms(resource, &terms));
        kubelet_disagrees |= write.incoming != write.stored;
    }
    let changed = wanted.iter().filter(|&(key, value)| incoming.get(key) != Some(value));
    patch.extend(changed.map(|(key, value)| add(&pointer(key), json!(value))));
    if kubelet_disagrees {
        patch.extend(hold_back_heartbeat(&old.status, &new.status).unwrap_or_default());
    }
    Some(patch)
}

fn status_write(resource: Resource, old: (&NodeStatus, &Annotations), new: (&NodeStatus, &Annotations)) -> StatusWrite {
    let [before, incoming] = [old.1, new.1].map(|annotations| annotations::read_katalyst(annotations, resource));
    let noted_by_katalyst = Size::from_fn(|field| {
        Some(incoming.original[field]).filter(|&amount| amount != before.original[field]).unwrap_or_default()
    });
    StatusWrite {
        stored: status_size(Some(old.0), resource),
        incoming: status_size(Some(new.0), resource),
        labelled_advertised: incoming.overcommit,
        noted_by_katalyst,
        already_found: annotations::read_terms(new.1, resource).map(|terms| terms.physical),
    }
}

/// A kubelet that finds amounts other than its own writes at every status period. Keeping the old heartbeat times,
/// while nothing else about the conditions has changed, turns that into a write that stores nothing.
fn hold_back_heartbeat(old: &NodeStatus, new: &NodeStatus) -> Option<Vec<Value>> {
    let old = old.conditions.as_ref()?;
    let new = new.conditions.as_ref()?;
    let substance = |c: &NodeCondition| (c.type_.clone(), c.status.clone(), c.reason.clone(), c.message.clone());
    let mut patch = Vec::new();
    for (index, condition) in new.iter().enumerate() {
        let earlier = old.iter().find(|earlier| substance(earlier) == substance(condition))?;
        if earlier.last_heartbeat_time != condition.last_heartbeat_time {
            let then = earlier.last_heartbeat_time.as_ref()?;
            let now = condition.last_heartbeat_time.as_ref()?;
            std::time::Duration::try_from(now.0.duration_since(then.0)).ok().filter(|&age| age < HEARTBEAT_PERIOD)?;
            patch.push(add(&format!("/status/conditions/{index}/lastHeartbeatTime"), json!(then)));
        }
    }
    (old.len() == new.len()).then_some(patch)
}

fn add(path: &str, value: Value) -> Value {
    json!({ "op": "add", "path": path, "value": value })
}

/// The JSON pointer to an annotation.
pub(super) fn pointer(key: &str) -> String {
    format!("/metadata/annotations/{}", key.replace('/', "~1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn review(sub_resource: &str, old: &Value, new: &Value) -> Vec<String> {
        let request = json!({ "uid": "1", "subResource": sub_resource, "oldObject": old, "object": new });
        let patch = serde_json::from_value::<Request>(request).unwrap().patch();
        patch
            .iter()
            .map(|step| format!("{} {}", step["op"].as_str().unwrap(), step["path"].as_str().unwrap()))
            .collect()
    }

    fn node(cpu: &str) -> Value {
        let annotations: Value = serde_json::from_str(include_str!("../overcommit/marks-v1.json")).unwrap();
        let status = json!({
            "allocatable": { "cpu": cpu, "memory": "180Gi" },
            "capacity": { "cpu": "50500m", "memory": "192Gi" },
            "fieldFromTheFuture": [1],
        });
        json!({ "metadata": { "annotations": annotations }, "status": status })
    }

    #[test]
    fn the_patch_names_only_what_differs() {
        assert_eq!(review("status", &node("50500m"), &node("30")), ["add /status/allocatable/cpu"]);
        assert_eq!(review("status", &node("50500m"), &node("50500m")), [""; 0]);
    }

    #[test]
    fn anything_but_the_status_of_a_marked_node_passes_untouched() {
        assert_eq!(review("", &node("50500m"), &node("30")), [""; 0]);
        assert_eq!(review("status", &json!({}), &node("30")), [""; 0]);
        assert_eq!(review("status", &Value::Null, &node("30")), [""; 0]);
    }
}
