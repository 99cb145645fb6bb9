//! The controller in a cluster that grows: its memory, single events, a broken watch, and the guard under load.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http::Method;
use plimsoll_lab::{Cluster, Kind, Plimsoll, Proxy, until_equal};
use serde_json::json;

use super::controller::{CONFIGURED, Controller, start_cluster};
use super::fleet::{self, PODS, node_name, pod_name, send_all};
use super::population::{Population, REPLICAS};
use super::reviews::{self, GUARD_SECONDS, Histogram};

const EVENTS: usize = 10;
/// Longer than the rest between two statuses of a pool of 5,000.
const AFTERMATH: Duration = Duration::from_secs(12);
const BINDINGS: usize = 5000;
/// No pod of the population has such a number.
const FIRST_WAITING_POD: usize = 900_000;

struct Bench<'a> {
    cluster: &'a Cluster,
    population: &'a Population,
    controller: Controller,
    proxy: Proxy,
    /// The CPU that is used in the time of one event, when there is none.
    at_rest: Duration,
}

pub(super) async fn run(plimsoll: Plimsoll<'_>, sizes: &[usize], pods_per_node: usize) -> Result<()> {
    let is_rising = sizes.is_sorted_by(|a, b| a < b) && sizes.iter().all(|&size| size >= 50);
    ensure!(is_rising && pods_per_node > 0, "give --nodes in rising order from 50, and at least one pod for each");
    let cluster = &start_cluster(plimsoll).await?;
    let mut population = Population::new(pods_per_node);
    for &size in sizes {
        let first_new_pod = population.pods();
        population.grow_to(&cluster.api, size).await?;
        let workloads = population.pods() / REPLICAS;
        println!("{size} nodes, {} pods and {workloads} workloads", population.pods());
        let proxy = Proxy::start(cluster, "controller").await?;
        let start = Instant::now();
        let controller = Controller::start(plimsoll, cluster, "policy", Some(&proxy), size).await?;
        controller.until("plimsoll_estimate_profiles", workloads).await?;
        controller.until_idle().await?;
        println!(
            "  from its start until the new nodes are written and their workloads learnt: {:.0?}",
            start.elapsed()
        );
        let mut bench = Bench { cluster, population: &population, controller, proxy, at_rest: Duration::ZERO };
        bench.show_memory("by then")?;
        let (cpu, writes) = bench.usage(async |_| Ok(())).await?;
        println!("  at rest, in the time of one event: {cpu:?} of CPU and {writes:.1} writes");
        bench.at_rest = cpu;
        bench.events(first_new_pod).await?;
        bench.canary().await?;
        bench.broken_watches().await?;
        let expired = Instant::now();
        bench.proxy.expire_watches();
        bench.controller.until_idle().await?;
        println!("  from expired watches until it is idle: {:.0?}", expired.elapsed());
        bench.show_memory("after all is listed again")?;
        if Some(&size) == sizes.last() {
            bench.bindings().await?;
            bench.show_memory("after that")?;
        }
        bench.controller.process.terminate().await?;
    }
    Ok(())
}

