//! Replicas, certificates, and an API server or a webhook that is away.

use anyhow::{Result, ensure};
use plimsoll_lab::{Service, eventually, until_equal};
use serde_json::{Value, json};

use super::{Lab, Mode, NODE, POOL, REGISTRATIONS, shown};
use crate::support::{Daemon, add_bare_node, amounts, assert_contains};

const SECRET: &str = "/api/v1/namespaces/default/secrets/plimsoll-webhook";

impl Lab {
    /// Two replicas behind the webhook's address, as behind a Service. The first is the leader.
    pub(super) async fn replicas(&self, arguments: &[&str]) -> Result<([Daemon; 2], Service)> {
        let ports = [self.cluster.sandbox.port()?, self.cluster.sandbox.port()?];
        // The standby comes first, to show that it serves.
        let service = Service::start(self.webhook_port, &[ports[1], ports[0]]).await?;
        let start = |port| self.controller(&[arguments, &[&format!("--webhook-listen=127.0.0.1:{port}")]].concat());
        let leader = start(ports[0])?;
        leader.logs("leading as").await?;
        let standby = start(ports[1])?;
        standby.until_ready().await?;
        add_bare_node(&self.cluster, NODE, Some(POOL)).await?;
        self.api.set_ratio(POOL, "2").await?;
        self.until_shown("60", false).await?;
        Ok(([leader, standby], service))
    }

    /// What the admission step alone makes of a heartbeat.
    async fn admitted(&self) -> Result<String> {
        let heartbeat = json!({ "status": amounts("30/32", "120Gi/128Gi") });
        Ok(shown(&self.api.patch("/api/v1/nodes/node-a/status?dryRun=All", heartbeat).await?))
    }
}

