//! Sorts a history's pods into pools of nodes that are alike. Amounts are in cores and bytes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use plimsoll_api::overcommit::katalyst::POOL_LABEL;
use plimsoll_core::{PerResource, Resource, count};

use crate::history::{History, Node, NodeSize, Pod, Role};
use crate::{Error, Options};

/// The labels by which nodes are known to be pooled, with Plimsoll's own first.
const POOL_LABELS: [&str; 8] = [
    POOL_LABEL,
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
];
/// Machines of one type report a little more or less memory.
const ALIKE: f64 = 0.05;
/// Stands for a resource of which neither the nodes nor the pods say anything.
const PLENTY: u32 = 1 << 20;

/// The place of each pod's pool, unless its node is left out.
type Homes = Vec<Option<usize>>;

/// Nodes of one size, and the pods that ran on them.
pub(crate) struct Pool<'a> {
    /// The value of its label, or what stands in for one.
    pub(crate) group: String,
    /// The label that its nodes have, and its value.
    pub(crate) label: Option<(String, String)>,
    /// Some other nodes have that label too, and are pooled by one of these keys.
    pub(crate) unless: BTreeSet<String>,
    pub(crate) size: NodeSize,
    pub(crate) nodes: Vec<&'a Node>,
    pub(crate) members: Vec<Member<'a>>,
    pub(crate) workloads: Vec<&'a str>,
    pub(crate) overhead: Overhead,
    pub(crate) history: &'a History,
}

/// A pod that has to be placed.
pub(crate) struct Member<'a> {
    pub(crate) pod: &'a Pod,
    /// A place in the pool's workloads.
    pub(crate) workload: usize,
    pub(crate) requests: PerResource<f64>,
    pub(crate) is_pinned: bool,
}

/// The DaemonSet and static pods that each node has, as one.
#[derive(Default)]
pub(crate) struct Overhead {
    pub(crate) pods: usize,
    pub(crate) requests: PerResource<f64>,
    /// For each step.
    pub(crate) usage: PerResource<Vec<f64>>,
}

impl<'a> Pool<'a> {
    pub(crate) fn all(history: &'a History, options: &Options, notes: &mut Vec<String>) -> Result<Vec<Self>, Error> {
        let is_placed = history.pods.iter().any(|pod| pod.node.is_some());
        let (mut pools, homes) =
            if is_placed { Self::by_nodes(history, options, notes)? } else { Self::by_clusters(history, options)? };
        let mut pods = vec![Vec::new(); pools.len()];
        for (pod, home) in history.pods.iter().zip(homes).filter_map(|(pod, home)| Some((pod, home?))) {
            pods[home].push(pod);
        }
        for (pool, pods) in pools.iter_mut().zip(pods) {
            pool.take(&pods, options);
            let is_too_large =
                |it: &&Member<'_>| Resource::ALL.iter().any(|&r| it.requests[r] > pool.room(r) * (1.0 + 1e-9));
            if let Some(member) = pool.members.iter().find(is_too_large).filter(|_| !is_placed) {
                let [cpu, memory] = Resource::ALL.map(|resource| resource.show(member.requests[resource]));
                let name = &member.pod.workload;
                return Err(Error(format!(
                    "a pod of {name:?} requests cpu {cpu} and memory {memory}, and fits on no node; give a larger --node-size"
                )));
            }
        }
        pools.retain(|pool| !pool.members.is_empty());
        if pools.is_empty() {
            return Err(Error(
                "the data has no pods other than those of DaemonSets; check its source and its cluster label".into(),
            ));
        }
        Ok(pools)
    }

    /// What a node has for the pods that are placed. It is never nothing, since such pods did run there.
    pub(crate) fn room(&self, resource: Resource) -> f64 {
        (self.size.of(resource) - self.overhead.requests[resource]).max(self.size.of(resource) / 100.0)
    }

