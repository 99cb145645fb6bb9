//! What the guard refuses, on one replica and on two.

use anyhow::{Result, ensure};
use futures::future::join_all;
use plimsoll_lab::{Pod, eventually, find, until_equal};
use serde_json::{Value, json};

use super::{Lab, Mode, NODE, POOL, worker};
use crate::support::{add_bare_node, assert_contains};

in_both_modes!(
    a_pod_that_is_larger_than_the_node_or_was_placed_before_a_fall_waits_and_says_why,
    two_replicas_share_one_ledger_across_a_change_of_leader,
    a_node_that_is_over_full_and_ready_cannot_be_deleted,
);

const CLAIM: &str = "/api/v1/namespaces/default/persistentvolumeclaims/data";

impl Lab {
    /// Waits until the scheduler has met a refusal for the pod, and returns its message.
    async fn refusal_of(&self, pod: &str) -> Result<String> {
        eventually("the guard refuses the pod", async || {
            let events = self.api.list(&format!("/api/v1/events?fieldSelector=involvedObject.name={pod}")).await?;
            let messages = events.iter().filter_map(|event| event["message"].as_str());
            Ok(anyhow::Context::context(messages.into_iter().find(|it| it.contains("guard.plimsoll.dev")), "none")?
                .into())
        })
        .await
    }

    /// A claim that stays unbound until the test binds it, since no volume controller runs.
    async fn add_slow_volume(&self) -> Result<()> {
        let class = json!({
            "metadata": { "name": "slow" }, "provisioner": "example.com/none", "volumeBindingMode": "WaitForFirstConsumer",
        });
        self.api.create("/apis/storage.k8s.io/v1/storageclasses", class).await?;
        let size = json!({ "storage": "1Gi" });
        let spec =
            json!({ "storageClassName": "slow", "accessModes": ["ReadWriteOnce"], "resources": { "requests": size } });
        let claim = json!({ "metadata": { "name": "data" }, "spec": spec });
        self.api.create("/api/v1/namespaces/default/persistentvolumeclaims", claim).await?;
        let spec = json!({ "capacity": size, "accessModes": ["ReadWriteOnce"], "hostPath": { "path": "/data" } });
        self.api
            .create("/api/v1/persistentvolumes", json!({ "metadata": { "name": "data" }, "spec": spec }))
            .await
            .map(drop)
    }

    /// Binds twelve new pods of 2 CPUs all at once, and returns how many got in.
    async fn burst(&self, round: &str) -> Result<usize> {
        let names = Vec::from_iter((0..12).map(|index| format!("{round}-{index}")));
        for name in &names {
            Pod::burstable(name, json!({ "cpu": "2" })).create(&self.api).await?;
        }
        let mut bound = 0;
        for result in join_all(names.iter().map(|name| self.api.bind(name, NODE))).await {
            match result {
                Ok(()) => bound += 1,
                Err(error) => assert_contains(&format!("{error:#}"), "node node-a cannot take the pod"),
            }
        }
        Ok(bound)
    }
}

