//! Under Katalyst's own CRDs, and after its controller.

use anyhow::Result;
use plimsoll_lab::{Kind, NODE_CONFIGS};
use serde_json::json;

use super::Lab;
use crate::support::{add_bare_node, shared};

const QOS: Kind = Kind { resource: "adminqosconfigurations", kind: "AdminQoSConfiguration", ..Kind::REGISTRATION };

#[tokio::test]
#[ignore = "needs the shared data; see docs/lab.md"]
async fn taking_over_an_admin_qos_configuration_rewrites_no_node_with_shared_data() -> Result<()> {
    let upstream = shared("upstream")?;
    let lab = Lab::empty().await?;
    for resource in ["katalystcustomconfigs", "customnodeconfigs", "adminqosconfigurations"] {
        let crd = upstream.join(format!("crds/config.katalyst.kubewharf.io_{resource}.yaml"));
        lab.cluster.kubectl(&["replace", "--force", "--filename", &crd.to_string_lossy()], "").await?;
    }
    lab.cluster.until_crds_are_served().await?;

    // All as Katalyst leaves it, with the hash that it computes.
    add_bare_node(&lab.cluster, "n1", Some("batch")).await?;
    lab.api.register("qos", QOS).await?;
    lab.api.put(QOS, "fleet", json!({ "config": { "reclaimedResourceConfig": { "enableReclaim": true } } })).await?;
    let finalizers = ["kcct", "cnc"].map(|name| format!("kcct.katalyst.kubewharf.io/{name}-controller"));
    lab.api.patch(&QOS.path("fleet"), json!({ "metadata": { "finalizers": finalizers } })).await?;
    let node = lab.api.node("n1").await?["metadata"].take();
    let owner = json!({
        "apiVersion": "v1", "kind": "Node", "name": "n1", "uid": node["uid"], "controller": true,
        "blockOwnerDeletion": true,
    });
    let metadata = json!({ "name": "n1", "labels": node["labels"], "ownerReferences": [owner] });
    let version = "config.katalyst.kubewharf.io/v1alpha1";
    lab.api
        .create(NODE_CONFIGS, json!({ "apiVersion": version, "kind": "CustomNodeConfig", "metadata": metadata }))
        .await?;
    let entry = json!({
        "configType": QOS.reference(), "configNamespace": "default", "configName": "fleet", "hash": "79f39a3b98c6",
    });
    let status = json!({ "status": { "katalystCustomConfigList": [entry] } });
    lab.api.patch(&format!("{NODE_CONFIGS}/n1/status"), status).await?;

    let _controller = lab.controller(&[])?;
    lab.until_status(QOS, "fleet", json!({ "currentHash": "79f39a3b98c6", "updatedNodes": 1 })).await?;
    lab.cluster.assert_at_rest().await?;
    let writes = lab.cluster.writes("controller")?;
    assert!(!writes.iter().any(|write| write.contains("customnodeconfigs")), "{writes:?}");

    // Its CRD prunes the counts of feedback, which must not cause a write for ever.
    let _agent = lab.agent("n1", &["--config-files=adminqosconfigurations.v1alpha1.config.katalyst.kubewharf.io"])?;
    lab.condition(QOS, "fleet", "Applied", "Applied").await?;
    lab.cluster.assert_at_rest().await?;
    lab.api.delete(&QOS.path("fleet")).await?;
    lab.until_gone(&QOS.path("fleet")).await?;

    let retired = Kind { resource: "evictionconfigurations", ..QOS };
    lab.api.register("retired", retired).await?;
    lab.condition(Kind::REGISTRATION, "retired", "Valid", "TargetTypeNotExist").await.map(drop)
}