    pub(crate) fn room_for_pods(&self) -> usize {
        (self.size.pods as usize).saturating_sub(self.overhead.pods).max(1)
    }

    fn new(history: &'a History, group: String, label: Option<(String, String)>, size: NodeSize) -> Self {
        let overhead = Overhead::default();
        Self {
            group,
            label,
            unless: BTreeSet::new(),
            size,
            nodes: Vec::new(),
            members: Vec::new(),
            workloads: Vec::new(),
            overhead,
            history,
        }
    }

    fn by_nodes(history: &'a History, options: &Options, notes: &mut Vec<String>) -> Result<(Vec<Self>, Homes), Error> {
        let labels = options.pool_label.as_deref().map_or(POOL_LABELS.to_vec(), |label| vec![label]);
        let label_of =
            |node: &'a Node| labels.iter().find_map(|&label| Some((label, node.labels.get(&as_exported(label))?)));
        if history.nodes.iter().all(|node| label_of(node).is_none()) {
            let allow =
                |label| format!("have kube-state-metrics export it with --metric-labels-allowlist=nodes=[{label}]");
            if let Some(label) = &options.pool_label {
                return Err(Error(format!("no node has the label {label:?}; check it, and {}", allow(label.as_str()))));
            }
            notes.push(format!(
                "No node has a label of a pool, so nodes of one size count as one pool; {}",
                allow("LABEL")
            ));
        }
        notes.extend(options.node_size.map(|_| "--node-size is not used, since the data has nodes".into()));
        let mut pools = Vec::<Self>::new();
        let mut places = Vec::new();
        let hosts = |is_daemon: bool| {
            BTreeSet::from_iter(
                history.pods.iter().filter(|it| (it.role == Role::Daemon) == is_daemon).flat_map(|it| it.node),
            )
        };
        let apart = &hosts(true) - &hosts(false);
        notes.extend((!apart.is_empty()).then(|| {
            format!(
                "Left out: {} that ran only DaemonSets and static pods, as a control plane does",
                count(apart.len(), "node")
            )
        }));
        for (number, node) in history.nodes.iter().enumerate() {
            if apart.contains(&number) {
                places.push(None);
                continue;
            }
            let label = label_of(node).map(|(key, value)| (key.to_owned(), value.clone()));
            let is_alike =
                |pool: &Self| Resource::ALL.iter().all(|&r| (pool.size.of(r) / node.size.of(r) - 1.0).abs() <= ALIKE);
            let place = pools.iter().position(|pool| pool.label == label && is_alike(pool)).unwrap_or_else(|| {
                let group = label_of(node).map_or("default", |(_, value)| value).into();
                pools.push(Self::new(history, group, label, node.size));
                pools.len() - 1
            });
            let pool = &mut pools[place];
            pool.size.amounts = PerResource::from_fn(|r| pool.size.amounts[r].min(node.size.amounts[r]));
            pool.size.pods = pool.size.pods.min(node.size.pods);
            pool.nodes.push(node);
            places.push(Some(place));
        }
        for pool in &mut pools {
            let Some((key, value)) = &pool.label else { continue };
            let matching = history.nodes.iter().filter(|node| node.labels.get(&as_exported(key)) == Some(value));
            pool.unless.extend(matching.filter_map(label_of).map(|(its, _)| its.to_owned()).filter(|its| its != key));
        }
        let largest = (0..pools.len()).max_by_key(|&place| pools[place].nodes.len());
        let homeless = history.pods.iter().filter(|pod| pod.node.is_none()).count();
        notes.extend(
            (homeless > 0)
                .then(|| format!("{} ran on no known node, and went to the largest pool", count(homeless, "pod"))),
        );
        Ok((pools, history.pods.iter().map(|pod| pod.node.map_or(largest, |node| places[node])).collect()))
    }

