//! The main job from end to end, shown from live objects.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use plimsoll_lab::{Cluster, ClusterSetup, Machine, Node, Plimsoll, Pod, Process, stdout_of, until_equal};
use serde_json::json;

const POOL: &str = "batch";
const CPUS: &str = "get nodes -o custom-columns=NAME:.metadata.name,CPU:.status.allocatable.cpu";
const WORKERS: [&str; 5] = ["worker-1", "worker-2", "worker-3", "worker-4", "worker-5"];

pub(crate) async fn run(plimsoll: &Path, keep: bool) -> Result<()> {
    println!(
        "etcd, the API server, the scheduler, the kubelets and Plimsoll are the real programs.\n\
         The machines are described, not real, and their containers are stubs that run nothing.\n"
    );
    let mut demo = None;
    let story = async {
        let demo = demo.insert(Demo::start(Plimsoll(plimsoll)).await?);
        demo.show_zones().await?;
        demo.show_overcommit().await?;
        demo.show_estimate().await?;
        demo.show_placement().await?;
        demo.show_relief().await?;
        if keep {
            demo.invite()?;
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    tokio::select! {
        outcome = story => outcome,
        _ = tokio::signal::ctrl_c() => if keep { Ok(()) } else { bail!("interrupted") },
    }
}

struct Demo<'a> {
    plimsoll: Plimsoll<'a>,
    daemons: Vec<Process>,
    nodes: Vec<Node>,
    cluster: Cluster,
}

impl<'a> Demo<'a> {
    async fn start(plimsoll: Plimsoll<'a>) -> Result<Self> {
        let starting = Cluster::start(ClusterSetup::default());
        let mut cluster = step("Starting etcd and the API server (the first run installs them)", starting).await?;
        cluster.start_scheduler()?;
        step("Installing Plimsoll's CRDs", plimsoll.install_crds(&cluster)).await?;
        let mut daemons =
            vec![cluster.sandbox.spawn("controller", &mut plimsoll.controller(&cluster, cluster.sandbox.port()?))?];
        let mut nodes = Vec::new();
        for name in ["node-a", "node-b"] {
            let node =
                step(&format!("Starting {name}, with two sockets and 32 CPUs"), Node::join(&cluster, name)).await?;
            daemons.push(plimsoll.start_agent(&cluster, &node)?);
            nodes.push(node);
        }
        Ok(Self { plimsoll, daemons, nodes, cluster })
    }

    async fn show_zones(&self) -> Result<()> {
        let api = &self.cluster.api;
        heading("1. The agent publishes each node's NUMA zones.");
        api.until_available("node-a", "cpu", &["14", "16"]).await?;
        self.topology().await?;

        heading("2. The kubelet pins a Guaranteed pod of 4 CPUs to one zone, which then has less available.");
        Pod::guaranteed("database", json!({ "cpu": "4", "memory": "8Gi" })).on("node-a").run(api).await?;
        api.until_available("node-a", "cpu", &["10", "16"]).await?;
        self.topology().await
    }

    async fn show_overcommit(&self) -> Result<()> {
        let api = &self.cluster.api;
        heading("3. Five pods ask for 10 CPUs each on node-b, which has 30. Two stay Pending.");
        api.set_pool("node-b", Some(POOL)).await?;
        for (index, name) in WORKERS.into_iter().enumerate() {
            let pool = json!({ "katalyst.kubewharf.io/overcommit_node_pool": POOL });
            Pod::burstable(name, json!({ "cpu": "10" })).with("nodeSelector", pool).create(api).await?;
            if index < 3 { api.until_phase(name, "Running").await? } else { api.until_unschedulable(name).await? }
        }
        self.nodes_and_pods().await?;

        heading("4. A NodeOvercommitConfig with cpu: \"2\" for node-b's pool makes that 60, and the same pods run.");
        api.set_ratio(POOL, "2").await?;
        for name in WORKERS {
            api.until_phase(name, "Running").await?;
        }
        self.cluster.kubectl(&["wait", "--for=condition=Ready", "noc", POOL], "").await?;
        self.kubectl("get nodeovercommitconfigs").await?;
        self.nodes_and_pods().await
    }

    async fn show_estimate(&mut self) -> Result<()> {
        heading("5. On node-c the ratio of 2 is only a ceiling. Fifteen idle pods of 3 CPUs let it grow past its 30.");
        let api = self.cluster.api.clone();
        let mut node = Node::new(&self.cluster, "node-c", Machine::default())?.without_pinning();
        node.start(&self.cluster).await?;
        let mut agent = self.plimsoll.agent(&self.cluster, &node);
        self.daemons.push(self.cluster.sandbox.spawn("agent", agent.args(["--estimator=peak", "--warm-up=2s"]))?);
        api.set_pool("node-c", Some("elastic")).await?;
        let spec = json!({
            "nodeOvercommitSelectorVal": "elastic", "resourceOvercommitRatio": { "cpu": "2" },
            "enableDynamicOvercommit": true,
        });
        api.put_config("elastic", spec).await?;
        let names = Vec::from_iter((1..=15).map(|number| format!("web-{number}")));
        let pool = json!({ "katalyst.kubewharf.io/overcommit_node_pool": "elastic" });
        let web = |name: &str| Pod::burstable(name, json!({ "cpu": "3" })).with("nodeSelector", pool.clone());
        for name in &names {
            web(name).create(&api).await?;
            node.set_usage(name, 0.05, 64 << 20).await?;
        }
        let all_run = futures::future::try_join_all(names.iter().map(|name| api.until_phase(name, "Running")));
        step("Growing, with a warm-up of 2 s in place of 5 minutes", all_run).await?;
        self.plimsoll("explain node-c").await?;

        heading("6. They turn busy. The node admits no further pod, and keeps the 45 CPUs that its pods request.");
        for name in &names {
            node.set_usage(name, 2.5, 64 << 20).await?;
        }
        let is_held_up = async || Ok(api.config("elastic").await?["status"]["heldUpNodes"] == 1);
        until_equal("the node is held up by its pods", true, is_held_up).await?;
        api.until_allocatable("node-c", "cpu", "45").await?;
        web("web-16").create(&api).await?;
        api.until_unschedulable("web-16").await?;
        self.nodes.push(node);
        self.plimsoll("status").await?;
        self.kubectl("get pods --field-selector status.phase!=Running").await
    }

    async fn show_placement(&self) -> Result<()> {
        let api = &self.cluster.api;
        heading(
            "7. node-a has 11 CPUs left, but no zone has 8. Its kubelet would fail a pod that pins 8, so that pod waits.",
        );
        Pod::pinned("cache", 12).on("node-a").run(api).await?;
        Pod::pinned("queue", 3).on("node-a").run(api).await?;
        api.until_available("node-a", "cpu", &["7", "4"]).await?;
        let on_node_a = json!({ "kubernetes.io/hostname": "node-a" });
        Pod::pinned("search", 8).with("nodeSelector", on_node_a).create(api).await?;
        let is_explained =
            async || Ok(api.list("/api/v1/namespaces/default/events?fieldSelector=reason=NoNodeFits").await?.len());
        until_equal("the pod has its Event", 1, is_explained).await?;
        self.plimsoll("explain pod search").await?;

        heading("8. Another pod leaves its zone, and the one that waited runs.");
        api.delete_pod("cache").await?;
        step("Waiting for the scheduler's next try", api.until_phase("search", "Running")).await?;
        api.until_available("node-a", "cpu", &["7", "8"]).await?;
        self.topology().await
    }

    async fn show_relief(&mut self) -> Result<()> {
        heading(
            "9. On node-d, pods request 150Gi of its 125Gi, and one of them leaks. Relief moves that one, and says why.",
        );
        let api = self.cluster.api.clone();
        self.cluster.start_controllers("deployment,replicaset")?;
        let mut node = Node::new(&self.cluster, "node-d", Machine::default())?.without_pinning();
        node.start(&self.cluster).await?;
        let mut agent = self.plimsoll.agent(&self.cluster, &node);
        self.daemons.push(self.cluster.sandbox.spawn("agent", agent.arg("--warm-up=10s"))?);
        let spec = json!({ "nodeOvercommitSelectorVal": "dense", "resourceOvercommitRatio": { "memory": "2" } });
        api.put_config("dense", spec).await?;
        api.set_pool("node-d", Some("dense")).await?;
        let cordon = async |verb| self.cluster.kubectl(&[verb, "node-a", "node-b", "node-c"], "").await;
        cordon("cordon").await?;
        Pod::burstable("shop", json!({ "memory": "50Gi" })).deploy(&api, 3).await?;
        let pods = step("Starting three replicas", api.until_replicas_on("shop", &["node-d"; 3])).await?;
        cordon("uncordon").await?;
        for (pod, gibibytes) in pods.iter().zip([64, 30, 30]) {
            node.set_usage(pod, 0.1, gibibytes << 30).await?;
        }
        let has_moved = async || Ok(api.replicas("shop").await?.iter().any(|(_, node)| node != "node-d"));
        step("Waiting for the replacement", until_equal("a replica runs elsewhere", true, has_moved)).await?;
        self.nodes.push(node);
        self.kubectl("get events --field-selector involvedObject.name=shop,type=Warning -o custom-columns=:.message")
            .await?;
        self.kubectl("get pods -l app=shop -o custom-columns=NAME:.metadata.name,NODE:.spec.nodeName").await
    }

    fn invite(&self) -> Result<()> {
        let directory = |program: &Path| program.parent().unwrap_or(program).display().to_string();
        let kubectl = directory(self.cluster.binaries.path("kubectl")?);
        let plimsoll = directory(self.plimsoll.0);
        heading("The cluster stays up until Ctrl-C. In another terminal, try lowering the ratio under the pods:");
        println!(
            "export KUBECONFIG={} PATH=\"{plimsoll}:{kubectl}:$PATH\"\n\
             kubectl patch noc {POOL} --type merge -p '{{\"spec\":{{\"resourceOvercommitRatio\":{{\"cpu\":\"1.2\"}}}}}}'\n\
             kubectl describe noc {POOL}",
            self.cluster.kubeconfig("admin").display()
        );
        Ok(())
    }

    async fn topology(&self) -> Result<()> {
        let mut command = self.plimsoll.command(&["topology", "node-a", "--host-root"]);
        command.arg(self.nodes[0].root()).env("KUBECONFIG", self.cluster.kubeconfig("admin"));
        println!("$ plimsoll topology node-a\n{}", stdout_of(command).await?);
        Ok(())
    }

    async fn plimsoll(&self, line: &str) -> Result<()> {
        let mut command = self.plimsoll.command(&Vec::from_iter(line.split(' ')));
        command.env("KUBECONFIG", self.cluster.kubeconfig("admin"));
        println!("$ plimsoll {line}\n{}", stdout_of(command).await?);
        Ok(())
    }

    async fn nodes_and_pods(&self) -> Result<()> {
        self.kubectl(CPUS).await?;
        self.kubectl("get pods").await
    }

    async fn kubectl(&self, line: &str) -> Result<()> {
        println!("$ kubectl {line}\n{}", self.cluster.kubectl(&line.split(' ').collect::<Vec<_>>(), "").await?);
        Ok(())
    }
}

async fn step<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let spinner = ProgressBar::new_spinner().with_message(what.to_owned());
    let start = Instant::now();
    spinner.enable_steady_tick(Duration::from_millis(100));
    let done = work.await?;
    spinner.finish_and_clear();
    println!("✓ {what}: {:.1} s", start.elapsed().as_secs_f64());
    Ok(done)
}

fn heading(text: &str) {
    println!("\n{text}\n");
}
