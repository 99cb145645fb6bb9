//! A seeded sequence of changes and faults, through which the rules must hold, and after which all must converge.

mod faults;
mod rules;

use anyhow::Result;
use plimsoll_lab::{Api, Cluster, ClusterSetup, Kind, Machine, Node, Pod, Proxy};
use plimsoll_plugin::{Field, Plugin, Report};
use serde_json::json;

use crate::support::{Daemon, add_bare_node, cluster_with_crds, plimsoll};

const NODES: [&str; 2] = ["node-a", "node-b"];
/// It has no kubelet, and is never in a pool.
const BYSTANDER: &str = "bystander";
const POOL: &str = "batch";
const RATIOS: [&str; 4] = ["1", "1.2", "2", "3"];
const POD_CPUS: std::ops::Range<u32> = 4..10;
const MAX_PODS: usize = 24;

struct World {
    api: Api,
    random: fastrand::Rng,
    pods_made: usize,
    plugins: [Option<Plugin>; 2],
    agents: Vec<Daemon>,
    controllers: Vec<Daemon>,
    /// One for each controller, and the last for the agents.
    proxies: Vec<Proxy>,
    nodes: Vec<Node>,
    cluster: Cluster,
}

#[tokio::test]
async fn no_pod_is_lost_and_all_converges_whatever_breaks() -> Result<()> {
    let setting = |name, default| std::env::var(name).map_or(Ok(default), |text| text.parse::<u64>());
    let mut world = World::start(setting("PLIMSOLL_SOAK_SEED", 1)?).await?;
    let mut witness = rules::Witness::default();
    let mut faults = Vec::new();
    for step in 0..setting("PLIMSOLL_SOAK_STEPS", 3 * faults::ALL.len() as u64 * 2)? {
        if step % 3 == 2 {
            // Every fault has its turn before any comes again.
            if faults.is_empty() {
                faults.extend(faults::ALL);
                world.random.shuffle(&mut faults);
            }
            let fault = faults.swap_remove(0);
            println!("step {step}: {fault:?}");
            world.suffer(fault, &mut witness).await?;
        } else {
            println!("step {step}: {}", world.churn().await?);
        }
        witness.check(&world.api).await?;
    }
    world.converge(&mut witness).await
}

