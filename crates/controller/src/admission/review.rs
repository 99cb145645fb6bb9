//! The webhook's answer to one review. It needs nothing but the request.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation};
use k8s_openapi::api::core::v1::NodeCondition;
use kube::ResourceExt;
use kube::core::admission::AdmissionRequest;
use plimsoll_api::node::{Node, NodeStatus};
use plimsoll_api::overcommit::annotations::{self, Annotations};
use plimsoll_api::overcommit::keys;
use plimsoll_core::Resource;
use plimsoll_core::overcommit::{Size, StatusField, StatusWrite};
use serde_json::{Value, json};

use super::mode::Mode;
use super::{HEARTBEAT_PERIOD, MAX_CONDITIONS, PROBE_ANSWER};
use crate::access::FIELD_MANAGER;

/// The controller's annotations, which a stale copy of the Node must not turn back.
pub(super) const CARRIED_OVER: [&str; 2] = [keys::RECORD, keys::OVERFULL];

/// A JSON patch that names only what it changes, so that fields unknown to this build are kept.
pub(super) fn patch(request: &AdmissionRequest<Node>) -> Vec<PatchOperation> {
    let (Some(new), Some(old), Some("status")) =
        (&request.object, &request.old_object, request.sub_resource.as_deref())
    else {
        return Vec::new();
    };
    let is_own_write = request.options.as_ref().is_some_and(|options| options.0["fieldManager"] == FIELD_MANAGER);
    let mut patch = if is_own_write { Vec::new() } else { enforce_amounts(old, new).unwrap_or_default() };
    if request.dry_run && new.annotations().get(keys::PROBE).is_some_and(|step| step == Mode::Webhook.reason()) {
        patch.push(annotate(keys::PROBE, PROBE_ANSWER));
    }
    patch
}

/// `None` if the stored Node has no amounts to enforce.
fn enforce_amounts(old: &Node, new: &Node) -> Option<Vec<PatchOperation>> {
    let stored = old.status.as_ref()?;
    let incoming = new.status.as_ref()?;
    let label = old.labels().get(keys::MANAGED).filter(|_| !new.labels().contains_key(keys::MANAGED));
    let mut patch = Vec::new();
    for (path, is_present) in [
        (["metadata", "annotations"], new.metadata.annotations.is_some()),
        (["metadata", "labels"], new.metadata.labels.is_some() || label.is_none()),
        (["status", "allocatable"], incoming.allocatable.is_some()),
        (["status", "capacity"], incoming.capacity.is_some()),
    ] {
        if !is_present {
            patch.push(add(&path, json!({})));
        }
    }
    patch.extend(label.map(|value| add(&["metadata", "labels", keys::MANAGED], json!(value))));
    let mut wanted: Annotations =
        CARRIED_OVER.iter().filter_map(|&key| Some((key.to_owned(), old.annotations().get(key)?.clone()))).collect();
    let mut kubelet_disagrees = false;
    for resource in Resource::ALL {
        let write = StatusWrite {
            stored: stored.size(resource),
            incoming: incoming.size(resource),
            ..annotated_in(old.annotations(), new.annotations(), resource)
        };
        let enforced = annotations::read_amounts(old.annotations(), resource)?.admit(resource, &write);
        for field in StatusField::ALL {
            if write.incoming[field] != enforced.advertised[field] {
                patch.push(add(&["status", field.name(), resource.name()], json!(enforced.advertised[field])));
            }
        }
        wanted.extend(annotations::write_amounts(resource, &enforced));
        kubelet_disagrees |= write.incoming != write.stored;
    }
    let changed = wanted.iter().filter(|&(key, value)| new.annotations().get(key) != Some(value));
    patch.extend(changed.map(|(key, value)| annotate(key, value)));
    if kubelet_disagrees {
        patch.extend(hold_back_heartbeat(stored, incoming).unwrap_or_default());
    }
    Some(patch)
}

/// The part of a write that its annotations tell.
fn annotated_in(old: &Annotations, new: &Annotations, resource: Resource) -> StatusWrite {
    let before = annotations::read_katalyst(old, resource);
    let incoming = annotations::read_katalyst(new, resource);
    let noted_by_katalyst = Size::from_fn(|field| {
        Some(incoming.original[field]).filter(|&amount| amount != before.original[field]).unwrap_or_default()
    });
    StatusWrite {
        labelled_advertised: incoming.overcommit,
        noted_by_katalyst,
        already_found: annotations::read_amounts(new, resource).map(|enforced| enforced.physical),
        ..StatusWrite::default()
    }
}

/// A kubelet that finds amounts other than its own writes at every status period. Keeping the old heartbeat times,
/// while nothing else about the conditions has changed, turns that into a write that stores nothing.
fn hold_back_heartbeat(old: &NodeStatus, new: &NodeStatus) -> Option<Vec<PatchOperation>> {
    let old = old.conditions.as_ref()?;
    let new = new.conditions.as_ref()?;
    let substance = |c: &NodeCondition| (c.type_.clone(), c.status.clone(), c.reason.clone(), c.message.clone());
    let mut patch = Vec::new();
    for (index, condition) in new.iter().enumerate() {
        let earlier = old.get(index).filter(|earlier| substance(earlier) == substance(condition))?;
        if earlier.last_heartbeat_time != condition.last_heartbeat_time {
            let then = earlier.last_heartbeat_time.as_ref()?;
            let now = condition.last_heartbeat_time.as_ref()?;
            std::time::Duration::try_from(now.0.duration_since(then.0)).ok().filter(|&age| age < HEARTBEAT_PERIOD)?;
            patch.push(add(&["status", "conditions", &index.to_string(), "lastHeartbeatTime"], json!(then)));
        }
    }
    (old.len() == new.len() && new.len() <= MAX_CONDITIONS).then_some(patch)
}

fn add(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path.iter().copied()), value })
}

fn annotate(key: &str, value: &str) -> PatchOperation {
    add(&["metadata", "annotations", key], json!(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn review(sub_resource: &str, old: &Value, new: &Value) -> Vec<String> {
        let request = json!({
            "uid": "1",
            "kind": { "group": "", "version": "v1", "kind": "Node" },
            "resource": { "group": "", "version": "v1", "resource": "nodes" },
            "operation": "UPDATE",
            "userInfo": {},
            "subResource": sub_resource,
            "oldObject": old,
            "object": new,
        });
        patch(&serde_json::from_value(request).unwrap()).iter().map(|step| format!("add {}", step.path())).collect()
    }

    fn node(cpu: &str) -> Value {
        let mut annotations: Annotations =
            serde_json::from_str(include_str!("../../../api/src/overcommit/annotations-v1.json")).unwrap();
        for resource in Resource::ALL {
            let mut enforced = annotations::read_amounts(&annotations, resource).unwrap();
            enforced.advertised.capacity = enforced.physical.capacity;
            annotations.extend(annotations::write_amounts(resource, &enforced));
        }
        let status = json!({
            "allocatable": { "cpu": cpu, "memory": "180Gi" },
            "capacity": { "cpu": "32", "memory": "128Gi" },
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
    fn anything_but_the_status_of_a_managed_node_passes_untouched() {
        assert_eq!(review("", &node("50500m"), &node("30")), [""; 0]);
        assert_eq!(review("status", &json!({ "metadata": {}, "status": {} }), &node("30")), [""; 0]);
        assert_eq!(review("status", &Value::Null, &node("30")), [""; 0]);
    }
}
