//! The API server's audit log, from which tests count requests.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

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

/// The log, with what has been read of it for each user. Reading a long one again would hold up the lab's stubs.
pub(crate) struct Log {
    path: PathBuf,
    read: Mutex<HashMap<String, Excerpt>>,
}

#[derive(Default)]
struct Excerpt {
    bytes_read: u64,
    requests: Vec<Request>,
}

impl Log {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, read: Mutex::default() }
    }

    pub(crate) fn requests(&self, user: &str) -> Result<Vec<Request>> {
        let mut read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
        let excerpt = read.entry(user.into()).or_default();
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(excerpt.bytes_read))?;
        for line in io::read_to_string(file)?.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            excerpt.bytes_read += line.len() as u64;
            if line.contains(user) {
                // An API server that is killed can leave half a line.
                excerpt.requests.extend(serde_json::from_str(line).ok().and_then(|event| request(&event, user)));
            }
        }
        Ok(excerpt.requests.clone())
    }
}

fn request(event: &Value, user: &str) -> Option<Request> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let stage = if event["verb"] == "watch" { "ResponseStarted" } else { "ResponseComplete" };
    let object = &event["objectRef"];
    let resource = format!("{}/{}", text(&object["resource"]), text(&object["subresource"]));
    (event["user"]["username"] == user && event["stage"] == stage).then(|| Request {
        verb: text(&event["verb"]),
        resource: resource.trim_end_matches('/').to_owned(),
        name: text(&object["name"]),
        dry_run: text(&event["requestURI"]).contains("dryRun="),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
        at: text(&event["requestReceivedTimestamp"]),
        uri: text(&event["requestURI"]),
    })
}
