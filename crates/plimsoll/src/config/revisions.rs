//! `plimsoll config history` and `plimsoll config rollback`.

use anyhow::{Context, Result, bail};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use plimsoll_api::config::{ConfigRevision, RawObject};
use plimsoll_core::config::{GroupVersionResource, History, ObjectKey, Revision};
use plimsoll_kube::{ApiCall, ClusterOptions, parse_name};
use serde::Serialize;
use serde_json::{Value, json};

use crate::output::{self, OutputOptions, printable, table};

#[derive(Debug, clap::Args)]
struct TargetOptions {
    /// The target, such as agentconfigs/fleet
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name)]
    target: (String, String),
    /// Its namespace [default: the only one that has a target of that name]
    #[arg(short, long, env = "PLIMSOLL_NAMESPACE", value_name = "NAME", value_parser = parse_name)]
    namespace: Option<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct HistoryOptions {
    #[command(flatten)]
    target: TargetOptions,
    /// Show the content of this revision
    #[arg(long, env = "PLIMSOLL_REVISION", value_name = "N")]
    revision: Option<i64>,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Debug, clap::Args)]
pub(crate) struct RollbackOptions {
    #[command(flatten)]
    target: TargetOptions,
    /// The revision to return to [default: the last one that every node had]
    #[arg(long, env = "PLIMSOLL_TO_REVISION", value_name = "N")]
    to_revision: Option<i64>,
    /// Have the API server check the change, and store nothing
    #[arg(long, env = "PLIMSOLL_DRY_RUN")]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Serialize)]
struct HistoryView {
    kind: String,
    target: String,
    revisions: Vec<RevisionView>,
}

#[derive(Serialize)]
struct RevisionView {
    revision: i64,
    hash: String,
    current: bool,
    stable: bool,
    created: Option<String>,
    /// `None` if the stored content has been altered.
    config: Option<Value>,
}

/// A target with its stored revisions, oldest first.
struct Found {
    kind: GroupVersionResource,
    object: RawObject,
    revisions: Vec<ConfigRevision>,
}

pub(super) async fn history(options: HistoryOptions) -> Result<()> {
    let found = options.target.find(&options.cluster.connect().await?.client).await?;
    let shown = match options.revision {
        Some(number) => std::slice::from_ref(found.numbered(number)?),
        None => &found.revisions,
    };
    let current = found.object.to_target().hash;
    let revisions = shown.iter().map(|stored| RevisionView {
        revision: stored.spec.revision,
        hash: stored.spec.hash.clone(),
        current: stored.spec.hash == current,
        stable: stored.spec.stable,
        created: stored.creation_timestamp().map(|time| time.0.to_string()),
        config: stored.spec.verified_content().map(|content| content.config),
    });
    let view = HistoryView {
        kind: found.kind.crd_name(),
        target: found.object.key().to_string(),
        revisions: revisions.collect(),
    };
    options.output.show(&view, |view| {
        let yes = |flag: bool| if flag { "yes" } else { "" }.to_owned();
        let rows = view.revisions.iter().map(|row| {
            let created = row.created.clone().unwrap_or_default();
            vec![row.revision.to_string(), row.hash.clone(), created, yes(row.stable), yes(row.current)]
        });
        let mut parts = vec![table(&["REVISION", "HASH", "FIRST SEEN", "STABLE", "CURRENT"], &[0], rows)];
        if let (Some(_), [only]) = (options.revision, &view.revisions[..]) {
            parts.push(output::indented_yaml(&only.config)?);
        }
        Ok(parts.join("\n\n") + "\n")
    })
}

pub(super) async fn rollback(options: RollbackOptions) -> Result<()> {
    let client = options.cluster.connect().await?.client;
    let found = options.target.find(&client).await?;
    let target = found.object.to_target();
    let history = found.history();
    let ObjectKey { namespace, name } = &target.key;
    let earlier = history.before(&target.hash).map(|revision| revision.number);
    let number = (options.to_revision.or(earlier)).with_context(|| {
        format!("{} has no earlier revision that was stable; name one with --to-revision", target.key)
    })?;
    let stored = &found.numbered(number)?.spec;
    let content = stored.verified_content().with_context(|| {
        format!("the stored content of revision {number} has been altered; name another with --to-revision")
    })?;
    // It fails if the spec has been edited meanwhile. The controller's writes of the status do not count.
    let mut steps = vec![
        json!({ "op": "test", "path": "/metadata/generation", "value": found.object.metadata.generation }),
        json!({ "op": "add", "path": "/spec/config", "value": content.config }),
    ];
    // A pause would leave the nodes that tried the content on it.
    steps.extend(target.paused.then(|| json!({ "op": "remove", "path": "/spec/paused" })));
    let patch = Patch::<()>::Json(serde_json::from_value(steps.into())?);
    let params = PatchParams { dry_run: options.dry_run, ..PatchParams::default() };
    let api = RawObject::api(client, &found.kind, namespace);
    api.patch(name, &params, &patch).in_order_to(format!("roll {} back", target.key)).await?;

    let is_last_stable = history.last_stable().is_some_and(|last: &Revision| last.hash == stored.hash);
    let notes = [
        (target.paused, ", and is no longer paused"),
        (target.canary.is_some() && !is_last_stable, "; its canary applies, as to any new content"),
        (options.dry_run, " (dry run)"),
    ];
    let notes: String = notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| *note).collect();
    output::print(&(printable(&format!("{} is back at revision {number} ({}){notes}", target.key, stored.hash)) + "\n"))
}

impl TargetOptions {
    async fn find(&self, client: &Client) -> Result<Found> {
        let kind = super::find_kind(&super::registrations(client).await?, &self.target.0)?;
        let name = &self.target.1;
        let api = RawObject::api(client.clone(), &kind, self.namespace.as_deref().unwrap_or_default());
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let mut objects = api.list(&named).in_order_to(format!("read {}", kind.crd_name())).await?.items;
        if objects.len() > 1 {
            let keys: Vec<_> = objects.iter().map(RawObject::key).collect();
            bail!("there are several such targets, {}; choose one with -n", ObjectKey::list(&keys));
        }
        let object = objects
            .pop()
            .with_context(|| format!("there is no target {name}; see `kubectl get {} -A`", kind.crd_name()))?;
        let all = Api::<ConfigRevision>::all(client.clone());
        let mut revisions = all.list(&ListParams::default()).in_order_to("list ConfigRevisions").await?.items;
        revisions.retain(|stored| stored.spec.kind().is_same_resource(&kind) && stored.spec.target() == object.key());
        revisions.sort_by_key(|stored| stored.spec.revision);
        if revisions.is_empty() {
            bail!(
                "{} has no stored revision; check that it is valid, and that `plimsoll controller` runs",
                object.key()
            );
        }
        Ok(Found { kind, object, revisions })
    }
}

impl Found {
    fn history(&self) -> History {
        self.revisions.iter().map(|stored| stored.spec.to_revision()).collect()
    }

    fn numbered(&self, number: i64) -> Result<&ConfigRevision> {
        self.revisions.iter().find(|stored| stored.spec.revision == number).with_context(|| {
            let numbers: Vec<_> = self.revisions.iter().map(|stored| stored.spec.revision.to_string()).collect();
            format!("{} has no revision {number}; it has {}", self.object.key(), numbers.join(", "))
        })
    }
}

fn kind_and_name(text: &str) -> Result<(String, String), String> {
    let (kind, name) = text.split_once('/').ok_or("write KIND/NAME, such as agentconfigs/fleet")?;
    Ok((kind.to_owned(), parse_name(name)?))
}
