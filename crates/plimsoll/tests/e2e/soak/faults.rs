//! What breaks.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use plimsoll_lab::{Pod, Way, Weather};
use serde_json::json;

use super::World;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    KillAgent,
    KillController,
    KillKubelet,
    KillApiServer,
    FreezeLeader,
    CompactEtcd,
    Replies(Weather),
    Guard(Way),
    DamageCheckpoints,
    FillStateFolder,
    FallUnderASilentWatch,
    FallAmidBindings { leader_dies: bool },
    Overload { leader_dies: bool },
    WrongClock { seconds: i64 },
    AbsurdFigures,
}

pub(super) const ALL: [Fault; 23] = [
    Fault::KillAgent,
    Fault::KillController,
    Fault::KillKubelet,
    Fault::KillApiServer,
    Fault::FreezeLeader,
    Fault::CompactEtcd,
    Fault::Replies(Weather::Failing(409)),
    Fault::Replies(Weather::Failing(429)),
    Fault::Replies(Weather::Failing(500)),
    Fault::Replies(Weather::Failing(504)),
    Fault::Replies(Weather::Stalled),
    Fault::Guard(Way::Slow(Duration::from_millis(1500))),
    Fault::Guard(Way::Blocked),
    Fault::DamageCheckpoints,
    Fault::FillStateFolder,
    Fault::FallUnderASilentWatch,
    Fault::FallAmidBindings { leader_dies: false },
    Fault::FallAmidBindings { leader_dies: true },
    Fault::Overload { leader_dies: false },
    Fault::Overload { leader_dies: true },
    Fault::WrongClock { seconds: -3600 },
    Fault::WrongClock { seconds: 3600 },
    Fault::AbsurdFigures,
];

impl World {
    pub(super) async fn suffer(&mut self, fault: Fault) -> Result<()> {
        let index = self.random.usize(..2);
        match fault {
            Fault::KillAgent | Fault::DamageCheckpoints | Fault::FillStateFolder => {
                self.agents[index].kill();
                let files = fs::read_dir(self.state_dir(index)).into_iter().flatten().flatten();
                for file in files.filter(|_| matches!(fault, Fault::DamageCheckpoints)) {
                    let bytes = fs::read(file.path())?;
                    fs::write(file.path(), &bytes[..bytes.len() / 2])?;
                }
                self.agents[index] = self.start_agent(index, matches!(fault, Fault::FillStateFolder))?;
            }
            Fault::KillController => self.restart_controller(index)?,
            Fault::KillKubelet => self.restart_kubelet(index).await?,
            Fault::KillApiServer => {
                self.cluster.stop_apiserver();
                self.cluster.start_apiserver().await?;
            }
            Fault::FreezeLeader => {
                let leader = self.leader().await?;
                self.controllers[leader].freeze()?;
                self.churn_a_while().await?;
                self.controllers[1 - leader].until_metric("plimsoll_leader", 1.0).await?;
                self.controllers[leader].thaw()?;
            }
            Fault::CompactEtcd => {
                self.cluster.compact_etcd().await?;
                // The API server's cache would hide it from watches that are up to date.
                self.proxies.iter().for_each(|proxy| proxy.expire_watches());
            }
            Fault::Replies(weather) => {
                self.proxies.iter().for_each(|proxy| proxy.set(weather));
                self.churn_a_while().await?;
                self.proxies.iter().for_each(|proxy| proxy.set(Weather::Fair));
            }
            Fault::Guard(way) => {
                self.service.set(way);
                self.churn_a_while().await?;
                // Now and then for long enough that the taint has to stand in.
                for _ in 0..3 * index {
                    self.churn_a_while().await?;
                }
                self.service.set(Way::Open);
            }
            Fault::FallUnderASilentWatch => self.fall_under_a_silent_watch().await?,
            Fault::FallAmidBindings { leader_dies } => self.fall_amid_bindings(leader_dies).await?,
            Fault::Overload { leader_dies } => self.overload(leader_dies).await?,
            Fault::WrongClock { seconds } => self.forge_an_overload(seconds, 1.0).await?,
            Fault::AbsurdFigures => self.forge_an_overload(0, 1e20).await?,
        }
        Ok(())
    }

    pub(super) fn restart_controller(&mut self, index: usize) -> Result<()> {
        self.controllers[index].kill();
        self.controllers[index] = self.start_controller(index)?;
        Ok(())
    }

    /// Returns once the new kubelet has been through its pods, which is when it fails those that do not fit.
    pub(super) async fn restart_kubelet(&mut self, index: usize) -> Result<()> {
        self.nodes[index].start(&self.cluster).await?;
        self.pods_made += 1;
        let last = format!("last-{}", self.pods_made);
        Pod::burstable(&last, json!({})).on(&self.nodes[index].name).run(&self.api).await?;
        self.api.force_delete_pod(&last).await
    }
}

/// The same command in namespaces of its own, in which `directory` is a file system with no room left.
pub(super) fn on_a_full_disk(original: &Command, directory: &Path) -> Result<Command> {
    fs::create_dir_all(directory)?;
    let script = r#"mount -n -t tmpfs -o size=4k none "$0"; head -c 4096 /dev/zero > "$0/ballast"; exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--mount", "sh", "-ec", script]).arg(directory);
    command.arg(original.get_program()).args(original.get_args());
    command.envs(original.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ok(command)
}
