use std::time::Duration;

use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::api::Preconditions;
use plimsoll_api::config::kind_of;
use plimsoll_core::config::ObjectKey;
use plimsoll_kube::Leadership;
use plimsoll_lab::Reply;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Event, Write};
use crate::testing::{context, stored};

fn delete_pod() -> Write {
    Write::delete(&kind_of::<Pod>(), ObjectKey::new("shop", "web"), Preconditions::default())
}

#[tokio::test]
async fn a_dry_run_sends_neither_writes_nor_events() {
    let (context, mut api) = context();
    let writer = context.writer.dry_run();
    let work = async {
        writer.publish(Event { about: &ObjectReference::default(), is_warning: true, reason: "A", note: "" }).await;
        writer.send(delete_pod()).await
    };
    assert!(api.serve([], work).await.0.unwrap().is_none());
}

#[tokio::test]
async fn nothing_is_sent_once_the_term_has_ended() {
    let (context, mut api) = context();
    let later = Instant::now() + Duration::from_secs(3600);
    let (deadline, receiver) = watch::channel(later);
    let writer = context.writer.for_term(Leadership::until(receiver));
    let (_, calls) = api.serve([stored("2")], writer.send(delete_pod())).await;
    assert_eq!(calls[0].summary(), "DELETE /api/v1/namespaces/shop/pods/web");

    deadline.send_replace(Instant::now());
    let (after_the_deadline, _) = api.serve([], writer.send(delete_pod())).await;
    deadline.send_replace(later);
    drop(deadline);
    let (after_stepping_down, _) = api.serve([], writer.send(delete_pod())).await;
    for result in [after_the_deadline, after_stepping_down] {
        assert!(result.unwrap_err().to_string().ends_with("no longer the leader"));
    }
}

#[tokio::test]
async fn a_refusal_is_counted_and_returned_whole_and_not_sent_again() {
    let (context, mut api) = context();
    let (result, _) = api.serve([Reply::error(429)], context.writer.send(delete_pod())).await;
    assert_eq!(result.unwrap_err().status().unwrap().message, "scripted");
    let metrics = context.health.encode_metrics().unwrap();
    assert!(metrics.contains(r#"plimsoll_writes_total{resource="pods",outcome="failed"} 1"#), "{metrics}");
}
