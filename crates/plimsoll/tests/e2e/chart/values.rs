//! What the chart's values come to.

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, find, items};
use serde_json::{Value, json};

use super::{objects, pod_of, render};
use crate::support::assert_contains;

#[tokio::test]
async fn every_value_reaches_its_field_and_the_api_server_takes_them_all() -> Result<()> {
    let text = json!({ "example.com/note": "a: \"b\" {{ c }}" });
    let zone = json!({ "key": "zone", "operator": "In", "values": ["a"] });
    let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": [zone] }, { "matchExpressions": [zone] }] });
    let daemon = json!({
        "annotations": text, "podAnnotations": text, "serviceAccountAnnotations": text,
        "podLabels": { "team": "007", "app.kubernetes.io/name": "other" },
        "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } },
        "podSecurityContext": { "fsGroup": 7 }, "securityContext": { "readOnlyRootFilesystem": false },
        "extraArgs": ["--log-level=debug"], "extraEnvFrom": [{ "configMapRef": { "name": "extra" } }],
        "extraVolumes": [{ "name": "extra", "emptyDir": {} }], "extraVolumeMounts": [{ "name": "extra", "mountPath": "/extra" }],
        "extraContainers": [{ "name": "side", "image": "a" }], "extraInitContainers": [{ "name": "first", "image": "a" }],
        "extraRules": [{ "apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"] }],
        "dnsPolicy": "Default", "revisionHistoryLimit": 0,
    });
    let digest = format!("sha256:{}", "a".repeat(64));
    let mut values = json!({
        "image": { "digest": digest, "pullSecrets": [{ "name": "pull" }] }, "agent": daemon, "controller": daemon,
        "commonLabels": { "owner": "true" }, "commonAnnotations": { "all": "yes" }, "logFormat": "json",
        "networkPolicy": { "enabled": true, "webhookFrom": [{ "ipBlock": { "cidr": "10.0.0.0/28" } }] },
        "extraObjects": [{ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "extra" }, "data": { "a": "{{ b }}" } }],
        "installCRDs": false,
    });
    values["agent"]["hiddenKubeletFiles"] = json!(["kubeconfig"]);
    let cluster = Cluster::start(ClusterSetup::default()).await?;
    let file = cluster.sandbox.dir().join("values.json");
    std::fs::write(&file, values.to_string())?;
    let settings = format!("--namespace=default --values={}", file.display());
    cluster.apply(&render(&settings).await?).await?;

    let objects = objects(&settings).await?;
    for kind in ["DaemonSet", "Deployment"] {
        let workload = find(&objects, "kind", kind);
        let metadata = &workload["spec"]["template"]["metadata"];
        let pod = pod_of(&objects, kind);
        let container = &pod["containers"][0];
        let affinity = &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        for (got, want) in [
            (&workload["metadata"]["annotations"]["example.com/note"], text["example.com/note"].clone()),
            (&workload["spec"]["revisionHistoryLimit"], json!(0)),
            (&metadata["annotations"]["example.com/note"], text["example.com/note"].clone()),
            (&metadata["labels"]["team"], json!("007")),
            (&metadata["labels"]["app.kubernetes.io/name"], json!("plimsoll")),
            (&affinity["nodeSelectorTerms"][1]["matchExpressions"][0], zone.clone()),
            (&pod["imagePullSecrets"][0]["name"], json!("pull")),
            (&pod["securityContext"]["fsGroup"], json!(7)),
            (&pod["dnsPolicy"], json!("Default")),
            (&pod["initContainers"][0]["name"], json!("first")),
            (&pod["containers"][1]["name"], json!("side")),
            (&container["image"], json!(format!("plimsoll:0.1.0@{digest}"))),
            (&container["securityContext"]["readOnlyRootFilesystem"], json!(false)),
            (&container["securityContext"]["allowPrivilegeEscalation"], json!(false)),
            (&container["envFrom"][0]["configMapRef"]["name"], json!("extra")),
            (&find(&container["env"], "name", "PLIMSOLL_LOG_FORMAT")["value"], json!("json")),
            (&find(&container["volumeMounts"], "name", "extra")["mountPath"], json!("/extra")),
        ] {
            assert_eq!(*got, want, "{kind}");
        }
    }
    assert_eq!(pod_of(&objects, "DaemonSet")["affinity"].to_string().matches("fargate").count(), 2);
    assert_eq!(items(&objects).filter(|object| object["kind"] == "NetworkPolicy").count(), 3);
    for metadata in items(&objects).filter(|object| object["kind"] != "ConfigMap").map(|object| &object["metadata"]) {
        assert!(metadata["labels"]["owner"] == "true" && metadata["annotations"]["all"] == "yes", "{metadata}");
    }
    Ok(())
}

#[tokio::test]
async fn the_defaults_suit_managed_clusters_and_one_value_suits_openshift() -> Result<()> {
    let defaults = objects("--namespace=plimsoll").await?;
    let classes = &find(&defaults, "kind", "ResourceQuota")["spec"]["scopeSelector"]["matchExpressions"][0]["values"];
    assert_eq!(*classes, json!(["DaemonSet", "Deployment"].map(|kind| &pod_of(&defaults, kind)["priorityClassName"])));
    for virtual_node in ["fargate", "virtual-kubelet"] {
        assert_contains(&pod_of(&defaults, "DaemonSet")["affinity"].to_string(), virtual_node);
    }
    let port = |objects: &Value| pod_of(objects, "Deployment")["containers"][0]["ports"][1]["containerPort"].clone();
    assert_eq!([port(&defaults), port(&objects("--set=controller.hostNetwork=true").await?)], [10250, 9443]);

    let context = |objects: &Value, kind| pod_of(objects, kind)["containers"][0]["securityContext"].clone();
    for (platform, agents_type, controllers_user, has_a_constraint) in [
        ("", Value::Null, json!(65532), false),
        ("selinux", json!("spc_t"), json!(65532), false),
        ("openshift", json!("spc_t"), Value::Null, true),
    ] {
        let objects = objects(&format!("--set=platform={platform}")).await?;
        assert_eq!(context(&objects, "DaemonSet")["seLinuxOptions"]["type"], agents_type);
        assert_eq!(context(&objects, "Deployment")["runAsUser"], controllers_user);
        assert_eq!(objects.to_string().contains("securitycontextconstraints"), has_a_constraint);
    }
    Ok(())
}

#[tokio::test]
async fn what_the_first_release_rendered_is_not_pruned_by_an_upgrade() -> Result<()> {
    let as_its_manual_says = "config.katalyst.kubewharf.io/v1alpha1/KatalystCustomConfig";
    let by_argo = format!("{as_its_manual_says},config.katalyst.kubewharf.io/v1alpha1,config.plimsoll.dev/v1alpha1");
    let upgraded = format!("{by_argo},estimate.plimsoll.dev/v1alpha1");
    for (served, spared, has_registration) in
        [(as_its_manual_says, 9, true), (&by_argo, 9, true), (&upgraded, 3, false)]
    {
        let objects = objects(&format!("--api-versions={served}")).await?;
        let is_spared =
            |object: &&Value| object["metadata"]["annotations"]["argocd.argoproj.io/sync-options"] == "Prune=false";
        assert_eq!(items(&objects).filter(is_spared).count(), spared);
        assert_eq!(find(&objects, "kind", "KatalystCustomConfig").is_object(), has_registration);
    }
    Ok(())
}
