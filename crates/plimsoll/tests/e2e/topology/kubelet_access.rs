//! Reading the kubelet's settings over HTTPS.

use std::fs;

use anyhow::Result;
use plimsoll_lab::{ClusterSetup, Machine, Node, topology_path};
use serde_json::json;

use super::{NODE, SCANS, attribute, start_agent, until_attribute};
use crate::support::cluster_with_crds;

#[tokio::test]
async fn the_token_is_reread_and_the_last_policy_stands_in_meanwhile() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let (mut node, api) = (Node::join(&cluster, NODE).await?, &cluster.api);
    let token = cluster.sandbox.dir().join("token");
    fs::write(&token, "expired")?;
    let uri = format!("--kubelet-config-uri=https://127.0.0.1:{}/configz", node.config["port"]);
    let agent = start_agent(
        &cluster,
        &node,
        &[&uri, &format!("--kubelet-token-file={}", token.display()), "--rescan-interval=200ms"],
    )?;
    agent.until_unready("grant get on nodes/configz").await?;
    assert!(!api.exists(&topology_path(NODE)).await?, "no policy is guessed");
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
    (node.config["tlsCertFile"], node.config["tlsPrivateKeyFile"]) = (json!(""), json!(""));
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
    let reviewed = || {
        Ok::<_, anyhow::Error>(
            cluster.requests("system:node:node-a")?.iter().any(|request| request.resource == "tokenreviews"),
        )
    };
    assert!(!reviewed()?, "the kubelet was sent a token");
    start_agent(&cluster, &node, &[&uri, &other_authority, "--kubelet-insecure-tls"])?.until_ready().await?;
    assert!(reviewed()?);
    start_agent(&cluster, &node, &[&uri])?.until_ready().await
}
