//! The agent's estimate, from cgroups to what a node advertises.

use std::fs;

use anyhow::{Context, Result, ensure};
use plimsoll_lab::{Api, Cluster, ClusterSetup, Kind, Machine, Node, Pod, eventually, put, until_equal};
use serde_json::{Value, json};

use crate::support::{Daemon, assert_contains, cluster_with_crds, plimsoll};

const NODE: &str = "node-a";
const RATIO: &str = r#"plimsoll_estimate_ratio{resource="cpu"}"#;

struct Lab {
    api: Api,
    _controller: Daemon,
    node: Node,
    cluster: Cluster,
}

impl Lab {
    /// A node of 30 CPUs under a ceiling of 2.
    async fn start() -> Result<Self> {
        let cluster = cluster_with_crds(ClusterSetup::default()).await?;
        let api = cluster.api.clone();
        let mut node = Node::new(&cluster, NODE, Machine::default())?.without_pinning();
        let controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;
        node.start(&cluster).await?;
        api.set_pool(NODE, Some("batch")).await?;
        let spec = json!({
            "nodeOvercommitSelectorVal": "batch", "resourceOvercommitRatio": { "cpu": "2" },
            "enableDynamicOvercommit": true,
        });
        api.put_config("batch", spec).await?;
        Ok(Self { api, _controller: controller, node, cluster })
    }

    /// With six idle pods of 3 CPUs, and an agent whose estimate has come to rest above 1.
    async fn grown() -> Result<(Self, Daemon)> {
        let lab = Self::start().await?;
        for index in 0..6 {
            worker(index).on(NODE).create(&lab.api).await?;
        }
        lab.set_usage(6, 0.0).await?;
        let agent = lab.agent("2s")?;
        lab.until_cpus(|cpus| cpus > 36.0).await?;
        Ok((lab, agent))
    }

    fn agent(&self, warm_up: &str) -> Result<Daemon> {
        let mut command = plimsoll().agent(&self.cluster, &self.node);
        command.args(["--estimator=peak", "--warm-up", warm_up]);
        Daemon::start(&self.cluster, command)
    }

    async fn set_usage(&self, pods: usize, cores: f64) -> Result<()> {
        for index in 0..pods {
            self.node.set_usage(&format!("worker-{index}"), cores, 64 << 20).await?;
        }
        Ok(())
    }

    async fn until_cpus(&self, is_wanted: impl Fn(f64) -> bool) -> Result<()> {
        eventually("the allocatable CPUs", async || {
            let text = self.api.node(NODE).await?["status"]["allocatable"]["cpu"].take();
            let cpus: plimsoll_core::Quantity = text.as_str().context("none")?.parse()?;
            ensure!(is_wanted(cpus.approximate()), "they are {cpus}");
            Ok(())
        })
        .await
    }

    async fn annotations(&self) -> Result<Value> {
        let mut report = self.api.get(&plimsoll_lab::report_path(NODE)).await?;
        Ok(report["metadata"]["annotations"].take())
    }

    async fn until_cpu_figure(&self, name: &str, want: impl Into<Value>) -> Result<()> {
        until_equal(name, want.into(), async || {
            let text = self.annotations().await?["overcommit.plimsoll.dev/usage"].take();
            Ok(serde_json::from_str::<Value>(text.as_str().context("no usage")?)?["cpu"][name].take())
        })
        .await
    }
}

fn worker(index: usize) -> Pod {
    Pod::burstable(&format!("worker-{index}"), json!({ "cpu": "3" }))
}

