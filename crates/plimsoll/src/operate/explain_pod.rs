//! `plimsoll explain pod`.

use anyhow::{Context, Result};
use plimsoll_controller::{NodeStanding, PodSurvey, Standing};
use plimsoll_core::config::ObjectKey;
use plimsoll_core::count;
use plimsoll_core::overcommit::{Fit, Refusal};
use serde::Serialize;

use super::Target;
use crate::output::{Format, OutputOptions, printable, table};

/// More nodes than this are listed only with `-o wide`.
const MAX_LISTED: usize = 25;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    pod: String,
    bound_to: Option<String>,
    /// The reason for which that node's kubelet has failed it.
    rejection: Option<String>,
    nominated_node: Option<String>,
    nodes: Vec<Node>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    name: String,
    verdict: Verdict,
    why: Option<String>,
    /// By zone.
    free_cpus: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Verdict {
    Fits,
    Undecided,
    /// By the guard.
    Refused,
    /// By the scheduler.
    Filtered,
}

pub(super) async fn show(name: &str, namespace: Option<String>, target: &Target, output: &OutputOptions) -> Result<()> {
    let connection = target.cluster.connect().await?;
    let key = ObjectKey::new(namespace.unwrap_or(connection.config.default_namespace), name);
    let survey = PodSurvey::read(&connection.client, &key, &target.decisions).await?;
    let survey = survey
        .with_context(|| format!("there is no pod {key}; see `kubectl get pods -A`, and pass its namespace with -n"))?;
    let mut nodes = Vec::from_iter(survey.nodes.into_iter().map(Node::new));
    nodes.sort_by_key(|node| node.verdict);
    let PodSurvey { node: bound_to, rejection, nominated_node, .. } = survey;
    let explanation = Explanation { pod: key.to_string(), bound_to, rejection, nominated_node, nodes };
    output.show(&explanation, |it| Ok(render(it, if output.output == Format::Wide { usize::MAX } else { MAX_LISTED })))
}

impl Node {
    fn new(NodeStanding { name, standing, free_cpus }: NodeStanding) -> Self {
        let (verdict, why) = match standing {
            Standing::Filtered(reason) => (Verdict::Filtered, Some(reason)),
            Standing::Judged(Fit::No(Refusal::Kubelet(rejection))) => (Verdict::Refused, Some(rejection.to_string())),
            Standing::Judged(Fit::No(refusal)) => (Verdict::Refused, Some(refusal.to_string())),
            Standing::Judged(Fit::Wait) => {
                (Verdict::Undecided, Some("its agent has yet to report the pods that came or left last".into()))
            }
            Standing::Judged(Fit::Yes) => (Verdict::Fits, None),
        };
        Self { name, verdict, why, free_cpus }
    }
}

fn render(Explanation { pod, bound_to, rejection, nominated_node, nodes }: &Explanation, listed: usize) -> String {
    let situation = match (bound_to, rejection, nominated_node) {
        (Some(node), Some(reason), _) => format!("was failed by the kubelet of {node} with {reason}"),
        (Some(node), None, _) => format!("is bound to {node}"),
        (None, _, Some(node)) => format!("is waiting, and is nominated for {node}"),
        (None, _, None) => "is waiting for a node".into(),
    };
    let rows = nodes.iter().take(listed).map(|node| {
        let verdict = match node.verdict {
            Verdict::Fits => "yes",
            Verdict::Undecided => "undecided",
            Verdict::Refused | Verdict::Filtered => "no",
        };
        let free_cpus = Vec::from_iter(node.free_cpus.iter().map(u32::to_string)).join(" ");
        vec![node.name.clone(), verdict.into(), free_cpus, node.why.clone().unwrap_or_default()]
    });
    let mut parts = vec![printable(&format!("{pod} {situation}."))];
    parts.extend((!nodes.is_empty()).then(|| table(&["NODE", "FITS", "FREE CPUS BY ZONE", "WHY NOT"], &[], rows)));
    parts.extend((nodes.len() > listed).then(|| format!("-o wide lists the other {}.", nodes.len() - listed)));
    let fitting = nodes.iter().filter(|node| node.verdict == Verdict::Fits).count();
    parts.push(format!(
        "It fits on {fitting} of these {}. The scheduler also checks volumes, ports and affinity to other pods.",
        count(nodes.len(), "node")
    ));
    parts.join("\n\n") + "\n"
}
