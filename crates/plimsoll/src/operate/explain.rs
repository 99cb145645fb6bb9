//! `plimsoll explain`.

use anyhow::{Context, Result, bail};
use plimsoll_controller::{NodeFilter, NodeView};
use plimsoll_core::estimate::Figures;
use plimsoll_core::overcommit::{Breakdown, EstimateState, Limit, Ratio};
use plimsoll_core::{PerResource, Quantity, Resource, count};
use plimsoll_kube::parse_name;
use serde::Serialize;

use super::finding::{self, Finding};
use super::forecast::Evidence;
use super::relief::{self, Evicted, Overload};
use super::reservations::{self, Reserved};
use super::{Target, explain_pod};
use crate::output::{Format, OutputOptions, amount, printable, table};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// A node's name, or `pod` followed by a pod's
    #[arg(value_name = "NODE", value_parser = parse_subject, add = crate::completion::subjects())]
    subject: Subject,
    /// The pod's name
    #[arg(value_name = "POD", value_parser = parse_name, add = crate::completion::pods())]
    name: Option<String>,
    /// The pod's namespace [default: the context's]
    #[arg(short, long, env = "PLIMSOLL_NAMESPACE", value_parser = parse_name)]
    namespace: Option<String>,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    target: Target,
}

/// The first argument.
#[derive(Clone, Debug)]
enum Subject {
    /// It is a kind if another argument follows.
    Name(String),
    Pod(String),
}

fn parse_subject(text: &str) -> Result<Subject, String> {
    let name = |text: &str| parse_name(text).map_err(|error| error.to_string());
    match text.split_once('/') {
        Some(("pod" | "pods", pod)) => name(pod).map(Subject::Pod),
        _ => name(text.strip_prefix("node/").unwrap_or(text)).map(Subject::Name),
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    node: String,
    pool: String,
    config: Option<String>,
    canary: bool,
    /// The older configs that select it too.
    superseded: Vec<String>,
    estimate_age_seconds: Option<u64>,
    #[serde(flatten)]
    steps: PerResource<Steps>,
    /// Only where the controller makes the estimate.
    evidence: Option<PerResource<Evidence>>,
    reservations: Vec<Reserved>,
    overloads: Vec<Overload>,
    evictions: Vec<Evicted>,
    attention: Vec<Finding>,
}

/// One resource's way from its physical amount to its advertised one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Steps {
    physical: Quantity,
    ceiling: String,
    estimate: Option<String>,
    estimate_state: &'static str,
    usage: Option<Figures>,
    ratio: String,
    #[serde(skip)]
    is_resting: bool,
    /// The config allows more than 1, so the estimate matters.
    #[serde(skip)]
    is_estimated: bool,
    pinned: Quantity,
    pub(super) target: Quantity,
    requested: Quantity,
    /// By static pods that the API server does not have.
    unmirrored: Quantity,
    reserved: Quantity,
    floor: Quantity,
    /// What the node is to advertise.
    pub(super) advertised: Quantity,
    /// What its status says.
    shown: Quantity,
    pub(super) bound_by: Bound,
}

/// What sets the advertised amount.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub(super) enum Bound {
    Physical,
    Config,
    Estimate,
    StaticMemoryManager,
    ProtectedMemory,
    UnknownPinning,
    Relief,
    Floor,
}

impl Bound {
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Physical => "no config",
            Self::Config => "the config's ratio",
            Self::Estimate => "the estimate",
            Self::StaticMemoryManager => "the Static memory manager",
            Self::ProtectedMemory => "MemoryQoS, which protects requests",
            Self::UnknownPinning => "the wait to learn what the kubelet pins",
            Self::Relief => "the rest after an eviction",
            Self::Floor => "the floor: held up by its pods",
        }
    }
}