async fn a_pod_that_is_larger_than_the_node_or_was_placed_before_a_fall_waits_and_says_why(mode: Mode) -> Result<()> {
    let mut lab = Lab::start(mode).await?;
    lab.cluster.start_scheduler()?;
    let controller = lab.doubled_bare_node(&[]).await?;
    Pod::burstable("huge", json!({ "cpu": "40" })).create(&lab.api).await?;
    assert_contains(
        &lab.refusal_of("huge").await?,
        "requests cpu 40, which is larger than the 30 that the node physically has",
    );
    assert!(controller.metric(r#"plimsoll_guard_refusals_total{reason="larger_than_node"}"#).await? >= 1.0);
    assert_eq!(lab.bound_pods().await?, [""; 0]);
    lab.api.force_delete_pod("huge").await?;

    for index in 0..3 {
        worker(index).on(NODE).create(&lab.api).await?;
    }
    lab.add_slow_volume().await?;
    worker(9)
        .with("volumes", json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]))
        .create(&lab.api)
        .await?;
    let chosen_node =
        async || Ok(lab.api.get(CLAIM).await?["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].take());
    until_equal("the node that the scheduler has chosen", NODE, chosen_node).await?;
    // Long enough for the node to be let go altogether.
    lab.api.delete_config(POOL).await?;
    lab.until_annotated("overcommit.plimsoll.dev/record", Value::Null).await?;
    let annotations = json!({ "pv.kubernetes.io/bind-completed": "yes" });
    lab.api
        .patch(CLAIM, json!({ "metadata": { "annotations": annotations }, "spec": { "volumeName": "data" } }))
        .await?;
    assert_contains(
        &lab.refusal_of("worker-9").await?,
        "no longer fits: the node's pods request 30 of its target of 30",
    );
    lab.api.until_unschedulable("worker-9").await
}

async fn two_replicas_share_one_ledger_across_a_change_of_leader(mode: Mode) -> Result<()> {
    let lab = Lab::start(mode).await?;
    let ([mut leader, standby], _service) = lab.replicas(&[]).await?;
    for index in 0..5 {
        worker(index).on(NODE).create(&lab.api).await?;
    }
    assert_eq!(lab.burst("first").await?, 5);
    assert_eq!(standby.metric(r#"plimsoll_guard_reviews_total{outcome="forwarded"}"#).await?, 12.0);
    assert_eq!(leader.metric(r#"plimsoll_guard_refusals_total{reason="full"}"#).await?, 7.0);

    lab.api.set_ratio(POOL, "1.2").await?;
    lab.until_shown("60", true).await?;
    leader.kill();
    for index in 0..3 {
        lab.api.force_delete_pod(&format!("worker-{index}")).await?;
    }
    // Nobody has taken the 30 CPUs away yet, and only 6 of them are under the target.
    assert_eq!(lab.burst("between").await?, 3);
    standby.until_metric("plimsoll_leader", 1.0).await?;
    lab.until_shown("36", false).await?;
    lab.api.force_delete_pod("worker-3").await?;
    assert_eq!(lab.burst("last").await?, 5);
    Ok(())
}

async fn a_node_that_is_over_full_and_ready_cannot_be_deleted(mode: Mode) -> Result<()> {
    let lab = Lab::start(mode).await?;
    let _controller = lab.doubled_bare_node(&[]).await?;
    let path = "/api/v1/nodes/node-a";
    let set_ready =
        async |status| lab.patch_status(NODE, json!({ "conditions": [{ "type": "Ready", "status": status }] })).await;
    let until_deletable = async |case: &str, want: bool| {
        eventually(case, async || {
            let result = lab.api.delete(&format!("{path}?dryRun=All")).await.map_err(|error| format!("{error:#}"));
            ensure!(
                result.is_ok() == want && result.as_ref().err().is_none_or(|it| it.contains("kubectl drain")),
                "{result:?}"
            );
            Ok(())
        })
        .await
    };
    set_ready("True").await?;
    for index in 0..4 {
        worker(index).on(NODE).create(&lab.api).await?;
    }
    let scale_down = json!([{ "key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule" }]);
    for (case, patch, want) in [
        ("it is only cordoned", json!({ "spec": { "unschedulable": true } }), false),
        ("Karpenter drains it", json!({ "metadata": { "finalizers": ["karpenter.sh/termination"] } }), true),
        (
            "cluster-autoscaler removes it",
            json!({ "metadata": { "finalizers": null }, "spec": { "taints": scale_down } }),
            true,
        ),
        ("neither does", json!({ "spec": { "taints": null } }), false),
    ] {
        lab.api.patch(path, patch).await?;
        until_deletable(case, want).await?;
    }
    set_ready("Unknown").await?;
    until_deletable("its machine is gone", true).await?;
    assert_eq!(find(&set_ready("True").await?["status"]["conditions"], "type", "Ready")["status"], "True");
    lab.api.force_delete_pod("worker-0").await?;
    until_deletable("its pods fit", true).await
}

#[tokio::test]
async fn the_guard_works_on_the_oldest_supported_kubernetes_and_leaves_other_nodes_and_kube_system_alone() -> Result<()>
{
    let lab = Lab::start(Mode::WebhookOnOldest).await?;
    let _controller = lab.doubled_bare_node(&[]).await?;
    add_bare_node(&lab.cluster, "in-no-pool", None).await?;
    let huge = Pod::burstable("huge", json!({ "cpu": "40" }));
    let target = |node| json!({ "metadata": { "name": "huge" }, "target": { "name": node } });
    for (namespace, node, is_bound) in
        [("default", NODE, false), ("default", "in-no-pool", true), ("kube-system", NODE, true)]
    {
        let namespace = format!("/api/v1/namespaces/{namespace}");
        let _ = lab.api.create(&format!("{namespace}/pods"), huge.manifest.clone()).await;
        let result = lab.api.create(&format!("{namespace}/bindings"), target(node)).await;
        assert_eq!(result.is_ok(), is_bound, "{namespace} on {node}: {result:?}");
    }
    Ok(())
}
