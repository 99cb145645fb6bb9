use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

/// A cluster in which every decision is carried out at once. Content is one letter, which also stands for its hash.
#[derive(Default)]
struct Fleet {
    targets: BTreeMap<String, Target>,
    histories: BTreeMap<ObjectKey, History>,
    nodes: BTreeMap<String, (Labels, Option<Entry>)>,
    now: Timestamp,
}

impl Fleet {
    fn of(nodes: &[&str]) -> Self {
        let mut fleet = Self::default();
        nodes.iter().for_each(|node| drop(fleet.join(node, "")));
        fleet
    }

    /// Also relabels. `pool` is the value of the label `a`.
    fn join(&mut self, node: &str, pool: &str) -> String {
        self.nodes.entry(node.into()).or_default().0 = [("a".into(), pool.into())].into();
        self.settle()
    }

    fn apply(&mut self, name: &str, content: &str, spec: Value) -> String {
        self.targets.insert(name.into(), Target { hash: content.into(), ..Target::example(name, spec) });
        self.settle()
    }

    fn delete(&mut self, name: &str) -> String {
        self.targets.remove(name);
        self.settle()
    }

    fn inputs(&self) -> RolloutInputs {
        let targets = self.targets.values().cloned().collect();
        RolloutInputs { targets, rules: Rules::example(), histories: self.histories.clone() }
    }

    fn node_refs(&self) -> impl Iterator<Item = NodeRef<'_>> {
        self.nodes.iter().map(|(name, (labels, entry))| NodeRef { name, labels, entry: entry.clone() })
    }

    fn decide(&self) -> Rollout {
        Rollout::new(self.inputs(), &Vec::from_iter(self.node_refs()), self.now)
    }

    fn amend(&self, earlier: Rollout, node: &str) -> Option<Rollout> {
        let node_refs = Vec::from_iter(self.node_refs().filter(|node_ref| node_ref.name == node));
        earlier.amend(&self.inputs(), &[node.into()].into(), &node_refs, self.now)
    }

    /// Returns each node's content, in the order of their names.
    fn settle(&mut self) -> String {
        let held = self.pass();
        assert_eq!(self.pass(), held, "a second pass moves no node");
        held
    }

    fn pass(&mut self) -> String {
        let rollout = self.decide();
        for (key, progress) in &rollout.progress() {
            let history = self.histories.entry(key.clone()).or_default();
            if let Some(new) = history.record(&self.targets[&key.name].hash, progress.is_stable) {
                let others = history.revisions().iter().filter(|old| old.hash != new.hash).cloned();
                *history = others.chain([new.clone()]).collect();
            }
        }
        self.nodes.iter_mut().for_each(|(name, (_, entry))| *entry = rollout.entry(name).cloned());
        self.nodes.values().map(|(_, entry)| entry.as_ref().map_or("-", |entry| &entry.hash)).collect()
    }
}

fn canary(size: impl Into<Value>) -> Value {
    json!({ "updateStrategy": { "rollingUpdate": { "canary": size.into() } } })
}

#[test]
fn a_named_node_beats_the_highest_selector_which_beats_the_global_target() {
    let mut fleet = Fleet::of(&["1"]);
    [("2", "x"), ("3", "y"), ("4", "y")].iter().for_each(|(node, pool)| drop(fleet.join(node, pool)));
    assert_eq!(fleet.apply("global", "g", json!({})), "gggg");
    assert_eq!(fleet.apply("high", "h", json!({ "nodeLabelSelector": "a=y", "priority": 1 })), "gghh");
    assert_eq!(fleet.apply("low", "l", json!({ "nodeLabelSelector": "a in (x,y)" })), "glhh");
    let named = json!({ "ephemeralSelector": { "nodeNames": ["4", "absent"], "lastDuration": "1s" } });
    assert_eq!(fleet.apply("named", "n", named), "glhn");
    fleet.now = Timestamp::from_millis(1000);
    assert_eq!(fleet.settle(), "glhh");
}

#[test]
fn a_node_that_no_target_covers_any_more_returns_to_its_defaults() {
    let mut fleet = Fleet::default();
    fleet.join("1", "x");
    fleet.join("2", "x");
    assert_eq!(fleet.apply("pool", "p", json!({ "nodeLabelSelector": "a=x" })), "pp");
    assert_eq!(fleet.join("1", "y"), "-p");
    assert_eq!(fleet.delete("pool"), "--");
}

