//! The agent's own reporters.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use plimsoll_api::overcommit::katalyst;
use plimsoll_core::report::{self, BUILT_IN, Field, RawField, ZoneSettings};
use plimsoll_core::topology::Observation;
use plimsoll_kube::Complaint;
use serde_json::json;
use tokio::sync::watch;

use super::options::{BuiltIn, ReportOptions};
use super::store::{Store, Voice};
use crate::Host;

const REREAD_PROPERTIES: Duration = Duration::from_secs(60);

pub(super) async fn run(
    options: &ReportOptions,
    host: &Host,
    store: &Store,
    mut observations: watch::Receiver<Option<Observation>>,
) {
    let voice = |name| store.voice(&format!("{BUILT_IN}{name}"), SystemTime::UNIX_EPOCH);
    // One that is off says nothing, which at once removes what it said before.
    let say = |voice: &mut Voice<'_>, reporter, fields| {
        voice.report(if options.disable_reporters.contains(&reporter) { Vec::new() } else { fields }, Vec::new());
    };
    let mut flags = voice("flags");
    let labels: BTreeMap<_, _> = options.report_labels.iter().cloned().collect();
    flags.report(vec![RawField::new(Field::Labels, &json!(labels))], Vec::new());

    let of_the_machine = async {
        let (mut system, mut complaint) = (voice("system"), Complaint::default());
        loop {
            match host.read_properties() {
                Ok(properties) => {
                    say(&mut system, BuiltIn::System, vec![RawField::new(Field::NodeResourceProperties, &properties)])
                }
                Err(error) => {
                    complaint.raise(error);
                    system.fall_silent();
                }
            }
            tokio::time::sleep(REREAD_PROPERTIES).await;
        }
    };
    let of_the_kubelet = async {
        let (mut kubelet, mut overcommit) = (voice("kubelet"), voice("overcommit"));
        let settings = ZoneSettings {
            device_types: options.device_zones.iter().cloned().collect(),
            sibling_distance: options.numa_sibling_distance,
        };
        while observations.changed().await.is_ok() {
            let Some(seen) = &*observations.borrow_and_update() else {
                kubelet.fall_silent();
                overcommit.fall_silent();
                continue;
            };
            let zones = RawField::new(Field::TopologyZone, &report::zones(seen, &settings));
            say(
                &mut kubelet,
                BuiltIn::Kubelet,
                vec![zones, RawField::new(Field::TopologyPolicy, &json!(report::topology_policy(seen)))],
            );
            say(&mut overcommit, BuiltIn::Overcommit, vec![overcommit_annotations(seen)]);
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