impl Bench<'_> {
    fn show_memory(&self, when: &str) -> Result<()> {
        let peak = self.controller.process.mebibytes("VmHWM")?;
        println!("  peak memory {when}: {peak:.0} MiB, and {:.0} now", self.controller.process.mebibytes("VmRSS")?);
        Ok(())
    }

    async fn events(&self, first_pod: usize) -> Result<()> {
        let api = &self.cluster.api;
        println!(
            "  a pod ends: {}",
            self.cost(async |it| api.force_delete_pod(&pod_name(first_pod + it)).await).await?
        );
        println!("  an agent reports: {}", self.cost(async |it| self.population.renew_report(api, it).await).await?);
        println!("  a node joins: {}", self.cost_of_a_join().await?);
        Ok(())
    }

    /// Both kinds of canary at once: one for the pool's ratio, and one for the agents' settings.
    async fn canary(&self) -> Result<()> {
        let api = &self.cluster.api;
        let widen = async |done: usize| {
            let canary = json!({ "nodes": done + 1, "resourceOvercommitRatio": { "cpu": "2.5" } });
            api.put_config("batch", json!({ "canary": canary })).await?;
            let strategy = json!({ "rollingUpdate": { "canary": done + 1 } });
            let spec = json!({ "config": { "report": { "labels": { "new": "yes" } } }, "updateStrategy": strategy });
            api.put(Kind::AGENT_CONFIG, "fleet", spec).await.map(drop)
        };
        println!("  the canaries grow by a node: {}", self.cost(widen).await?);
        println!("  a node joins beside them: {}", self.cost_of_a_join().await?);
        api.put_config("batch", json!({ "canary": null })).await?;
        api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": { "report": null }, "updateStrategy": null })).await?;
        self.controller.until(CONFIGURED, self.population.nodes()).await?;
        self.controller.until_idle().await
    }

    /// A node leaves its pool. Then every watch breaks, and it comes back.
    async fn broken_watches(&self) -> Result<()> {
        let api = &self.cluster.api;
        let node = node_name(self.population.nodes() - 1);
        let time_to_move = async |pool: Option<&str>| {
            let start = Instant::now();
            api.set_pool(&node, pool).await?;
            let is_physical = async || Ok(api.node(&node).await?["status"]["allocatable"]["cpu"] == "30");
            until_equal("whether the node is at its physical size", pool.is_none(), is_physical).await?;
            anyhow::Ok(start.elapsed())
        };
        println!("  a fall, with its fresh list of pods: {:.1?}", time_to_move(None).await?);
        self.controller.until_idle().await?;
        self.proxy.break_watches();
        println!("  from broken watches to the next decision: {:.1?}", time_to_move(Some("batch")).await?);
        Ok(())
    }

    async fn bindings(&self) -> Result<()> {
        let api = &self.cluster.api;
        let nodes = self.population.nodes();
        let waiting = FIRST_WAITING_POD..FIRST_WAITING_POD + BINDINGS.min(10 * nodes);
        send_all(api, Method::POST, waiting.clone(), |pod| (PODS.into(), fleet::unbound_pod(pod).to_string())).await?;
        self.controller.until_idle().await?;
        let binding =
            |pod| json!({ "metadata": { "name": pod_name(pod) }, "target": { "name": node_name(pod % nodes) } });
        let times = async || Histogram::read(self.controller.port, GUARD_SECONDS).await;

        println!("  reviews that are sent to the guard, while each agent reports once a minute:");
        let request = |pod| json!({ "operation": "CREATE", "namespace": "default", "object": binding(pod) });
        let all = Vec::from_iter(waiting.clone().map(|pod| reviews::review("Binding", "pods", request(pod))));
        let report = async {
            let mut turns = tokio::time::interval(Duration::from_secs(60) / nodes as u32);
            for node in (0..nodes).cycle() {
                turns.tick().await;
                self.population.renew_report(api, node).await?;
            }
            Ok(())
        };
        let before = times().await?;
        tokio::select! {
            sent = reviews::send(self.cluster, self.controller.webhook_port, "/binding", all, r#""allowed":true"#) => sent?,
            failed = report => return failed,
        }
        println!("  the guard's own time: {}", times().await?.since(&before).p99());

        let before = times().await?;
        let start = Instant::now();
        let bind = |pod| (format!("{PODS}/{}/binding", pod_name(pod)), binding(pod).to_string());
        send_all(api, Method::POST, waiting.clone(), bind).await?;
        println!(
            "  real bindings, as fast as the API server takes them, {:.0} a second: {}",
            waiting.len() as f64 / start.elapsed().as_secs_f64(),
            times().await?.since(&before).p99()
        );
        let unjudged = self.controller.metric(r#"plimsoll_guard_reviews_total{outcome="unjudged"}"#).await?;
        println!("  {unjudged} of all those were allowed for want of data");
        Ok(())
    }

    async fn cost_of_a_join(&self) -> Result<String> {
        let api = &self.cluster.api;
        let first = self.population.nodes();
        let cost = self.cost(async |it| api.create("/api/v1/nodes", fleet::node(first + it)).await.map(drop)).await?;
        for node in (first..first + EVENTS).map(node_name) {
            api.delete(&format!("/api/v1/nodes/{node}")).await?;
            // No garbage collector runs.
            for path in [plimsoll_lab::report_path(&node), format!("{}/{node}", plimsoll_lab::NODE_CONFIGS)] {
                let _ = api.delete(&path).await;
            }
        }
        self.controller.until_idle().await?;
        Ok(cost)
    }

    async fn cost(&self, event: impl AsyncFn(usize) -> Result<()>) -> Result<String> {
        let (cpu, writes) = self.usage(event).await?;
        Ok(format!("{:?} more CPU and {writes:.1} writes", cpu.saturating_sub(self.at_rest)))
    }

    /// The CPU and the writes for one of several events, each of which is given a second, with whatever follows them.
    async fn usage(&self, event: impl AsyncFn(usize) -> Result<()>) -> Result<(Duration, f64)> {
        let writes = self.controller.writes().await?;
        let cpu = self.controller.process.cpu_time()?;
        for index in 0..EVENTS {
            event(index).await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        tokio::time::sleep(AFTERMATH).await;
        let cpu = (self.controller.process.cpu_time()? - cpu) / EVENTS as u32;
        let writes = (self.controller.writes().await? - writes) / EVENTS as f64;
        Ok((cpu, writes))
    }
}
