use plimsoll_api::relief::RECORD;
use plimsoll_core::relief::Record;
use plimsoll_kube::{Change, now};
use plimsoll_lab::{Reply, ScriptedApi};
use serde_json::{Value, json};

use super::*;
use crate::admission::Enforcement;
use crate::guard::Guarding;
use crate::testing::{context, node, options, pod, pod_list, stored};

/// The Node `a` in the pool `batch`, whose config doubles its CPUs.
struct Fixture {
    context: Context,
    options: DecisionOptions,
    admission: AdmissionStatus,
    guard: GuardStatus,
}

impl Fixture {
    fn new() -> (Self, ScriptedApi) {
        let (context, api) = context();
        context.put_node(node("a", "batch"));
        context.put_config("batch", "batch", json!("2"));
        let admission = AdmissionStatus::new(&context.health);
        admission.set_enforcement(Enforcement::Assumed);
        let guard = GuardStatus::new(&context.health, None);
        guard.set(Guarding::Assumed);
        (Self { context, options: options(), admission, guard }, api)
    }

    fn feature(&self) -> Overcommit<'_> {
        Overcommit::new(&self.context, &self.options, &self.admission, &self.guard)
    }

    /// Reconciles `a`, and has the watch bring the patched `node`. A fall lists the pods first, and finds those `listed`.
    /// `events` is how many Events follow the write.
    async fn write(
        &self,
        feature: &Overcommit<'_>,
        api: &mut ScriptedApi,
        node: &mut Value,
        listed: Option<&[Value]>,
        events: usize,
    ) {
        let version: u32 = node["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
        let version = (version + 1).to_string();
        let replies = listed.map(pod_list).into_iter().chain(vec![stored(&version); 1 + events]);
        let (result, calls) = api.serve(replies, feature.reconcile_node("a")).await;
        result.unwrap();
        json_patch::merge(node, &calls[usize::from(listed.is_some())].body);
        node["metadata"]["resourceVersion"] = json!(version);
        self.context.put_node(node.clone());
    }
}

#[tokio::test]
async fn a_node_is_written_once_and_not_again_while_the_watch_lags() {
    let (fixture, mut api) = Fixture::new();
    let feature = fixture.feature();
    let (_, calls) = api.serve([stored("2")], feature.reconcile_node("a")).await;
    assert_eq!(calls[0].summary(), "PATCH /api/v1/nodes/a/status");
    assert_eq!(calls[0].body["metadata"]["resourceVersion"], "1");
    assert_eq!(calls[0].body["status"]["allocatable"]["cpu"], "60");
    api.serve([], feature.reconcile_node("a")).await.0.unwrap();
}

#[tokio::test]
async fn nothing_grows_before_the_admission_step_has_been_tested() {
    let (fixture, mut api) = Fixture::new();
    fixture.admission.set_enforcement(Enforcement::Untested);
    let feature = fixture.feature();
    api.serve([], feature.reconcile_node("a")).await.0.unwrap();
    assert_eq!(feature.result("a"), None);
}

#[tokio::test]
async fn a_failed_write_does_not_forget_that_the_node_is_held_up() {
    let (fixture, mut api) = Fixture::new();
    let feature = fixture.feature();
    let mut node = node("a", "batch");
    fixture.write(&feature, &mut api, &mut node, None, 0).await;
    fixture.context.put_pod("a", "first", "25");
    fixture.context.put_pod("a", "second", "25");
    fixture.context.put_config("batch", "batch", json!("1"));
    fixture.write(&feature, &mut api, &mut node, Some(&[]), 1).await;
    assert_eq!(node["status"]["allocatable"]["cpu"], "50");

    fixture.guard.set(Guarding::Off);
    let (failure, _) = api.serve([Reply::error(500)], feature.reconcile_node("a")).await;
    assert!(failure.is_err() && feature.result("a").unwrap().failure.is_some());
    assert_eq!(feature.metrics.held_up_nodes.get(), 1);
    // So the retry publishes no second Event.
    fixture.write(&feature, &mut api, &mut node, None, 0).await;
    assert_eq!(node["spec"]["taints"][0]["effect"], "NoSchedule");
}

