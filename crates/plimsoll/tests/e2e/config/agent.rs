//! The agent's side: its own settings, its checkpoint and its feedback.

use anyhow::Result;
use plimsoll_lab::{Kind, NODE_CONFIGS, Node, until_equal};
use serde_json::{Value, json};

use super::{FAN, Lab};
use crate::support::{Daemon, assert_contains, plimsoll};

const AGENT: Kind = Kind::AGENT_CONFIG;

fn state(name: &str) -> String {
    format!(r#"plimsoll_config_state{{kind="fans.example.com",state="{name}"}}"#)
}

#[tokio::test]
async fn an_agent_config_changes_a_running_agent_and_its_deletion_undoes_that() -> Result<()> {
    let lab = Lab::empty().await?;
    let node = Node::join(&lab.cluster, "node-a").await?;
    let start = || {
        let mut command = plimsoll().agent(&lab.cluster, &node);
        command.arg("--report-labels=source=flag");
        Daemon::start(&lab.cluster, command)
    };
    let _controller = lab.controller(&[])?;
    let mut agent = start()?;
    let until_report = async |want: (Value, bool)| {
        until_equal("the report's label, and whether it has zones", want, async || {
            let report = lab.api.get(&plimsoll_lab::report_path("node-a")).await?;
            Ok((report["metadata"]["labels"]["source"].clone(), report["status"]["topologyZone"][0].is_object()))
        })
        .await
    };
    lab.api.register("agents", AGENT).await?;
    lab.api.until_available("node-a", "cpu", &["14", "16"]).await?;
    until_report((json!("flag"), true)).await?;

    let report = json!({ "labels": { "source": "config" }, "disableReporters": ["kubelet"] });
    let config = json!({ "topology": { "excludeResources": ["cpu"] }, "report": report });
    lab.api.put(AGENT, "fleet", json!({ "config": config })).await?;
    lab.api.until_available("node-a", "cpu", &["", ""]).await?;
    until_report((json!("config"), false)).await?;
    lab.condition(AGENT, "fleet", "Applied", "Applied").await?;

    // A restart does not pass through what the flags say.
    agent.terminate().await?;
    let before = lab.api.topology("node-a").await?;
    let agent = start()?;
    agent.until_ready().await?;
    assert_eq!(lab.api.topology("node-a").await?, before);

    // Content that the agent refuses is counted, and the earlier one stays.
    let spoilt = json!({ "topology": null, "report": { "labels": { "no label": "x" } } });
    lab.api.put(AGENT, "fleet", json!({ "config": spoilt })).await?;
    assert_contains(&lab.condition(AGENT, "fleet", "Applied", "Failed").await?, "agent on node-a: report.labels has");
    lab.until_status(AGENT, "fleet", json!({ "updatedNodes": 1, "appliedNodes": 0, "failedNodes": 1 })).await?;
    assert_contains(&lab.run("get --node node-a").await?, "report.labels has");
    assert_eq!(lab.api.available("node-a", "cpu").await?, ["", ""]);

    lab.api.delete(&AGENT.path("fleet")).await?;
    lab.api.until_available("node-a", "cpu", &["14", "16"]).await?;
    until_report((json!("flag"), true)).await
}

#[tokio::test]
async fn the_checkpoint_stands_in_only_while_the_api_server_is_away() -> Result<()> {
    let mut lab = Lab::start().await?;
    let _controller = lab.controller(&[])?;
    let agents = [lab.agent("n1", &[])?, lab.agent("n2", &[])?];
    lab.fan("fleet", 1, json!({})).await?;
    lab.until_status(FAN, "fleet", json!({ "appliedNodes": 2 })).await?;

    drop(agents);
    lab.cluster.stop_apiserver();
    std::fs::remove_file(lab.file("n1"))?;
    let mut patient = lab.agent("n1", &[])?;
    let _strict = lab.agent("n2", &["--config-max-age=1s"])?;
    lab.until_speeds(&[("n1", 1), ("n2", 0)]).await?;
    patient.until_unready("keeping the last good configuration").await?;
    patient.until_metric(&state("unconfirmed"), 1.0).await?;

    lab.cluster.start_apiserver().await?;
    lab.until_speeds(&[("n1", 1), ("n2", 1)]).await?;
    patient.until_metric(&state("current"), 1.0).await?;
    patient.terminate().await?;
    lab.api.delete(&FAN.path("fleet")).await?;
    lab.api.delete(&Kind::REGISTRATION.path("fans")).await?;
    lab.until_winners([""; 3]).await?;
    lab.agent("n1", &[])?.until_metric(&state("defaults"), 1.0).await?;
    lab.until_speeds(&[("n1", 0), ("n2", 0)]).await
}

#[tokio::test]
async fn content_is_fetched_once_for_each_hash_and_is_never_taken_under_another() -> Result<()> {
    let lab = Lab::start().await?;
    let mut controller = lab.controller(&[])?;
    let agent = lab.agent("n1", &[])?;
    for rpm in 1..=3 {
        lab.fan("fleet", rpm, json!({})).await?;
        lab.until_speeds(&[("n1", rpm)]).await?;
    }
    lab.label("n1", json!({ "pool": "batch" })).await?;
    lab.cluster.let_the_leader_work().await?;
    assert_eq!(lab.cluster.requests("agent")?.iter().filter(|request| request.resource == "fans").count(), 3);

    controller.terminate().await?;
    lab.fan("fleet", 4, json!({})).await?;
    let mut entry = lab.api.entry("n1", FAN).await?;
    entry["hash"] = json!("0123456789ab");
    let status = json!({ "status": { "katalystCustomConfigList": [entry] } });
    lab.api.patch(&format!("{NODE_CONFIGS}/n1/status"), status).await?;
    agent.until_metric(&state("failed"), 1.0).await?;
    lab.until_speeds(&[("n1", 3)]).await?;
    entry["configType"]["version"] = json!("v2");
    let status = json!({ "status": { "katalystCustomConfigList": [entry] } });
    lab.api.patch(&format!("{NODE_CONFIGS}/n1/status"), status).await?;
    agent.logs("restart it with fans.v2.example.com").await?;
    lab.until_speeds(&[("n1", 3)]).await?;
    let _successor = lab.controller(&[])?;
    lab.until_speeds(&[("n1", 4)]).await
}

#[tokio::test]
async fn another_daemon_follows_its_kind_with_a_role_that_can_only_get_and_list() -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Fan {
        rpm: u64,
    }
    let lab = Lab::start().await?;
    let groups = ["config.katalyst.kubewharf.io", "example.com"];
    lab.cluster.grant(json!([{ "apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"] }])).await?;
    let _controller = lab.controller(&[])?;
    let kubeconfig = lab.cluster.kubeconfig("limited");
    let (tell, speed) = tokio::sync::watch::channel(Some(0));
    let mut loader = plimsoll_config::Loader::connect("fand", "n1", lab.root("n1"), Some(&kubeconfig)).await?;
    loader.follow("fans.v1.example.com", move |fan: Option<Fan>| tell.send(fan.map(|fan| fan.rpm)))?;
    let running = loader.start().await;
    assert_eq!(*speed.borrow(), None);
    for rpm in [1, 2] {
        lab.fan("fleet", rpm, json!({})).await?;
        until_equal("the speed", Some(rpm), async || Ok(*speed.borrow())).await?;
    }
    assert!(running.is_in_contact());
    Ok(())
}
