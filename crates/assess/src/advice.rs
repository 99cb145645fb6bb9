//! The answer in words, and the configs that follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use plimsoll_api::overcommit::katalyst::POOL_LABEL;
use plimsoll_core::{count, is_key, is_label_value};

use crate::{Assessment, History, Pod, PoolResult};

/// Each config starts so.
pub const CONFIGS_HEAD: &str = "---\n# Recommended by `plimsoll assess`.";
const LONGEST_NAME: usize = 50;
const NOTABLE_SHARE: f64 = 0.05;

pub(crate) fn on_the_length(days: f64) -> Option<String> {
    let warning = match days {
        ..0.95 => "The history is too short to rely on: it has less than a day, so it misses the daily peak",
        ..6.9 => "The history is short: it has less than a week, so it may miss the weekly peak",
        _ => return None,
    };
    Some(format!("{warning}. Assess again when there are two weeks"))
}

/// A pod that requests nothing cannot be told from one whose requests were not scraped.
pub(crate) fn on_missing_requests(history: &History) -> Option<String> {
    let has_none = |pod: &&Pod| !pod.requests.any(|&request| request > 0);
    let memory = |pod: &Pod| pod.usage.memory.iter().copied().map(f64::from).sum::<f64>();
    let share =
        history.pods.iter().filter(has_none).map(memory).sum::<f64>() / history.pods.iter().map(memory).sum::<f64>();
    (share >= NOTABLE_SHARE).then(|| {
        format!(
            "{:.0}% of the memory was used by {} with no requests on record. If any are missing, the savings are too high",
            share * 100.0,
            count(history.pods.iter().filter(has_none).count(), "pod")
        )
    })
}

pub(crate) fn verdict(assessment: &Assessment) -> String {
    let &Assessment { nodes_now, nodes_packed, nodes_after, nodes_bolder, .. } = assessment;
    let by_packing = nodes_now.saturating_sub(nodes_packed);
    let by_overcommit = nodes_packed.min(nodes_now).saturating_sub(nodes_after);
    let mut text = match (by_packing, by_overcommit) {
        _ if nodes_after > nodes_now => {
            format!(
                "There is nothing to gain: at their peak the pods use enough for {}, and have {nodes_now}.",
                count(nodes_after, "node")
            )
        }
        (0, 0) => format!("There is nothing to gain at low risk: the pods need their {}.", count(nodes_now, "node")),
        (_, 0) => format!(
            "Overcommit has nothing to gain at low risk. Tighter packing alone would save {by_packing} of {}.",
            count(nodes_now, "node")
        ),
        (0, _) => format!("Overcommit would save {by_overcommit} of {}.", count(nodes_now, "node")),
        _ => format!(
            "{} could be {nodes_after}: tighter packing alone would save {by_packing}, and overcommit {by_overcommit} more.",
            count(nodes_now, "node")
        ),
    };
    if let Some(money) = assessment.saving_per_month.filter(|&money| money > 0.0) {
        text += &format!(" At your prices that is {money:.0} a month.");
    }
    if nodes_bolder < nodes_after {
        text += &format!(" The bolder choice needs {nodes_bolder}.");
    }
    text
}

/// One for each label whose nodes gain.
pub(crate) fn configs(pools: &[PoolResult]) -> String {
    let gaining = pools.iter().filter(|pool| pool.careful.overcommits());
    let mut names = BTreeSet::new();
    let mut yaml = String::new();
    for pool in BTreeMap::from_iter(gaining.map(|pool| (&pool.group, pool))).into_values() {
        let mut name = as_name(&pool.group);
        while !names.insert(name.clone()) {
            name.push('2');
        }
        let setting = pool.careful.setting;
        let selection = selection(pool, &name);
        let _ = write!(
            yaml,
            "{CONFIGS_HEAD}
apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1
kind: NodeOvercommitConfig
metadata:
  name: \"{name}\"
spec:
  {selection}
  resourceOvercommitRatio:
    cpu: \"{}\"
    memory: \"{}\"
  enableDynamicOvercommit: true
  relief: {:?}
",
            setting.ceilings.cpu, setting.ceilings.memory, setting.relief
        );
    }
    yaml
}

/// The lines of a spec that select the pool's nodes and no others.
fn selection(pool: &PoolResult, name: &str) -> String {
    let Some((key, value)) = pool.label.as_ref().filter(|(key, value)| is_key(key) && is_label_value(value)) else {
        return format!("# kubectl label nodes NODE... {POOL_LABEL}={name}\n  nodeOvercommitSelectorVal: \"{name}\"");
    };
    // Katalyst's CRD may be there, and has no nodeSelector.
    if key == POOL_LABEL {
        return format!("nodeOvercommitSelectorVal: \"{value}\"");
    }
    let mut lines = format!("nodeSelector:\n    matchLabels:\n      \"{key}\": \"{value}\"");
    if !pool.unless.is_empty() {
        lines += "\n    matchExpressions:";
        lines.extend(pool.unless.iter().map(|key| format!("\n      - {{key: \"{key}\", operator: DoesNotExist}}")));
    }
    lines
}

/// What can be both an object's name and a label's value.
fn as_name(text: &str) -> String {
    let plain = text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    let name = String::from_iter(plain.take(LONGEST_NAME));
    Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("pool").into()
}
