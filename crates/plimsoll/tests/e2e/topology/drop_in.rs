//! The binary under the name `nfd-topology-updater`, with NFD's arguments and roles.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Node, Release, eventually, find, stdout_of, topology_path};
use serde_json::{Value, json};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::kubelet_access::{serve_own_certificate, was_sent_a_token};
use super::{NODE, SCANS, attribute, pinned, until_hashed};
use crate::support::{Daemon, assert_contains, cluster_with_crds, http_get, plimsoll, shared};

const NAME: &str = "nfd-topology-updater";

fn bare(arguments: &[&str]) -> Command {
    let mut command = plimsoll().command(arguments);
    command.arg0(NAME).env("PLIMSOLL_LISTEN_HOST", "127.0.0.1");
    command
}

/// Runs it by a link of NFD's name, inside the node, where it finds `/sys` and `/var/lib/kubelet` by itself.
fn on_node(cluster: &Cluster, node: &Node, arguments: &[&str]) -> Result<Command> {
    let link = cluster.sandbox.dir().join(NAME);
    if !link.exists() {
        std::os::unix::fs::symlink(plimsoll().0, &link)?;
    }
    let mut command = node.inside(link);
    command.env_remove("KUBERNETES_SERVICE_HOST").env("PLIMSOLL_LISTEN_HOST", "127.0.0.1");
    command.env("NODE_NAME", NODE).env("KUBERNETES_NAMESPACE", "default");
    command.arg("-kubelet-config-uri=file:///var/lib/kubelet/config.yaml").args(arguments);
    Ok(command)
}

/// Starts it under one of NFD's roles, which differ in their verbs for pods and for the object.
async fn start(cluster: &Cluster, node: &Node, verbs: [&[&str]; 2], arguments: &[&str]) -> Result<Daemon> {
    let rules = json!([
        { "apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list"] },
        { "apiGroups": [""], "resources": ["namespaces", "nodes/proxy"], "verbs": ["get"] },
        { "apiGroups": [""], "resources": ["pods"], "verbs": verbs[0] },
        { "apiGroups": ["topology.node.k8s.io"], "resources": ["noderesourcetopologies"], "verbs": verbs[1] },
    ]);
    cluster.grant(rules).await?;
    let port = cluster.sandbox.port()?;
    let mut command = on_node(cluster, node, arguments)?;
    command.arg("-kubeconfig").arg(cluster.kubeconfig("limited")).arg(format!("-port={port}"));
    Daemon::listening(cluster, command, port)
}

#[tokio::test]
async fn exits_as_nfd_does() -> Result<()> {
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("star.conf"), "excludeList:\n  *: [memory]\n")?;
    for (line, code, message) in [
        ("-version", 0, "nfd-topology-updater v"),
        ("--help", 0, "-sleep-interval"),
        ("-nonsense", 2, "flag provided but not defined: -nonsense"),
        ("-oneshot extra", 2, "unknown command line argument: extra"),
        ("-sleep-interval=60", 2, "a duration with units"),
        ("-oneshot", 1, "pass -kubelet-config-uri, or set NODE_ADDRESS"),
        ("-kubelet-config-uri=ftp://x", 1, "write file:///PATH"),
        ("-kubelet-config-uri=file:///x -config=star.conf", 1, "line 2: a bare * is not valid YAML; put it in quotes"),
        ("-kubelet-config-uri=file:///x", 1, "outside a cluster pass --kubeconfig"),
        (
            "-kubelet-config-uri=file:///x -no-publish -oneshot -podresources-socket=gone",
            1,
            "or set -podresources-socket",
        ),
    ] {
        let mut command = bare(&line.split(' ').collect::<Vec<_>>());
        command.env("NODE_NAME", NODE).current_dir(directory.path());
        let (ended_with, said) = crate::support::outcome(command).await?;
        assert_contains(&said, message);
        assert_eq!(ended_with, code, "{line}");
    }
    Ok(())
}