#[tokio::test]
async fn a_fall_counts_the_pods_that_the_watch_has_missed_and_those_in_the_ledger() {
    let (fixture, mut api) = Fixture::new();
    let feature = fixture.feature();
    let mut node = node("a", "batch");
    fixture.write(&feature, &mut api, &mut node, None, 0).await;
    let in_flight = crate::state::PodEntry::new(serde_json::from_value(pod("", "in-flight", "10")).unwrap());
    fixture.context.state.lock().ledger.allow_binding("ns/in-flight/in-flight", in_flight, "a", plimsoll_kube::now());
    fixture.context.put_config("batch", "batch", json!("1"));
    assert!(api.serve([Reply::error(500)], feature.reconcile_node("a")).await.0.is_err(), "no list, no fall");
    fixture.write(&feature, &mut api, &mut node, Some(&[pod("a", "missed", "25")]), 1).await;
    assert_eq!(node["status"]["allocatable"]["cpu"], "35");
}

#[tokio::test]
async fn a_config_that_cannot_be_decoded_is_invalid_and_its_nodes_keep_their_ratio() {
    let (fixture, mut api) = Fixture::new();
    let feature = fixture.feature();
    fixture.write(&feature, &mut api, &mut node("a", "batch"), None, 0).await;
    fixture.context.put_config("batch", "batch", json!([3]));
    api.serve([], feature.reconcile_node("a")).await.0.unwrap();
    let (_, calls) = api.serve([stored("2"), stored("3")], feature.reconcile_config("batch")).await;
    assert_eq!(calls[0].body["status"]["advertised"]["cpu"], "60");
    assert_eq!(calls[1].body["reason"], "Invalid");
}

#[tokio::test]
async fn a_change_queues_only_its_own_node_and_pools() {
    let queued_by = |change: fn(&Context)| {
        let (fixture, _api) = Fixture::new();
        fixture.context.put_config("web", "web", json!("2"));
        fixture.context.put_node(node("b", "web"));
        let mut changes = fixture.context.state.subscribe();
        while changes.try_recv().is_ok() {}
        change(&fixture.context);
        let feature = fixture.feature();
        while let Ok(change) = changes.try_recv() {
            feature.enqueue(change);
        }
        Vec::from_iter(feature.config_queue.waiting().into_iter().chain(feature.node_queue.waiting())).join(" ")
    };
    assert_eq!(queued_by(|context| context.put_node(node("a", "batch"))), "");
    assert_eq!(queued_by(|context| context.put_node(node("a", "web"))), "batch web a");
    assert_eq!(queued_by(|context| context.put_pod("b", "pod", "1")), "b");
    assert_eq!(queued_by(|context| context.put_config("web", "web", json!("2"))), "web");
    assert_eq!(queued_by(|context| context.put_config("new", "web", json!("3"))), "new web b");
}

#[tokio::test]
async fn a_node_in_no_pool_keeps_its_evictions_while_they_count_towards_the_limits() {
    for (case, seconds_ago, has_a_config, is_kept) in
        [("a recent one", 0, true, true), ("an old one", 301, true, false), ("no config is left", 0, false, false)]
    {
        let (fixture, mut api) = Fixture::new();
        let mut record = Record::read(include_str!("../../../../core/src/relief/record-v1.json")).unwrap();
        record.evictions.truncate(1);
        record.evictions[0].at = now() - Duration::from_secs(seconds_ago);
        let mut relieved = node("a", "");
        relieved["metadata"]["annotations"] = json!({ RECORD: json!(record).to_string() });
        fixture.context.put_node(relieved);
        if !has_a_config {
            fixture.context.state.update(|cluster| cluster.apply_configs(Change::Listed(Vec::new())));
        }
        let removal = (!is_kept).then(|| stored("2"));
        let (result, calls) = api.serve(removal, fixture.feature().reconcile_node("a")).await;
        result.unwrap();
        let written = Vec::from_iter(calls.iter().map(|call| call.body["metadata"]["annotations"].clone()));
        assert_eq!(written, Vec::from_iter((!is_kept).then(|| json!({ RECORD: null }))), "{case}");
    }
}
