use plimsoll_core::config::ObjectKey;
use plimsoll_kube::now;
use plimsoll_lab::{Reply, ScriptedApi};
use serde_json::Value;

use super::binding::{Judge, Verdict};
use super::objects::exempt_namespaces;
use super::request::Binding;
use crate::context::Context;
use crate::testing::{context, held_up_node, pod, pod_list};

/// With 30 CPUs bound to that node, and the unbound pods `first` and `second` of 4 each.
fn fixture() -> (Context, Judge, ScriptedApi) {
    let (context, api) = context();
    context.put_node(held_up_node());
    context.put_pod("a", "running", "30");
    context.put_pod("", "first", "4");
    context.put_pod("", "second", "4");
    let judge = Judge::new(context.state.clone(), context.reader.clone());
    (context, judge, api)
}

fn binding(name: &str) -> Binding {
    Binding { pod: ObjectKey::new("ns", name), uid: name.into(), node: "a".into(), is_dry_run: false }
}

/// The replies to the three reads, in the order in which they are made.
fn fresh_view(name: &str, on_the_node: &[Value]) -> [Reply; 3] {
    [Reply::ok(held_up_node()), pod_list(&[pod("", name, "4")]), pod_list(on_the_node)]
}

fn is_full(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Refused(refusal) if refusal.label() == "full")
}

#[tokio::test]
async fn a_binding_that_fits_costs_no_request_and_counts_against_the_next() {
    let (_context, judge, mut api) = fixture();
    let dry_run = Binding { is_dry_run: true, ..binding("second") };
    for binding in [dry_run, binding("first"), binding("first")] {
        assert_eq!(api.serve([], judge.review(&binding)).await.0, Verdict::Allowed);
    }
    let replies = fresh_view("second", &[pod("a", "running", "30")]);
    assert!(is_full(&api.serve(replies, judge.review(&binding("second"))).await.0));
}

#[tokio::test]
async fn a_pod_that_only_a_stalled_watch_shows_keeps_nobody_out() {
    let (context, judge, mut api) = fixture();
    context.put_pod("a", "long-gone", "6");
    let replies = fresh_view("first", &[pod("a", "running", "30")]);
    assert_eq!(api.serve(replies, judge.review(&binding("first"))).await.0, Verdict::Allowed);
    assert_eq!(context.state.read().ledger.in_flight("a", now()).count(), 1);
}

#[tokio::test]
async fn a_pod_that_the_watch_has_not_brought_is_judged_on_a_fresh_list() {
    let (_context, judge, mut api) = fixture();
    let replies = fresh_view("new", &[pod("a", "running", "30"), pod("a", "unseen", "4")]);
    assert!(is_full(&api.serve(replies, judge.review(&binding("new"))).await.0));
}

#[tokio::test]
async fn nothing_is_refused_for_want_of_data() {
    let (_context, judge, mut api) = fixture();
    let replies = [Reply::ok(held_up_node()), pod_list(&[]), pod_list(&[])];
    assert_eq!(api.serve(replies, judge.review(&binding("deleted"))).await.0, Verdict::Unjudged);

    let (context, _) = context();
    let unlisted = Judge::new(Default::default(), context.reader);
    assert_eq!(unlisted.review(&binding("first")).await, Verdict::Unjudged);
}

#[test]
fn the_namespace_default_is_guarded_even_when_it_is_plimsolls() {
    for (own, want) in
        [("plimsoll", "kube-system plimsoll"), ("default", "kube-system"), ("kube-system", "kube-system")]
    {
        assert_eq!(exempt_namespaces(Some(own)).join(" "), want);
    }
}