#[tokio::test]
async fn idle_pods_let_a_node_grow_and_busy_ones_stop_it_with_nothing_lost() -> Result<()> {
    let mut lab = Lab::start().await?;
    lab.cluster.start_scheduler()?;
    let _agent = lab.agent("2s")?;
    for index in 0..15 {
        worker(index).create(&lab.api).await?;
    }
    // With no samples, nothing grows.
    until_equal("the running pods", 10, async || Ok(lab.node.running_pods().len())).await?;
    lab.until_cpu_figure("used", "0").await?;
    lab.until_cpus(|cpus| cpus == 30.0).await?;

    lab.set_usage(15, 0.05).await?;
    for index in 0..15 {
        let status = async || anyhow::Ok(lab.api.pod(&format!("worker-{index}")).await?["status"].take());
        let running = until_equal("the phase", "Running", async || Ok(status().await?["phase"].take())).await;
        running.context(status().await?)?;
    }
    lab.until_cpus(|cpus| cpus > 46.0).await?;
    lab.set_usage(15, 2.5).await?;
    lab.until_cpus(|cpus| cpus == 45.0).await?;
    worker(15).create(&lab.api).await?;
    lab.api.until_unschedulable("worker-15").await?;

    lab.node.start(&lab.cluster).await?;
    Pod::burstable("witness", json!({})).on(NODE).run(&lab.api).await?;
    assert_eq!(lab.api.pods().await?.iter().filter(|pod| pod["status"]["phase"] == "Running").count(), 16);
    Ok(())
}

