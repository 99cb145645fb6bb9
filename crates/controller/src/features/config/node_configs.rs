//! Keeps one node's CustomNodeConfig: its labels, its owner, and one list for all kinds.

use kube::ResourceExt;
use plimsoll_api::config::{CustomNodeConfig, RawObject, kind_of};
use plimsoll_core::config::{Listed, ObjectKey};
use plimsoll_kube::ApiError;
use serde_json::{Map, json};

use super::ConfigController;
use super::state::{self, NodeConfig, State};
use crate::access::Write;
use crate::node_objects::{ORPHAN_GRACE, corrected_owners, remove_orphans, write_metadata};
use crate::options::ConfigOptions;

pub(super) async fn reconcile(controller: &ConfigController<'_>, name: &str) -> Result<(), ApiError> {
    if !controller.state().node_configs.is_current() {
        return Ok(());
    }
    if controller.options.manage_node_configs
        && let Some(write) = follow_the_node(controller, name)
    {
        remember(controller, controller.context.writer.send(write).await?);
    }
    write_entries(controller, name).await
}

pub(super) async fn remove_if_orphaned(controller: &ConfigController<'_>, name: &str) -> Result<(), ApiError> {
    let orphan = controller.state().node_configs.get(name).map(|it| (kind_of::<CustomNodeConfig>(), it.uid.clone()));
    remove_orphans(controller.context, name, Vec::from_iter(orphan)).await
}

/// The write that gives the object exactly its Node's labels, and the Node as its owner, if one is needed.
fn follow_the_node(controller: &ConfigController<'_>, name: &str) -> Option<Write> {
    let cluster = controller.context.state.read();
    let state = controller.state();
    let stored = state.node_configs.get(name);
    let Some(node) = cluster.nodes.get(name) else {
        if stored.is_some() {
            controller.orphans.add_after(name, ORPHAN_GRACE);
        }
        return None;
    };
    let version = stored.map(|stored| stored.version.as_str());
    let absent = NodeConfig::default();
    let stored = stored.unwrap_or(&absent);
    let owners = corrected_owners(node, &stored.owners);
    let wanted = &node.labels;
    if owners.is_none() && stored.labels == *wanted {
        return None;
    }
    let keys = stored.labels.keys().chain(wanted.keys());
    let labels: Map<_, _> = keys.map(|key| (key.clone(), json!(wanted.get(key)))).collect();
    let metadata = json!({ "labels": labels, "ownerReferences": owners.as_ref().unwrap_or(&stored.owners) });
    Some(write_metadata::<CustomNodeConfig>(name, version, metadata))
}

async fn write_entries(controller: &ConfigController<'_>, name: &str) -> Result<(), ApiError> {
    let wanted = || wanted_list(&controller.state(), name, controller.options);
    if wanted().is_none() {
        return Ok(());
    }
    let turn = controller.context.writer.turn().await;
    // The roll-out may have been paused while this write waited for its turn.
    let Some((list, version)) = wanted() else { return Ok(()) };
    let entries: Vec<_> = list.iter().map(|listed| format!("{} {}", listed.entry().target, listed.hash)).collect();
    let patch = json!({ "metadata": { "resourceVersion": version }, "status": { "katalystCustomConfigList": list } });
    let write = Write::patch_status(&kind_of::<CustomNodeConfig>(), ObjectKey::new("", name), patch);
    controller.state().in_flight.insert(name.into(), list);
    let reply = turn.send(write.in_order_to(format!("point {name} at [{}]", entries.join(", ")))).await;
    controller.state().in_flight.remove(name);
    if reply.is_err() {
        // A decision may have counted these entries as held.
        controller.queue_node_in_every_kind(&mut controller.state(), name);
    }
    remember(controller, reply?);
    Ok(())
}

/// The list to write, if it differs, and the version that it is to replace.
fn wanted_list(state: &State, name: &str, options: &ConfigOptions) -> Option<(Vec<Listed>, String)> {
    let stored = state.node_configs.get(name)?;
    if state.kinds.values().any(|watched| watched.new_nodes.contains(name)) {
        return None;
    }
    let mut list = stored.listed().to_vec();
    list.retain(|listed| state.is_named(&listed.config_type.crd_name(), options));
    for watched in state.kinds.values() {
        if let Some(desired) = watched.desired.get(name) {
            list.retain(|listed| !listed.config_type.is_same_resource(&watched.kind));
            list.extend(desired.iter().map(|entry| Listed::new(&watched.kind, entry)));
        }
    }
    list.sort_by_key(Listed::order);
    (list != stored.listed()).then(|| (list, stored.version.clone()))
}

fn remember(controller: &ConfigController<'_>, reply: Option<RawObject>) {
    let Some(object) = reply else { return };
    let state = &mut *controller.state();
    let name = object.name_any();
    state.node_configs.remember(state::node_config(object));
    controller.node_config_changed(state, &name);
}
