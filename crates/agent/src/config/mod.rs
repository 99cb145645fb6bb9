//! The configuration that is rolled out to this node: the agent's own settings, and files for other programs.

mod settings;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use kube::Client;
use plimsoll_api::config::{AgentConfig, AgentSettings, kind_of};
use plimsoll_config::{Loader, Running};
use plimsoll_kube::{Health, publish, replace_file};
use serde::Deserialize;
use serde_json::Value;
pub(crate) use settings::Settings;
use tokio::sync::watch;

use crate::options::Options;

/// The name under which the agent reports what it applied.
const PROGRAM: &str = "agent";

/// The settings start as the flags say. They are final for the start when the future is ready.
pub(crate) fn follow(
    options: &Options,
    node: &str,
    client: Client,
    health: &Health,
) -> Result<(watch::Receiver<Settings>, impl Future<Output = Option<Running>> + use<>), plimsoll_config::Error> {
    let config = &options.config;
    let state_dir = options.state_dir();
    let flags = Settings::from_flags(options);
    let (live, settings) = watch::channel(flags.clone());
    let directory = config.config_dir.clone().unwrap_or_else(|| state_dir.join("config"));
    let mut kinds: BTreeMap<_, _> = config
        .config_files
        .iter()
        .map(|kind| (kind.clone(), Some(directory.join(kind.crd_name() + ".json"))))
        .collect();
    let own_kind = config.dynamic_config.then(kind_of::<AgentConfig>);
    if let Some(kind) = &own_kind {
        kinds.entry(kind.clone()).or_default();
    }
    let mut loader = Loader::new(client, PROGRAM, node, &state_dir)?;
    loader.report_to(health);
    if let Some(age) = config.config_max_age {
        loader.expire_after(age);
    }
    let is_idle = kinds.is_empty();
    for (kind, file) in kinds {
        let is_own = own_kind.as_ref() == Some(&kind);
        let flags = flags.clone();
        let live = live.clone();
        loader.follow(&kind.to_string(), move |content: Option<Value>| {
            let settings = is_own.then(|| overlay(&flags, content.as_ref())).transpose()?;
            file.iter().try_for_each(|file| write(file, content.as_ref()))?;
            if settings.is_some_and(|settings| publish(&live, settings)) {
                tracing::debug!("the settings are now {:?}", *live.borrow());
            }
            Ok::<_, String>(())
        })?;
    }
    Ok((settings, async move { if is_idle { None } else { Some(loader.start().await) } }))
}

/// Waits for `interval`, or less if the settings change.
pub(crate) async fn rest(interval: Duration, settings: &mut watch::Receiver<Settings>) {
    tokio::select! {
        () = tokio::time::sleep(interval) => {}
        Ok(()) = settings.changed() => {}
    }
}

fn overlay(flags: &Settings, content: Option<&Value>) -> Result<Settings, String> {
    let desired = content.map(AgentSettings::deserialize).transpose();
    flags.overlaid(desired.map_err(|error| format!("cannot decode it: {error}"))?.unwrap_or_default())
}

/// A file that is right already is left alone, so that a restart of the agent wakes no program that watches it.
fn write(file: &Path, content: Option<&Value>) -> Result<(), String> {
    let bytes = content.map(|content| format!("{content:#}\n").into_bytes());
    if bytes.is_some() && std::fs::read(file).ok() == bytes {
        return Ok(());
    }
    replace_file(file, bytes.as_deref(), 0o644).map_err(|error| {
        format!("cannot write {file:?}: {error}; make that directory writable, or name another with --config-dir")
    })
}
