//! The Deployments and DaemonSets that want pods.

use kube::api::ListParams;
use kube::{Client, ResourceExt};
use plimsoll_api::config::RawObject;
use plimsoll_core::config::GroupVersionResource;
use plimsoll_kube::{ApiError, for_each};
use serde::Deserialize;

/// A Deployment or a DaemonSet.
pub(super) struct Workload {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) pod: Template,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Template {
    pub(super) service_account_name: Option<String>,
    pub(super) containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Container {
    pub(super) name: String,
    pub(super) image: String,
    command: Vec<String>,
    args: Vec<String>,
}

impl Container {
    pub(super) fn words(&self) -> impl Iterator<Item = &String> {
        self.command.iter().chain(&self.args)
    }
}

pub(super) async fn list(client: &Client) -> Result<Vec<Workload>, ApiError> {
    let mut all = Vec::new();
    for resource in ["deployments", "daemonsets"] {
        let kind = GroupVersionResource { group: "apps".into(), version: "v1".into(), resource: resource.into() };
        let api = RawObject::api(client.clone(), &kind, "");
        for_each(&api, ListParams::default(), resource, |object| all.extend(read(&object))).await?;
    }
    Ok(all)
}

fn read(object: &RawObject) -> Option<Workload> {
    let pod = Template::deserialize(&object.spec["template"]["spec"]).ok().filter(|_| object.spec["replicas"] != 0)?;
    Some(Workload { namespace: object.namespace()?, name: object.name_any(), pod })
}
