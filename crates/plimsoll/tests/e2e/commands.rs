//! The commands as a new user meets them, and what each says when something is missing.

use std::fs;
use std::process::Command;

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Machine, Node, find, items, output_of, stdout_of};
use serde_json::{Value, json};

use crate::support::{Daemon, assert_contains, cluster_with_crds, plimsoll, shared};

async fn failure(command: Command) -> Result<(Option<i32>, String)> {
    let output = output_of(command).await?;
    Ok((output.status.code(), String::from_utf8(output.stderr)?))
}

#[tokio::test]
async fn bad_arguments_name_their_cause_and_remedy() -> Result<()> {
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("broken"), "clusters: [")?;
    for (line, code, cause, remedy) in [
        ("controller", 1, "found no cluster", "--kubeconfig"),
        ("controller --kubeconfig missing", 1, "No such file", "name another with --kubeconfig"),
        ("agent --node-name a --kubeconfig broken", 1, "\"broken\"", "check the file"),
        ("agent", 1, "which node", "--node-name"),
        ("agent --node-name a,b", 2, "'a,b'", "lower-case letters"),
        ("agent --kubelet-config-uri http://localhost", 2, "--kubelet-config-uri", "write file:///PATH"),
        ("controller --max-ratio NaN", 2, "--max-ratio", "write a decimal number"),
        ("controller --webhook-url 127.0.0.1:9443", 2, "--webhook-url", "write an https URL"),
        ("controller --lease-duration 0s", 2, "--lease-duration", "from 1s"),
        ("release --undo --wait", 2, "--undo", "leave those out"),
        ("topology --host-root nowhere", 1, "found no CPU", "--host-root"),
    ] {
        let mut command = plimsoll().command(&line.split(' ').collect::<Vec<_>>());
        command.current_dir(directory.path());
        let (got, message) = failure(command).await?;
        assert_eq!(got, Some(code), "{line}: {message}");
        assert_contains(&message, cause);
        assert_contains(&message, remedy);
    }
    Ok(())
}

#[tokio::test]
async fn the_daemons_say_what_is_missing_and_carry_on_when_it_comes() -> Result<()> {
    let cluster = Cluster::start(ClusterSetup::default()).await?;
    let mut node = Node::new(&cluster, "node-a", Machine::default())?;
    node.machine.write(node.root())?;
    let agent = Daemon::start(&cluster, plimsoll().agent(&cluster, &node))?;
    agent.logs("pod-resources/kubelet.sock\": No such file or directory").await?;
    agent.until_unready("or set --kubelet-root").await?;

    let mut command = plimsoll().controller(&cluster, cluster.sandbox.port()?);
    command.arg("--kubeconfig").arg(cluster.kubeconfig("limited"));
    let controller = Daemon::start(&cluster, command)?;
    controller.logs(r#"cannot list resource "nodes" in API group "" at the cluster scope; grant it the roles"#).await?;
    cluster.grant(json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["*"] }])).await?;

    node.start(&cluster).await?;
    for daemon in [&agent, &controller] {
        daemon.until_unready("install the CRDs with `plimsoll crds | kubectl apply -f -`").await?;
    }
    plimsoll().install_crds(&cluster).await?;
    for mut daemon in [agent, controller] {
        daemon.until_ready().await?;
        assert!(daemon.terminate().await?.success());
    }
    Ok(())
}

