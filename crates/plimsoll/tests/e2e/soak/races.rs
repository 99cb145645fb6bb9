//! The faults that have to strike at one moment, or on a node in one state. Each sets its scene first.

use std::cell::OnceCell;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plimsoll_core::{PodTag, Quantity, Resource, Timestamp};
use plimsoll_lab::{Weather, eventually, http_get, report_path, until_equal};
use serde_json::{Value, json};

use super::rules::{allocatable, is_at_the_highest_ratio, is_running, now, requested};
use super::workloads::{APPS, CALM_BYTES, CALM_CORES, GI, GUARDED, name_of};
use super::{NODES, World};

const OVERLOAD: &str = "relief.plimsoll.dev/overload";
const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
/// It is shorter than a new leader takes to come.
const DELAY_SECONDS: u64 = 3;

/// Another program's webhook, which never answers.
struct SlowWebhook {
    silent: TcpListener,
    call: OnceCell<TcpStream>,
}

impl SlowWebhook {
    fn is_called(&self) -> bool {
        self.call.get().is_some() || self.silent.accept().is_ok_and(|(call, _)| self.call.set(call).is_ok())
    }
}

impl World {
    /// The ratio falls while a pod runs that no replica has heard of.
    pub(super) async fn fall_under_a_silent_watch(&mut self) -> Result<()> {
        let node = self.roomiest_node().await?;
        self.proxies[..2].iter().for_each(|proxy| proxy.set(Weather::PodWatchStalled));
        let pod = self.bare_pod(4).on(node);
        pod.create(&self.api).await?;
        // The scheduler knows nothing of a pod with a `nodeName` until it is there, and may have given its room away.
        self.until_taken_or_refused(name_of(&pod.manifest)).await?;
        self.witness.check(&self.api).await?;
        self.fall(node).await?;
        self.witness.check(&self.api).await?;
        self.proxies[..2].iter().for_each(|proxy| proxy.set(Weather::Fair));
        Ok(())
    }

    /// The ratio falls after the guard has allowed a binding, and before the API server has stored it.
    pub(super) async fn fall_amid_bindings(&mut self, leader_dies: bool) -> Result<()> {
        let node = self.roomiest_node().await?;
        let leader = self.leader().await?;
        let pod = self.bare_pod(4).with("schedulerName", json!("none"));
        let name = name_of(&pod.manifest).to_owned();
        pod.create(&self.api).await?;
        let slow_webhook = self.delay("pods/binding", &name).await?;
        let reviews = async || self.controllers[leader].metric("plimsoll_guard_review_seconds_count").await;
        let before = reviews().await?;
        let binding = tokio::spawn({
            let api = self.api.clone();
            let name = name.clone();
            async move { api.bind(&name, node).await }
        });
        let is_held_up = async || Ok(binding.is_finished() || (slow_webhook.is_called() && reviews().await? > before));
        until_equal("the guard has seen the binding", true, is_held_up).await?;
        if leader_dies {
            self.restart_controller(leader)?;
        }
        self.fall(node).await?;
        if binding.await?.is_ok() {
            let pod = self.until_taken_or_refused(&name).await?;
            ensure!(is_running(&pod) || leader_dies, "{name} was allowed and then refused: {}", pod["status"]);
        }
        self.api.delete(&format!("{WEBHOOKS}/slow")).await
    }

    /// The pods of `web` on one node use so much memory that the limit on evictions cannot end it.
    pub(super) async fn overload(&mut self, leader_dies: bool) -> Result<()> {
        let (index, pods) = self.fullest_node().await?;
        let node = NODES[index];
        let leader = self.leader().await?;
        let before = self.cluster.evictions("controller")?.len();
        let slow_webhook = if leader_dies { Some(self.delay("pods/eviction", "web-").await?) } else { None };
        self.witness.overload_begins(node);
        let bytes = 130 * GI / (pods.len() as u64 - 3);
        // These are furthest over their request, so relief tries them first, and their budget refuses.
        let guarded = self.api.replicas(GUARDED).await?;
        let hogs = Vec::from_iter(pods.iter().map(name_of).chain(guarded.iter().map(|(pod, _)| pod.as_str())));
        self.set_memory(index, &hogs, bytes).await;
        let has_begun = async || {
            let running = self.nodes[index].running_pods();
            let has_left = |pod: &str| !running.iter().any(|it| it == pod);
            let is_evicting = slow_webhook.as_ref().is_some_and(SlowWebhook::is_called);
            Ok(is_evicting || pods.iter().map(name_of).any(has_left) || self.hindrance(node).await?.is_some())
        };
        until_equal("relief acts, or says why not", true, has_begun).await?;
        if leader_dies {
            self.restart_controller(leader)?;
        }
        self.cluster.let_the_leader_work().await?;
        self.set_memory(index, &hogs, CALM_BYTES).await;
        let shown = async || Ok(self.api.get(&report_path(node)).await?["metadata"]["annotations"][OVERLOAD].take());
        until_equal("the overload", Value::Null, shown).await?;
        self.witness.overload_ends();
        println!("  {} of {} pods were evicted", self.cluster.evictions("controller")?.len() - before, pods.len());
        if leader_dies {
            self.api.delete(&format!("{WEBHOOKS}/slow")).await?;
        }
        Ok(())
    }

