//! Completes commands, flags, and the names of a cluster's nodes, pods and pools.

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{ArgMatches, CommandFactory};
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate, Shell};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use plimsoll_api::config::{RawObject, kind_of};
use plimsoll_api::overcommit::{NodeOvercommitConfig, pool_name};
use plimsoll_kube::{ClusterOptions, parse_name};

use crate::cli::Cli;
use crate::output;

/// kubectl runs a program of this name to complete `kubectl plimsoll`.
pub(crate) const FOR_KUBECTL: &str = "kubectl_complete-plimsoll";
/// The shell's script calls back with this set.
const VARIABLE: &str = "PLIMSOLL_COMPLETE";
/// The shell hangs meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);
/// Tells kubectl not to offer files.
const NO_FILES: &str = ":4";

pub(crate) fn script(shell: Shell) -> Result<String> {
    let shells = Shells::builtins();
    let completer = shells.completer(&shell.to_string()).context("that shell is not supported")?;
    let mut script = Vec::new();
    completer.write_registration(VARIABLE, "plimsoll", "plimsoll", "plimsoll", &mut script)?;
    Ok(String::from_utf8(script)?)
}

/// Does not return if it is the shell that calls.
pub(crate) fn answer_the_shell() {
    CompleteEnv::with_factory(Cli::command).var(VARIABLE).complete();
}

pub(crate) fn answer_kubectl() -> ExitCode {
    let words = Vec::from_iter(env::args_os());
    let last = words.len().saturating_sub(1);
    let candidates = clap_complete::engine::complete(&mut Cli::command(), words, last, Some(".".as_ref()));
    let line = |candidate: &CompletionCandidate| format!("{}\n", candidate.get_value().display());
    let lines = String::from_iter(candidates.iter().flatten().map(line));
    output::print(&format!("{lines}{NO_FILES}\n")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

pub(crate) fn nodes() -> ArgValueCandidates {
    ArgValueCandidates::new(|| from_the_cluster(async |client, _| node_names(client).await))
}

/// For the first argument of `explain`.
pub(crate) fn subjects() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        let mut subjects = from_the_cluster(async |client, _| node_names(client).await);
        subjects.push("pod".into());
        subjects
    })
}

pub(crate) fn pods() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        from_the_cluster(async |client, typed| {
            let namespace = value::<String>(typed, "namespace").unwrap_or(client.default_namespace().into());
            let pods = Api::<Pod>::namespaced(client, &namespace).list_metadata(&ListParams::default()).await?;
            Ok(pods.iter().map(ResourceExt::name_any).collect())
        })
    })
}

pub(crate) fn pools() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        from_the_cluster(async |client, _| {
            let configs =
                RawObject::api(client, &kind_of::<NodeOvercommitConfig>(), "").list(&ListParams::default()).await?;
            Ok(configs.iter().map(|config| pool_name(&config.name_any(), &config.spec).into()).collect())
        })
    })
}

async fn node_names(client: Client) -> Result<Vec<String>> {
    Ok(Api::<Node>::all(client)
        .list_metadata(&ListParams::default())
        .await?
        .iter()
        .map(ResourceExt::name_any)
        .collect())
}

/// A failure offers nothing, since there is nowhere to say why. The command itself then does.
fn from_the_cluster(list: impl AsyncFnOnce(Client, &ArgMatches) -> Result<Vec<String>>) -> Vec<CompletionCandidate> {
    let typed = typed_so_far();
    let cluster = ClusterOptions { kubeconfig: value(&typed, "kubeconfig"), context: value(&typed, "context") };
    let ask =
        async { tokio::time::timeout(PATIENCE, async { list(cluster.connect().await?.client, &typed).await }).await? };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let mut names = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(ask)).unwrap_or_default();
    // They end up on a command line.
    names.retain(|name| parse_name(name).is_ok() || (!name.is_empty() && plimsoll_core::is_label_value(name)));
    names.sort();
    names.dedup();
    names.into_iter().map(Into::into).collect()
}

/// The arguments of the innermost command. They may well be incomplete.
fn typed_so_far() -> ArgMatches {
    // A shell's script passes the line after `--`, and kubectl passes it as it is.
    let skipped = if env::args_os().nth(1).is_some_and(|word| word == "--") { 2 } else { 0 };
    let words = env::args_os().skip(skipped).filter(|word| !word.is_empty());
    let mut typed = Cli::command().ignore_errors(true).try_get_matches_from(words).unwrap_or_default();
    while let Some((_, inner)) = typed.remove_subcommand() {
        typed = inner;
    }
    typed
}

fn value<T: Clone + Send + Sync + 'static>(typed: &ArgMatches, name: &str) -> Option<T> {
    typed.try_get_one(name).ok()?.cloned()
}
