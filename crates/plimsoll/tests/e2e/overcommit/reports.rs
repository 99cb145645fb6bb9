//! What a node's CustomNodeResource does to its amounts.

use std::time::SystemTime;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Lab, Mode, NODE, POOL};
use crate::support::assert_contains;

const REPORT: &str = "/apis/node.katalyst.kubewharf.io/v1alpha1/customnoderesources/node-a";
const REALTIME: &str = "katalyst.kubewharf.io/realtime_cpu_overcommit_ratio";

impl Lab {
    /// Writes the report as an agent would. The keys are Katalyst's, without their prefix.
    pub(super) async fn report(&self, facts: Value, made: Option<SystemTime>) -> Result<()> {
        let mut annotations = json!({});
        for (key, value) in facts.as_object().into_iter().flatten() {
            annotations[format!("katalyst.kubewharf.io/{key}")] = value.clone();
        }
        if let Some(made) = made {
            annotations["overcommit.plimsoll.dev/reported-at"] = json!(humantime::format_rfc3339(made).to_string());
        }
        let metadata = json!({ "name": NODE, "annotations": annotations });
        let report = json!({
            "apiVersion": "node.katalyst.kubewharf.io/v1alpha1",
            "kind": "CustomNodeResource",
            "metadata": metadata,
        });
        let apply = ["apply", "--server-side", "--filename=-"];
        self.cluster.kubectl(&apply, &report.to_string()).await.map(drop)
    }
}

#[tokio::test]
async fn katalysts_report_lowers_the_ratio_and_losing_it_raises_nothing() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let mut controller = lab.doubled_bare_node(&[]).await?;
    lab.report(
        json!({ "cpu_overcommit_ratio": "1.50", "overcommit_cpu_manager": "static", "guaranteed_cpus": "4" }),
        None,
    )
    .await?;
    lab.until_shown("43", false).await?;
    assert_eq!(lab.annotation(REALTIME).await?, "1.50");
    assert_contains(&lab.condition(POOL, "EstimatesFresh", "EstimateUndated").await?, "does not expire");

    controller.terminate().await?;
    lab.api.delete(REPORT).await?;
    let _controller = lab.controller(&[])?;
    lab.until_shown("30", false).await?;
    assert_contains(&lab.condition(POOL, "EstimatesFresh", "EstimateExpired").await?, NODE);
    assert_eq!(lab.annotation(REALTIME).await?, "1");

    lab.api.put_config(POOL, json!({ "enableDynamicOvercommit": false })).await?;
    lab.until_shown("56", false).await?;
    assert_eq!(lab.annotation(REALTIME).await?, Value::Null);
    Ok(())
}

#[tokio::test]
async fn a_required_estimate_is_awaited_and_a_dated_one_expires_by_itself() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let _controller = lab.doubled_bare_node(&["--estimate-max-age=10s"]).await?;
    lab.api.put_config(POOL, json!({ "enableDynamicOvercommit": true })).await?;
    lab.condition(POOL, "EstimatesFresh", "EstimateAwaited").await?;
    let before = lab.api.node(NODE).await?;
    lab.report(json!({ "cpu_overcommit_ratio": "2.40", "memory_overcommit_ratio": "1.00" }), Some(SystemTime::now()))
        .await?;
    lab.condition(POOL, "EstimatesFresh", "EstimateExpired").await?;
    assert_eq!(lab.api.cpu_history(&before).await?, ["30", "60", "30"]);
    Ok(())
}

#[tokio::test]
async fn the_static_memory_manager_holds_memory_at_one() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let _controller = lab.doubled_bare_node(&[]).await?;
    lab.api.put_config(POOL, json!({ "resourceOvercommitRatio": { "memory": "2" } })).await?;
    lab.api.until_allocatable(NODE, "memory", "240Gi").await?;
    lab.report(json!({ "overcommit_memory_manager": "Static" }), None).await?;
    lab.api.until_allocatable(NODE, "memory", "120Gi").await?;
    lab.condition(POOL, "MemoryOvercommitted", "StaticMemoryManager").await?;
    // Katalyst's scheduler plugin refuses the whole node unless it, too, arrives at 1.
    assert_eq!(lab.annotation("katalyst.kubewharf.io/realtime_memory_overcommit_ratio").await?, "1");
    lab.until_shown("60", false).await
}
