//! The agent's own reporters.

use std::time::Duration;

use plimsoll_api::config::BuiltInReporter;
use plimsoll_api::overcommit::katalyst;
use plimsoll_core::report::{self, Field, RawField};
use plimsoll_core::topology::Observation;
use plimsoll_kube::Complaint;
use serde_json::json;
use tokio::sync::watch;

use super::store::{Store, Voice};
use crate::Host;
use crate::config::{Settings, rest};

const REREAD_PROPERTIES: Duration = Duration::from_secs(60);

pub(super) async fn run(
    settings: &watch::Receiver<Settings>,
    host: &Host,
    store: &Store,
    mut observations: watch::Receiver<Option<Observation>>,
) {
    let voice = |name| store.built_in_voice(name);
    // One that is off says nothing, which at once removes what it said before.
    let say = |voice: &mut Voice<'_>, reporter, fields: Option<Vec<RawField>>| {
        let is_off = settings.borrow().disabled_reporters.contains(&reporter);
        match if is_off { Some(Vec::new()) } else { fields } {
            Some(fields) => voice.report(fields, Vec::new()),
            None => voice.fall_silent(),
        }
    };
    let of_the_machine = async {
        let (mut flags, mut system) = (voice("flags"), voice("system"));
        let (mut settings, mut complaint) = (settings.clone(), Complaint::default());
        loop {
            let labels = json!(settings.borrow_and_update().report_labels);
            flags.report(vec![RawField::new(Field::Labels, &labels)], Vec::new());
            let properties = host.read_properties().map_err(|error| complaint.raise(error)).ok();
            let fields = properties.map(|properties| vec![RawField::new(Field::NodeResourceProperties, &properties)]);
            say(&mut system, BuiltInReporter::System, fields);
            rest(REREAD_PROPERTIES, &mut settings).await;
        }
    };
    let of_the_kubelet = async {
        let (mut kubelet, mut overcommit, mut settings) = (voice("kubelet"), voice("overcommit"), settings.clone());
        loop {
            let zones = settings.borrow_and_update().zones.clone();
            let fields = observations.borrow_and_update().as_ref().map(|seen| {
                let zones = RawField::new(Field::TopologyZone, &report::zones(seen, &zones));
                let policy = RawField::new(Field::TopologyPolicy, &json!(report::topology_policy(seen)));
                (vec![zones, policy], vec![overcommit_annotations(seen)])
            });
            let (topology, pinning) = fields.unzip();
            say(&mut kubelet, BuiltInReporter::Kubelet, topology);
            say(&mut overcommit, BuiltInReporter::Overcommit, pinning);
            tokio::select! {
                Ok(()) = observations.changed() => {}
                Ok(()) = settings.changed() => {}
                else => return,
            }
        }
    };
    tokio::join!(of_the_machine, of_the_kubelet);
}

/// A manager that is off lists nothing as allocatable. That holds even where a flag overrides the kubelet's file.
fn overcommit_annotations(seen: &Observation) -> RawField {
    let annotations = json!({
        katalyst::GUARANTEED_CPUS: report::pinned_cpus(seen).to_string(),
        katalyst::CPU_MANAGER: if seen.allocatable.cpus.is_empty() { "none" } else { "static" },
        katalyst::MEMORY_MANAGER: if seen.allocatable.memory.is_empty() { "None" } else { "Static" },
    });
    RawField::new(Field::Annotations, &annotations)
}