#[tokio::test]
async fn every_replica_serves_and_a_frozen_leader_writes_nothing_when_it_wakes() -> Result<()> {
    let lab = Lab::start(Mode::Webhook).await?;
    let ([first, mut second], _service) = lab.replicas(&[]).await?;
    assert_eq!(lab.admitted().await?, "60/32 120Gi/128Gi");
    assert!(second.metric(r#"plimsoll_webhook_reviews_total{outcome="patched"}"#).await? >= 1.0);
    assert_eq!(second.metric("plimsoll_leader").await?, 0.0);

    lab.cluster.let_the_leader_work().await?;
    first.freeze()?;
    lab.api.set_ratio(POOL, "3").await?;
    lab.until_shown("90", false).await?;
    first.thaw()?;
    first.logs("stepping down").await?;
    assert!(!first.log().contains("advertising cpu 90"));
    assert!(first.metric(r#"plimsoll_node_writes_total{outcome="written"}"#).await? >= 1.0);
    assert_eq!(first.metric(r#"plimsoll_node_writes_total{outcome="conflict"}"#).await?, 0.0);

    assert!(second.terminate().await?.success());
    let resigned = lab
        .cluster
        .requests("controller")?
        .iter()
        .any(|request| request.resource == "leases" && request.verb == "patch");
    assert!(resigned, "a leader that is asked to end frees the Lease");
    lab.api.set_ratio(POOL, "4").await?;
    lab.until_shown("120", false).await
}

#[tokio::test]
async fn no_review_fails_while_the_certificates_rotate() -> Result<()> {
    let lab = Lab::start(Mode::Webhook).await?;
    let (replicas, _service) = lab.replicas(&["--certificate-lifetime=40s"]).await?;
    let first = lab.api.get(SECRET).await?["data"]["v1-ca-0.crt"].take();
    let expiry = "plimsoll_webhook_certificate_expiry_timestamp_seconds";
    let first_expiry = replicas[1].metric(expiry).await?;
    eventually("the first authority is gone", async || {
        assert_eq!(lab.admitted().await?, "60/32 120Gi/128Gi");
        ensure!(lab.api.get(SECRET).await?["data"]["v1-ca-0.crt"] != first);
        Ok(())
    })
    .await?;
    for replica in &replicas {
        assert!(replica.metric(expiry).await? > first_expiry);
    }

    let second = lab.api.get(SECRET).await?["data"]["v1-ca-0.crt"].take();
    lab.api.delete(SECRET).await?;
    eventually("a deleted Secret is replaced", async || {
        assert_eq!(lab.admitted().await?, "60/32 120Gi/128Gi");
        ensure!(lab.api.get(SECRET).await?["data"]["v1-ca-0.crt"] != second);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_registration_that_is_deleted_or_edited_comes_back() -> Result<()> {
    let lab = Lab::start(Mode::Webhook).await?;
    let _controller = lab.doubled_bare_node(&[]).await?;
    let path = format!("{REGISTRATIONS}/mutatingwebhookconfigurations/overcommit.plimsoll.dev");
    let webhooks = async || Ok(lab.api.get(&path).await?["webhooks"].take());
    let registered = webhooks().await?;
    assert_eq!(
        (&registered[0]["timeoutSeconds"], &registered[0]["admissionReviewVersions"]),
        (&json!(3), &json!(["v1"]))
    );
    lab.api.patch(&path, json!({ "webhooks": null })).await?;
    until_equal("the webhooks", registered.clone(), webhooks).await?;
    lab.api.delete(&path).await?;
    until_equal("the webhooks", registered, webhooks).await?;
    lab.cluster.assert_at_rest().await
}

#[tokio::test]
async fn nothing_grows_until_the_admission_step_answers() -> Result<()> {
    let lab = Lab::start(Mode::Webhook).await?;
    add_bare_node(&lab.cluster, NODE, Some(POOL)).await?;
    lab.api.set_ratio(POOL, "2").await?;
    let elsewhere = lab.another_port()?;
    for (argument, advice) in
        [(elsewhere.as_str(), "cannot reach the webhook; check"), ("--enforce=policy", "use --enforce auto")]
    {
        let mut controller = lab.controller(&[argument])?;
        controller.logs(advice).await?;
        eventually("the status says why", async || {
            ensure!(lab.condition(POOL, "Ready", "NotEnforced").await?.contains(advice));
            Ok(())
        })
        .await?;
        assert_eq!(controller.metric("plimsoll_admission_working").await?, 0.0);
        assert_eq!(shown(&lab.api.node(NODE).await?), "30/32 120Gi/128Gi");
        controller.terminate().await?;
    }
    let controller = lab.controller(&[])?;
    lab.until_shown("60", false).await?;
    controller.until_metric("plimsoll_admission_working", 1.0).await
}

#[tokio::test]
async fn the_controller_outlives_the_api_server() -> Result<()> {
    let mut lab = Lab::start(Mode::Policy).await?;
    let mut command =
        crate::support::plimsoll().command(&["controller", "--lease-duration=6s", "--guard=false", "--kubeconfig"]);
    command.arg(lab.cluster.kubeconfig("controller"));
    add_bare_node(&lab.cluster, NODE, Some(POOL)).await?;
    let controller = Daemon::start(&lab.cluster, command)?;
    lab.api.set_ratio(POOL, "2").await?;
    lab.until_shown("60", false).await?;
    assert!(!lab.api.exists(SECRET).await?, "a policy alone needs no certificate");

    lab.cluster.stop_apiserver();
    controller.until_unready("check that the API server is up").await?;
    controller.logs("stepping down").await?;
    lab.cluster.start_apiserver().await?;
    lab.api.set_ratio(POOL, "3").await?;
    lab.until_shown("90", false).await?;
    controller.until_ready().await
}

#[tokio::test]
async fn a_dry_run_reports_everything_and_writes_nothing() -> Result<()> {
    let lab = Lab::start(Mode::Webhook).await?;
    add_bare_node(&lab.cluster, NODE, Some(POOL)).await?;
    lab.api.set_ratio(POOL, "2").await?;
    let mut controller = lab.controller(&["--dry-run"])?;
    controller.logs("would advertise cpu 60 (30 × 2), memory 120Gi (120Gi × 1)").await?;
    controller
        .until_metric(r#"plimsoll_overcommit_allocatable{config="batch",resource="cpu",kind="advertised"}"#, 60.0)
        .await?;
    lab.api.set_ratio(POOL, "25").await?;
    controller.logs("Invalid: ").await?;
    controller.until_ready().await?;
    assert!(controller.terminate().await?.success());
    assert_contains(&controller.log(), "dry run");
    assert!(!lab.cluster.requests("controller")?.iter().any(|request| request.is_write() || request.dry_run));
    assert_eq!(lab.api.config(POOL).await?["status"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn a_fault_at_start_up_is_forgotten_once_it_has_passed() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let groups = ["", "coordination.k8s.io", "overcommit.katalyst.kubewharf.io", "node.katalyst.kubewharf.io"];
    lab.cluster.grant(json!([{ "apiGroups": groups, "resources": ["*"], "verbs": ["*"] }])).await?;
    let controller = lab.controller(&[&format!("--kubeconfig={}", lab.cluster.kubeconfig("limited").display())])?;
    controller.logs("overcommit is not enforced").await?;
    lab.cluster.grant(json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["*"] }])).await?;
    controller.logs("the admission step is registered").await?;
    add_bare_node(&lab.cluster, NODE, Some(POOL)).await?;
    lab.api.set_ratio(POOL, "2").await?;
    lab.until_shown("60", false).await
}
