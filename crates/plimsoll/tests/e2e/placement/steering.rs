//! What becomes of a pod that the guard has refused.

use anyhow::Result;
use plimsoll_lab::{Pod, stdout_of};
use serde_json::{Value, json};

use super::Lab;
use crate::support::{as_admin, assert_contains, event, outcome};

const REFUSALS: &str = r#"plimsoll_guard_refusals_total{reason="kubelet"}"#;

/// The scheduler prefers node-a, where 12 CPUs are free and no zone has 10, to node-b, where one zone is whole.
async fn mislead_the_scheduler(arguments: &[&str]) -> Result<Lab> {
    let mut lab = Lab::start(2, arguments).await?;
    lab.cluster.start_scheduler()?;
    for (name, cpus, node) in [("a-0", 9, "node-a"), ("a-1", 9, "node-a"), ("b-0", 14, "node-b")] {
        Pod::pinned(name, cpus).on(node).run(&lab.api).await?;
    }
    Pod::burstable("ballast", json!({ "cpu": "6", "memory": "100Gi" })).on("node-b").run(&lab.api).await?;
    Ok(lab)
}

#[tokio::test]
async fn a_refused_pod_is_sent_to_a_node_that_fits_and_the_next_waits_for_a_zone() -> Result<()> {
    let lab = mislead_the_scheduler(&[]).await?;
    Pod::pinned("first", 10).run(&lab.api).await?;
    assert_eq!(lab.node_of("first").await?, "node-b");
    assert!(lab.controller.metric("plimsoll_placement_steered_total").await? >= 1.0);

    Pod::pinned("second", 10).create(&lab.api).await?;
    let note = event(&lab.cluster, "second", "NoNodeFits").await?;
    assert_contains(&note, "On 1, no single NUMA zone has room");
    assert_contains(&note, "On 1, the node has too little cpu left.");
    insta::assert_snapshot!("explain_pod", stdout_of(as_admin(&lab.cluster, "explain pod second")).await?);
    insta::assert_snapshot!("explain_pod_json", stdout_of(as_admin(&lab.cluster, "explain pod/second -o json")).await?);
    let (code, message) = outcome(as_admin(&lab.cluster, "explain pod second -n other")).await?;
    assert_eq!(code, 1);
    assert_contains(&message, "there is no pod other/second");
    lab.controller.until_counted(REFUSALS, 1.0).await?;
    assert_eq!(lab.api.pod("second").await?["status"]["nominatedNodeName"], Value::Null);

    lab.api.delete_pod("first").await?;
    lab.api.until_phase("second", "Running").await?;
    let events = lab.api.list("/api/v1/namespaces/default/events?fieldSelector=reason=NoNodeFits").await?;
    assert_eq!(events.len(), 1);
    lab.assert_none_failed().await
}

#[tokio::test]
async fn with_steering_off_no_pod_is_written_to() -> Result<()> {
    let lab = mislead_the_scheduler(&["--steering=false"]).await?;
    Pod::pinned("first", 10).create(&lab.api).await?;
    lab.controller.until_counted(REFUSALS, 3.0).await?;
    assert_eq!(lab.node_of("first").await?, Value::Null);
    assert!(lab.cluster.writes("controller")?.iter().all(|write| !write.contains(" pods")));
    Ok(())
}

#[tokio::test]
async fn a_node_whose_agent_has_stopped_is_not_closed_and_what_its_kubelet_refuses_is_noticed() -> Result<()> {
    let mut lab = Lab::start(1, &[]).await?;
    lab.cluster.start_scheduler()?;
    Pod::pinned("old", 14).run(&lab.api).await?;
    lab.api.until_available("node-a", "cpu", &["0", "16"]).await?;
    lab.agents.clear();
    lab.api.delete_pod("old").await?;
    Pod::pinned("new", 14).run(&lab.api).await?;
    lab.api.delete_pod("new").await?;

    Pod::pinned("wide", 20).on("node-a").create(&lab.api).await?;
    lab.api.until_phase("wide", "Failed").await?;
    for command in ["status", "doctor"] {
        assert_contains(
            &outcome(as_admin(&lab.cluster, command)).await?.1,
            "default/wide on node-a (TopologyAffinityError)",
        );
    }
    assert_contains(
        &stdout_of(as_admin(&lab.cluster, "explain pod wide")).await?,
        "was failed by the kubelet of node-a",
    );
    Ok(())
}