#[tokio::test]
async fn history_outlives_a_restart_and_a_damaged_checkpoint_starts_careful() -> Result<()> {
    let (lab, mut agent) = Lab::grown().await?;
    let checkpoint = lab.node.root().join("var/lib/plimsoll/usage.json");
    agent.kill();
    let mut agent = lab.agent("2s")?;
    let first = eventually("the first estimate", async || {
        Some(agent.metric(RATIO).await?).filter(|&ratio| ratio > 0.0).context("none")
    })
    .await?;
    assert!(first > 1.2, "{first}");

    agent.terminate().await?;
    let damaged = fs::read_to_string(&checkpoint)?.replace(r#""peak":"#, r#""peak":-1"#);
    fs::write(&checkpoint, &damaged)?;
    let _agent = lab.agent("5m")?;
    lab.until_cpus(|cpus| cpus == 30.0).await?;
    lab.until_cpu_figure("unmeasured", 6).await?;
    assert_eq!(fs::read_to_string(checkpoint.with_added_extension("unusable"))?, damaged);
    Ok(())
}

#[tokio::test]
async fn each_sign_of_pressure_stops_growth_and_says_so() -> Result<()> {
    let (mut lab, agent) = Lab::grown().await?;
    let root = lab.node.root().to_owned();
    let stalls = |percent: u32| format!("some avg10={percent}.00 avg60=0.00 avg300=0.00 total=1");
    // The pods stay idle, and the host's own services fill the machine.
    put(&root.join("proc/meminfo"), "MemTotal: 100 kB\nMemAvailable: 10 kB")?;
    put(&root.join("sys/fs/cgroup/kubepods/memory.pressure"), stalls(60))?;
    lab.until_cpu_figure("stoppedBy", "MemoryStalls").await?;
    lab.until_cpus(|cpus| cpus == 30.0).await?;
    put(&root.join("sys/fs/cgroup/kubepods/memory.pressure"), stalls(0))?;
    lab.until_cpus(|cpus| cpus > 30.0).await?;

    let mut kills = 0..;
    until_equal("a kill is seen", true, async || {
        fs::write(root.join("proc/vmstat"), format!("oom_kill {}\n", kills.next().unwrap_or_default()))?;
        Ok(lab.annotations().await?.to_string().contains("OomKill"))
    })
    .await?;
    agent.logs("cpu does not grow, since a process was OOM-killed for want of memory").await?;
    lab.until_cpus(|cpus| cpus > 36.0).await?;

    lab.set_usage(6, 4.5).await?;
    put(&root.join("proc/pressure/cpu"), stalls(60))?;
    lab.until_cpu_figure("stoppedBy", "CpuStalls").await?;

    // The lab's kubelet cannot be put under pressure, so the test speaks for it.
    lab.node.stop();
    let condition = json!({ "type": "MemoryPressure", "status": "True" });
    lab.api.patch(&format!("/api/v1/nodes/{NODE}/status"), json!({ "status": { "conditions": [condition] } })).await?;
    agent.logs("memory does not grow, since the kubelet reports MemoryPressure").await.map(drop)
}

#[tokio::test]
async fn a_container_at_its_own_limits_changes_nothing() -> Result<()> {
    let (lab, agent) = Lab::grown().await?;
    let root = lab.node.root();
    let container = lab.node.set_usage("worker-0", 0.1, 64 << 20).await?.join("container");
    for resource in ["cpu", "memory"] {
        let stalls = "some avg10=81.00 avg60=0.00 avg300=0.00 total=1";
        put(&root.join("proc/pressure").join(resource), stalls)?;
        put(&root.join(format!("sys/fs/cgroup/kubepods/{resource}.pressure")), stalls)?;
    }
    let used = r#"plimsoll_estimate_used{resource="memory"}"#;
    for kills in 0..3 {
        put(&container.join("memory.events.local"), format!("oom {kills}\noom_kill {kills}"))?;
        put(&root.join("sys/fs/cgroup/kubepods/memory.events"), format!("oom_kill {kills}"))?;
        put(&root.join("proc/vmstat"), format!("oom_kill {kills}"))?;
        // Once two later changes of usage show, a whole sample has seen the counters.
        for mebibytes in [65, 64] {
            lab.node.set_usage("worker-0", 0.1, mebibytes << 20).await?;
            agent.until_metric(used, ((5 * 64 + mebibytes) << 20) as f64).await?;
        }
    }
    assert!(!agent.log().contains("does not grow"), "{}", agent.log());
    lab.until_cpus(|cpus| cpus > 36.0).await
}

#[tokio::test]
async fn what_is_swapped_out_still_counts_as_used() -> Result<()> {
    let (lab, agent) = Lab::grown().await?;
    let cgroup = lab.node.set_usage("worker-0", 0.0, 4 << 20).await?;
    put(&cgroup.join("memory.swap.current"), 1020 << 20)?;
    agent.until_metric(r#"plimsoll_estimate_used{resource="memory"}"#, f64::from((5 * 64 + 1024) << 20)).await
}

#[tokio::test]
async fn an_agent_config_switches_the_estimator_and_a_steady_node_is_not_written() -> Result<()> {
    let (lab, _agent) = Lab::grown().await?;
    let set = async |estimator| {
        lab.api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": { "estimator": estimator } })).await
    };
    lab.api.register("agents", Kind::AGENT_CONFIG).await?;
    // (18 + 30 × 0.4 ÷ 0.5) ÷ 30 is 1.4, which the dead band may hold a little lower.
    set(json!({ "method": "target-load", "cpu": { "targetLoad": 0.4, "assumedLoad": 0.5 } })).await?;
    eventually("the new estimate", async || {
        let annotations = lab.annotations().await?;
        let ratio: f64 = annotations["katalyst.kubewharf.io/cpu_overcommit_ratio"].as_str().context("none")?.parse()?;
        let usage = &annotations["overcommit.plimsoll.dev/usage"];
        ensure!((1.35..=1.4).contains(&ratio) && usage.to_string().contains("target-load"), "{ratio} from {usage}");
        Ok(())
    })
    .await?;
    lab.until_cpus(|cpus| (40.5..=42.0).contains(&cpus)).await?;
    lab.cluster.let_the_leader_work().await?;
    let before = lab.cluster.writes("agent")?.len();
    lab.cluster.assert_at_rest().await?;
    assert!(lab.cluster.writes("agent")?.len() <= before + 1, "more than a heartbeat");

    set(json!({ "method": "off" })).await?;
    lab.until_cpus(|cpus| cpus == 30.0).await?;
    assert!(lab.annotations().await?["overcommit.plimsoll.dev/reported-at"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_load_that_is_no_share_is_refused_by_its_flag() -> Result<()> {
    for flag in ["--cpu-target-load", "--memory-target-load", "--cpu-assumed-load", "--memory-stall-limit"] {
        let output = plimsoll_lab::output_of(plimsoll().command(&["agent", flag, "60"])).await?;
        assert_eq!(output.status.code(), Some(2));
        assert_contains(&String::from_utf8(output.stderr)?, &format!("'{flag} <SHARE>': write a share from 0.01 to 1"));
    }
    Ok(())
}
