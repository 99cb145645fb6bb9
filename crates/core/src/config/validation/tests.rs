use serde_json::{Value, json};

use super::*;

fn named(nodes: &[&str], lifetime: &str) -> Value {
    json!({ "ephemeralSelector": { "nodeNames": nodes, "lastDuration": lifetime } })
}

fn selecting(selector: &str) -> Value {
    json!({ "nodeLabelSelector": selector })
}

/// What is said of each target after an hour.
fn validities(targets: &[Target], serving: &[&ObjectKey]) -> Vec<String> {
    let all = Vec::from_iter(targets);
    let serving = serving.iter().copied().collect();
    let validities = validate(&all, &Rules::example(), &serving, Timestamp::from_millis(3_600_000));
    let describe = |target: &Target| match &validities[&target.key] {
        Validity::Invalid(fault) => fault.to_string(),
        other => format!("{other:?}"),
    };
    targets.iter().map(describe).collect()
}

#[test]
fn a_malformed_target_is_invalid_with_its_reason_and_never_expires() {
    let lasting = json!({ "lastDuration": "1s" });
    for (spec, want) in [
        (json!({}), "Valid"),
        (named(&["n"], "1h1s"), "Valid"),
        (named(&["n"], "1h"), "Expired"),
        (named(&["n"], "1d"), "lastDuration is not a duration above zero"),
        (named(&["n"], "-1h"), "lastDuration is not a duration above zero"),
        (named(&[], "1s"), "lastDuration has been set for global config"),
        (json!({ "ephemeralSelector": { "nodeNames": ["n"] } }), "nodeNames has been set but lastDuration no set"),
        (json!({ "nodeLabelSelector": "a", "ephemeralSelector": lasting }), "both labelSelector and lastDuration"),
        (json!({ "nodeLabelSelector": "a", "ephemeralSelector": { "nodeNames": ["n"] } }), "both labelSelector and n"),
        (selecting("a in b"), "labelSelector parse failed"),
        (selecting("a,c=1"), "labelSelector with invalid key [c] ([a b])"),
        (json!({ "nodeLabelSelector": "a", "priority": 7 }), "priority 7 not supported"),
        (json!({ "nodeLabelSelector": { "matchLabels": {} } }), "nodeLabelSelector must be a string"),
        (json!({ "ephemeralSelector": ["n"] }), "ephemeralSelector must be an object"),
        (json!({ "paused": "true" }), "paused must be true or false"),
        (json!({ "updateStrategy": { "rollingUpdate": { "canary": "3" } } }), "canary must be"),
        (json!({ "updateStrategy": { "rollingUpdate": { "canary": "101%" } } }), "canary must be"),
    ] {
        let got = validities(&[Target::example("t", spec.clone())], &[]).remove(0);
        assert!(got.starts_with(want), "{spec}: {got}");
    }
}

#[test]
fn of_two_targets_that_overlap_only_the_later_is_invalid() {
    for (first, second, want) in [
        (json!({}), json!({}), "global config second overlay with others: [first]"),
        (selecting("a=1"), selecting("a=1"), "labelSelector overlay with others: [first]"),
        (selecting("a=1"), selecting("b=1"), "labelSelector overlay with others: [first]"),
        (selecting("a=1"), selecting("!a"), "Valid"),
        (selecting("a=1"), json!({ "nodeLabelSelector": "a=1", "priority": 1 }), "Valid"),
        (named(&["m", "n"], "2h"), named(&["n"], "1s"), "nodeNames overlay with others: [first]"),
        (named(&["m"], "2h"), named(&["n"], "2h"), "Valid"),
    ] {
        let got = validities(&[Target::example("first", first), Target::example("second", second)], &[]);
        assert!(got[0] == "Valid" && got[1].starts_with(want), "{got:?}");
    }
}

#[test]
fn an_expired_or_invalid_target_blocks_no_other() {
    for first in [named(&["n"], "1s"), named(&["n"], "1d")] {
        let targets = [Target::example("first", first), Target::example("second", named(&["n"], "2h"))];
        assert_eq!(validities(&targets, &[])[1], "Valid");
    }
}

#[test]
fn the_incumbent_stays_valid_even_against_an_older_target() {
    let target = |name, created, observed: Option<i64>| {
        let condition = json!({ "type": "Valid", "status": if observed.is_some() { "True" } else { "False" } });
        let status = json!({ "observedGeneration": observed, "conditions": [condition] });
        Target::read(ObjectKey::new("", name), Timestamp::from_millis(created), Some(2), &json!({}), &status)
    };
    for (case, older, newer, is_served, winner) in [
        ("neither was judged", None, None, false, 0),
        ("nodes run the newer", None, None, true, 1),
        ("nodes run the newer, which was invalid for a moment", Some(2), None, true, 1),
        ("the older was edited into overlap", Some(1), Some(2), false, 1),
        ("the newer only had its content edited", None, Some(1), false, 1),
    ] {
        let targets = [target("z", 0, older), target("a", 1, newer)];
        let got = validities(&targets, &Vec::from_iter(is_served.then_some(&targets[1].key)));
        assert!(got[winner] == "Valid" && got[1 - winner] != "Valid", "{case}: {got:?}");
    }
}
