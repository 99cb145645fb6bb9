//! The node's CustomNodeConfig: watched, or polled where the role forbids that.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::{Api, Client};
use plimsoll_api::config::{CustomNodeConfig, RawObject, kind_of};
use plimsoll_kube::{ApiCall, ApiError, Check, ThrottledWarning, watch_one};
use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep_until};

const POLL: Duration = Duration::from_secs(5);
/// A role that may not even read it is not worth asking often.
const POLL_FORBIDDEN: Duration = Duration::from_secs(60);

/// What is known of the node's CustomNodeConfig.
#[derive(Clone, Debug)]
pub(crate) enum View {
    Awaited,
    Unreachable,
    /// The object is missing or has no status, as for a moment when the controller makes it again.
    Undecided {
        since: Instant,
    },
    Decided(Arc<RawObject>),
}

pub(crate) fn api(client: Client) -> Api<RawObject> {
    RawObject::api(client, &kind_of::<CustomNodeConfig>(), "")
}

pub(crate) async fn follow(client: Client, node: String, views: Sender<View>, ready: Check) {
    let mut changes = watch_one(api(client.clone()), &node, "customnodeconfigs", |object| object);
    let mut poll_at = None;
    let mut warning = ThrottledWarning::default();
    let mut has_warned = false;
    loop {
        let sighting = tokio::select! {
                    Some(change) = changes.next() => {
                        poll_at = None;
                        match change {
        Err(error) if error.is_forbidden() => {
                                if !std::mem::replace(&mut has_warned, true) {
                                    tracing::warn!("this role may not watch customnodeconfigs, \
                                         so changes show up to {POLL:?} late");
                                }
                                poll_at = Some(Instant::now());
                                continue;
                            }
                            state => state,
                        }
                    }
                    Some(()) = async { sleep_until(poll_at?).await; Some(()) } => {
                        let read = api(client.clone()).get_opt(&node).in_order_to("read the CustomNodeConfig").await;
                        let is_forbidden = read.as_ref().is_err_and(ApiError::is_forbidden);
                        poll_at = Some(Instant::now() + if is_forbidden { POLL_FORBIDDEN } else { POLL });
                        read
                    }
                };
        // A cluster that has no use for dynamic configuration need not have the CRD, nor grant the role.
        let sighting = sighting.or_else(|error| if error.is_kind_missing() { Ok(None) } else { Err(error) });
        match &sighting {
            Ok(_) => {
                ready.pass();
                warning.resolve("the configuration is current again");
            }
            Err(error) => {
                let problem = format!("keeping the last good configuration: {error}");
                if error.is_forbidden() {
                    ready.pass()
                } else {
                    ready.fail(&problem)
                }
                warning.warn(problem);
            }
        }
        views.send_modify(|view| match (sighting, &view) {
            (Err(_), _) => *view = View::Unreachable,
            (Ok(Some(object)), _) if !object.status.is_null() => *view = View::Decided(Arc::new(object)),
            (Ok(_), View::Undecided { .. }) => {}
            (Ok(_), _) => *view = View::Undecided { since: Instant::now() },
        });
    }
}
