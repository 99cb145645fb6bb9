//! The Node's labels, copied to its report so that the same selectors match both.

use std::collections::BTreeMap;

/// The keys of the labels that were copied, after the version of this format: `v1:key,key`.
pub const NODE_LABELS: &str = "report.plimsoll.dev/node-labels";
const VERSION: &str = "v1:";

type Labels = BTreeMap<String, String>;

pub(super) fn copied_keys(record: Option<&str>) -> impl Iterator<Item = &str> {
    record.and_then(|record| record.strip_prefix(VERSION)).into_iter().flat_map(|keys| keys.split_terminator(','))
}

/// The labels to set or, with `None`, to remove; and the new value of [`NODE_LABELS`].
pub fn copy_node_labels(
    node: &Labels,
    report: &Labels,
    record: Option<&str>,
) -> (BTreeMap<String, Option<String>>, String) {
    let keys = node.keys().map(String::as_str).chain(copied_keys(record));
    let changes =
        keys.filter(|&key| node.get(key) != report.get(key)).map(|key| (key.to_owned(), node.get(key).cloned()));
    (changes.collect(), format!("{VERSION}{}", node.keys().map(String::as_str).collect::<Vec<_>>().join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_that_left_the_node_leaves_the_report_and_foreign_ones_stay() {
        let labels = |keys: &[&str]| keys.iter().map(|&key| (key.to_owned(), String::new())).collect();
        let (changes, record) =
            copy_node_labels(&labels(&["b", "c"]), &labels(&["a", "c", "theirs"]), Some("v1:a,c,gone"));
        assert_eq!(changes, [("a".into(), None), ("b".into(), Some(String::new()))].into());
        assert_eq!(record, "v1:b,c");
    }
}
