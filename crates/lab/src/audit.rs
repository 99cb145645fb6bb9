//! The API server's audit log, from which tests count requests.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

/// A request that has been answered. A watch counts from when it was accepted.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub verb: String,
    /// Such as `pods` or `nodes/status`.
    pub resource: String,
    pub name: String,
    pub dry_run: bool,
    pub code: u64,
    /// When it came, in RFC 3339.
    pub at: String,
    pub uri: String,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !self.dry_run && !["get", "list", "watch"].contains(&self.verb.as_str())
    }
}

pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [
            { "level": "None", "users": ["system:apiserver", "admin", "control-plane"] },
            { "level": "Metadata" },
        ],
    })
}

/// Only those whose entry has the text `about`, which spares the reading of a long log.
pub(crate) fn requests(log: &Path, user: &str, about: &str) -> Result<Vec<Request>> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut requests = Vec::new();
    for line in
        fs::read_to_string(log)?.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(about))
    {
        let event: Value = serde_json::from_str(line)?;
        let stage = if event["verb"] == "watch" { "ResponseStarted" } else { "ResponseComplete" };
        if event["user"]["username"] == user && event["stage"] == stage {
            let object = &event["objectRef"];
            let resource = format!("{}/{}", text(&object["resource"]), text(&object["subresource"]));
            requests.push(Request {
                verb: text(&event["verb"]),
                resource: resource.trim_end_matches('/').to_owned(),
                name: text(&object["name"]),
                dry_run: text(&event["requestURI"]).contains("dryRun="),
                code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
                at: text(&event["requestReceivedTimestamp"]),
                uri: text(&event["requestURI"]),
            });
        }
    }
    Ok(requests)
}
