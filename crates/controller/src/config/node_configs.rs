//! Keeps one node's CustomNodeConfig: its labels, its owner, and one list for all kinds.

use kube::api::{ApiResource, DynamicObject, Patch};
use kube::{Api, ResourceExt};
use plimsoll_api::config::{CustomNodeConfig, RawObject, kind_of};
use plimsoll_core::config::Listed;
use plimsoll_kube::{ApiCall, ApiError};
use serde_json::{Map, Value, json};

use super::ConfigController;
use super::state::{self, NodeConfig, State};
use crate::cache::NodeEntry;
use crate::context::{patch_params, post_params};
use crate::{ConfigOptions, orphans};

pub(super) async fn reconcile(controller: &ConfigController<'_>, name: String) -> Result<(), ApiError> {
    controller.context.until_cache_is_complete().await;
    if !controller.state().node_configs.is_complete() {
        return Ok(());
    }
    if controller.context.options.config.manage_node_configs {
        follow_the_node(controller, &name).await?;
    }
    write_entries(controller, &name).await
}

pub(super) async fn remove_if_orphaned(controller: &ConfigController<'_>, name: String) -> Result<(), ApiError> {
    let uid = controller.state().node_configs.get(&name).map(|stored| stored.uid.clone());
    let orphan = uid.map(|uid| (ApiResource::erase::<CustomNodeConfig>(&()), uid));
    orphans::remove(controller.context, &name, Vec::from_iter(orphan)).await
}

async fn follow_the_node(controller: &ConfigController<'_>, name: &String) -> Result<(), ApiError> {
    let (metadata, exists) = {
        let cache = controller.context.cache();
        let state = controller.state();
        let stored = state.node_configs.get(name);
        let Some(node) = cache.nodes.get(name) else {
            stored.inspect(|_| controller.orphans.add_after(name, orphans::GRACE));
            return Ok(());
        };
        let Some(metadata) = metadata_changes(node, stored.unwrap_or(&NodeConfig::default())) else { return Ok(()) };
        (metadata, stored.is_some())
    };
    let action = format!("{} the CustomNodeConfig {name}", if exists { "update" } else { "create" });
    if !controller.may(&action).await {
        return Ok(());
    }
    if exists {
        let patch = Patch::Merge(json!({ "metadata": metadata }));
        remember(controller, api(controller).patch(name, &patch_params(), &patch).in_order_to(action).await?);
    } else {
        let resource = ApiResource::erase::<CustomNodeConfig>(&());
        let mut object = DynamicObject::new(name, &resource).data(json!({ "spec": {} }));
        object.metadata = serde_json::from_value(metadata).unwrap_or_default();
        object.metadata.name = Some(name.clone());
        object.metadata.resource_version = None;
        let api = Api::<DynamicObject>::all_with(controller.context.client.clone(), &resource);
        remember(controller, RawObject::bare(api.create(&post_params(), &object).in_order_to(action).await?.metadata));
    }
    Ok(())
}

/// A merge patch that makes the labels exactly the Node's, if one is needed.
fn metadata_changes(node: &NodeEntry, stored: &NodeConfig) -> Option<Value> {
    let owners = node.adopt(&stored.owners);
    if owners.is_none() && stored.labels == node.labels {
        return None;
    }
    let labels: Map<_, _> =
        stored.labels.keys().chain(node.labels.keys()).map(|key| (key.clone(), json!(node.labels.get(key)))).collect();
    let owners = owners.as_ref().unwrap_or(&stored.owners);
    Some(json!({ "resourceVersion": stored.version, "labels": labels, "ownerReferences": owners }))
}

async fn write_entries(controller: &ConfigController<'_>, name: &String) -> Result<(), ApiError> {
    let wanted = || wanted_list(&controller.state(), name, &controller.context.options.config);
    let Some((list, _)) = wanted() else { return Ok(()) };
    let entries: Vec<_> = list.iter().map(|listed| format!("{} {}", listed.entry().target, listed.hash)).collect();
    if !controller.may(&format!("point {name} at [{}]", entries.join(", "))).await {
        return Ok(());
    }
    // The roll-out may have been paused while this write waited for its turn.
    let Some((list, version)) = wanted() else { return Ok(()) };
    let patch = json!({ "metadata": { "resourceVersion": version }, "status": { "katalystCustomConfigList": list } });
    controller.state().in_flight.insert(name.clone(), list);
    let action = format!("update the status of CustomNodeConfig {name}");
    let reply = api(controller).patch_status(name, &patch_params(), &Patch::Merge(patch)).in_order_to(action).await;
    controller.state().in_flight.remove(name);
    controller.queue_node_in_every_kind(&mut controller.state(), name);
    reply.map(|object| remember(controller, object))
}

/// The list to write, if it differs, and the version that it is to replace.
fn wanted_list(state: &State, name: &String, options: &ConfigOptions) -> Option<(Vec<Listed>, String)> {
    let stored = state.node_configs.get(name)?;
    if state.kinds.values().any(|watched| watched.newcomers.contains(name)) {
        return None;
    }
    let mut list = stored.listed().to_vec();
    list.retain(|listed| state.is_named(&listed.config_type.crd_name(), options));
    for watched in state.kinds.values() {
        if let Some(wanted) = watched.desired.get(name) {
            list.retain(|listed| !listed.config_type.is_same_resource(&watched.kind));
            list.extend(wanted.iter().map(|entry| Listed::new(&watched.kind, entry)));
        }
    }
    list.sort_by_key(Listed::order);
    (list != stored.listed()).then(|| (list, stored.version.clone()))
}

fn api(controller: &ConfigController<'_>) -> Api<RawObject> {
    RawObject::api(controller.context.client.clone(), &kind_of::<CustomNodeConfig>(), "")
}

fn remember(controller: &ConfigController<'_>, object: RawObject) {
    let state = &mut *controller.state();
    let name = object.name_any();
    state.node_configs.remember(state::node_config(object));
    controller.node_config_changed(state, &name);
}