impl World {
    /// Both nodes start at three times their size, and over-full.
    async fn start(seed: u64) -> Result<Self> {
        let mut cluster =
            cluster_with_crds(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
        cluster.start_scheduler()?;
        add_bare_node(&cluster, BYSTANDER, None).await?;
        cluster.kubectl(&["cordon", BYSTANDER], "").await?;
        let mut world = Self {
            api: cluster.api.clone(),
            random: fastrand::Rng::with_seed(seed),
            pods_made: 0,
            plugins: [None, None],
            agents: Vec::new(),
            controllers: Vec::new(),
            proxies: Vec::new(),
            nodes: Vec::new(),
            cluster,
        };
        for user in ["controller", "controller", "agent"] {
            world.proxies.push(Proxy::start(&world.cluster, user).await?);
        }
        world.api.register("agents", Kind::AGENT_CONFIG).await?;
        world.set_ratio("3", false).await?;
        for (index, name) in NODES.into_iter().enumerate() {
            let mut node = Node::new(&world.cluster, name, Machine::default())?.without_pinning();
            node.start(&world.cluster).await?;
            world.nodes.push(node);
            world.api.set_pool(name, Some(POOL)).await?;
            world
                .api
                .patch(
                    &format!("/api/v1/nodes/{name}"),
                    json!({ "metadata": { "annotations": { rules::FOREIGN: "kept" } } }),
                )
                .await?;
            world.controllers.push(world.start_controller(index)?);
            world.agents.push(world.start_agent(index, false)?);
        }
        for name in NODES {
            world.api.until_allocatable(name, "cpu", "90").await?;
        }
        for _ in 0..16 {
            let cpus = world.random.u32(POD_CPUS);
            world.add_pod(cpus).await?;
        }
        world.api.until_phase("pod-16", "Running").await?;
        Ok(world)
    }

    fn start_controller(&self, index: usize) -> Result<Daemon> {
        let mut command = plimsoll().controller(&self.cluster, self.cluster.sandbox.port()?);
        command.env("PLIMSOLL_KUBECONFIG", &self.proxies[index].kubeconfig);
        Daemon::start(&self.cluster, command)
    }

    fn start_agent(&self, index: usize, on_a_full_disk: bool) -> Result<Daemon> {
        let mut command = plimsoll().agent(&self.cluster, &self.nodes[index]);
        command.env("PLIMSOLL_KUBECONFIG", &self.proxies[2].kubeconfig).args([
            "--estimator=peak",
            "--warm-up=2s",
            "--plugin-grace=1s",
        ]);
        Daemon::start(
            &self.cluster,
            if on_a_full_disk { faults::on_a_full_disk(&command, &self.state_dir(index))? } else { command },
        )
    }

    fn state_dir(&self, index: usize) -> std::path::PathBuf {
        self.nodes[index].root().join("var/lib/plimsoll")
    }

    /// Makes one change that a user might, and says which.
    async fn churn(&mut self) -> Result<String> {
        let pods = self.api.pods().await?;
        let index = self.random.usize(..NODES.len());
        let coin = self.random.bool();
        let ratio = RATIOS[self.random.usize(..RATIOS.len())];
        let pick = self.random.usize(..);
        // Drawn on every path, so that timing cannot shift the later choices.
        let cpus = self.random.u32(POD_CPUS);
        Ok(match self.random.u8(..10) {
            0..=2 if pods.len() < MAX_PODS => self.add_pod(cpus).await?,
            0..=3 if !pods.is_empty() => {
                let name = pods[pick % pods.len()]["metadata"]["name"].as_str().unwrap_or_default();
                // It may have finished leaving meanwhile.
                let _ = self.api.delete(&format!("/api/v1/namespaces/default/pods/{name}")).await;
                format!("delete {name}")
            }
            0..=6 => {
                self.set_ratio(ratio, coin && pick.is_multiple_of(2)).await?;
                format!("a ratio of {ratio}")
            }
            7 => {
                self.api.set_pool(NODES[index], (!pick.is_multiple_of(3)).then_some(POOL)).await?;
                format!("the pool of {}", NODES[index])
            }
            8 => {
                self.set_label(&pick.to_string()).await?;
                "the AgentConfig".into()
            }
            _ => {
                self.set_plugin(index, coin.then_some("churned"))?;
                format!("the plugin on {}", NODES[index])
            }
        })
    }

    async fn add_pod(&mut self, cpus: u32) -> Result<String> {
        self.pods_made += 1;
        let name = format!("pod-{}", self.pods_made);
        Pod::burstable(&name, json!({ "cpu": cpus.to_string() })).create(&self.api).await?;
        for node in &self.nodes {
            node.set_usage(&name, 0.1, 64 << 20).await?;
        }
        Ok(format!("create {name} of {cpus} CPUs"))
    }

    async fn set_ratio(&self, cpu: &str, is_dynamic: bool) -> Result<()> {
        let spec = json!({
            "nodeOvercommitSelectorVal": POOL, "resourceOvercommitRatio": { "cpu": cpu },
            "enableDynamicOvercommit": is_dynamic,
        });
        self.api.put_config(POOL, spec).await.map(drop)
    }

    async fn set_label(&self, value: &str) -> Result<()> {
        self.api
            .put(Kind::AGENT_CONFIG, "fleet", json!({ "config": { "report": { "labels": { "config": value } } } }))
            .await
            .map(drop)
    }

    fn set_plugin(&mut self, index: usize, label: Option<&str>) -> Result<()> {
        self.plugins[index] = None;
        let directory = self.nodes[index].root().join("var/lib/katalyst/plugin-socks");
        let listen =
            |label| Plugin::listen(directory, "soak", Report::new().with(Field::Labels, json!({ "plugin": label })));
        self.plugins[index] = label.map(listen).transpose()?;
        Ok(())
    }
}