    /// Stands in for an agent whose clock is off, or whose figures are that many times too high. Its node is calm.
    pub(super) async fn forge_an_overload(&mut self, seconds_off: i64, factor: f64) -> Result<()> {
        let (index, pods) = self.fullest_node().await?;
        self.agents[index].kill();
        let before = self.cluster.evictions("controller")?.len();
        let at = Timestamp::from_millis(now().millis() + seconds_off * 1000);
        let size = (125 * GI) as f64;
        let tag = |pod: &Value| PodTag::of(pod["metadata"]["uid"].as_str().unwrap_or_default()).to_string();
        let used = pods.iter().map(|pod| (tag(pod), json!([0.1, factor * size / pods.len() as f64])));
        let overload = json!({
            "version": 1, "sampledAt": at, "pace": 30.0, "pods": serde_json::Map::from_iter(used),
            "overloads": { "cpu": null, "memory": { "since": at, "used": factor * size, "size": size } },
        });
        let annotations = json!({
            OVERLOAD: overload.to_string(), "overcommit.plimsoll.dev/reported-at": at.to_string(),
            "katalyst.kubewharf.io/cpu_overcommit_ratio": (10.0 * factor).to_string(),
        });
        self.api.patch(&report_path(NODES[index]), json!({ "metadata": { "annotations": annotations } })).await?;
        if seconds_off != 0 {
            let is_stale = async || Ok(self.hindrance(NODES[index]).await?.is_some_and(|it| it.contains("stale")));
            until_equal("the controller finds the sample stale", true, is_stale).await?;
        }
        self.cluster.let_the_leader_work().await?;
        let evicted = self.cluster.evictions("controller")?.split_off(before);
        ensure!(evicted.is_empty(), "pods were evicted on no measurement: {evicted:?}");
        self.set_ratio(super::HIGHEST_RATIO, true).await?;
        self.churn_a_while().await?;
        let withdrawn = json!({ "metadata": { "annotations": { OVERLOAD: null } } });
        self.api.patch(&report_path(NODES[index]), withdrawn).await?;
        self.agents[index] = self.start_agent(index, false)?;
        Ok(())
    }

    /// Of the nodes that are over-full if there is one, that with the most CPUs left at the highest ratio.
    async fn roomiest_node(&self) -> Result<&'static str> {
        self.delete_bare_pods().await?;
        self.make_room().await?;
        let pods = self.api.pods().await?;
        let mut ranked = Vec::new();
        for name in NODES {
            let taken = requested(&pods, name, Resource::Cpu)?;
            let left = allocatable(&self.api.node(name).await?, Resource::Cpu)? - taken;
            ranked.push((taken > Quantity::from_units(30), left, name));
        }
        Ok(ranked.into_iter().max().context("there is no node")?.2)
    }

    /// The node that runs the most pods of `web`, and those.
    async fn fullest_node(&self) -> Result<(usize, Vec<Value>)> {
        self.make_room().await?;
        self.scale("web", APPS[0].1).await?;
        eventually("a node runs more pods of web than it has memory for", async || {
            let pods = self.api.list("/api/v1/namespaces/default/pods?labelSelector=app=web").await?;
            let on = |node: &str| {
                Vec::from_iter(pods.iter().filter(|it| is_running(it) && it["spec"]["nodeName"] == node).cloned())
            };
            let fullest = NODES.into_iter().map(on).enumerate().max_by_key(|(_, pods)| pods.len());
            fullest.filter(|(_, pods)| pods.len() >= 6).context("none does")
        })
        .await
    }

    async fn set_memory(&self, node: usize, pods: &[&str], bytes: u64) {
        for pod in pods {
            // It may have left.
            let _ = self.nodes[node].set_usage(pod, CALM_CORES, bytes).await;
        }
    }

    /// The series in which the leader says why it evicts nothing from `node`.
    async fn hindrance(&self, node: &str) -> Result<Option<String>> {
        let (_, metrics) = http_get(self.controllers[self.leader().await?].port, "/metrics").await?;
        let says_why = |line: &&str| line.starts_with("plimsoll_relief_blocked{") && line.contains(node);
        Ok(metrics.lines().find(says_why).map(Into::into))
    }

    /// Sets a ratio of 1, and waits until the node has been written for it.
    async fn fall(&self, node: &str) -> Result<()> {
        self.set_ratio("1", false).await?;
        until_equal("whether the node is at the highest ratio", false, async || {
            Ok(is_at_the_highest_ratio(&self.api.node(node).await?))
        })
        .await
    }

    async fn until_taken_or_refused(&self, name: &str) -> Result<Value> {
        eventually(&format!("its kubelet has judged {name}"), async || {
            Some(self.api.pod(name).await?).filter(|pod| pod["status"]["phase"] != "Pending").context("it is Pending")
        })
        .await
    }

    /// Holds up such requests for the pods whose name starts with `prefix`.
    async fn delay(&self, resource: &str, prefix: &str) -> Result<SlowWebhook> {
        let silent = TcpListener::bind("127.0.0.1:0")?;
        silent.set_nonblocking(true)?;
        let webhook = json!({
            "name": "slow.example.com", "clientConfig": { "url": format!("https://{}", silent.local_addr()?) },
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource] }],
            "matchConditions": [{ "name": "pod", "expression": format!("request.name.startsWith('{prefix}') && !request.dryRun") }],
            "failurePolicy": "Ignore", "timeoutSeconds": DELAY_SECONDS, "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        self.api.create(WEBHOOKS, json!({ "metadata": { "name": "slow" }, "webhooks": [webhook] })).await?;
        // The API server gives no sign of when it starts to use a webhook. If this is too soon, the fault is only milder.
        tokio::time::sleep(Duration::from_millis(300)).await;
        Ok(SlowWebhook { silent, call: OnceCell::new() })
    }
}