#[tokio::test]
async fn one_shot_prints_without_a_cluster_or_publishes_under_nfds_own_crd() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let node = Node::join(&cluster, NODE).await?;
    let api = &cluster.api;
    pinned("test-pod-0", "2").run(api).await?;
    let config = cluster.sandbox.dir().join("nfd.conf");
    let text = "\u{feff}excludeList:\r\n  '*': [hugepages-2Mi]\r\n  node-a: [memory]\r\n  node-b: [cpu]\r\n";
    fs::write(&config, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())?;
    let mut command = on_node(&cluster, &node, &["-no-publish", "-oneshot", "-sleep-interval=0", "-config"])?;
    command.arg(config);
    let printed: Value = serde_json::from_str(&stdout_of(command).await?)?;
    assert_eq!(
        printed["zones"][0]["resources"],
        json!([{ "name": "cpu", "capacity": "16", "allocatable": "14", "available": "12" }])
    );
    assert_eq!(
        find(&printed["attributes"], "name", "nodeTopologyPodsFingerprint")["value"],
        "pfp0v001fe53c4dbd2c5f4a0"
    );
    assert!(!api.exists(&topology_path(NODE)).await?);

    // Where upstream's CRD is at hand, the rest runs under it.
    if let Ok(crd) = shared("upstream/crds/topology.node.k8s.io_noderesourcetopologies.yaml") {
        cluster.apply(&fs::read_to_string(crd)?).await?;
    }
    let mut command =
        on_node(&cluster, &node, &["-oneshot", "-pods-fingerprint=false", "-watch-namespace=other", "-kubeconfig"])?;
    command.arg(cluster.kubeconfig("agent"));
    stdout_of(command).await?;
    assert_eq!(api.available(NODE, "cpu").await?, ["14", "16"]);
    assert_eq!(attribute(api, "nodeTopologyPodsFingerprint").await?, Value::Null);
    Ok(())
}

async fn takes_over_nfds_object(release: Release, verbs: [&[&str]; 2]) -> Result<(Daemon, Node, Cluster)> {
    let cluster = cluster_with_crds(ClusterSetup { release, ..ClusterSetup::default() }).await?;
    let node = Node::join(&cluster, NODE).await?;
    let api = &cluster.api;
    let uid = api.get("/api/v1/namespaces/default").await?["metadata"]["uid"].take();
    let owners = json!([{ "apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": uid }]);
    let nfds = json!({
        "apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology",
        "metadata": { "name": NODE, "ownerReferences": owners },
        "attributes": [
            { "name": "nodeTopologyPodsFingerprint", "value": "stale" },
            { "name": "theirs", "value": "kept" },
        ],
        "zones": [
            {
                "name": "node-1", "type": "Node",
                "resources": [{ "name": "cpu", "capacity": 16, "allocatable": 1, "available": -1 }],
            },
        ],
    });
    let apply = ["apply", "--server-side", "--field-manager=node-feature-discovery-topology-updater", "--filename=-"];
    cluster.kubectl(&apply, &nfds.to_string()).await?;

    let updater = start(&cluster, &node, verbs, &["-sleep-interval=200ms"]).await?;
    until_hashed(api, &[]).await?;
    assert_eq!(attribute(api, "theirs").await?, "kept");
    pinned("job", "4").run(api).await?;
    pinned("server", "2").with("restartPolicy", json!("Always")).run(api).await?;
    api.until_available(NODE, "cpu", &["8", "16"]).await?;
    until_hashed(api, &["job", "server"]).await?;

    let before = cluster.requests("limited")?.len();
    updater.until_counted(SCANS, 5.0).await?;
    for request in &cluster.requests("limited")?[before..] {
        assert!(!request.is_write() && (request.resource != "pods" || request.verb == "list"), "at rest: {request:?}");
    }

    node.finish("job").await?;
    api.until_available(NODE, "cpu", &["12", "16"]).await?;
    until_hashed(api, &["job", "server"]).await?;
    api.delete_pod("job").await?;
    until_hashed(api, &["server"]).await?;

    api.delete(&topology_path(NODE)).await?;
    until_hashed(api, &["server"]).await?;
    assert_eq!(api.topology(NODE).await?["metadata"]["ownerReferences"], owners);
    Ok((updater, node, cluster))
}

