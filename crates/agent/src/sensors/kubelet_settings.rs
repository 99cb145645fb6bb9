//! The kubelet's settings, read at each start of the kubelet and at each rescan.

use std::time::Duration;

use plimsoll_kube::Backoff;

use super::{Feeds, Rescan, Role, Sensor, SensorSetup, until_first_sample};
use crate::kubelet::{KubeletSettings, SettingsReader, SettingsSources};

const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));

pub(super) async fn follow(setup: &SensorSetup, feeds: Feeds, mut rescan: Rescan, mut sensor: Sensor<KubeletSettings>) {
    let Feeds { mut node, mut managers, .. } = feeds;
    let mut reader = SettingsReader::new(SettingsSources {
        node: &setup.node,
        host: &setup.host,
        kubelet: &setup.kubelet,
        cluster: setup.cluster.as_ref(),
        may_use_node_proxy: setup.role == Role::Nfd,
    });
    let mut backoff = RETRY;
    until_first_sample(&mut node).await;
    loop {
        let kubelet = node.borrow().value.as_ref().map(|node| node.kubelet.clone());
        let started = managers.borrow().value.as_ref().map(|managers| managers.kubelet_started);
        let retry_after = match reader.read(kubelet.as_ref()).await {
            Ok(settings) => {
                sensor.publish_change(settings);
                backoff.reset();
                Duration::MAX
            }
            Err(error) => {
                let consequence = match sensor.last() {
                    Some(_) => "keeping the last known policy",
                    None => "the topology policy waits",
                };
                sensor.warning.warn(format_args!("{consequence}: {error}"));
                sensor.send(None, Some(error.into()));
                backoff.next_delay()
            }
        };
        tokio::select! {
            () = tokio::time::sleep(retry_after) => {}
            () = rescan.due() => {}
            Ok(_) = node.wait_for(|now| now.value.as_ref().map(|node| &node.kubelet) != kubelet.as_ref()) => {}
            Ok(_) = managers.wait_for(|now| now.value.as_ref().map(|now| now.kubelet_started) != started) => {}
        }
    }
}
