//! `plimsoll config`.

mod get;
mod revisions;

use anyhow::{Result, bail};
use kube::api::ListParams;
use kube::{Api, Client};
use plimsoll_api::config::{KatalystCustomConfig, RawObject, kind_of, target_policy};
use plimsoll_core::config::{GroupVersionResource, Registration};
use plimsoll_kube::{ApiCall, parse_name};

use crate::output;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Show what a node runs, which target won it, and why the others did not
    #[command(after_help = "Example:\n  plimsoll config get --node worker-3")]
    Get(get::Options),
    /// List the stored revisions of a target
    #[command(after_help = "Examples:\n  plimsoll config history agentconfigs/fleet -n plimsoll\n  \
                            plimsoll config history agentconfigs/fleet --revision 2")]
    History(revisions::HistoryOptions),
    /// Give a target the content of an earlier revision
    #[command(after_help = "Example:\n  plimsoll config rollback agentconfigs/fleet -n plimsoll")]
    Rollback(revisions::RollbackOptions),
    /// Print a policy by which the API server refuses malformed targets of a kind
    #[command(after_help = "Example:\n  plimsoll config policy fans.example.com | kubectl apply -f -")]
    Policy {
        /// The name of the kind's CRD
        #[arg(value_name = "RESOURCE.GROUP", value_parser = parse_name)]
        crd: String,
    },
}

pub(crate) async fn execute(command: Command) -> Result<()> {
    match command {
        Command::Get(options) => get::show(options).await,
        Command::History(options) => revisions::history(options).await,
        Command::Rollback(options) => revisions::rollback(options).await,
        Command::Policy { crd } => match crd.split_once('.') {
            Some((resource, group)) => output::print(&output::yaml_documents(&target_policy(group, resource))?),
            None => bail!("{crd} has no group; write the name that `kubectl get crds` shows"),
        },
    }
}

async fn registrations(client: &Client) -> Result<Vec<Registration>> {
    let api: Api<RawObject> = RawObject::api(client.clone(), &kind_of::<KatalystCustomConfig>(), "");
    let all = api.list(&ListParams::default()).in_order_to("list KatalystCustomConfigs").await?;
    let read = all.iter().map(|object| Registration::read(object.key(), &object.spec));
    Ok(read.filter(|registration| registration.kind.is_well_formed()).collect())
}

/// Whether a user could mean `kind` by `text`: its plural or singular, with or without the group.
fn is_called(kind: &GroupVersionResource, text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let (resource, rest) = text.split_once('.').unwrap_or((&text, &kind.group));
    let endings = [("", ""), ("", "s"), ("", "es"), ("y", "ies")];
    let is_its_name =
        |(one, many)| resource.strip_suffix(one).is_some_and(|stem| kind.resource == format!("{stem}{many}"));
    endings.into_iter().any(is_its_name) && (rest == kind.group || rest == format!("{}.{}", kind.version, kind.group))
}

fn find_kind(registrations: &[Registration], text: &str) -> Result<GroupVersionResource> {
    let mut kinds: Vec<_> = registrations.iter().map(|registration| &registration.kind).collect();
    kinds.sort_by_key(|kind| kind.crd_name());
    kinds.dedup_by_key(|kind| kind.crd_name());
    let names =
        |kinds: &[&GroupVersionResource]| kinds.iter().map(|kind| kind.crd_name()).collect::<Vec<_>>().join(", ");
    match kinds.iter().copied().filter(|kind| is_called(kind, text)).collect::<Vec<_>>()[..] {
        [kind] => Ok(kind.clone()),
        [] if kinds.is_empty() => {
            bail!("no KatalystCustomConfig registers a kind; create one, as docs/config.md shows")
        }
        [] => bail!("no KatalystCustomConfig registers {text:?}; write one of {}", names(&kinds)),
        ref several => bail!("{text:?} is ambiguous; write one of {}", names(several)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_answers_to_its_singular_and_its_plural() {
        for (plural, text, want) in [
            ("fans", "Fan", true),
            ("fans", "fans.example.com", true),
            ("classes", "class.v1.example.com", true),
            ("policies", "policy", true),
            ("fans", "fa", false),
            ("fans", "fan.example.org", false),
        ] {
            assert_eq!(is_called(&format!("{plural}.v1.example.com").parse().unwrap(), text), want, "{text}");
        }
    }
}
