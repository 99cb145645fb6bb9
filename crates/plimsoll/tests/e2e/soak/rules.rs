//! What must hold at every moment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use plimsoll_core::{Quantity, Resource, Timestamp};
pub(super) use plimsoll_kube::now;
use plimsoll_lab::{Api, Cluster, eventually};
use serde_json::Value;

use super::workloads::{GUARDED, name_of};
use super::{BYSTANDER, HIGHEST_RATIO};

pub(super) const FOREIGN: &str = "example.com/foreign";
/// For how long a sample may be acted on.
const FRESH_FOR: Duration = Duration::from_secs(30);
/// At the soak's pace, the limits count the evictions of 30 seconds, each from a little before it is asked for.
const LIMIT_WINDOW: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Witness {
    pub(super) have_run: BTreeSet<String>,
    /// The new pods that a kubelet has turned down, with its reason.
    pub(super) refused: BTreeMap<String, String>,
    /// By pod.
    homes: BTreeMap<String, String>,
    /// By node and resource, at the last check.
    shown: BTreeMap<(String, &'static str), Quantity>,
    /// What a node lacked then for its running pods.
    shortfall: Option<String>,
    overloads: Vec<Overload>,
    bystander: Option<Value>,
}

/// One that the soak has caused.
struct Overload {
    node: &'static str,
    from: Timestamp,
    until: Option<Timestamp>,
}

impl Witness {
    pub(super) async fn check(&mut self, api: &Api) -> Result<()> {
        let nodes = api.list("/api/v1/nodes").await?;
        let mut pods = api.pods().await?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        // These ran before the nodes were read, and after.
        let running = pods.iter().filter(|pod| is_running(pod) && self.have_run.contains(name_of(pod)));
        let running = Vec::from_iter(running.cloned());
        for pod in &pods {
            self.note(api, pod).await?;
        }
        self.shortfall = None;
        for node in &nodes {
            let name = name_of(node);
            if name == BYSTANDER {
                let at_first = self.bystander.get_or_insert_with(|| node.clone());
                ensure!(at_first == node, "a node in no pool was written: {node}");
                continue;
            }
            for resource in Resource::ALL {
                let shown = allocatable(node, resource)?;
                let requested = requested(&running, name, resource)?;
                let before = self.shown.insert((name.into(), resource.name()), shown);
                if shown < requested {
                    let shortfall = format!("{name} advertises {shown}, and its running pods request {requested}");
                    // The guard fails open, so a pod can be bound after a fall. Its node has to be raised for it then.
                    ensure!(before.is_some_and(|before| before <= shown), "{shortfall}, since it fell from {before:?}");
                    self.shortfall = Some(shortfall);
                }
                let capacity = amount(&node["status"]["capacity"], resource)?;
                ensure!(
                    shown <= capacity + capacity + capacity,
                    "{name} advertises {shown}: a ratio was applied twice"
                );
            }
            ensure!(node["metadata"]["annotations"][FOREIGN] == "kept", "{name} has lost a foreign annotation");
        }
        Ok(())
    }

    /// The same for when no fault keeps the controller from raising a node.
    pub(super) async fn check_in_fair_weather(&mut self, api: &Api) -> Result<()> {
        eventually("each node covers its pods", async || {
            // A broken rule ends the wait, and is not tried again.
            let checked = self.check(api).await;
            match &self.shortfall {
                Some(shortfall) if checked.is_ok() => bail!("{shortfall}"),
                _ => Ok(checked),
            }
        })
        .await?
    }

    /// Returns how many there have been.
    pub(super) fn check_evictions(&self, cluster: &Cluster) -> Result<usize> {
        let mut evictions = Vec::<(Timestamp, &str, Option<&String>)>::new();
        let requests = cluster.evictions("controller")?;
        for request in &requests {
            let pod = &request.name;
            let at: Timestamp = request.at.parse()?;
            let app = pod.split('-').next().unwrap_or_default();
            let node = self.homes.get(pod);
            ensure!(![GUARDED, "logs", "bare"].contains(&app), "{pod} was evicted, and may never be");
            let covers_it = |it: &Overload| {
                node.is_none_or(|node| node == it.node)
                    && it.from <= at
                    && it.until.is_none_or(|end| at < end + FRESH_FOR)
            };
            ensure!(self.overloads.iter().any(covers_it), "{pod} was evicted at {at} with no overload on {node:?}");
            evictions.push((at, app, node));
            let recent = || evictions.iter().filter(|(earlier, ..)| at < *earlier + LIMIT_WINDOW);
            ensure!(recent().filter(|it| it.1 == app).count() <= 3, "{app} has lost too many pods: {evictions:?}");
            ensure!(recent().filter(|it| it.2 == node).count() <= 5, "{node:?} has lost too many pods: {evictions:?}");
        }
        Ok(requests.len())
    }

    pub(super) fn overload_begins(&mut self, node: &'static str) {
        self.overloads.push(Overload { node, from: now(), until: None });
    }

    pub(super) fn overload_ends(&mut self) {
        self.overloads.iter_mut().for_each(|overload| overload.until = overload.until.or(Some(now())));
    }

    async fn note(&mut self, api: &Api, pod: &Value) -> Result<()> {
        let name = name_of(pod).to_owned();
        self.homes.extend(pod["spec"]["nodeName"].as_str().map(|node| (name.clone(), node.into())));
        if is_running(pod) {
            self.have_run.insert(name);
        } else if pod["status"]["phase"] == "Failed" {
            ensure!(!self.have_run.contains(&name), "{name} was killed: {}", pod["status"]["message"]);
            println!("  its kubelet refused {name}: {}", pod["status"]["message"]);
            // As the pod garbage collector would, in time.
            let _ = api.force_delete_pod(&name).await;
            self.refused.insert(name, pod["status"]["reason"].to_string());
        }
        Ok(())
    }
}

pub(super) fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
}

pub(super) fn is_at_the_highest_ratio(node: &Value) -> bool {
    let amounts = node["metadata"]["annotations"]["overcommit.plimsoll.dev/cpu"].as_str();
    amounts.is_some_and(|amounts| amounts.contains(&format!("ratio={HIGHEST_RATIO},")))
}

pub(super) fn allocatable(node: &Value, resource: Resource) -> Result<Quantity> {
    amount(&node["status"]["allocatable"], resource)
}

/// By those of `pods` that are bound to `node`.
pub(super) fn requested(pods: &[Value], node: &str, resource: Resource) -> Result<Quantity> {
    let here = pods.iter().filter(|pod| pod["spec"]["nodeName"] == node);
    let requests = here.map(|pod| &pod["spec"]["containers"][0]["resources"]["requests"]);
    requests.filter(|it| !it[resource.name()].is_null()).map(|it| amount(it, resource)).sum()
}

fn amount(amounts: &Value, resource: Resource) -> Result<Quantity> {
    Ok(amounts[resource.name()].as_str().context("there is no such amount")?.parse()?)
}
