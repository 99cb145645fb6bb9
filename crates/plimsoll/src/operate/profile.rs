//! `plimsoll profile`.

use anyhow::{Result, bail};
use plimsoll_controller::read_profiles;
use plimsoll_core::estimate::{Profile, WorkloadProfile};
use plimsoll_core::{PerResource, Quantity, Resource};
use plimsoll_kube::{ClusterOptions, parse_name};
use serde::Serialize;

use crate::output::{OutputOptions, amount, bar, hours, printable, some_of, table};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Such as web or deployment/web [default: a list of all]
    #[arg(value_name = "WORKLOAD")]
    workload: Option<String>,
    /// The workload's namespace [default: the context's, or all for the list]
    #[arg(short, long, env = "PLIMSOLL_NAMESPACE", value_parser = parse_name)]
    namespace: Option<String>,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Workload {
    /// `namespace/Kind/name`.
    workload: String,
    known_since: String,
    last_seen: String,
    held_by_budget: bool,
    #[serde(flatten)]
    usage: PerResource<Option<Usage>>,
}

/// Of one pod.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    mean: Quantity,
    peak: Quantity,
    /// For how long it has been watched, less after a change.
    hours: f64,
    /// By the hour of the day in UTC, where it has been seen to run.
    highs: [Option<Quantity>; 24],
}

pub(crate) async fn show(Options { workload, namespace, output, cluster }: Options) -> Result<()> {
    let connection = cluster.connect().await?;
    let namespace = namespace.or(workload.as_ref().map(|_| connection.config.default_namespace));
    let is_meant = |name: &str| {
        let Some((its_namespace, kind_and_name)) = name.split_once('/') else { return false };
        let is_named =
            |given: &String| kind_and_name.eq_ignore_ascii_case(given) || name.ends_with(&format!("/{given}"));
        namespace.as_ref().is_none_or(|it| it == its_namespace) && workload.as_ref().is_none_or(is_named)
    };
    let profiles = read_profiles(&connection.client).await?.into_iter().filter(|(name, _)| is_meant(name));
    let found = Vec::from_iter(profiles.map(|(name, profile)| Workload::new(name, &profile)));
    match (workload, &found[..]) {
        (None, _) => output.show(&found, |found| Ok(render_all(found))),
        (Some(_), [one]) => output.show(one, |one| Ok(one.render())),
        (Some(name), []) => bail!(
            "{name:?} has no profile in the namespace {}; a workload gets one at the end of its first hour, and \
             `plimsoll profile` lists all",
            namespace.unwrap_or_default()
        ),
        (Some(name), _) => {
            let names = Vec::from_iter(found.into_iter().map(|it| it.workload));
            bail!("{name:?} could be {}; put its kind first, as in deployment/web", printable(&some_of(&names)))
        }
    }
}

impl Workload {
    fn new(workload: String, profile: &WorkloadProfile) -> Self {
        let usage = |resource: Resource, profile: &Profile| Usage {
            mean: resource.rounded(profile.mean()),
            peak: resource.rounded(profile.peak()),
            hours: profile.hours().floor(),
            highs: std::array::from_fn(|hour| Some(resource.rounded(profile.high_at(hour)?))),
        };
        Self {
            workload,
            known_since: profile.known_since.to_string(),
            last_seen: profile.hour.end().to_string(),
            held_by_budget: profile.is_held_by_a_budget,
            usage: PerResource::from_fn(|resource| Some(usage(resource, profile.of(resource)?))),
        }
    }

    fn watched(&self) -> String {
        hours(
            Resource::ALL.iter().filter_map(|&resource| Some(self.usage[resource].as_ref()?.hours)).fold(0.0, f64::max),
        )
    }

    fn figure(&self, resource: Resource, pick: impl Fn(&Usage) -> Option<Quantity>) -> [String; 2] {
        let cells = |usage: &Usage| {
            let value = pick(usage)?;
            Some([amount(resource, value), bar(value.approximate(), usage.peak.approximate(), 20)])
        };
        self.usage[resource].as_ref().and_then(cells).unwrap_or_default()
    }

    fn render(&self) -> String {
        let Self { workload, known_since, last_seen, .. } = self;
        let row = |label: String, pick: &dyn Fn(&Usage) -> Option<Quantity>| {
            [label]
                .into_iter()
                .chain(Resource::ALL.into_iter().flat_map(|resource| self.figure(resource, pick)))
                .collect()
        };
        let day = (0..24).map(|hour| row(format!("{hour:02}:00 UTC"), &|usage| usage.highs[hour]));
        let whole = [row("mean".into(), &|usage| Some(usage.mean)), row("peak".into(), &|usage| Some(usage.peak))];
        let budget =
            if self.held_by_budget { " Relief is not counted on, since it may not evict its pods." } else { "" };
        format!(
            "{} is known since {known_since}, and last ran at {last_seen}.\nIt counts as watched for {}.{budget}\n\n{}\n",
            printable(workload),
            self.watched(),
            table(&["ONE POD", "CPU", "OF PEAK", "MEMORY", "OF PEAK"], &[1, 3], day.chain(whole))
        )
    }
}

fn render_all(workloads: &[Workload]) -> String {
    if workloads.is_empty() {
        return "There is no profile yet. A workload gets one at the end of its first hour.\n".into();
    }
    let rows = workloads.iter().map(|it| {
        let figures = Resource::ALL.into_iter().flat_map(|resource| {
            let usage = it.usage[resource].as_ref();
            usage.map(|usage| [usage.mean, usage.peak].map(|value| amount(resource, value))).unwrap_or_default()
        });
        [it.workload.clone(), it.watched()].into_iter().chain(figures).collect()
    });
    table(&["WORKLOAD", "WATCHED", "CPU MEAN", "CPU PEAK", "MEMORY MEAN", "MEMORY PEAK"], &[1, 2, 3, 4, 5], rows) + "\n"
}
