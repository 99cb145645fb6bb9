//! What keeps relief from evicting.

use anyhow::Result;
use plimsoll_lab::{stdout_of, until_equal};
use serde_json::json;

use super::{GI, Lab, asking};
use crate::support::{as_admin, assert_contains, event};

#[tokio::test]
async fn a_dry_run_a_budget_and_the_limits_each_hold_and_a_restart_resets_none() -> Result<()> {
    let mut lab = Lab::start("--sample-interval=1s").await?;
    let api = lab.cluster.api.clone();
    let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    let budget = json!({ "maxUnavailable": 0, "selector": { "matchLabels": { "app": "web" } } });
    api.create(budgets, json!({ "metadata": { "name": "web" }, "spec": budget })).await?;
    let pods = lab.deploy(asking("web", 25), 10).await?;
    lab.start_controller(&["--dry-run"])?;
    for pod in &pods {
        lab.nodes[0].set_usage(pod, 0.1, 20 * GI).await?;
    }
    lab.controller.as_ref().expect("it runs").logs("would evict it from node-a").await?;
    assert!(lab.cluster.requests("controller")?.iter().all(|request| request.resource != "pods/eviction"));

    lab.start_controller(&[])?;
    assert_contains(&event(&lab.cluster, "node-a", "ReliefBlocked").await?, "a disruption budget refuses");
    lab.until_hindered_by("no_victims").await?;
    lab.cluster.assert_at_rest().await?;

    // Four pods would have to go, and a workload loses three at most.
    api.delete(&format!("{budgets}/web")).await?;
    api.until_allocatable("node-a", "memory", "175Gi").await?;
    lab.start_controller(&[])?;
    lab.controller.as_ref().expect("it runs").logs("Nothing is evicted").await?;
    let explanation = async || stdout_of(as_admin(&lab.cluster, "explain node-a")).await;
    let is_limited = async || Ok(explanation().await?.contains("for 7, its workload has reached its limit"));
    until_equal("the limit is what holds", true, is_limited).await?;
    lab.cluster.let_the_leader_work().await?;
    assert_eq!(lab.evicted()?.len(), 3);
    Ok(())
}
