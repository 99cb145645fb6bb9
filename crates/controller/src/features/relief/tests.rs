use plimsoll_api::relief::OVERLOAD;
use plimsoll_kube::Change;
use plimsoll_lab::{Reply, ScriptedApi};
use serde_json::{Value, from_value};

use super::*;
use crate::state::PodEntry;
use crate::testing::{context, node, pod, pod_list, stored};

/// The node `a`, on which two pods of a CloneSet each request 6Gi of its 8Gi, and use 4Gi.
fn overloaded_node(sampled_at: plimsoll_core::Timestamp) -> (Context, ScriptedApi, [Value; 2]) {
    let (context, api) = context();
    context.put_node(node("a", "batch"));
    context.put_config("batch", "batch", json!("2"));
    let pods = ["first", "second"].map(|name| {
        let mut pod = pod("a", name, "1");
        pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!("6Gi");
        pod["metadata"]["ownerReferences"] =
            json!([{ "apiVersion": "x/v1", "kind": "CloneSet", "name": "web", "uid": "web", "controller": true }]);
        let entry = PodEntry::new(from_value(pod.clone()).unwrap());
        context.state.update(|cluster| cluster.apply_pods(Change::Applied(entry), now()));
        pod
    });
    let overload = json!({
        "version": 1, "sampledAt": sampled_at, "pace": 1,
        "overloads": { "memory": { "since": 0, "used": 8e9, "size": 8e9 } },
        "pods": { "first": [0, 4e9], "second": [0, 4e9] },
    });
    context.put_report(json!({ "name": "a", "annotations": { OVERLOAD: overload.to_string() } }));
    (context, api, pods)
}

#[tokio::test]
async fn no_pod_is_evicted_before_the_watch_shows_its_record() {
    let (context, mut api, pods) = overloaded_node(now());
    let replies = [pod_list(&pods), pod_list(&pods[..1]), Reply::ok(json!({})), stored("2")];
    let retraction = [Reply::ok(node("a", "batch")), stored("3")];
    let (result, calls) =
        api.serve(replies.into_iter().chain(retraction), Reliever::new(&context, true).relieve("a")).await;
    result.unwrap();
    assert_eq!(calls[2].summary(), "POST /api/v1/namespaces/ns/pods/first/eviction");
    assert_eq!(calls[2].body["deleteOptions"], json!({ "preconditions": { "uid": "first" }, "dryRun": ["All"] }));
    let records = [3, 5].map(|call| calls[call].body["metadata"]["annotations"][RECORD].is_string());
    assert_eq!(records, [true, false]);
}

#[tokio::test]
async fn a_fresh_list_has_the_last_word_on_what_is_leaving() {
    let (context, mut api, mut pods) = overloaded_node(now());
    pods[1]["metadata"]["deletionTimestamp"] = json!(now().to_string());
    api.serve([pod_list(&pods)], Reliever::new(&context, true).relieve("a")).await.0.unwrap();
}

#[tokio::test]
async fn an_old_report_that_a_new_leader_finds_evicts_nothing() {
    let (context, mut api, _) = overloaded_node(plimsoll_core::Timestamp::from_millis(now().millis() - 31_000));
    api.serve([], Reliever::new(&context, true).relieve("a")).await.0.unwrap();
}

#[tokio::test]
async fn the_evictions_from_a_node_whose_record_has_gone_still_count_towards_the_limits() {
    let (context, mut api, pods) = overloaded_node(now());
    let victim = PodEntry::new(from_value(pods[0].clone()).unwrap());
    let mut record = Record::read(include_str!("../../../../core/src/relief/record-v1.json")).unwrap();
    record.evictions[0].at = now();
    record.evictions[0].workload = victim.workload().unwrap().into();
    record.evictions = vec![record.evictions[0].clone(); 3];
    let mut relieved = node("node-a", "batch");
    relieved["metadata"]["annotations"] = json!({ RECORD: json!(record).to_string() });
    context.put_node(relieved);
    context.put_node(node("node-a", ""));
    api.serve([], Reliever::new(&context, true).relieve("a")).await.0.unwrap();
}
