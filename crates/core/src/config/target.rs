//! A target, read from untyped JSON: its CRD may be anyone's.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{Content, Labels, ObjectKey, Selector, TargetError};
use crate::{Timestamp, go_duration};

const DEFAULT_HISTORY_LIMIT: usize = 3;

/// One object's content, and the nodes that it is for.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub key: ObjectKey,
    pub created: Timestamp,
    /// Its place in the order of precedence, which an invalid target has too.
    pub(super) rank: Rank,
    /// The nodes that it asks for, or what is wrong with it whatever the other objects say.
    pub scope: Result<NodeScope, TargetError>,
    pub content: Content,
    pub hash: String,
    pub paused: bool,
    pub canary: Option<Canary>,
    pub history_limit: usize,
    pub(super) tenure: Tenure,
}

/// The nodes that a target selects.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeScope {
    Global,
    Selector { selector: Selector, priority: i32 },
    Nodes { names: BTreeSet<String>, expires: Timestamp },
}

/// The greater wins a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Global,
    Selector(i32),
    Nodes,
}

/// What the status says of the last judgement. Of two targets that overlap, the lesser stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tenure {
    Valid,
    ValidBeforeAnEdit,
    None,
}

/// How many of a target's nodes may get its current content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Canary {
    Nodes(usize),
    Percent(usize),
}

impl Canary {
    /// Rounds down, as Katalyst does.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(count) => count.min(nodes),
            Self::Percent(percent) => percent * nodes / 100,
        }
    }

    fn read(value: &Value) -> Result<Option<Self>, TargetError> {
        let percent = || value.as_str()?.strip_suffix('%')?.parse().ok().filter(|&percent| percent <= 100);
        let canary = match value.as_i64() {
            _ if value.is_null() => return Ok(None),
            Some(count) => Some(Self::Nodes(count.try_into().unwrap_or(0))),
            None => percent().map(Self::Percent),
        };
        canary.map(Some).ok_or(TargetError::Canary)
    }
}

impl NodeScope {
    pub fn covers(&self, node: &str, labels: &Labels) -> bool {
        match self {
            Self::Global => true,
            Self::Selector { selector, .. } => selector.matches(labels),
            Self::Nodes { names, .. } => names.contains(node),
        }
    }
}

impl Target {
    pub fn read(key: ObjectKey, created: Timestamp, generation: Option<i64>, spec: &Value, status: &Value) -> Self {
        let content = Content::of(spec, status);
        let wanted = SelectorFields::read(spec);
        let canary = Canary::read(&spec["updateStrategy"]["rollingUpdate"]["canary"]);
        let conditions = status["conditions"].as_array().into_iter().flatten();
        let was_valid = conditions.into_iter().any(|found| found["type"] == "Valid" && found["status"] == "True");
        Self {
            rank: wanted.as_ref().map_or(Rank::Global, SelectorFields::rank),
            scope: wanted.and_then(|wanted| wanted.scope(created)).and_then(|scope| canary.clone().map(|_| scope)),
            hash: content.hash(),
            paused: spec["paused"] == true,
            canary: canary.unwrap_or_default(),
            history_limit: (spec["revisionHistoryLimit"].as_i64())
                .map_or(DEFAULT_HISTORY_LIMIT, |limit| limit.try_into().unwrap_or(0)),
            tenure: match (was_valid, status["observedGeneration"].as_i64() == generation) {
                (true, true) => Tenure::Valid,
                (true, false) => Tenure::ValidBeforeAnEdit,
                (false, _) => Tenure::None,
            },
            key,
            created,
            content,
        }
    }

    /// The target, made invalid for a reason that its spec does not show.
    pub fn refused(self, fault: TargetError) -> Self {
        Self { scope: Err(fault), ..self }
    }

    pub fn expires(&self) -> Option<Timestamp> {
        if let Ok(NodeScope::Nodes { expires, .. }) = self.scope { Some(expires) } else { None }
    }
}

/// The fields that say which nodes a target is for.
struct SelectorFields {
    selector: String,
    priority: i32,
    names: BTreeSet<String>,
    lifetime: Option<String>,
}

impl SelectorFields {
    /// A field of the wrong type must not pass for an absent one, which would make the target global.
    fn read(spec: &Value) -> Result<Self, TargetError> {
        fn field<'a, T: Deserialize<'a>>(
            parent: &'a Value,
            name: &str,
            wanted: &str,
        ) -> Result<Option<T>, TargetError> {
            Option::deserialize(&parent[name]).map_err(|_| TargetError::Invalid(format!("{name} must be {wanted}")))
        }
        field::<serde_json::Map<_, _>>(spec, "ephemeralSelector", "an object")?;
        field::<bool>(spec, "paused", "true or false")?;
        let ephemeral = &spec["ephemeralSelector"];
        Ok(Self {
            selector: field(spec, "nodeLabelSelector", "a string, such as pool=batch")?.unwrap_or_default(),
            priority: field(spec, "priority", "a whole number")?.unwrap_or_default(),
            names: field(ephemeral, "nodeNames", "a list of names")?.unwrap_or_default(),
            lifetime: field(ephemeral, "lastDuration", "a string, such as 90m")?,
        })
    }

    fn rank(&self) -> Rank {
        match (self.names.is_empty(), self.selector.is_empty()) {
            (false, _) => Rank::Nodes,
            (true, false) => Rank::Selector(self.priority),
            (true, true) => Rank::Global,
        }
    }

    /// Each message starts with Katalyst's words, which tools may look for.
    fn scope(self, created: Timestamp) -> Result<NodeScope, TargetError> {
        let invalid = |message: &str| Err(TargetError::Invalid(message.into()));
        match (self.rank(), &self.lifetime) {
            (Rank::Nodes, _) if !self.selector.is_empty() => {
                invalid("both labelSelector and nodeNames has been set; keep one of them")
            }
            (Rank::Nodes, None) => invalid("nodeNames has been set but lastDuration no set; add one, such as 2h"),
            (Rank::Nodes, Some(text)) => match go_duration(text).filter(|&span| span > Duration::ZERO) {
                Some(span) => Ok(NodeScope::Nodes { names: self.names, expires: created + span }),
                None => invalid("lastDuration is not a duration above zero; write it in h, m and s, such as 24h"),
            },
            (Rank::Selector(_), Some(_)) => {
                invalid("both labelSelector and lastDuration has been set; only a target with nodeNames can expire")
            }
            (Rank::Selector(priority), None) => match self.selector.parse() {
                Ok(selector) => Ok(NodeScope::Selector { selector, priority }),
                Err(problem) => invalid(&format!("labelSelector parse failed: {problem}; write it as for kubectl -l")),
            },
            (Rank::Global, Some(_)) => {
                invalid("lastDuration has been set for global config; only a target with nodeNames can expire")
            }
            (Rank::Global, None) => Ok(NodeScope::Global),
        }
    }
}

#[cfg(test)]
impl Target {
    /// A target that has not been judged yet.
    pub(super) fn example(name: &str, spec: Value) -> Self {
        Self::read(ObjectKey::new("", name), Timestamp::from_millis(0), Some(1), &spec, &Value::Null)
    }
}
