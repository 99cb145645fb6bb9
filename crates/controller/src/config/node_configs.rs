//! Keeps one node's CustomNodeConfig: its labels, its owner, and one list for all kinds.

use kube::api::{ApiResource, DynamicObject, Patch};
use kube::{Api, ResourceExt};
use plimsoll_api::config::{CustomNodeConfig, Untyped, kind_of};
use plimsoll_core::config::Listed;
use plimsoll_kube::{ApiError, Doing};
use serde_json::{Map, Value, json};

use super::Term;
use super::state::{self, NodeConfig, State};
use crate::ConfigOptions;
use crate::cache::NodeEntry;
use crate::context::{patch_params, post_params};
use crate::orphans;

pub(super) async fn reconcile(term: &Term<'_>, name: String) -> Result<(), ApiError> {
    term.context.until_cache_is_complete().await;
    if !term.state().node_configs.is_complete() {
        return Ok(());
    }
    if term.context.options.config.manage_node_configs {
        follow_the_node(term, &name).await?;
    }
    write_entries(term, &name).await
}

pub(super) async fn remove_if_orphaned(term: &Term<'_>, name: String) -> Result<(), ApiError> {
    let uid = term.state().node_configs.get(&name).map(|stored| stored.uid.clone());
    let orphan = uid.map(|uid| (ApiResource::erase::<CustomNodeConfig>(&()), uid));
    orphans::remove(term.context, &name, Vec::from_iter(orphan)).await
}

async fn follow_the_node(term: &Term<'_>, name: &String) -> Result<(), ApiError> {
    let (metadata, exists) = {
        let (cache, state) = (term.context.cache(), term.state());
        let stored = state.node_configs.get(name);
        let Some(node) = cache.nodes.get(name) else {
            stored.inspect(|_| term.orphans.add_after(name, orphans::GRACE));
            return Ok(());
        };
        let Some(metadata) = metadata_changes(node, stored.unwrap_or(&NodeConfig::default())) else { return Ok(()) };
        (metadata, stored.is_some())
    };
    let action = format!("{} the CustomNodeConfig {name}", if exists { "update" } else { "create" });
    if !term.may(&action).await {
        return Ok(());
    }
    if exists {
        let patch = Patch::Merge(json!({ "metadata": metadata }));
        remember(term, api(term).patch(name, &patch_params(), &patch).doing(action).await?);
    } else {
        let resource = ApiResource::erase::<CustomNodeConfig>(&());
        let mut object = DynamicObject::new(name, &resource).data(json!({ "spec": {} }));
        object.metadata = serde_json::from_value(metadata).unwrap_or_default();
        (object.metadata.name, object.metadata.resource_version) = (Some(name.clone()), None);
        let api = Api::<DynamicObject>::all_with(term.context.client.clone(), &resource);
        remember(term, Untyped::bare(api.create(&post_params(), &object).doing(action).await?.metadata));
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

async fn write_entries(term: &Term<'_>, name: &String) -> Result<(), ApiError> {
    let wanted = || wanted_list(&term.state(), name, &term.context.options.config);
    let Some((list, _)) = wanted() else { return Ok(()) };
    let entries: Vec<_> = list.iter().map(|listed| format!("{} {}", listed.entry().target, listed.hash)).collect();
    if !term.may(&format!("point {name} at [{}]", entries.join(", "))).await {
        return Ok(());
    }
    // The roll-out may have been paused while this write waited for its turn.
    let Some((list, version)) = wanted() else { return Ok(()) };
    let patch = json!({ "metadata": { "resourceVersion": version }, "status": { "katalystCustomConfigList": list } });
    term.state().in_flight.insert(name.clone(), list);
    let action = format!("update the status of CustomNodeConfig {name}");
    let reply = api(term).patch_status(name, &patch_params(), &Patch::Merge(patch)).doing(action).await;
    term.state().in_flight.remove(name);
    term.queue_node_in_every_kind(&mut term.state(), name);
    reply.map(|object| remember(term, object))
}

/// The list to write, if it differs, and the version that it is to replace.
fn wanted_list(state: &State, name: &String, options: &ConfigOptions) -> Option<(Vec<Listed>, String)> {
    let stored = state.node_configs.get(name)?;
    if state.kinds.values().any(|followed| followed.newcomers.contains(name)) {
        return None;
    }
    let mut list = stored.listed().to_vec();
    list.retain(|listed| state.is_named(&listed.config_type.crd_name(), options));
    for followed in state.kinds.values() {
        if let Some(wish) = followed.wishes.get(name) {
            list.retain(|listed| !listed.config_type.is_same_resource(&followed.kind));
            list.extend(wish.iter().map(|entry| Listed::new(&followed.kind, entry)));
        }
    }
    list.sort_by_key(Listed::order);
    (list != stored.listed()).then(|| (list, stored.version.clone()))
}

fn api(term: &Term<'_>) -> Api<Untyped> {
    Untyped::api(term.context.client.clone(), &kind_of::<CustomNodeConfig>(), "")
}

fn remember(term: &Term<'_>, object: Untyped) {
    let (state, name) = (&mut *term.state(), object.name_any());
    state.node_configs.remember(state::node_config(object));
    term.node_config_changed(state, &name);
}
