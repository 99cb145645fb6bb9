//! Finds the content that has an entry's hash.

use kube::{Api, Client};
use plimsoll_api::config::{ConfigRevision, RawObject};
use plimsoll_core::config::{Content, Entry, GroupVersionResource};
use plimsoll_kube::{ApiCall, parse_name};

/// The target's own content if that has the hash, and else a stored revision's. Both reads are consistent ones.
///
/// This is not part of the stable API.
pub async fn fetch(client: &Client, kind: &GroupVersionResource, entry: &Entry) -> Result<Content, String> {
    let Entry { target, hash } = entry;
    let names = [&target.name].into_iter().chain(Some(&target.namespace).filter(|namespace| !namespace.is_empty()));
    if names.map(|name| parse_name(name)).any(|parsed| parsed.is_err()) {
        return Err(format!("{:?} is not the name of a target", target.to_string()));
    }
    let targets = RawObject::api(client.clone(), kind, &target.namespace);
    let problem = match targets.get(&target.name).in_order_to(format!("read {} {target}", kind.resource)).await {
        Ok(live) => match Content::of(&live.spec, &live.status) {
            content if live.damage.is_none() && content.has_hash(hash) => return Ok(content),
            _ => format!("{target} no longer has the content {hash}"),
        },
        Err(error) => error.to_string(),
    };
    let revisions = Api::<ConfigRevision>::all(client.clone());
    match revisions.get_opt(&entry.revision_name(kind)).in_order_to("read its ConfigRevision").await {
        Ok(Some(revision)) => revision
            .spec
            .verified_content()
            .filter(|content| content.has_hash(hash))
            .ok_or_else(|| format!("{problem}, and its ConfigRevision has been altered")),
        Ok(None) => Err(format!("{problem}, and no revision of it is stored")),
        Err(error) => Err(format!("{problem}; {error}")),
    }
}
