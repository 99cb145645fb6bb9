//! The Deployments and DaemonSets that want pods.

use k8s_openapi::api::core::v1::EnvVar;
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
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub(super) name: String,
    pub(super) image: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<EnvVar>,
    env_from: Vec<serde::de::IgnoredAny>,
}

impl Container {
    pub(super) fn words(&self) -> impl Iterator<Item = &String> {
        self.command.iter().chain(&self.args)
    }

    pub(super) fn runs(&self, daemon: &str) -> bool {
        self.name == "plimsoll" && self.words().any(|word| word == daemon)
    }

    /// What one of Plimsoll's flags is set to, by an argument or else by its variable.
    pub(super) fn flag(&self, name: &str) -> Option<&str> {
        let flag = format!("--{name}");
        let joined = self.words().find_map(|word| word.strip_prefix(&flag)?.strip_prefix('='));
        let apart = self.words().skip_while(|word| **word != flag).nth(1).map(String::as_str);
        joined.or(apart).or(self.variable(name).and_then(|it| it.value.as_deref()))
    }

    /// For a flag that is on by default. What a ConfigMap or a Secret may set it to is not known.
    pub(super) fn is_surely_on(&self, name: &str) -> bool {
        self.flag(name).map_or(self.variable(name).is_none() && self.env_from.is_empty(), |value| value != "false")
    }

    fn variable(&self, flag: &str) -> Option<&EnvVar> {
        let name = format!("PLIMSOLL_{}", flag.to_uppercase().replace('-', "_"));
        self.env.iter().rfind(|variable| variable.name == name)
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flag_is_found_however_it_is_set() {
        let off = json!([{ "name": "PLIMSOLL_DYNAMIC_CONFIG", "value": "false" }]);
        for (container, want) in [
            (json!({ "args": ["--dynamic-config=false"] }), Some("false")),
            (json!({ "args": ["--dynamic-config", "false"] }), Some("false")),
            (json!({ "env": off }), Some("false")),
            (json!({ "args": ["--dynamic-config=true"], "env": off }), Some("true")),
            (json!({ "args": ["--dynamic-config-other=false"] }), None),
        ] {
            assert_eq!(Container::deserialize(&container).unwrap().flag("dynamic-config"), want, "{container}");
        }
    }
}