#[tokio::test]
async fn works_under_nfds_older_role_and_warns() -> Result<()> {
    let (updater, _node, _cluster) =
        takes_over_nfds_object(Release::Current, [&["get"], &["create", "get", "update"]]).await?;
    assert_contains(&updater.log(), "grant list and watch on pods");
    Ok(())
}

#[tokio::test]
async fn works_under_nfds_newer_role_with_an_older_kubelet() -> Result<()> {
    takes_over_nfds_object(Release::Older, [&["get", "list", "watch"], &["create", "patch"]]).await.map(drop)
}

#[tokio::test]
async fn under_the_older_role_a_pod_that_takes_a_finished_ones_name_and_cpus_is_counted() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup { release: Release::Older, ..ClusterSetup::default() }).await?;
    let node = Node::join(&cluster, NODE).await?;
    let api = &cluster.api;
    pinned("job", "4").run(api).await?;
    node.finish("job").await?;
    let updater = start(&cluster, &node, [&["get"], &["create", "get", "update"]], &[]).await?;
    until_hashed(api, &["job"]).await?;
    updater.freeze()?;
    api.delete_pod("job").await?;
    pinned("job", "4").run(api).await?;
    updater.thaw()?;
    api.until_available(NODE, "cpu", &["10", "16"]).await
}

#[tokio::test]
async fn its_token_goes_only_to_a_kubelet_that_is_verified() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut node = Node::new(&cluster, NODE, plimsoll_lab::Machine::default())?;
    let certificate = serve_own_certificate(&mut node, |_| {})?;
    node.config_path = "/elsewhere.yaml";
    node.start(&cluster).await?;
    let uri = format!("-kubelet-config-uri=https://127.0.0.1:{}/configz", node.config["port"]);
    let token = format!("-api-auth-token-file={}", cluster.token_file("agent").display());
    let once = || on_node(&cluster, &node, &["-oneshot", "-no-publish", &uri, &token]);

    let (code, said) = crate::support::outcome(once()?).await?;
    assert!(code == 1 && said.contains("invalid peer certificate"), "{said}");
    assert!(!was_sent_a_token(&cluster)?);
    plimsoll_lab::put(&node.state_dir().join("pki/kubelet.crt"), certificate)?;
    assert_contains(&stdout_of(once()?).await?, "single-numa-node");
    Ok(())
}

#[tokio::test]
async fn serves_the_probes_and_metrics_of_both_releases() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut node = Node::join(&cluster, NODE).await?;
    let [metrics, grpc] = [cluster.sandbox.port()?, cluster.sandbox.port()?];
    let arguments = [&format!("-metrics={metrics}"), "-grpc-health", &grpc.to_string(), "-sleep-interval=200ms"];
    let mut updater = start(&cluster, &node, [&["*"], &["*"]], &arguments).await?;
    updater.until_ready().await?;
    assert_eq!(http_get(updater.port, "/healthz").await?, (200, String::new()));
    let mut client = eventually("gRPC is served", async || {
        Ok(HealthClient::new(tonic::transport::Endpoint::new(format!("http://127.0.0.1:{grpc}"))?.connect().await?))
    })
    .await?;
    assert_eq!(client.check(HealthCheckRequest::default()).await?.get_ref().status, 1);
    assert_contains(&http_get(metrics, "/metrics").await?.1, "\nnfd_topology_updater_build_info{version=\"v");

    node.stop();
    updater.until_counted("nfd_topology_updater_scan_errors_total", 1.0).await?;
    updater.until_unready("cannot reach the kubelet").await?;
    drop(client);
    assert!(updater.terminate().await?.success());
    Ok(())
}
