//! Reading the kubelet's settings, over HTTPS and from its files.

use std::fs;

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Machine, Node, Release, put};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;

use super::{NODE, SCANS, attribute, start_agent, until_attribute};
use crate::support::{Daemon, cluster_with_crds, plimsoll};

#[tokio::test]
async fn the_token_is_reread_and_the_last_policy_stands_in_meanwhile() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut node = Node::join(&cluster, NODE).await?;
    let api = &cluster.api;
    let token = cluster.sandbox.dir().join("token");
    fs::write(&token, "expired")?;
    let uri = format!("--kubelet-config-uri=https://127.0.0.1:{}/configz", node.config["port"]);
    let agent = start_agent(
        &cluster,
        &node,
        &[&uri, &format!("--kubelet-token-file={}", token.display()), "--rescan-interval=200ms"],
    )?;
    agent.until_unready("grant get on nodes/configz").await?;
    assert!(!attribute(api, "topologyManagerPolicy").await.is_ok_and(|policy| policy.is_string()), "it was guessed");
    fs::copy(cluster.token_file("agent"), &token)?;
    until_attribute(api, "topologyManagerPolicy", "single-numa-node").await?;

    fs::write(&token, "expired")?;
    node.config["topologyManagerPolicy"] = json!("restricted");
    node.start(&cluster).await?;
    agent.logs("keeping the last known policy").await?;
    agent.until_counted(SCANS, 1.0).await?;
    assert_eq!(attribute(api, "topologyManagerPolicy").await?, "single-numa-node");
    fs::copy(cluster.token_file("agent"), &token)?;
    until_attribute(api, "topologyManagerPolicy", "restricted").await
}

#[tokio::test]
async fn a_self_signed_kubelet_is_verified_by_its_own_file_or_gets_no_token() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut node = Node::new(&cluster, NODE, Machine::default())?;
    let ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    node.config["address"] = json!(if ipv6 { "::1" } else { "127.0.0.1" });
    node.config["tlsCertFile"] = json!("");
    node.config["tlsPrivateKeyFile"] = json!("");
    node.start(&cluster).await?;
    let uri = format!(
        "--kubelet-config-uri=https://{}:{}/configz",
        if ipv6 { "[::1]" } else { "127.0.0.1" },
        node.config["port"]
    );
    let other_authority = format!("--kubelet-ca-file={}", cluster.sandbox.dir().join("ca.crt").display());

    start_agent(&cluster, &node, &[&uri, &other_authority])?
        .until_unready("accept the risk with --kubelet-insecure-tls")
        .await?;
    assert!(!was_sent_a_token(&cluster)?);
    start_agent(&cluster, &node, &[&uri, &other_authority, "--kubelet-insecure-tls"])?.until_ready().await?;
    assert!(was_sent_a_token(&cluster)?);
    start_agent(&cluster, &node, &[&uri])?.until_ready().await
}

/// The kubelet has the API server review each token that it gets.
pub(super) fn was_sent_a_token(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.requests("system:node:node-a")?.iter().any(|request| request.resource == "tokenreviews"))
}

/// Has the kubelet serve a certificate that it signed itself, for another name than any that it is reached by.
pub(super) fn serve_own_certificate(node: &mut Node, adjust: fn(&mut CertificateParams)) -> Result<String> {
    let key = KeyPair::generate()?;
    let mut parameters = CertificateParams::new(["another-name".into()])?;
    adjust(&mut parameters);
    let certificate = parameters.self_signed(&key)?.pem();
    for (setting, name, content) in
        [("tlsCertFile", "own.crt", &certificate), ("tlsPrivateKeyFile", "own.key", &key.serialize_pem())]
    {
        put(&node.root().join(name), content)?;
        node.config[setting] = json!(node.root().join(name));
    }
    Ok(certificate)
}

#[tokio::test]
async fn the_nodes_own_certificate_is_trusted_whatever_it_says() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut node = Node::new(&cluster, NODE, Machine::default())?;
    let as_on_aks: fn(&mut CertificateParams) = |own| own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let expired: fn(&mut CertificateParams) = |own| own.not_after = rcgen::date_time_ymd(2020, 1, 1);
    for (adjust, place) in
        [(as_on_aks, "etc/kubernetes/certs/kubeletserver.crt"), (expired, "var/lib/kubelet/pki/kubelet.crt")]
    {
        let certificate = serve_own_certificate(&mut node, adjust)?;
        node.start(&cluster).await?;
        let uri = format!("--kubelet-config-uri=https://127.0.0.1:{}/configz", node.config["port"]);
        let named = format!("--kubelet-ca-file={}", node.root().join("own.crt").display());
        start_agent(&cluster, &node, &[&uri, &named])?.until_ready().await?;

        let agent = start_agent(&cluster, &node, &[&uri])?;
        agent.until_unready("invalid peer certificate").await?;
        put(&node.root().join(place), certificate)?;
        agent.until_ready().await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_node_uses_the_source_that_its_kubelet_allows() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let rules = json!([
        { "apiGroups": [""], "resources": ["nodes/configz", "nodes", "pods"], "verbs": ["get", "list", "watch"] },
        { "apiGroups": ["topology.node.k8s.io", "config.katalyst.kubewharf.io"], "resources": ["*"], "verbs": ["*"] },
    ]);
    cluster.grant(rules).await?;
    // The older kubelet refuses that role, and is laid out as on EKS. The newer has a flag that no file shows.
    let mut older = Node::new(&cluster, NODE, Machine::default())?;
    older.release = Some(Release::Older);
    older.config_path = "/etc/kubernetes/kubelet/config.json";
    let drop_ins = older.config_file().with_added_extension("d");
    let drop_in = json!({ "apiVersion": older.config["apiVersion"], "kind": older.config["kind"], "topologyManagerPolicy": "restricted" });
    put(&drop_ins.join("40-nodeadm.conf"), drop_in)?;
    older.flags.push(format!("--config-dir={}", drop_ins.display()));
    let mut newer = Node::new(&cluster, "node-b", Machine::default())?;
    newer.flags.push("--topology-manager-policy=best-effort".into());

    for (node, want) in [(&mut older, "RestrictedContainerLevel"), (&mut newer, "BestEffortContainerLevel")] {
        node.start(&cluster).await?;
        let mut command = plimsoll().agent(&cluster, node);
        command
            .env("NODE_ADDRESS", "127.0.0.1")
            .args(["--report=false", "--kubeconfig"])
            .arg(cluster.kubeconfig("limited"));
        let agent = Daemon::start(&cluster, command)?;
        agent.until_ready().await?;
        assert_eq!(cluster.api.topology(&node.name).await?["topologyPolicies"][0], want);
    }
    assert!(was_sent_a_token(&cluster)?, "the older kubelet was not asked");
    Ok(())
}
