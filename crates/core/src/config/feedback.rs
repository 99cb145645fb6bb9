//! What a program on a node says of its configuration, in an annotation of the CustomNodeConfig.

use serde::{Deserialize, Serialize};

use super::{GroupVersionResource, Labels};

const DOMAIN: &str = ".applied.plimsoll.dev/";
const VERSION: u32 = 1;
const MAX_ERROR_BYTES: usize = 300;

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Feedback {
    version: u32,
    /// The hash of the content that it runs. None means its defaults.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<String>,
    /// The hash of content that it should run and cannot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Feedback {
    pub fn new(applied: Option<&str>, failure: Option<(&str, &str)>) -> Self {
        Self {
            version: VERSION,
            applied: applied.map(Into::into),
            failed: failure.map(|(hash, _)| hash.into()),
            error: failure.map(|(_, error)| error[..error.floor_char_boundary(MAX_ERROR_BYTES)].into()),
        }
    }

    pub fn key(kind: &GroupVersionResource, program: &str) -> String {
        format!("{}{DOMAIN}{program}", kind.crd_name())
    }

    /// The name of the kind's CRD, the program, and what it says, for each annotation that can be read.
    pub fn all(annotations: &Labels) -> impl Iterator<Item = (&str, &str, Self)> {
        annotations.iter().filter_map(|(key, value)| {
            let (crd, program) = key.split_once(DOMAIN)?;
            let feedback = serde_json::from_str(value).ok().filter(|read: &Self| read.version == VERSION)?;
            Some((crd, program, feedback))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read_whole() {
        let key = "ws.example.com.applied.plimsoll.dev/d";
        let text = r#"{"version":1,"applied":"a","failed":"b","error":"c"}"#;
        let feedback = Feedback::new(Some("a"), Some(("b", "c")));
        assert_eq!(Feedback::key(&"ws.v1.example.com".parse().unwrap(), "d"), key);
        assert_eq!(serde_json::to_string(&feedback).unwrap(), text);
        let annotations = [(key, text), ("other", text), ("x.applied.plimsoll.dev/e", "{")];
        let annotations = annotations.map(|(key, value)| (key.into(), value.into())).into();
        assert_eq!(Vec::from_iter(Feedback::all(&annotations)), [("ws.example.com", "d", feedback)]);
    }
}
