//! Watches that break, and kinds and objects that go bad under them.

use anyhow::Result;
use plimsoll_lab::{Proxy, Weather, until_equal};
use serde_json::{Value, json};

use super::{Lab, Mode, NODE, POOL, worker};
use crate::support::{add_bare_node, assert_contains};

const CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodeovercommitconfigs.overcommit.katalyst.kubewharf.io";

#[tokio::test]
async fn a_bad_config_harms_no_other_and_without_their_crd_the_nodes_step_down() -> Result<()> {
    let lab = Lab::start(Mode::Webhook).await?;
    let mut crd = lab.api.get(CRD).await?;
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    lab.api.replace(CRD, crd).await?;
    let bad = json!({ "nodeOvercommitSelectorVal": "other", "resourceOvercommitRatio": ["2"] });
    plimsoll_lab::eventually("the schema is loose", async || lab.api.put_config("bad", bad.clone()).await).await?;
    let controller = lab.doubled_bare_node(&[]).await?;
    assert!(lab.condition("bad", "Valid", "Invalid").await?.contains("spec cannot be decoded"));

    lab.api.delete(CRD).await?;
    lab.until_shown("30", false).await?;
    lab.until_annotated("overcommit.plimsoll.dev/record", Value::Null).await?;
    controller.logs("install the CRDs").await?;
    crate::support::plimsoll().install_crds(&lab.cluster).await?;
    lab.api.set_ratio(POOL, "3").await?;
    lab.until_shown("90", false).await
}

#[tokio::test]
async fn a_broken_watch_resumes_and_a_leader_whose_watch_stays_broken_steps_down() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let proxy = Proxy::start(&lab.cluster, "controller").await?;
    let leader = lab.doubled_bare_node(&[&format!("--kubeconfig={}", proxy.kubeconfig.display())]).await?;
    let lists_of_pods = || {
        let requests = lab.cluster.requests("controller")?;
        anyhow::Ok(requests.iter().filter(|request| request.verb == "list" && request.resource == "pods").count())
    };
    let before = lists_of_pods()?;
    proxy.break_watches();
    add_bare_node(&lab.cluster, "joined-meanwhile", Some(POOL)).await?;
    lab.api.until_allocatable("joined-meanwhile", "cpu", "60").await?;
    leader.logs("watching pods again").await?;
    assert_eq!(lists_of_pods()?, before + 1, "only the request that asks for the present version");

    let standby = lab.controller(&[&lab.another_port()?])?;
    standby.until_ready().await?;
    proxy.set(Weather::FailingForPods);
    proxy.break_watches();
    lab.api.set_ratio(POOL, "3").await?;
    leader.logs("stepping down, since the view of the cluster is stale").await?;
    lab.api.until_allocatable(NODE, "cpu", "90").await?;
    let leaders = async || Ok([leader.metric("plimsoll_leader").await?, standby.metric("plimsoll_leader").await?]);
    until_equal("who leads", [0.0, 1.0], leaders).await
}

#[tokio::test]
async fn after_an_outage_no_node_falls_and_new_room_stays_empty_while_others_may_not_see_it() -> Result<()> {
    let mut lab = Lab::start(Mode::Policy).await?;
    let controller = lab.doubled_bare_node(&[]).await?;
    add_bare_node(&lab.cluster, "grows", None).await?;
    for index in 0..4 {
        worker(index).create(&lab.api).await?;
    }
    // The second makes the others' pauses so long that they outlast this test.
    for _ in 0..2 {
        let nodes_are_watched = r#"plimsoll_watch_up{resource="nodes"}"#;
        lab.cluster.stop_apiserver();
        controller.until_metric(nodes_are_watched, 0.0).await?;
        lab.cluster.start_apiserver().await?;
        controller.until_metric(nodes_are_watched, 1.0).await?;
    }
    lab.api.set_pool("grows", Some(POOL)).await?;
    lab.api.set_ratio(POOL, "1.5").await?;
    lab.api.until_allocatable("grows", "cpu", "45").await?;
    lab.condition(POOL, "Guarded", "GuardAnswers").await?;
    let says_why = async || Ok(lab.condition(POOL, "Ready", "Progressing").await?.contains("on node-a fall once"));
    until_equal("the config says why it waits", true, says_why).await?;
    lab.until_shown("60", true).await?;

    for index in 0..3 {
        lab.api.bind(&format!("worker-{index}"), "grows").await?;
    }
    let refusal = lab.api.bind("worker-3", "grows").await.unwrap_err();
    assert_contains(&format!("{refusal:#}"), "the kubelet may still take the node for one of 30");
    Ok(())
}

#[tokio::test]
async fn after_its_watches_have_expired_the_controller_lowers_a_node_in_the_end() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let proxy = Proxy::start(&lab.cluster, "controller").await?;
    let controller = lab.doubled_bare_node(&[&format!("--kubeconfig={}", proxy.kubeconfig.display())]).await?;
    proxy.expire_watches();
    controller.logs("watching nodes again").await?;
    lab.api.set_ratio(POOL, "1").await?;
    lab.until_shown("30", false).await
}

#[tokio::test]
async fn the_log_can_be_json_with_fields() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let mut controller = lab.doubled_bare_node(&["--log-format=json"]).await?;
    controller.logs("advertising").await?;
    controller.terminate().await?;
    let lines = controller.log().lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let line = lines.iter().find(|line| line["node"] == NODE).unwrap();
    assert_eq!([&line["level"], &line["cpu"], &line["span"]["kind"]], ["INFO", "60", "node"]);
    Ok(())
}
