//! Finds when this node is overloaded, and then puts in its report what each pod uses.

use std::collections::HashMap;
use std::time::Duration;

use plimsoll_api::relief::OVERLOAD;
use plimsoll_core::relief::{Load, OverloadReport, OverloadWatch};
use plimsoll_core::report::{Field, RawField};
use plimsoll_core::{Pace, PerResource, PodTag, Resource, Timestamp};
use plimsoll_kube::now;
use serde_json::json;
use tokio::sync::watch;

use crate::config::Settings;
use crate::report::SourceHandle;
use crate::sensors::Feeds;

/// Near an overload of memory, the next sample is asked for after this.
const HASTE: Duration = Duration::from_secs(1);
/// Every sample of an overload is reported for this long. After that, one that nothing ends costs few writes.
const URGENT_FOR: Duration = Duration::from_secs(60);
const BETWEEN_LATER_REPORTS: Duration = Duration::from_secs(9);
/// The report has to fit in an annotation.
const MAX_PODS: usize = 500;

/// What one sample says of the node.
struct Measurement {
    loads: PerResource<Load>,
    /// The largest first.
    pods: Vec<(PodTag, PerResource<f64>)>,
}

pub(crate) async fn report_overloads(
    mut feeds: Feeds,
    settings: watch::Receiver<Settings>,
    mut source: SourceHandle,
    is_overloaded: watch::Sender<PerResource<bool>>,
) {
    let mut watches = PerResource::<OverloadWatch>::default();
    let mut said = None;
    source.report(Vec::new(), Vec::new());
    while feeds.usage.changed().await.is_ok() {
        let now = now();
        let pace = Pace::of(settings.borrow().estimator.warm_up);
        let measurement = measure(&feeds);
        let loads = measurement.as_ref().map(|measurement| measurement.loads);
        let overloads = PerResource::from_fn(|r| watches[r].observe(r, loads.map(|loads| loads[r]), pace, now));
        is_overloaded.send_replace(PerResource::from_fn(|resource| overloads[resource].is_some()));
        let report = measurement.and_then(|measurement| OverloadReport::new(now, pace, overloads, measurement.pods));
        if is_news(said.as_ref(), report.as_ref(), now) {
            log(said.as_ref(), report.as_ref());
            let field = |report| RawField::new(Field::Annotations, &json!({ OVERLOAD: json!(report).to_string() }));
            source.report(report.iter().map(field).collect(), Vec::new());
            said = report;
        }
        if loads.is_some_and(|loads| loads.memory.is_near_overload(Resource::Memory)) {
            tokio::time::sleep(HASTE).await;
            feeds.resample.notify_one();
        }
    }
}

/// `None` while anything that it rests on is unknown.
fn measure(feeds: &Feeds) -> Option<Measurement> {
    let usage = feeds.usage.borrow().clone();
    let usage = usage.value.filter(|_| usage.error.is_none())?;
    let node = feeds.node.borrow().value.clone()?;
    let known_pods = feeds.pods.borrow().value.clone()?;
    let pinned = feeds.managers.borrow().value.as_ref()?.pinning.cpus.clone();
    let thresholds = feeds.kubelet_settings.borrow().value.as_ref().map(|kubelet| kubelet.eviction).unwrap_or_default();

    // What is in swap takes no memory now, and the kubelet does not evict for it.
    let of_pods =
        Load { used: (usage.memory_of_pods() - usage.swapped).max(0.0), size: node.physical.memory.approximate() };
    let capacity = node.memory_capacity.approximate();
    let of_machine =
        usage.machine_memory_share.map(|share| Load { used: of_pods.used.max(share * capacity), size: capacity });
    let loads = PerResource {
        // With no size, it is never overloaded.
        cpu: pinned.as_ref().map(|pinned| usage.shared_cpus(node.physical.cpu, pinned)).unwrap_or_default(),
        memory: thresholds.load(of_pods, of_machine),
    };

    // The controller takes a pod that it does not know to be leaving. A static pod with no mirror is not, so it is left
    // out. The kubelet gives those a hash for a UID.
    let uids: HashMap<_, _> = known_pods.values().map(|pod| (pod.kubelet_uid(), pod.uid.as_str())).collect();
    let tag = |uid: &str| Some(PodTag::of(uids.get(uid).copied().or(uid.contains('-').then_some(uid))?));
    let pinned = pinned.unwrap_or_default();
    let mut pods = Vec::from_iter(usage.by_pod(&pinned).filter_map(|(uid, used)| Some((tag(uid)?, used))));
    let share = |used: &PerResource<f64>| (used.cpu / node.physical.cpu.approximate()).max(used.memory / of_pods.size);
    pods.sort_by(|(_, a), (_, b)| share(b).total_cmp(&share(a)));
    pods.truncate(MAX_PODS);
    Some(Measurement { loads, pods })
}

fn is_news(said: Option<&OverloadReport>, report: Option<&OverloadReport>, now: Timestamp) -> bool {
    let (Some(said), Some(report)) = (said, report) else { return said.is_some() || report.is_some() };
    let is_urgent = report.overloads.any(|overload| overload.is_some_and(|it| now.since(it.since) < URGENT_FOR));
    is_urgent || !(said.sampled_at..said.sampled_at + report.pace.quicken(BETWEEN_LATER_REPORTS)).contains(&now)
}

fn log(said: Option<&OverloadReport>, report: Option<&OverloadReport>) {
    for resource in Resource::ALL {
        let name = resource.name();
        match [said, report].map(|report| report?.overloads[resource]) {
            [None, Some(overload)] => {
                tracing::warn!(resource = %name, "{name} is overloaded, at {:.0}%", overload.load.share() * 100.0);
            }
            [Some(_), None] => tracing::info!(resource = %name, "{name} is no longer overloaded"),
            _ => {}
        }
    }
}
