//! A seeded sequence of changes and faults, through which the rules must hold, and after which all must converge.

mod churn;
mod ending;
mod faults;
mod races;
mod rules;
mod workloads;

use anyhow::Result;
use plimsoll_lab::{Api, Cluster, ClusterSetup, Kind, Machine, Node, Proxy, Service, until_equal};
use plimsoll_plugin::Plugin;
use rules::Witness;
use serde_json::json;

use crate::support::{Daemon, add_bare_node, cluster_with_crds, plimsoll};

/// The second pins CPUs.
const NODES: [&str; 2] = ["node-a", "node-b"];
/// It has no kubelet, and is never in a pool.
const BYSTANDER: &str = "bystander";
const POOL: &str = "batch";
const HIGHEST_RATIO: &str = "3";
/// A long run leaves this many steps between two faults, so that the cluster also gets to work.
const LONGEST_LULL: usize = 10;

struct World {
    api: Api,
    enforce: &'static str,
    random: fastrand::Rng,
    witness: Witness,
    pods_made: usize,
    plugins: [Option<Plugin>; 2],
    agents: Vec<Daemon>,
    controllers: Vec<Daemon>,
    /// The Service's, and then each replica's own.
    webhook_ports: [u16; 3],
    service: Service,
    /// One for each controller, and the last for the agents.
    proxies: Vec<Proxy>,
    nodes: Vec<Node>,
    cluster: Cluster,
}

#[tokio::test]
async fn with_the_policy_no_pod_is_lost_and_all_converges_whatever_breaks() -> Result<()> {
    soak("policy").await
}

#[tokio::test]
async fn with_the_webhook_no_pod_is_lost_and_all_converges_whatever_breaks() -> Result<()> {
    soak("webhook").await
}

async fn soak(enforce: &'static str) -> Result<()> {
    let setting = |name, default| std::env::var(name).map_or(Ok(default), |text| text.parse::<usize>());
    let steps = setting("PLIMSOLL_SOAK_STEPS", 3 * faults::ALL.len())?;
    let period = (steps / faults::ALL.len()).clamp(1, LONGEST_LULL);
    let mut world = World::start(enforce, setting("PLIMSOLL_SOAK_SEED", 1)? as u64).await?;
    let mut faults = Vec::new();
    for step in 1..=steps {
        if step % period == 0 {
            // Every fault has its turn before any comes again.
            if faults.is_empty() {
                faults.extend(faults::ALL);
                world.random.shuffle(&mut faults);
            }
            let fault = faults.swap_remove(0);
            println!("{} step {step}: {fault:?}", rules::now());
            world.suffer(fault).await?;
            world.witness.check_evictions(&world.cluster)?;
        } else {
            println!("{} step {step}: {}", rules::now(), world.churn().await?);
        }
        world.witness.check_in_fair_weather(&world.api).await?;
    }
    world.converge().await
}

impl World {
    /// Both nodes start at three times their size, and over-full.
    async fn start(enforce: &'static str, seed: u64) -> Result<Self> {
        let setup = ClusterSetup { admission_policies: enforce == "policy", ..ClusterSetup::default() };
        let mut cluster = cluster_with_crds(setup).await?;
        cluster.start_scheduler()?;
        cluster.start_controllers("deployment,replicaset,daemonset,disruption")?;
        add_bare_node(&cluster, BYSTANDER, None).await?;
        let taint = json!({ "key": "example.com/no-kubelet", "effect": "NoSchedule" });
        cluster.api.patch(&format!("/api/v1/nodes/{BYSTANDER}"), json!({ "spec": { "taints": [taint] } })).await?;
        let webhook_ports = [cluster.sandbox.port()?, cluster.sandbox.port()?, cluster.sandbox.port()?];
        let mut world = Self {
            api: cluster.api.clone(),
            enforce,
            random: fastrand::Rng::with_seed(seed),
            witness: Witness::default(),
            pods_made: 0,
            plugins: [None, None],
            agents: Vec::new(),
            controllers: Vec::new(),
            webhook_ports,
            service: Service::start(webhook_ports[0], &webhook_ports[1..]).await?,
            proxies: Vec::new(),
            nodes: Vec::new(),
            cluster,
        };
        for user in ["controller", "controller", "agent"] {
            world.proxies.push(Proxy::start(&world.cluster, user).await?);
        }
        world.api.register("agents", Kind::AGENT_CONFIG).await?;
        for (index, name) in NODES.into_iter().enumerate() {
            let mut node = Node::new(&world.cluster, name, Machine::default())?.without_pinning();
            node.config["cpuManagerPolicy"] = json!(["none", "static"][index]);
            node.set_usage_of_all(workloads::CALM_CORES, workloads::CALM_BYTES);
            node.start(&world.cluster).await?;
            world.nodes.push(node);
            let foreign = json!({ "metadata": { "annotations": { rules::FOREIGN: "kept" } } });
            world.api.patch(&format!("/api/v1/nodes/{name}"), foreign).await?;
            world.controllers.push(world.start_controller(index)?);
            world.agents.push(world.start_agent(index, false)?);
        }
        world.make_room().await?;
        world.deploy_workloads().await?;
        Ok(world)
    }

    fn start_controller(&self, index: usize) -> Result<Daemon> {
        let mut command = plimsoll().controller(&self.cluster, self.webhook_ports[0]);
        command.env("PLIMSOLL_KUBECONFIG", &self.proxies[index].kubeconfig).args(["--enforce", self.enforce]);
        command.arg(format!("--webhook-listen=127.0.0.1:{}", self.webhook_ports[1 + index]));
        Daemon::start(&self.cluster, command)
    }

    fn start_agent(&self, index: usize, on_a_full_disk: bool) -> Result<Daemon> {
        let mut command = plimsoll().agent(&self.cluster, &self.nodes[index]);
        command.env("PLIMSOLL_KUBECONFIG", &self.proxies[2].kubeconfig);
        command.args(["--estimator=peak", "--warm-up=10s", "--plugin-grace=1s"]);
        Daemon::start(
            &self.cluster,
            if on_a_full_disk { faults::on_a_full_disk(&command, &self.state_dir(index))? } else { command },
        )
    }

    fn state_dir(&self, index: usize) -> std::path::PathBuf {
        self.nodes[index].root().join("var/lib/plimsoll")
    }

    async fn leader(&self) -> Result<usize> {
        let leads = async |index: usize| self.controllers[index].metric("plimsoll_leader").await;
        until_equal("one replica leads", 1.0, async || Ok(leads(0).await? + leads(1).await?)).await?;
        Ok(usize::from(leads(1).await? == 1.0))
    }
}