#[tokio::test]
async fn topology_shows_this_machine_with_no_cluster() -> Result<()> {
    let root = tempfile::tempdir()?;
    Machine::default().write(root.path())?;
    let mut command = plimsoll().command(&["topology", "--host-root"]);
    command.arg(root.path());
    let table = stdout_of(command).await?;
    for line in [
        "localhost: 2 NUMA zones\n",
        "node-1  memory             64Gi         63Gi",
        "node-1  32 10      8-15,24-31",
        "No kubelet",
    ] {
        assert_contains(&table, line);
    }
    let here: Value = serde_json::from_str(&stdout_of(plimsoll().command(&["topology", "-o", "json"])).await?)?;
    assert_eq!(here["kind"], "NodeResourceTopology");
    assert_ne!(find(&here["zones"][0]["resources"], "name", "cpu")["capacity"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn topology_counts_each_cpu_once_and_warns_of_firmware_that_does_not() -> Result<()> {
    for (lists, want, warning) in
        [(["0-3", "0-3"], ["4", "0"], "in several NUMA"), (["0", "1,3"], ["1", "2"], "in no NUMA")]
    {
        let root = tempfile::tempdir()?;
        let system = root.path().join("sys/devices/system");
        plimsoll_lab::put(&system.join("cpu/online"), "0-3")?;
        for (node, list) in lists.into_iter().enumerate() {
            plimsoll_lab::put(&system.join(format!("node/node{node}/cpulist")), list)?;
        }
        let mut command = plimsoll().command(&["topology", "-o", "json", "--host-root"]);
        command.arg(root.path());
        let output = output_of(command).await?;
        let object: Value = serde_json::from_slice(&output.stdout)?;
        let cpus = Vec::from_iter(items(&object["zones"]).filter_map(|zone| zone["resources"][0]["capacity"].as_str()));
        assert_eq!(cpus[..2], want);
        assert_eq!(cpus.iter().map(|count| count.parse::<u32>().unwrap()).sum::<u32>(), 4);
        assert_contains(&String::from_utf8(output.stderr)?, warning);
    }
    Ok(())
}

#[tokio::test]
async fn topology_says_when_a_node_has_published_nothing() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut command = plimsoll().command(&["topology", "node-z", "--kubeconfig"]);
    command.arg(cluster.kubeconfig("admin"));
    let (code, message) = failure(command).await?;
    assert_eq!(code, Some(1));
    assert_contains(&message, "no zones are published for node-z; check the name");
    Ok(())
}

/// Such as `node-0 cpu=16 memory=1024 10,40`.
fn zone_summary(zone: &Value) -> String {
    let resources = items(&zone["resources"]).map(|resource| format!("{}={}", resource["name"], resource["capacity"]));
    let costs = items(&zone["costs"]).map(|cost| cost["value"].to_string()).collect::<Vec<_>>().join(",");
    [zone["name"].to_string()]
        .into_iter()
        .chain(resources)
        .chain([costs])
        .collect::<Vec<_>>()
        .join(" ")
        .replace('"', "")
}

/// The snapshots are hwloc's. What is wanted was read from their files with other tools.
#[tokio::test]
#[ignore = "needs the shared data; see docs/lab.md"]
async fn real_machines_give_the_right_zones_with_shared_data() -> Result<()> {
    let snapshots = shared("upstream/sysfs")?;
    for (name, want) in REAL_MACHINES {
        let root = tempfile::tempdir()?;
        let mut unpack = Command::new("tar");
        unpack
            .args(["--strip-components=1", "-xjf"])
            .arg(snapshots.join(format!("{name}.tar.bz2")))
            .current_dir(root.path());
        stdout_of(unpack).await?;
        let mut command = plimsoll().command(&["topology", "-o", "json", "--host-root"]);
        command.arg(root.path());
        let object: Value = serde_json::from_str(&stdout_of(command).await?)?;
        assert_eq!(items(&object["zones"]).map(zone_summary).collect::<Vec<_>>(), want, "{name}");
    }
    Ok(())
}

const REAL_MACHINES: [(&str, &[&str]); 7] = [
    (
        "128arm-2pa2n8cluster4co",
        &[
            "node-0 cpu=32 memory=134894530560 10,16,32,33",
            "node-1 cpu=32 memory=135288770560 16,10,25,32",
            "node-2 cpu=32 memory=135288766464 32,25,10,16",
            "node-3 cpu=32 memory=134207905792 33,32,16,10",
        ],
    ),
    ("20em64t-hybrid-1p6c2t+2ca4co1t", &["node-0 cpu=20 memory=33269227520 10"]),
    ("2arm-2c", &["node-0 cpu=2 memory=287580160 10"]),
    (
        "40intel64-2g2n4c+pcilocality",
        &[
            "node-0 cpu=10 memory=137425154048 10,20,20,20",
            "node-1 cpu=10 memory=137438953472 20,10,20,20",
            "node-2 cpu=10 memory=137438953472 20,20,10,20",
            "node-3 cpu=10 memory=137438953472 20,20,20,10",
        ],
    ),
    ("nvidia-dgx-gb10", &["node-0 cpu=20 memory=128520671232 10"]),
    (
        "nvidiagpunumanodes",
        &[
            "node-0 cpu=16 memory=132955242496 10,40,80,80,80,80,80,80",
            "node-8 cpu=16 memory=137166848k 40,10,80,80,80,80,80,80",
            "node-250 cpu=0 memory=16106127360 80,80,10,80,80,80,80,80",
            "node-251 cpu=0 memory=16106127360 80,80,80,10,80,80,80,80",
            "node-252 cpu=0 memory=16106127360 80,80,80,80,10,80,80,80",
            "node-253 cpu=0 memory=16106127360 80,80,80,80,80,10,80,80",
            "node-254 cpu=0 memory=16106127360 80,80,80,80,80,80,10,80",
            "node-255 cpu=0 memory=16106127360 80,80,80,80,80,80,80,10",
        ],
    ),
    ("offline-cpu0-node0", &["node-0 cpu=9 10", "node-1 cpu=8 memory=68719476736 21,10"]),
];
