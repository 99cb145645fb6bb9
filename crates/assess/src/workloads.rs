//! The workloads that waste the most, and those that make overcommit risky.

use plimsoll_core::{PerResource, Quantity, Resource};
use serde::Serialize;

use crate::packing::{Demand, highest};
use crate::pool::Pool;

const NAMED: usize = 5;
/// Less than this share of a node is not worth a line.
const NOTABLE_WASTE: f64 = 0.02;
const NOTABLE_BURST: f64 = 0.1;

/// What a workload's pods request and use together.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waste {
    pub workload: String,
    pub pods: usize,
    /// The one of which it wastes the larger share of a node.
    pub resource: Resource,
    /// These two are means over the whole history.
    pub requested: Quantity,
    pub used: Quantity,
    pub peak: Quantity,
    /// How many nodes its unused requests fill.
    pub nodes: f64,
}

/// A workload whose use jumps, or exceeds its requests.
#[derive(Clone, Debug, Serialize)]
pub struct Risk {
    pub workload: String,
    pub pods: usize,
    pub resource: Resource,
    pub why: String,
    /// Under the bolder choice.
    pub evictions: usize,
    /// The jump, in nodes.
    #[serde(skip)]
    weight: f64,
}

pub(crate) fn notable(pool: &Pool<'_>, evictions: &[usize]) -> (Vec<Waste>, Vec<Risk>) {
    let steps = pool.history.times.len();
    let mut members = Vec::from_iter(&pool.members);
    members.sort_by_key(|member| member.workload);
    let mut wastes = Vec::new();
    let mut risks = Vec::new();
    for replicas in members.chunk_by(|a, b| a.workload == b.workload) {
        let number = replicas[0].workload;
        let demand = Demand::of(replicas.iter().copied(), steps);
        let [requested, used] = [&demand.requested, &demand.used]
            .map(|series| PerResource::from_fn(|resource| series[resource].iter().sum::<f64>() / steps as f64));
        let peak = PerResource::from_fn(|resource| highest(&demand.used[resource]));
        let worst = |amount: &dyn Fn(Resource) -> f64| {
            let [cpu, memory] = Resource::ALL.map(|resource| (resource, amount(resource) / pool.size.of(resource)));
            if memory.1 > cpu.1 { memory } else { cpu }
        };
        let workload = pool.workloads[number].to_owned();
        let pods = demand.most_pods();

        let (resource, nodes) = worst(&|resource| requested[resource] - used[resource]);
        if nodes >= NOTABLE_WASTE {
            let [requested, used, peak] =
                [requested[resource], used[resource], peak[resource].1].map(|it| resource.rounded(rough(resource, it)));
            wastes.push(Waste { workload: workload.clone(), pods, resource, requested, used, peak, nodes });
        }

        // More replicas bring their own requests, so only what the same requests suddenly use is a jump.
        let usual = |r: Resource| {
            if requested[r] > 0.0 { demand.requested[r][peak[r].0] * (used[r] / requested[r]).min(1.0) } else { 0.0 }
        };
        let (resource, weight) = worst(&|r| {
            if peak[r].1 > 2.0 * usual(r) || peak[r].1 > demand.requested[r][peak[r].0] {
                peak[r].1 - usual(r)
            } else {
                0.0
            }
        });
        if weight >= NOTABLE_BURST {
            let (step, peak) = peak[resource];
            let request = demand.requested[resource][step];
            let [shown, requested, usual] = [peak, request, usual(resource)].map(|it| with_its_unit(resource, it));
            let why = match peak > request {
                true => format!("uses up to {shown} where it requests {requested}"),
                false => format!("jumps to {shown} from a usual {usual}"),
            };
            risks.push(Risk { workload, pods, resource, why, evictions: evictions[number], weight });
        }
    }
    wastes.sort_by(|a, b| b.nodes.total_cmp(&a.nodes));
    risks.sort_by(|a, b| b.evictions.cmp(&a.evictions).then(b.weight.total_cmp(&a.weight)));
    wastes.truncate(NAMED);
    risks.truncate(NAMED);
    (wastes, risks)
}

/// A workload's millicores are noise.
fn rough(resource: Resource, amount: f64) -> f64 {
    if resource == Resource::Cpu { (amount * 10.0).round() / 10.0 } else { amount }
}

/// Such as `2.5 CPUs` or `4Gi`.
pub(crate) fn with_its_unit(resource: Resource, amount: f64) -> String {
    resource.show(rough(resource, amount)) + if resource == Resource::Cpu { " CPUs" } else { "" }
}
