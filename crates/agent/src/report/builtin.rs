//! The agent's own reporters. Each follows the sensors that it needs, and no other's failure stops it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_api::config::BuiltInReporter;
use plimsoll_api::overcommit::{ReportedPinning, write_agent_status};
use plimsoll_core::PerResource;
use plimsoll_core::report::{self, AgentStatus, Field, MAX_DEVICE_ZONES, RawField, Signal};
use plimsoll_core::topology::Pinning;
use plimsoll_kube::ThrottledWarning;
use serde_json::json;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep};

use super::store::{SourceHandle, Store};
use crate::config::{Settings, rest};
use crate::host::Host;
use crate::sensors::{Feeds, SensorError};

const REREAD_PROPERTIES: Duration = Duration::from_secs(60);

pub(super) async fn run(settings: &Receiver<Settings>, host: &Host, store: &Arc<Store>, feeds: Feeds) {
    let reporter =
        |name, switch| BuiltInSource { source: store.built_in_source(name), switch, settings: settings.clone() };
    tokio::join!(
        report_machine(host, reporter("system", BuiltInReporter::System), store.built_in_source("flags")),
        report_zones(feeds.clone(), reporter("kubelet", BuiltInReporter::Kubelet)),
        report_pinning(feeds.clone(), reporter("overcommit", BuiltInReporter::Overcommit)),
        report_status(feeds, store.built_in_source("agent"), settings.clone()),
    );
}

/// A source that the settings can turn off.
struct BuiltInSource {
    source: SourceHandle,
    switch: BuiltInReporter,
    settings: Receiver<Settings>,
}

impl BuiltInSource {
    /// With no `fields`, what it said before stays for the grace period. If it is off, that goes at once.
    fn say(&mut self, fields: Option<Vec<RawField>>, problems: Vec<String>) {
        let is_off = self.settings.borrow().disabled_reporters.contains(&self.switch);
        match fields {
            _ if is_off => self.source.report(Vec::new(), Vec::new()),
            Some(fields) => self.source.report(fields, problems),
            None => self.source.fall_silent(),
        }
    }
}

async fn report_machine(host: &Host, mut system: BuiltInSource, mut flags: SourceHandle) {
    let mut warning = ThrottledWarning::default();
    loop {
        let labels = json!(system.settings.borrow_and_update().report_labels);
        flags.report(vec![RawField::new(Field::Labels, &labels)], Vec::new());
        let properties = host.read_properties().map_err(|error| warning.warn(error)).ok();
        system.say(properties.map(|list| vec![RawField::new(Field::NodeResourceProperties, &list)]), Vec::new());
        rest(REREAD_PROPERTIES, &mut system.settings).await;
    }
}

async fn report_zones(mut feeds: Feeds, mut reporter: BuiltInSource) {
    loop {
        let settings = reporter.settings.borrow_and_update().zones.clone();
        let allocations = feeds.allocations.borrow_and_update().clone();
        let kubelet = feeds.kubelet_settings.borrow_and_update().clone();
        // Stale pods cost only the UIDs of new ones.
        let has_zones = matches!(allocations.error.as_deref(), None | Some(SensorError::Api(_)));
        match allocations.value.filter(|_| has_zones && !kubelet.is_pending()) {
            Some(seen) => {
                let mut fields = vec![RawField::new(Field::TopologyZone, &report::zones(&seen, &settings))];
                let policy = kubelet.value.map(|kubelet| json!(kubelet.policy.legacy_name()));
                fields.extend(policy.map(|policy| RawField::new(Field::TopologyPolicy, &policy)));
                let crowded = report::crowded_resources(&seen, &settings).into_iter().map(|resource| {
                    format!("{resource} is past the limit of {MAX_DEVICE_ZONES} devices; take it out of --device-zones")
                });
                reporter.say(Some(fields), crowded.collect());
            }
            None => reporter.say(None, Vec::new()),
        }
        tokio::select! {
            Ok(()) = feeds.allocations.changed() => {}
            Ok(()) = feeds.kubelet_settings.changed() => {}
            Ok(()) = reporter.settings.changed() => {}
            else => return,
        }
    }
}