impl Steps {
    pub(super) fn of(node: &NodeView, resource: Resource) -> Self {
        let why = node.decision.as_ref().map(|decision| &decision.why[resource]);
        let shown = node.shown[resource];
        let (estimate_state, estimate) = match why.map(|why| &why.estimate) {
            None | Some(EstimateState::Unused) => ("Unused", None),
            Some(EstimateState::Awaited) => ("Awaited", None),
            Some(EstimateState::Expired) => ("Expired", None),
            Some(EstimateState::Dated(ratio)) => ("Fresh", Some(ratio.to_string())),
            Some(EstimateState::Undated(ratio)) => ("Undated", Some(ratio.to_string())),
        };
        Self {
            physical: node.physical()[resource],
            ceiling: why.map_or("1".into(), |why| why.ceiling.to_string()),
            usage: node.usage.as_ref().map(|usage| usage.figures[resource].clone()),
            ratio: why.map_or("1".into(), |why| why.ratio.to_string()),
            is_resting: why.is_some_and(|why| why.limit == Limit::Relief),
            is_estimated: why.is_some_and(|why| why.ceiling.value() > Ratio::ONE),
            pinned: why.map(|why| why.pinned).unwrap_or_default(),
            target: why.map_or(shown, |why| why.target),
            requested: node.requested[resource],
            unmirrored: node.unmirrored().requested(node.physical())[resource],
            reserved: node.reserved()[resource],
            floor: why.map_or(node.requested[resource], |why| why.floor),
            advertised: why.map_or(shown, Breakdown::advertised),
            bound_by: match why.map(|why| (why.is_held_up(), why.limit)) {
                Some((true, _)) => Bound::Floor,
                Some((_, Limit::Config)) if node.config().is_some() => Bound::Config,
                Some((_, Limit::Estimate)) => Bound::Estimate,
                Some((_, Limit::StaticMemoryManager)) => Bound::StaticMemoryManager,
                Some((_, Limit::ProtectedMemory)) => Bound::ProtectedMemory,
                Some((_, Limit::UnknownPinning)) => Bound::UnknownPinning,
                Some((_, Limit::Relief)) => Bound::Relief,
                _ => Bound::Physical,
            },
            estimate,
            estimate_state,
            shown,
        }
    }
}

pub(crate) async fn show(Options { subject, name, namespace, output, target }: Options) -> Result<()> {
    match (subject, name) {
        (Subject::Name(kind), Some(pod)) if ["pod", "pods", "po"].contains(&kind.as_str()) => {
            explain_pod::show(&pod, namespace, &target, &output).await
        }
        (Subject::Pod(pod), None) => explain_pod::show(&pod, namespace, &target, &output).await,
        (Subject::Name(kind), Some(node)) if kind == "node" => show_node(&node, &target, &output).await,
        (Subject::Name(node), None) => show_node(&node, &target, &output).await,
        (_, Some(_)) => bail!("name one node, or one pod as in `plimsoll explain pod NAME`"),
    }
}

async fn show_node(name: &str, target: &Target, output: &OutputOptions) -> Result<()> {
    let snapshot = target.snapshot(NodeFilter::Node(name)).await?;
    let nodes = snapshot.nodes();
    let node = nodes.first().with_context(|| format!("there is no node {name}; see `kubectl get nodes`"))?;
    let mut attention = finding::of_configs(&snapshot);
    attention
        .retain(|finding| finding.reason != "Unused" && node.selected_by.iter().any(|it| finding.objects.contains(it)));
    attention.extend(finding::of_nodes(&nodes));
    let evidence = snapshot.forecasts(name).map(|forecasts| PerResource::from_fn(|it| Evidence::new(&forecasts[it])));
    let steps = PerResource::from_fn(|resource| {
        let mut steps = Steps::of(node, resource);
        if let Some((usage, evidence)) = steps.usage.as_mut().zip(evidence.as_ref()) {
            usage.peak = evidence[resource].peak;
            usage.unmeasured = evidence[resource].unmeasured;
        }
        steps
    });
    let explanation = Explanation {
        node: node.name.clone(),
        pool: node.pool.clone(),
        config: node.config().map(Into::into),
        canary: node.is_canary(),
        superseded: snapshot.losers_on(node).map(Into::into).collect(),
        estimate_age_seconds: node.estimate_age.map(|age| age.as_secs()),
        steps,
        evidence,
        reservations: reservations::on(&nodes),
        overloads: relief::overloads(&nodes),
        evictions: relief::evictions(&nodes),
        attention,
    };
    output.show(&explanation, |explanation| Ok(render(explanation, output.output == Format::Wide)))
}

