//! What `plimsoll doctor` checks, from the roles that the chart renders.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use plimsoll_lab::items;
use serde_json::{Value, json};

/// Each of the chart's switches that adds rules, with the flag that it sets on the agent and on the controller.
const FEATURES: [(&str, &str, &str); 7] = [
    ("features.overcommit", "", "overcommit"),
    ("features.relief", "", "relief"),
    ("controller.guard", "", "guard"),
    ("controller.steering", "", "steering"),
    ("features.topology", "topology", "topology"),
    ("features.report", "report", "manage-reports"),
    ("features.dynamicConfig", "dynamic-config", "dynamic-config"),
];
/// The resources that the controller touches only where one of its flags names an object.
const NAMED_BY: [(&str, &str); 3] =
    [("customresourcedefinitions", "install-crds"), ("clusterroles", "owner-role"), ("services", "owner-role")];

/// A JSON list, with one permission on each line.
pub(crate) fn render(root: &Path) -> Result<String> {
    let mut permissions = granted(root, None)?;
    let mut flags = vec![Vec::new(); permissions.len()];
    for (feature, agent_flag, controller_flag) in FEATURES {
        let without_it = granted(root, Some(feature))?;
        for (permission, flags) in permissions.iter().zip(&mut flags) {
            if !without_it.contains(permission) {
                flags.push(if permission["daemon"] == "agent" { agent_flag } else { controller_flag });
            }
        }
    }
    let mut lines = Vec::new();
    for (permission, flags) in permissions.iter_mut().zip(flags) {
        let named_by = NAMED_BY.iter().find(|(resource, _)| permission["resource"] == *resource);
        permission["namedBy"] = json!(named_by.map(|(_, flag)| flag));
        permission["flags"] = json!(Some(flags).filter(|flags| !flags.is_empty()));
        if let Value::Object(fields) = permission {
            fields.retain(|_, value| !value.is_null());
        }
        lines.push(permission.to_string());
    }
    Ok(format!("[\n{}\n]\n", lines.join(",\n")))
}

fn granted(root: &Path, feature_that_is_off: Option<&str>) -> Result<Vec<Value>> {
    let mut helm = Command::new(plimsoll_lab::helm()?);
    helm.args(["template", "plimsoll", "--kube-version=1.30.0", "--set=releaseOnUninstall=false"]);
    helm.args(["--show-only=templates/agent-role.yaml", "--show-only=templates/controller-role.yaml"]);
    helm.args(feature_that_is_off.map(|feature| format!("--set={feature}=false")));
    let rendered = plimsoll_lab::run(helm.arg(root.join("charts/plimsoll")))?;
    let mut permissions = Vec::new();
    for role in serde_saphyr::from_multiple::<Value>(&rendered)? {
        let daemon = role["metadata"]["name"].as_str().and_then(|name| name.strip_prefix("plimsoll-"));
        for rule in items(&role["rules"]) {
            for path in items(&rule["resources"]).filter_map(Value::as_str) {
                let (resource, subresource) =
                    path.split_once('/').map_or((path, None), |(head, tail)| (head, Some(tail)));
                let names = rule["resourceNames"].as_array().map_or(&[Value::Null][..], Vec::as_slice);
                let uses = names.iter().flat_map(|name| items(&rule["verbs"]).map(move |verb| (name, verb)));
                permissions.extend(uses.map(|(name, verb)| {
                    json!({
                        "daemon": daemon, "namespaced": role["kind"] == "Role", "verb": verb,
                        "group": rule["apiGroups"][0], "resource": resource, "subresource": subresource,
                        "name": name,
                    })
                }));
            }
        }
    }
    Ok(permissions)
}