#[test]
fn a_target_that_is_edited_into_a_fault_keeps_its_nodes_and_stops_no_other() {
    for broken in [json!({ "nodeLabelSelector": "a in x" }), json!({ "nodeLabelSelector": 7 }), json!({})] {
        let mut fleet = Fleet::of(&["1"]);
        fleet.join("2", "x");
        fleet.apply("global", "g", json!({}));
        assert_eq!(fleet.apply("pool", "p", json!({ "nodeLabelSelector": "a=x" })), "gp");
        assert_eq!(fleet.apply("pool", "q", broken), "gp");
        assert_eq!(fleet.apply("global", "h", json!({})), "hp");
        assert_eq!(fleet.join("3", "x"), "hph");
        assert_eq!(fleet.apply("rescue", "r", json!({ "nodeLabelSelector": "a=x", "priority": 1 })), "hrr");
    }
}

#[test]
fn a_canary_keeps_its_size_and_its_nodes_while_others_join_on_the_stable_content() {
    let mut fleet = Fleet::of(&["2", "3", "4"]);
    fleet.apply("t", "a", json!({}));
    assert_eq!(fleet.apply("t", "b", canary(1)), "baa");
    assert_eq!(fleet.join("1", ""), "abaa");
    assert_eq!(fleet.apply("t", "c", canary(1)), "acaa");
    assert_eq!(fleet.apply("t", "c", canary("50%")), "ccaa");
    assert_eq!(fleet.apply("t", "c", canary(0)), "ccaa");
    assert_eq!(fleet.apply("t", "c", canary("100%")), "cccc");
    assert_eq!(fleet.apply("t", "a", canary(1)), "accc");
}

#[test]
fn a_return_to_the_stable_content_reaches_the_canary_too() {
    let mut fleet = Fleet::of(&["1", "2", "3"]);
    fleet.apply("t", "a", json!({}));
    assert_eq!(fleet.apply("t", "b", canary(1)), "baa");
    assert_eq!(fleet.apply("t", "a", canary(1)), "aaa");
}

#[test]
fn a_pause_moves_no_node_and_gives_a_new_one_the_stable_content() {
    let mut fleet = Fleet::of(&["1", "2"]);
    fleet.apply("t", "a", json!({}));
    assert_eq!(fleet.apply("t", "b", json!({ "paused": true })), "aa");
    assert_eq!(fleet.join("3", ""), "aaa");
    assert_eq!(fleet.apply("t", "b", json!({ "paused": false })), "bbb");
}

#[test]
fn nodes_outside_the_canary_of_a_new_target_stay_with_the_next_one() {
    let mut fleet = Fleet::of(&["1", "2"]);
    fleet.apply("global", "g", json!({}));
    let mut pool = canary(1);
    pool["nodeLabelSelector"] = json!("a");
    assert_eq!(fleet.apply("pool", "p", pool), "pg");
    assert_eq!(fleet.join("3", ""), "pgg");
    assert_eq!(fleet.apply("global", "h", json!({})), "phh");
}

#[test]
fn a_percentage_rounds_down_even_to_nothing() {
    let mut fleet = Fleet::of(&["1", "2", "3", "4", "5"]);
    assert_eq!(fleet.apply("t", "a", canary("10%")), "-----");
    let want = Progress { nodes: 5, cutoff: 0, updated: 0, is_stable: false };
    assert_eq!(fleet.decide().progress()[&ObjectKey::new("", "t")], want);
}

#[test]
fn content_that_all_nodes_held_before_there_was_a_history_counts_as_stable() {
    let mut fleet = Fleet::of(&["1", "2"]);
    fleet.apply("t", "a", json!({}));
    fleet.histories.clear();
    fleet.apply("t", "a", canary(1));
    assert_eq!(fleet.join("3", ""), "aaa");
}

#[test]
fn a_slip_in_an_edit_gives_no_node_to_a_rival_that_was_refused() {
    let mut fleet = Fleet::of(&["1"]);
    let pool = json!({ "nodeLabelSelector": "a" });
    fleet.apply("z", "z", pool.clone());
    assert_eq!(fleet.apply("rival", "r", pool.clone()), "z");
    assert_eq!(fleet.apply("z", "z", json!({ "nodeLabelSelector": "typo" })), "z");
    assert_eq!(fleet.apply("z", "y", pool), "y");
}

#[test]
fn a_canary_that_is_all_that_is_left_of_its_pool_does_not_become_stable() {
    let mut fleet = Fleet::of(&["1", "2"]);
    assert_eq!(fleet.apply("t", "a", canary("50%")), "a-");
    fleet.nodes.remove("2");
    fleet.settle();
    assert_eq!(fleet.join("2", ""), "a-");
}

