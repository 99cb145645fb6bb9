//! To the scheduler's preemption, a held-up node is a full node like any other.

use anyhow::{Result, ensure};
use plimsoll_lab::Pod;
use serde_json::json;

use super::{Lab, Mode, NODE, POOL};

in_both_modes!(a_pod_takes_as_many_victims_on_a_held_up_node_as_on_a_full_one);

async fn a_pod_takes_as_many_victims_on_a_held_up_node_as_on_a_full_one(mode: Mode) -> Result<()> {
    let mut lab = Lab::start(mode).await?;
    lab.cluster.start_scheduler()?;
    let _running = lab.doubled_node(0).await?;
    // The scheduler sometimes chooses its victims twice. With these priorities it chooses the same ones again.
    for value in (1..=7).chain([1000]) {
        let class = json!({ "metadata": { "name": format!("priority-{value}") }, "value": value });
        lab.api.create("/apis/scheduling.k8s.io/v1/priorityclasses", class).await?;
    }
    for index in 0..30 {
        let job = Pod::burstable(&format!("job-{index}"), json!({ "cpu": "2" })).on(NODE);
        job.with("priorityClassName", json!(format!("priority-{}", 7.min(index + 1)))).create(&lab.api).await?;
    }
    for index in 0..30 {
        lab.api.until_phase(&format!("job-{index}"), "Running").await?;
    }
    lab.add_backlog("2").await?;
    let takes_two_victims = async |name: &str, class: &str| {
        let before = lab.bound_pods().await?;
        Pod::burstable(name, json!({ "cpu": "4" })).with("priorityClassName", json!(class)).run(&lab.api).await?;
        let after = lab.bound_pods().await?;
        let victims = before.iter().filter(|pod| !after.contains(pod)).count();
        ensure!(victims == 2, "{name} took {victims} victims:\n{}", lab.story().await?);
        Ok(())
    };
    takes_two_victims("on-a-full-node", "priority-1000").await?;

    lab.api.set_ratio(POOL, "1").await?;
    lab.until_shown("60", true).await?;
    let before = lab.api.node(NODE).await?;
    takes_two_victims("high", "priority-1000").await?;
    takes_two_victims("critical", "system-cluster-critical").await?;
    assert_eq!(lab.api.cpu_history(&before).await?, ["60"]);
    assert!(lab.bound_pods().await?.iter().all(|name| !name.starts_with("backlog")));
    Ok(())
}