/// What was known stays for the grace period, so that a kubelet's restart costs a node nothing.
async fn report_pinning(Feeds { mut managers, mut kubelet_settings, .. }: Feeds, mut reporter: BuiltInSource) {
    // This report lets memory grow, so it must not come before the status that says whether memory is protected.
    let _ = kubelet_settings.wait_for(|settings| !settings.is_pending()).await;
    let mut is_known = false;
    let mut lost_at = None;
    loop {
        let grace = reporter.settings.borrow_and_update().plugin_grace;
        let sample = managers.borrow_and_update().value.clone();
        let pinning = sample.as_ref().map(|managers| &managers.pinning);
        if pinning.is_some_and(|pinning| pinning.cpus.is_some() && pinning.memory.is_some()) {
            is_known = true;
            lost_at = None;
        } else if is_known {
            lost_at.get_or_insert(Instant::now());
        }
        let grace_left = lost_at.and_then(|at: Instant| grace.checked_sub(at.elapsed()));
        reporter.say(pinning.filter(|_| grace_left.is_none()).map(|pinning| vec![annotations(pinning)]), Vec::new());
        tokio::select! {
            Ok(()) = managers.changed() => {}
            Ok(()) = reporter.settings.changed() => {}
            () = sleep(grace_left.unwrap_or(Duration::MAX)) => {}
        }
    }
}

fn annotations(pinning: &Pinning) -> RawField {
    let reported = ReportedPinning {
        static_cpus: pinning.cpus.as_ref().map(|cpus| cpus.is_static),
        pinned_cpus: pinning.cpus.as_ref().and_then(|cpus| cpus.total.try_into().ok()),
        static_memory: pinning.memory,
        is_named: PerResource { cpu: true, memory: true },
    };
    RawField::new(Field::Annotations, &json!(reported.write()))
}

async fn report_status(mut feeds: Feeds, mut source: SourceHandle, mut settings: Receiver<Settings>) {
    loop {
        let estimates = settings.borrow_and_update().estimator.is_on();
        if let Some(status) = status(&feeds, estimates) {
            let annotations = json!(write_agent_status(&status));
            source.report(vec![RawField::new(Field::Annotations, &annotations)], Vec::new());
        }
        tokio::select! {
            Ok(()) = feeds.pods.changed() => {}
            Ok(()) = feeds.node.changed() => {}
            Ok(()) = feeds.allocations.changed() => {}
            Ok(()) = feeds.managers.changed() => {}
            Ok(()) = feeds.kubelet_settings.changed() => {}
            Ok(()) = feeds.usage.changed() => {}
            Ok(()) = settings.changed() => {}
            else => return,
        }
    }
}

/// `None` until both sensors that can show protected memory have tried.
///
/// A signal counts as missing only if it was never read, so that a passing failure causes no write.
fn status(feeds: &Feeds, estimates: bool) -> Option<AgentStatus> {
    let managers = feeds.managers.borrow().value.clone()?;
    let kubelet = Some(feeds.kubelet_settings.borrow().clone()).filter(|kubelet| !kubelet.is_pending())?;
    let usage = feeds.usage.borrow().clone();
    let lacks_stalls = usage.value.is_some_and(|usage| usage.stalls.any(Option::is_none));
    let signals = [
        (Signal::KubeletSettings, kubelet.is_missing()),
        (Signal::Allocations, feeds.allocations.borrow().is_missing()),
        (Signal::Pods, feeds.pods.borrow().is_missing()),
        (Signal::Node, feeds.node.borrow().is_missing()),
        (Signal::Usage, estimates && usage.error.is_some()),
        (Signal::Stalls, estimates && lacks_stalls),
    ];
    let missing: BTreeSet<_> =
        signals.into_iter().filter(|&(_, is_missing)| is_missing).map(|(signal, _)| signal).collect();
    let protected_memory = managers.protects_memory || kubelet.value.is_some_and(|kubelet| kubelet.protects_memory);
    Some(AgentStatus::new(estimates, protected_memory, missing, managers.unmirrored))
}
