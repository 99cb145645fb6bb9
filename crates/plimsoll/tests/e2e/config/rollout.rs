//! Canaries, pauses and rollbacks, with agents that follow them.

use anyhow::Result;
use plimsoll_lab::{Kind, items, until_equal};
use serde_json::{Value, json};

use super::{FAN, Lab, NODES, canary};
use crate::support::{add_bare_node, assert_contains, event};

async fn until_history(lab: &Lab, want: &[(u64, u64)]) -> Result<()> {
    let pair = |row: &Value| (row["revision"].as_u64().unwrap_or(0), row["config"]["rpm"].as_u64().unwrap_or(0));
    let read = async || Ok(Vec::from_iter(items(&lab.json("history fans/fleet").await?["revisions"]).map(pair)));
    until_equal("the revisions and their speeds", want, read).await
}

#[tokio::test]
async fn a_canary_of_one_stays_one_through_a_restart_and_a_join_and_is_rolled_back() -> Result<()> {
    let lab = Lab::start().await?;
    let mut controller = lab.controller(&[])?;
    let mut agents = NODES.iter().map(|node| lab.agent(node, &[])).collect::<Result<Vec<_>>>()?;
    lab.fan("fleet", 1, json!({})).await?;
    lab.until_speeds(&[("n1", 1), ("n2", 1), ("n3", 1)]).await?;
    lab.condition(FAN, "fleet", "Applied", "Applied").await?;
    assert_contains(&lab.error_of("rollback fans/fleet").await?, "no earlier revision");

    lab.fan("fleet", 2, canary(1)).await?;
    lab.until_speeds(&[("n1", 2), ("n2", 1), ("n3", 1)]).await?;
    let counts = |nodes| json!({ "targetNodes": nodes, "canaryNodes": 1, "updatedNodes": 1, "appliedNodes": 1 });
    lab.until_status(FAN, "fleet", counts(3)).await?;

    // With its disk wiped, only the stored revision has what this agent should run.
    agents[1].kill();
    std::fs::remove_dir_all(lab.root("n2"))?;
    controller.terminate().await?;
    let _successor = lab.controller(&[])?;
    add_bare_node(&lab.cluster, "a-first", None).await?;
    agents.extend([lab.agent("n2", &[])?, lab.agent("a-first", &[])?]);
    lab.until_speeds(&[("a-first", 1), ("n1", 2), ("n2", 1), ("n3", 1)]).await?;
    lab.until_status(FAN, "fleet", counts(4)).await?;
    assert_contains(&lab.run("get --node n2").await?, "keeps earlier content: this node is outside its canary");

    let requests = async || {
        lab.cluster.assert_at_rest().await?;
        lab.cluster.requests("agent").map(|all| all.len())
    };
    assert_eq!(requests().await?, requests().await?);

    until_history(&lab, &[(1, 1), (2, 2)]).await?;
    assert_contains(&lab.run("rollback fans/fleet --dry-run").await?, "(dry run)");
    assert_eq!(lab.api.get(&FAN.path("fleet")).await?["spec"]["config"]["rpm"], 2);
    assert_contains(&lab.run("rollback fans/fleet").await?, "default/fleet is back at revision 1");
    lab.until_speeds(&[("a-first", 1), ("n1", 1), ("n2", 1), ("n3", 1)]).await?;
    until_history(&lab, &[(2, 2), (3, 1)]).await
}

#[tokio::test]
async fn a_pause_and_an_empty_canary_hold_content_back_and_say_so() -> Result<()> {
    let lab = Lab::start().await?;
    let _controller = lab.controller(&[])?;
    let _agent = lab.agent("n1", &[])?;
    for rpm in 1..=4 {
        lab.fan("fleet", rpm, json!({ "revisionHistoryLimit": 1 })).await?;
        lab.condition(FAN, "fleet", "RolledOut", "Complete").await?;
    }
    until_history(&lab, &[(2, 2), (3, 3), (4, 4)]).await?;

    lab.fan("fleet", 5, canary("10%")).await?;
    assert_contains(&event(&lab.cluster, "fleet", "CanaryIsZero").await?, "the canary comes to no node");
    lab.fan("fleet", 5, json!({ "paused": true, "updateStrategy": null })).await?;
    lab.condition(FAN, "fleet", "RolledOut", "Paused").await?;
    add_bare_node(&lab.cluster, "n4", None).await?;
    let _newcomer = lab.agent("n4", &[])?;
    lab.until_speeds(&[("n1", 4), ("n4", 4)]).await?;

    // A slip in the registration costs no revision.
    lab.api.register("fans", Kind { resource: "fanz", ..FAN }).await?;
    lab.until_winners([""; 3]).await?;
    lab.cluster.let_the_leader_work().await?;
    lab.api.register("fans", FAN).await?;
    lab.until_speeds(&[("n1", 4), ("n4", 4)]).await?;

    assert_contains(&lab.run("history fan/fleet --revision 3").await?, "  rpm: 3");
    assert_contains(&lab.error_of("rollback fans/fleet --to-revision 1").await?, "it has 3, 4, 5");
    assert_contains(&lab.run("rollback fans/fleet --to-revision 3 -n default").await?, "no longer paused");
    lab.until_speeds(&[("n1", 3), ("n4", 3)]).await
}
