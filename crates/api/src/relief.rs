//! The annotations of relief.

/// On a CustomNodeResource, while its node is overloaded: the figures, as JSON with a `version`.
pub const OVERLOAD: &str = "relief.plimsoll.dev/overload";
/// On a Node: the pods that were evicted from it lately, as JSON with a `version`.
pub const RECORD: &str = "relief.plimsoll.dev/record";
/// On a Pod, as "false": it is never evicted.
pub const EVICT: &str = "relief.plimsoll.dev/evict";