#[test]
fn a_roll_out_that_is_stopped_half_way_is_not_stable() {
    let mut fleet = Fleet::of(&["1", "2"]);
    fleet.apply("t", "a", json!({}));
    let before = fleet.nodes["2"].clone();
    fleet.targets.get_mut("t").unwrap().hash = "b".into();
    fleet.pass();
    fleet.nodes.insert("2".into(), before);
    assert_eq!(fleet.apply("t", "b", canary(1)), "ba");
    assert_eq!(fleet.join("3", ""), "baa");
}

#[test]
fn a_node_that_joins_is_decided_alone_unless_the_canary_grows() {
    for (spec, is_alone) in [
        (json!({}), true),
        (json!({ "paused": true }), true),
        (canary("100%"), true),
        (canary(1), true),
        (canary("50%"), true),
        (canary("70%"), false),
    ] {
        let mut fleet = Fleet::of(&["1", "2"]);
        fleet.apply("t", "a", spec.clone());
        let earlier = fleet.decide();
        fleet.nodes.insert("3".into(), Default::default());
        assert_eq!(fleet.amend(earlier, "3").is_some(), is_alone, "{spec}");
    }
}

#[test]
fn so_is_each_node_that_a_canary_reaches() {
    let mut fleet = Fleet::of(&["1", "2", "3", "4"]);
    fleet.apply("t", "a", json!({}));
    fleet.targets.insert("t".into(), Target { hash: "b".into(), ..Target::example("t", canary(3)) });
    let mut rollout = fleet.decide();
    for node in ["2", "3", "1"] {
        fleet.nodes.get_mut(node).unwrap().1 = rollout.entry(node).cloned();
        rollout = fleet.amend(rollout, node).unwrap();
    }
    assert_eq!(["1", "2", "3", "4"].map(|node| rollout.entry(node).unwrap().hash.as_str()), ["b", "b", "b", "a"]);
}

fn any_spec() -> impl Strategy<Value = Value> {
    prop::sample::select(vec![
        json!({}),
        json!({ "paused": true }),
        json!({ "nodeLabelSelector": "a=x" }),
        json!({ "nodeLabelSelector": "a", "paused": true }),
        json!({ "nodeLabelSelector": "a in x" }),
        json!({ "ephemeralSelector": { "nodeNames": ["1"], "lastDuration": "5s" } }),
        canary("50%"),
        canary(1),
        canary(2),
        json!({ "nodeLabelSelector": "a=x", "updateStrategy": { "rollingUpdate": { "canary": 1 } } }),
    ])
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_amended_roll_out_is_the_one_that_a_pass_over_all_nodes_gives(
        steps in prop::collection::vec((0..6u8, "[1-4]", "[xy]", "[p-r]", "[ab]", any_spec()), 0..40),
    ) {
        let mut fleet = Fleet::of(&["1", "2"]);
        let mut earlier = fleet.decide();
        for (step, node, pool, target, hash, spec) in steps {
            match step {
                0 => drop(fleet.targets.insert(target.clone(), Target { hash, ..Target::example(&target, spec) })),
                1 => drop(fleet.nodes.remove(&node)),
                2 => fleet.nodes.entry(node.clone()).or_default().0 = [("a".into(), pool)].into(),
                3 => {
                    let held = Entry { target: ObjectKey::new("", target), hash };
                    fleet.nodes.entry(node.clone()).or_default().1 = Some(held);
                }
                4 => fleet.now = fleet.now + std::time::Duration::from_secs(1),
                _ => {
                    fleet.pass();
                    earlier = fleet.decide();
                    continue;
                }
            }
            let whole = fleet.decide();
            earlier = fleet.amend(earlier, &node).unwrap_or_else(|| whole.clone());
            prop_assert_eq!((&earlier.validities, &earlier.assignments), (&whole.validities, &whole.assignments));
        }
    }

    #[test]
    fn unreleased_content_never_reaches_more_nodes_than_the_canary(
        size in 0..3usize,
        steps in prop::collection::vec((0..4u8, "[1-6]", "[b-d]"), 0..20),
    ) {
        let mut fleet = Fleet::of(&["3", "4"]);
        fleet.apply("t", "a", json!({}));
        fleet.apply("t", "a", canary(size));
        for (step, node, content) in steps {
            let mut spec = canary(size);
            spec["paused"] = json!(step == 1);
            match step {
                0 | 1 => drop(fleet.apply("t", &content, spec)),
                2 => drop(fleet.join(&node, "")),
                _ => drop(fleet.nodes.remove(&node)),
            }
            let held = fleet.settle();
            prop_assert!(!held.contains('-') && held.matches(|c| c != 'a').count() <= size, "{held}");
        }
    }
}