fn render(explanation: &Explanation, is_wide: bool) -> String {
    let Explanation { node, pool, config, superseded, estimate_age_seconds, steps, reservations, .. } = explanation;
    let beaten = if superseded.is_empty() {
        String::new()
    } else {
        format!(", which wins over {} by age or name", superseded.join(", "))
    };
    let mut parts = vec![printable(&match config {
        Some(config) if explanation.canary => {
            format!("{node} is a canary of the pool {pool}, under the config {config}{beaten}.")
        }
        Some(config) => format!("{node} is in the pool {pool}, under the config {config}{beaten}."),
        None if pool.is_empty() => format!("{node} is in no pool: no config in force selects it."),
        None => format!("{node} is in the pool {pool}, to which no config applies."),
    })];
    let row = |step: &str, meaning: &str, cell: &dyn Fn(Resource, &Steps) -> String| {
        [step.into()]
            .into_iter()
            .chain(Resource::ALL.map(|r| cell(r, &steps[r])))
            .chain([meaning.into()])
            .collect::<Vec<String>>()
    };
    let size = |step, meaning, pick: fn(&Steps) -> Option<Quantity>| {
        row(step, meaning, &|resource, steps| pick(steps).map(|it| amount(resource, it)).unwrap_or_default())
    };
    let source = if explanation.evidence.is_some() { "from the workloads, on samples" } else { "from the agent," };
    let age = estimate_age_seconds.map_or("from the agent".into(), |seconds| format!("{source} {seconds} s old"));
    let mut rows = vec![
        size("physical", "the kubelet's allocatable", |it| Some(it.physical)),
        row("ceiling", if explanation.canary { "the canary's ratio" } else { "the config's ratio" }, &|_, it| {
            it.ceiling.clone()
        }),
        row("estimate", &age, &|_, it| it.estimate.clone().unwrap_or(it.estimate_state.to_lowercase())),
    ];
    if steps.cpu.usage.is_some() {
        rows.extend([
            size("  used", "by all pods", |it| Some(it.usage.as_ref()?.used)),
            row("  load", "of the memory, and of the CPUs that are not pinned", &|_, it| {
                it.usage.as_ref().map(|usage| format!("{:.0}%", usage.load(it.physical) * 100.0)).unwrap_or_default()
            }),
            size("  peak", "the most that the shared pool is expected to use", |it| Some(it.usage.as_ref()?.peak)),
            row("  unmeasured", "count at their full request", &|_, it| {
                count(it.usage.as_ref().map_or(0, |it| it.unmeasured), "pod")
            }),
        ]);
    }
    let meaning_of_ratio = match steps.any(|it| it.is_resting) {
        true => "1 for a while after an eviction",
        false => "the lower of ceiling and estimate",
    };
    rows.extend([
        row("ratio", meaning_of_ratio, &|_, it| it.ratio.clone()),
        size("pinned", "not overcommitted", |it| Some(it.pinned)),
        size("target", "(physical − pinned) × ratio + pinned", |it| Some(it.target)),
        size("floor", "what its pods request, and its reservations", |it| Some(it.floor)),
    ]);
    if steps.any(|it| it.unmirrored > Quantity::ZERO) {
        rows.push(size("  static", "for static pods that have no mirror", |it| Some(it.unmirrored)));
    }
    if !reservations.is_empty() {
        rows.push(size("  reserved", "for pods that are not there yet", |it| Some(it.reserved)));
    }
    rows.push(size("advertised", "the higher of target and floor", |it| Some(it.advertised)));
    if steps.any(|it| it.shown != it.advertised) {
        rows.push(size("shown", "what the Node says at present", |it| Some(it.shown)));
    }
    parts.push(table(&["STEP", "CPU", "MEMORY", "MEANING"], &[1, 2], rows));
    let verdict = |resource: Resource| {
        let sign = steps[resource].usage.as_ref().and_then(|usage| usage.stopped_by);
        let stopped = sign.map(|sign| format!("; it does not grow, since {sign}")).unwrap_or_default();
        format!("{} is set by {}{stopped}.", resource.name(), steps[resource].bound_by.words())
    };
    parts.push(Resource::ALL.map(verdict).join("\n"));
    for resource in Resource::ALL.into_iter().filter(|&resource| is_wide || steps[resource].is_estimated) {
        parts.extend(explanation.evidence.as_ref().and_then(|evidence| evidence[resource].render(is_wide)));
    }
    parts.extend(reservations::render(reservations));
    parts.extend(relief::render_evictions(&explanation.evictions));
    parts.extend(explanation.overloads.iter().map(Overload::render_pods));
    parts.extend(explanation.attention.iter().map(Finding::render));
    parts.join("\n\n") + "\n"
}
