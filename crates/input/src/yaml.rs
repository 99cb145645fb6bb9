//! YAML as Kubernetes programs read it.
//!
//! Decode into types, and not into `serde_json::Value`: only a field that is known to be a string keeps a text such
//! as the commit id `42e7310`, which kubectl leaves unquoted and YAML takes for a number beyond any float.

use std::io::Read;

use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Options};

use crate::MAX_TEXT_BYTES;

/// What aliases may expand a text to.
const MAX_EXPANDED_BYTES: usize = 64 << 20;
/// Each level takes stack. A manifest can be a CRD, whose schema has two levels for each of its objects'.
const MAX_DEPTH_OF_MANIFESTS: usize = 128;
const MAX_DEPTH_OF_SETTINGS: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The message holds nothing of the text.
    #[error("{0}")]
    Limit(String),
    /// The message may quote the text.
    #[error("{message}")]
    Content { line: Option<u64>, message: String },
}

/// The documents of a file of settings. As for the kubelet and for kubeconfigs, the last of two equal keys counts.
pub fn settings<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Error> {
    let mut options = options(Aliases::Allowed, MAX_DEPTH_OF_SETTINGS);
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    Ok(serde_saphyr::from_multiple_with_options(text, options)?)
}

/// The documents of a text of up to [`MAX_TEXT_BYTES`]. As for `kubectl apply`, two equal keys are an error.
pub fn manifests<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Error> {
    Ok(serde_saphyr::from_multiple_with_options(text, options(Aliases::Allowed, MAX_DEPTH_OF_MANIFESTS))?)
}

/// The same for a text of any length, which may have no aliases.
pub fn stream<'a, T: DeserializeOwned + 'a>(text: &'a mut impl Read) -> impl Iterator<Item = Result<T, Error>> {
    serde_saphyr::read_with_options(text, options(Aliases::Refused, MAX_DEPTH_OF_MANIFESTS))
        .map(|document| Ok(document?))
}

#[derive(Clone, Copy, PartialEq)]
enum Aliases {
    Allowed,
    /// With no length to compare with, the parser cannot tell a long text from one that aliases inflate.
    Refused,
}

fn options(aliases: Aliases, max_depth: usize) -> Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_reader_input_bytes = None;
    budget.max_events = usize::MAX;
    budget.max_nodes = usize::MAX;
    budget.max_documents = usize::MAX;
    budget.max_depth = max_depth;
    budget.enforce_alias_anchor_ratio = false;
    budget.max_total_scalar_bytes = MAX_EXPANDED_BYTES;
    if aliases == Aliases::Refused {
        budget.max_aliases = 0;
        budget.max_total_scalar_bytes = usize::MAX;
    }
    serde_saphyr::options! {
        budget: Some(budget),
        emit_comments: false,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    }
}

impl From<serde_saphyr::Error> for Error {
    fn from(error: serde_saphyr::Error) -> Self {
        match limit_behind(&error) {
            Some(limit) => Self::Limit(limit),
            None => Self::Content {
                line: error.location().map(|at| at.line()),
                message: error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
            },
        }
    }
}

fn limit_behind(error: &serde_saphyr::Error) -> Option<String> {
    use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, Budget, IOError};
    const REMEDY: &str = "write the values out";
    Some(match error {
        AliasError { error, .. } => return limit_behind(error),
        IOError { cause } => cause.to_string(),
        Budget { breach: BudgetBreach::Depth { depth }, .. } => {
            format!("it is nested deeper than the limit of {} levels", depth.saturating_sub(1))
        }
        Budget { breach: BudgetBreach::Aliases { aliases: 1 }, .. } => {
            format!("it has aliases, for which the limit is a file of {} MiB; {REMEDY}", MAX_TEXT_BYTES >> 20)
        }
        Budget { breach: BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. }, .. } => {
            format!("its aliases expand it past the limit of {} MiB; {REMEDY}", MAX_EXPANDED_BYTES >> 20)
        }
        Budget { .. } | AliasReplayLimitExceeded { .. } => {
            format!("it is past the limit of 50,000 aliases, 10,000 merges or a million repeated values; {REMEDY}")
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::de::IgnoredAny;

    use super::*;

    #[test]
    fn a_string_keeps_its_text_where_yaml_sees_a_number() {
        for text in ["42e7310", "1e999", "-1e999", "0123", "nan", "inf", "Infinity", "1_000", "yEs"] {
            let document = format!("a: {text}");
            let read: Vec<BTreeMap<String, String>> = manifests(&document).unwrap();
            assert_eq!(read[0]["a"], text);
            assert!(manifests::<IgnoredAny>(&document).is_ok(), "{text}");
        }
    }

    #[test]
    fn what_aliases_inflate_is_refused_by_its_limit() {
        let long = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(20_000));
        let level = |n: u32| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9));
        let nested = format!("l0: &l0 []\n{}", (1..12).map(level).collect::<String>());
        let deep = format!("{}x", "- ".repeat(1000));
        for (text, limit) in [(&long, "64 MiB"), (&nested, "a million"), (&deep, "32 levels")] {
            let refusal = settings::<IgnoredAny>(text);
            assert!(matches!(&refusal, Err(Error::Limit(message)) if message.contains(limit)), "{refusal:?}");
        }
        let streamed = stream::<IgnoredAny>(&mut long.as_bytes()).next().unwrap();
        assert!(streamed.unwrap_err().to_string().contains("a file of 16 MiB"));
    }
}
