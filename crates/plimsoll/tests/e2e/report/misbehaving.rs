//! Scripted plugins that hang, flood or say too much, beside one that behaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use futures::stream::{self, BoxStream, StreamExt};
use plimsoll_lab::{ClusterSetup, Node, serve_on_socket};
use plimsoll_plugin::protocol::registration::registration_server::{Registration, RegistrationServer};
use plimsoll_plugin::protocol::registration::*;
use plimsoll_plugin::protocol::reporter::reporter_plugin_server::{ReporterPlugin, ReporterPluginServer};
use plimsoll_plugin::protocol::reporter::*;
use plimsoll_plugin::{Field, Plugin, Report};
use serde_json::{Value, json};
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use super::{NODE, REPORT, WRITES, assert_at_rest, plugin_directory, start_agent, until_reported};
use crate::support::cluster_with_crds;

/// It acts as its name says.
#[derive(Clone)]
struct Scripted {
    name: &'static str,
    count: Arc<AtomicU64>,
}

impl Scripted {
    fn saying(&self, text: impl ToString) -> GetReportContentResponse {
        let value = json!({ self.name: text.to_string() }).to_string().into();
        let field =
            vec![ReportField { field_type: FieldType::Metadata.into(), field_name: "Annotations".into(), value }];
        let other_kind = ReportContent { group_version_kind: Some(GroupVersionKind::default()), field: Vec::new() };
        GetReportContentResponse {
            content: vec![other_kind, ReportContent { group_version_kind: Some(report_kind()), field }],
        }
    }

    fn next(&self) -> u64 {
        self.count.fetch_add(1, Ordering::Relaxed)
    }
}

#[tonic::async_trait]
impl Registration for Scripted {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>, Status> {
        let kind = if self.name == "eviction" { "EvictionPlugin" } else { REPORTER_TYPE };
        let version = if self.name == "too-new" { "v9" } else { REPORTER_VERSION };
        let endpoint = format!("/as/the/plugin/sees/it/{}.sock", self.name);
        Ok(Response::new(PluginInfo {
            r#type: kind.into(),
            name: self.name.into(),
            endpoint,
            supported_versions: vec![version.into()],
        }))
    }

    async fn notify_registration_status(
        &self,
        _: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

#[tonic::async_trait]
impl ReporterPlugin for Scripted {
    type ListAndWatchReportContentStream = BoxStream<'static, Result<GetReportContentResponse, Status>>;

    async fn get_report_content(&self, _: Request<Empty>) -> Result<Response<GetReportContentResponse>, Status> {
        match self.name {
            "huge" => Ok(Response::new(self.saying("x".repeat(600 << 10)))),
            "eviction" | "too-new" => Ok(Response::new(self.saying("heard"))),
            "hangs" | "floods" => std::future::pending().await,
            _ => Err(Status::unimplemented("")),
        }
    }

    async fn list_and_watch_report_content(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<Self::ListAndWatchReportContentStream>, Status> {
        let plugin = self.clone();
        Ok(Response::new(match self.name {
            "floods" => stream::repeat_with(move || Ok(plugin.saying(plugin.next())))
                .take(3000)
                .chain(stream::pending())
                .boxed(),
            "hangs-up" if self.next() < 2 => stream::iter([Ok(self.saying("early"))]).boxed(),
            "hangs-up" => stream::iter([Ok(self.saying("redialled"))]).chain(stream::pending()).boxed(),
            _ => stream::pending().boxed(),
        }))
    }
}

#[tokio::test]
async fn each_affects_only_itself_and_is_named() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let node = Node::join(&cluster, NODE).await?;
    let api = &cluster.api;
    let agent = start_agent(&cluster, &node, &[])?;
    agent.until_ready().await?;
    let directory = plugin_directory(&node);
    let mut servers = Vec::new();
    for name in ["hangs", "floods", "hangs-up", "huge", "eviction", "too-new"] {
        let plugin = Scripted { name, count: Arc::default() };
        let routes =
            Routes::new(RegistrationServer::new(plugin.clone())).add_service(ReporterPluginServer::new(plugin));
        servers.push(serve_on_socket(&directory.join(format!("{name}.sock")), routes)?);
    }
    let report = |value: &str| {
        Report::new().with(Field::Annotations, json!({ "good": value, "katalyst.kubewharf.io/guaranteed_cpus": "9" }))
    };
    let good = Plugin::listen(&directory, "good", report("first"))?;
    until_reported(api, "/metadata/annotations/good", "first").await?;
    good.report(report("second"));
    until_reported(api, "/metadata/annotations/good", "second").await?;

    until_reported(api, "/metadata/annotations/hangs-up", "redialled").await?;
    until_reported(api, "/metadata/annotations/floods", "2999").await?;
    assert!(agent.metric(WRITES).await? < 100.0, "3000 reports make a few writes");
    for line in [
        r#"plugin "good": Annotations.katalyst.kubewharf.io/guaranteed_cpus is overruled by plimsoll/overcommit"#,
        r#"plugin "huge": GetReportContent failed: OutOfRange"#,
        r#"plugin "hangs": GetReportContent failed: DeadlineExceeded"#,
        r#"plugin "floods": content for a kind other than"#,
        r#"too-new.sock": it must support the version v1alpha1"#,
    ] {
        agent.logs(line).await?;
    }
    let annotations = api.get(REPORT).await?["metadata"]["annotations"].take();
    assert_eq!([&annotations["huge"], &annotations["eviction"], &annotations["too-new"]], [&Value::Null; 3]);

    good.report(Report::new());
    until_reported(api, "/metadata/annotations/good", Value::Null).await?;
    assert_at_rest(&cluster, &agent).await
}

#[tokio::test]
async fn a_crd_that_refuses_the_spec_or_prunes_a_field_blocks_nothing_and_causes_no_loop() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let node = Node::join(&cluster, NODE).await?;
    let api = &cluster.api;
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/customnoderesources.node.katalyst.kubewharf.io";
    let mut crd = api.get(path).await?;
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    schema["spec"]["properties"]["taints"]["maxItems"] = json!(0);
    schema["status"]["properties"].as_object_mut().and_then(|fields| fields.remove("nodeMetricStatus"));
    schema["status"]["properties"]["conditions"]["items"]["properties"]
        .as_object_mut()
        .and_then(|fields| fields.remove("reason"));
    api.replace(path, crd).await?;

    let agent = start_agent(&cluster, &node, &[])?;
    let report = Report::new()
        .with(Field::NodeMetricStatus, json!({ "updateTime": "2026-01-01T00:00:00Z" }))
        .with(Field::Labels, json!({ "a": "b" }))
        .with(
            Field::Conditions,
            (100..300).map(|kind| json!({ "type": kind.to_string(), "reason": "pruned" })).collect(),
        )
        .with(Field::Resources, json!({ "resourcePools": [{ "poolName": "twice" }, { "poolName": "twice" }] }));
    let taints = json!([{ "key": "k", "effect": "NoSchedule", "qosLevel": "shared_cores" }]);
    let plugin = Plugin::listen(plugin_directory(&node), "plugin", report.clone().with(Field::Taints, taints))?;
    agent.until_unready("spec.taints").await?;
    until_reported(api, "/metadata/labels/a", "b").await?;
    until_reported(api, "/status/resources/resourcePools", json!([{ "poolName": "twice" }])).await?;
    plugin.report(report);
    agent.until_ready().await?;
    assert_at_rest(&cluster, &agent).await?;
    api.patch(&format!("{REPORT}/status"), json!({ "status": { "conditions": null } })).await?;
    until_reported(api, "/status/conditions/199/type", "299").await
}
