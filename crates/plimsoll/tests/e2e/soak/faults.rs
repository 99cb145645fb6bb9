use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use plimsoll_lab::{Weather, until_equal};

use super::World;
use super::rules::Witness;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    KillAgent,
    KillController,
    KillKubelet,
    KillApiServer,
    FreezeLeader,
    CompactEtcd,
    Replies(Weather),
    DamageCheckpoints,
    FillStateFolder,
}

pub(super) const ALL: [Fault; 13] = [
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
    Fault::DamageCheckpoints,
    Fault::FillStateFolder,
];

impl World {
    pub(super) async fn suffer(&mut self, fault: Fault, witness: &mut Witness) -> Result<()> {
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
            Fault::KillController => {
                self.controllers[index].kill();
                self.controllers[index] = self.start_controller(index)?;
            }
            Fault::KillKubelet => self.restart_kubelet(index).await?,
            Fault::KillApiServer => {
                self.cluster.stop_apiserver();
                self.cluster.start_apiserver().await?;
            }
            Fault::FreezeLeader => {
                let leader = self.leader().await?;
                self.controllers[leader].freeze()?;
                self.churn_a_while(witness).await?;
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
                self.churn_a_while(witness).await?;
                self.proxies.iter().for_each(|proxy| proxy.set(Weather::Fair));
            }
        }
        Ok(())
    }

    /// Returns once the new kubelet has been through its pods, which is when it fails those that do not fit.
    pub(super) async fn restart_kubelet(&mut self, index: usize) -> Result<()> {
        self.nodes[index].start(&self.cluster).await?;
        self.pods_made += 1;
        let witness = format!("witness-{}", self.pods_made);
        plimsoll_lab::Pod::burstable(&witness, serde_json::json!({}))
            .on(&self.nodes[index].name)
            .run(&self.api)
            .await?;
        self.api.force_delete_pod(&witness).await
    }

    async fn leader(&self) -> Result<usize> {
        let leads = async |index: usize| self.controllers[index].metric("plimsoll_leader").await;
        until_equal("one replica leads", 1.0, async || Ok(leads(0).await? + leads(1).await?)).await?;
        Ok(usize::from(leads(1).await? == 1.0))
    }

    /// A fault has no condition to wait for: it lasts as long as the test lets it.
    async fn churn_a_while(&mut self, witness: &mut Witness) -> Result<()> {
        for _ in 0..4 {
            println!("  meanwhile: {}", self.churn().await?);
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            witness.check(&self.api).await?;
        }
        Ok(())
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
