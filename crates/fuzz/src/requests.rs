//! What comes over the network: requests to the guard and the extender, pools' specs, and Prometheus' replies.

use plimsoll_api::overcommit::read_selector;
use plimsoll_api::placement::KUBELET_FACTS;
use plimsoll_assess::prometheus::{Grid, Reply};
use plimsoll_core::Quantity;
use plimsoll_core::overcommit::{Fit, Share};
use serde_json::{Value, json};

pub(crate) const OF_THE_GUARD: &[&str] = &[
    r#"{"Pod":{"metadata":{"name":"a"},"spec":{"containers":[{"name":"a","resources":{"requests":{"cpu":"2","memory":"512"},"limits":{"cpu":"2","memory":"512","example.com/gpu":"1"}}}]}},"NodeNames":["a"]}"#,
    r#"{"Pod":{"metadata":{},"spec":{"priority":7,"overhead":{"cpu":"1m"},"initContainers":[{"name":"b","restartPolicy":"Always","resources":{"requests":{"cpu":"9"}}}],"containers":[]},"status":{"nominatedNodeName":"a"}},"Nodes":{"items":[{"metadata":{"name":"a"}}]}}"#,
    r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1","kind":{"group":"","version":"v1","kind":"Binding"},"resource":{"group":"","version":"v1","resource":"pods"},"operation":"CREATE","userInfo":{},"object":{"metadata":{"name":"a","uid":"2"},"target":{"name":"a"}}}}"#,
    r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1","kind":{"group":"","version":"v1","kind":"Pod"},"resource":{"group":"","version":"v1","resource":"pods"},"operation":"CREATE","userInfo":{},"object":{"metadata":{"ownerReferences":[{"apiVersion":"","kind":"DaemonSet","name":"d","uid":""}]},"spec":{"containers":[{"name":"a","resources":{"requests":{"memory":"1Ki"}}}]}}}}"#,
];

pub(crate) const POOLS: &[&str] = &[
    r#"{"nodeSelector":{"matchLabels":{"a.io/b":"c"}},"canary":{"nodes":"10%"}}"#,
    r#"{"nodeOvercommitSelectorVal":"a","nodeSelector":{"matchExpressions":[{"key":"a","operator":"NotIn","values":["b"]}]},"canary":{"nodes":3}}"#,
];

pub(crate) const REPLIES: &[&str] = &[
    r#"{"data":{"result":[{"metric":{"pod":"a"},"values":[[600,"0.5"],[900.25,"NaN"],[1200,"1e9"]]}]},"warnings":["a"]}"#,
];

/// No pod is let on to an overcommitted node of 12 CPUs that is larger than that.
pub(crate) fn guard(bytes: &[u8]) -> Option<()> {
    let doubled = |size: u32| {
        let physical = format!("capacity={size},physicalAllocatable={size},physicalCapacity={size},basis={size}");
        format!("allocatable={},{physical},ratio=2,pinned=0", 2 * size)
    };
    let annotations =
        json!({ "overcommit.plimsoll.dev/cpu": doubled(12), "overcommit.plimsoll.dev/memory": doubled(12_288) });
    let status =
        json!({ "allocatable": { "cpu": "24", "memory": "24576" }, "capacity": { "cpu": "12", "memory": "12288" } });
    let node = json!({ "metadata": { "name": "a", "annotations": annotations }, "status": status });
    let facts = include_str!("../../core/src/placement/facts-v1.json");
    let topology = json!({ "metadata": { "name": "a", "annotations": { KUBELET_FACTS: facts } } });
    let (requests, fit) = plimsoll_controller::rehearse(bytes, node, topology)?;
    assert!(fit != Fit::Yes || requests.cpu <= Quantity::from_units(12), "{requests:?}");
    Some(())
}

/// A selector matches no node that lacks one of its `matchLabels`, and a canary is never more than its pool.
pub(crate) fn pool(bytes: &[u8]) -> Option<()> {
    let spec: Value = serde_json::from_slice(bytes).ok()?;
    let names_a_label = spec["nodeSelector"]["matchLabels"].as_object().is_some_and(|labels| !labels.is_empty());
    assert!(!(read_selector(&spec).ok()?.matches(&Default::default()) && names_a_label));
    let share = Share::read(&spec["canary"]["nodes"]).ok()?;
    assert!([0, 1, 5000].into_iter().all(|nodes| share.of(nodes) <= nodes));
    Some(())
}

/// Only amounts come of a reply, and only for times that were asked for.
pub(crate) fn prometheus(bytes: &[u8]) -> Option<()> {
    let reply = Reply::decode(bytes, Grid { start_seconds: 600, step_seconds: 300, points: 3 })?;
    let mut points = reply.series.iter().flat_map(|(_, points)| points);
    assert!(points.all(|&(place, value)| place < 3 && (0.0..f64::INFINITY).contains(&value)));
    Some(())
}