    fn by_clusters(history: &'a History, options: &Options) -> Result<(Vec<Self>, Homes), Error> {
        let lacks_nodes = || {
            Error(
                "the data does not say which nodes its pods ran on; pass --node-size, as in cpu=16,memory=64Gi".into(),
            )
        };
        let mut size = options.node_size.ok_or_else(lacks_nodes)?;
        for resource in
            Resource::ALL.into_iter().filter(|&resource| options.node_size.is_some_and(|it| it.amounts[resource] == 0))
        {
            if history.pods.iter().any(|pod| pod.requests[resource] > 0 || !pod.usage[resource].is_empty()) {
                return Err(Error(format!(
                    "--node-size has no {}, which the pods need; write it as cpu=16,memory=64Gi",
                    resource.name()
                )));
            }
            size.amounts[resource] = PLENTY;
        }
        let mut places = BTreeMap::new();
        let mut pools = Vec::new();
        let homes = history.pods.iter().map(|pod| {
            *places.entry(&pod.cluster).or_insert_with(|| {
                let group = if pod.cluster.is_empty() { "default" } else { &pod.cluster };
                pools.push(Self::new(history, group.into(), None, size));
                pools.len() - 1
            })
        });
        let homes = homes.map(Some).collect();
        Ok((pools, homes))
    }

    fn take(&mut self, pods: &[&'a Pod], options: &Options) {
        let mut numbers = HashMap::new();
        let mut daemons = BTreeMap::<_, Vec<_>>::new();
        for &pod in pods.iter().filter(|pod| pod.role == Role::Daemon) {
            daemons.entry(&pod.workload).or_default().push(pod);
        }
        // One that runs on few of the nodes takes room only where it is.
        daemons.retain(|_, pods| 2 * BTreeSet::from_iter(pods.iter().map(|pod| pod.node)).len() >= self.nodes.len());
        for &pod in pods.iter().filter(|pod| pod.role != Role::Daemon || !daemons.contains_key(&pod.workload)) {
            let workload = *numbers.entry(&pod.workload).or_insert_with(|| {
                self.workloads.push(&pod.workload);
                self.workloads.len() - 1
            });
            let requests = PerResource::from_fn(|resource| pod.request(resource));
            self.members.push(Member { pod, workload, requests, is_pinned: pod.may_be_pinned && options.pins_cpus });
        }
        self.overhead = Overhead::of(daemons.values(), self.history.times.len());
    }
}

impl Overhead {
    /// Each DaemonSet counts with the mean of its pods, on every node of the pool. The requests are the highest of any step.
    fn of<'p>(daemons: impl Iterator<Item = &'p Vec<&'p Pod>>, steps: usize) -> Self {
        let zeros = || PerResource::from_fn(|_| vec![0.0; steps]);
        let [mut usage, mut requests] = [zeros(), zeros()];
        let mut counts = vec![0; steps];
        for pods in daemons {
            let mut running = vec![0.0; steps];
            pods.iter().flat_map(|pod| pod.steps.clone()).for_each(|step| running[step] += 1.0);
            for (pod, step) in pods.iter().flat_map(|pod| pod.steps.clone().map(move |step| (pod, step))) {
                for resource in Resource::ALL {
                    usage[resource][step] += pod.used(resource, step) / running[step];
                    requests[resource][step] += pod.request(resource) / running[step];
                }
            }
            counts.iter_mut().zip(running).for_each(|(count, pods)| *count += usize::from(pods > 0.0));
        }
        let requests = PerResource::from_fn(|resource| requests[resource].iter().copied().fold(0.0, f64::max));
        Self { pods: counts.into_iter().max().unwrap_or(0), requests, usage }
    }
}

/// As kube-state-metrics spells a label's key.
fn as_exported(label: &str) -> String {
    let mut name = String::new();
    for character in label.strip_prefix("label_").unwrap_or(label).chars() {
        if character.is_ascii_uppercase() && name.ends_with(|last: char| last.is_ascii_alphanumeric()) {
            name.push('_');
        }
        name.push(if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { '_' });
    }
    name
}
