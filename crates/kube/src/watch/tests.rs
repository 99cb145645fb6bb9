use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use plimsoll_lab::{Reply, ScriptedApi};
use serde_json::{Value, json};

use super::*;

fn node(name: &str, version: u32) -> Value {
    json!({ "metadata": { "name": name, "resourceVersion": version.to_string() } })
}

fn page(names: &[&str], version: u32, next: &str) -> Reply {
    let items = Vec::from_iter(names.iter().map(|name| node(name, 1)));
    Reply::ok(json!({ "metadata": { "resourceVersion": version.to_string(), "continue": next }, "items": items }))
}

fn added(name: &str, version: u32) -> Reply {
    Reply::ok(json!({ "type": "ADDED", "object": node(name, version) }))
}

/// The first `count` changes, and the requests that led to them.
async fn follow(count: usize, replies: Vec<Reply>) -> (Vec<String>, Vec<String>) {
    let (client, mut api) = ScriptedApi::new();
    let describe = |change| match change {
        Change::Stale(_) => "Stale".to_owned(),
        other => format!("{other:?}").replace('"', ""),
    };
    let changes = watch(Api::<Node>::all(client), "", "nodes", |node| node.name_any()).map(describe);
    let (changes, requests) = api.serve(replies, changes.take(count).collect()).await;
    let summarize = |request: plimsoll_lab::Call| {
        let telling = ["limit=", "continue=", "resourceVersion="];
        let parts = request.uri.split(['?', '&']).filter(|part| telling.iter().any(|name| part.starts_with(name)));
        Vec::from_iter(parts).join(" ")
    };
    (changes, requests.into_iter().map(summarize).collect())
}

#[tokio::test]
async fn a_page_that_is_throttled_is_asked_for_again_and_the_list_then_has_to_catch_up() {
    let replies =
        vec![page(&["a"], 5, "next"), Reply::error(429), page(&["b"], 5, ""), page(&[], 6, ""), added("c", 6)];
    let (changes, requests) = follow(4, replies).await;
    assert_eq!(changes, ["Stale", "ListedLate([a, b])", "Applied(c)", "Resumed"]);
    assert_eq!(requests[..3], ["limit=200", "limit=200 continue=next", "limit=200 continue=next"]);
}

#[tokio::test]
async fn a_watch_that_is_closed_at_once_makes_the_view_stale() {
    assert_eq!(follow(2, vec![page(&[], 5, ""), Reply::empty()]).await.0, ["Listed([])", "Stale"]);
}

#[tokio::test]
async fn a_broken_watch_resumes_and_is_current_only_once_it_has_caught_up() {
    let replies = vec![page(&["a"], 5, ""), Reply::error(500), page(&[], 7, ""), added("b", 6), added("c", 7)];
    let (changes, requests) = follow(5, replies).await;
    assert_eq!(changes, ["Listed([a])", "Stale", "Applied(b)", "Applied(c)", "Resumed"]);
    assert_eq!(requests, ["limit=200", "resourceVersion=5", "limit=1", "resourceVersion=5", "resourceVersion=6"]);
}

#[tokio::test]
async fn a_version_that_is_gone_or_lies_ahead_leads_to_a_fresh_list() {
    for failure in [vec![Reply::error(410)], vec![Reply::error(500), page(&[], 2, "")]] {
        let replies = [vec![page(&["a"], 5, "")], failure, vec![page(&["b"], 9, "")]].concat();
        assert_eq!(follow(3, replies).await.0, ["Listed([a])", "Stale", "Listed([b])"]);
    }
}

#[tokio::test]
async fn a_watch_that_fails_says_how_long_it_had_waited_to_open() {
    const HANG: std::time::Duration = std::time::Duration::from_millis(50);
    let expired = json!({ "type": "ERROR", "object": { "status": "Failure", "code": 410 } });
    for failure in [Reply::error(500), Reply::ok(expired)] {
        let (client, mut api) = ScriptedApi::new();
        let mut changes = watch(Api::<Node>::all(client), "", "nodes", drop);
        api.serve([page(&[], 5, "")], changes.next()).await;
        assert!(futures::poll!(changes.next()).is_pending());
        tokio::time::sleep(HANG).await;
        let (change, _) = api.serve([failure], changes.next()).await;
        assert!(matches!(&change, Some(Change::Stale(error)) if error.waited() >= HANG), "{change:?}");
    }
}

#[test]
fn a_view_is_stale_since_its_first_failure() {
    let mut freshness = Freshness::default();
    let mut fail = || {
        freshness.observe(&Change::<()>::Stale(ApiError::unanswered("watch", "no reply")));
        if let Freshness::Stale { since, .. } = freshness { Some(since) } else { None }
    };
    let first = fail();
    assert!(first.is_some() && fail() == first);
}

#[test]
fn the_time_without_a_kind_does_not_count_as_stale() {
    let missing = kube::Error::Api(kube::core::Status::failure("", "").with_code(404).boxed());
    let long_ago = Instant::now() - std::time::Duration::from_secs(1);
    let mut freshness = Freshness::Stale { since: long_ago, error: ApiError::new("list", &missing) };
    freshness.observe(&Change::<()>::Stale(ApiError::unanswered("list", "no reply")));
    assert!(matches!(freshness, Freshness::Stale { since, .. } if since > long_ago));
}
