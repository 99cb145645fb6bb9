//! A config's canaries beside its other nodes.

use std::collections::BTreeMap;

use plimsoll_controller::NodeView;
use plimsoll_core::{PerResource, Quantity, Resource};
use serde::Serialize;

use crate::output::{printable, some_of, table};

#[derive(Serialize)]
pub(super) struct Comparison {
    config: String,
    canaries: Group,
    /// `None` if every node is a canary.
    rest: Option<Group>,
}

#[derive(Serialize)]
struct Group {
    nodes: Vec<String>,
    #[serde(flatten)]
    figures: PerResource<Figures>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Figures {
    ceiling: String,
    /// What the nodes advertise, and what their pods request, over their physical size.
    gain: f64,
    requested: f64,
    overloaded_nodes: usize,
    /// The share of the last full hour, on the average node of those that have reported one.
    overloaded_time: Option<f64>,
    /// In the last hour.
    evictions: usize,
}

/// One for each config that has canaries among these nodes.
pub(super) fn compare(nodes: &[NodeView]) -> Vec<Comparison> {
    let mut by_config = BTreeMap::<_, Vec<_>>::new();
    for (config, node) in nodes.iter().filter_map(|node| Some((node.config()?, node))) {
        by_config.entry(config).or_default().push(node);
    }
    let compare = |(config, nodes): (&str, Vec<&NodeView>)| {
        let (canaries, rest): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| node.is_canary());
        Some(Comparison { config: config.into(), canaries: Group::of(&canaries)?, rest: Group::of(&rest) })
    };
    by_config.into_iter().filter_map(compare).collect()
}

impl Group {
    fn of(nodes: &[&NodeView]) -> Option<Self> {
        let ceilings = &nodes.first()?.applied_config()?.setting.ratios;
        let figures = PerResource::from_fn(|resource| {
            let total =
                |amount: &dyn Fn(&NodeView) -> Quantity| nodes.iter().map(|node| amount(node)).sum::<Quantity>();
            let physical = total(&|node| node.physical()[resource]).approximate();
            let overloads = nodes.iter().flat_map(|node| &node.overloads);
            let evictions = nodes.iter().flat_map(|node| &node.evictions);
            let hours = Vec::from_iter(nodes.iter().filter_map(|node| Some(node.overloaded_last_hour?[resource])));
            Figures {
                ceiling: ceilings[resource].to_string(),
                gain: total(&|node| node.shown[resource]).approximate() / physical,
                requested: total(&|node| node.requested[resource]).approximate() / physical,
                overloaded_nodes: overloads.filter(|overload| overload.resource == resource).count(),
                overloaded_time: (!hours.is_empty()).then(|| hours.iter().sum::<f64>() / hours.len() as f64),
                evictions: evictions.filter(|eviction| eviction.resource == resource).count(),
            }
        });
        Some(Self { nodes: nodes.iter().map(|node| node.name.clone()).collect(), figures })
    }

    fn row(&self, name: &str, resource: Resource) -> Vec<String> {
        let Figures { ceiling, gain, requested, overloaded_nodes, overloaded_time, evictions } =
            &self.figures[resource];
        vec![
            resource.name().into(),
            name.into(),
            self.nodes.len().to_string(),
            ceiling.clone(),
            format!("{gain:.2}"),
            format!("{requested:.2}"),
            overloaded_nodes.to_string(),
            overloaded_time.map_or("-".into(), |share| format!("{:.1}%", share * 100.0)),
            evictions.to_string(),
        ]
    }
}

impl Comparison {
    pub(super) fn render(&self) -> String {
        let groups = [("canaries", Some(&self.canaries)), ("the rest", self.rest.as_ref())];
        let rows = Resource::ALL
            .into_iter()
            .flat_map(|resource| groups.into_iter().filter_map(move |(name, group)| Some(group?.row(name, resource))));
        let header =
            ["RESOURCE", "GROUP", "NODES", "CEILING", "GAIN", "REQUESTED", "OVERLOADED", "LAST HOUR", "EVICTIONS"];
        let title = printable(&format!("The canaries of {} are {}.", self.config, some_of(&self.canaries.nodes)));
        format!("{title}\n{}", table(&header, &[2, 3, 4, 5, 6, 7, 8], rows))
    }
}
