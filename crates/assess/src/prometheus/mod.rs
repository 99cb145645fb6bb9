//! Reads a cluster's history from Prometheus, or from a server that speaks its API. It only ever sends GET.

mod access;
mod discovery;
mod failure;
mod fetch;
mod queries;
mod reply;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use access::Access;
pub use fetch::Grid;
use fetch::{Fetcher, Series};
use plimsoll_core::{PerResource, Resource};
use queries::{Queries, Query};
pub use reply::Reply;
pub use server::Server;

use crate::history::{DEFAULT_MAX_PODS, UNIT};
use crate::recording::{PodSeries, Recording, workload_of};
use crate::{Error, History, Role};

const STEP_SECONDS: u64 = 300;
const STEPS_AN_HOUR: u64 = 12;
/// A rate needs two samples. The shortest of these windows that has them is taken.
const WINDOWS: [&str; 4] = ["5m", "11m", "31m", "121m"];

/// The series that have come so far.
#[derive(Default)]
struct Collector {
    /// By namespace and name.
    pods: BTreeMap<(String, String), Collected>,
    recording: Recording,
    clusters: BTreeSet<String>,
}

#[derive(Default)]
struct Collected {
    series: PodSeries,
    /// By the hour.
    requests: PerResource<BTreeMap<u64, u32>>,
    limits: PerResource<u32>,
    is_critical: bool,
}

/// Reads the `span` that ends at `now_seconds`. `advance` hears the share of the work that has just been done.
pub async fn read(server: &Server, span: Duration, now_seconds: i64, advance: &dyn Fn(f64)) -> Result<History, Error> {
    let hours = span.as_secs().div_ceil(3600);
    let end = now_seconds - now_seconds % STEP_SECONDS as i64;
    let start_seconds = end - (hours * 3600 - STEP_SECONDS) as i64;
    let steps = Grid { start_seconds, step_seconds: STEP_SECONDS, points: hours * STEPS_AN_HOUR };
    // Each of these is the end of an hour that it sums up.
    let hourly = Grid { start_seconds: start_seconds + 3600 - STEP_SECONDS as i64, step_seconds: 3600, points: hours };
    let queries = Queries::new(server.cluster_label.clone());
    let fetcher = Fetcher::new(server);
    let mut collector = Collector::default();
    let mut missing = Vec::new();
    let mut run = async |query: Query,
                         grid: Grid,
                         share: f64,
                         collector: &mut Collector,
                         take: &dyn Fn(&mut Collector, Series<'_>)| {
        let found =
            fetcher.fetch(&query, grid, &|done| advance(done * share), &mut |series| take(collector, series)).await?;
        missing.extend((found == 0).then_some(query.metric));
        Ok::<_, Error>(found > 0)
    };

    run(queries.allocatable(), steps, 0.02, &mut collector, &Collector::take_size).await?;
    let has_requests = run(queries.requests(), hourly, 0.06, &mut collector, &Collector::take_request).await?;
    collector.check_that_it_is_one_cluster()?;
    let take_memory = |collector: &mut Collector, series: Series<'_>| collector.take_usage(Resource::Memory, series);
    let has_memory = run(queries.memory(), steps, 0.4, &mut collector, &take_memory).await?;
    let mut has_cpu = false;
    let last_sample =
        collector.pods.values().flat_map(|pod| pod.series.usage.memory.slots()).map(|slots| slots.end).max();
    let window = fetcher
        .first_that_has_data(WINDOWS.map(|window| queries.cpu(window)), steps.hours_before(last_sample, 4))
        .await?;
    if has_requests || has_memory {
        let take_cpu = |collector: &mut Collector, series: Series<'_>| collector.take_usage(Resource::Cpu, series);
        has_cpu = run(window.unwrap_or(queries.cpu(WINDOWS[0])), steps, 0.4, &mut collector, &take_cpu).await?;
    }
    if !(has_requests && has_memory && has_cpu) {
        return Err(queries.lack_of([has_requests, has_memory, has_cpu], server));
    }
    run(queries.capacity(), hourly, 0.01, &mut collector, &Collector::take_capacity).await?;
    run(queries.node_labels(), hourly, 0.01, &mut collector, &Collector::take_labels).await?;
    run(queries.pod_info(), hourly, 0.03, &mut collector, &Collector::take_info).await?;
    run(queries.owners(), hourly, 0.03, &mut collector, &Collector::take_info).await?;
    run(queries.limits(), hourly, 0.02, &mut collector, &Collector::take_limit).await?;
    run(queries.guaranteed(), hourly, 0.01, &mut collector, &|it, series| it.pod(&series).series.is_guaranteed = true)
        .await?;
    let take_whole =
        |collector: &mut Collector, series: Series<'_>| collector.pod(&series).series.has_whole_cpus = true;
    run(queries.whole_cpus(), hourly, 0.01, &mut collector, &take_whole).await?;

    let mut recording = collector.into_recording();
    recording.start_seconds = start_seconds;
    recording.step_seconds = STEP_SECONDS;
    recording.notes.extend(queries::notes_on(&missing));
    recording.notes.extend(fetcher.into_warnings().into_iter().map(|warning| format!("Prometheus warned: {warning}")));
    recording.into_history()
}

fn resource_of(series: &Series<'_>) -> Option<Resource> {
    Resource::ALL.into_iter().find(|resource| resource.name() == series.label("resource"))
}

fn units(resource: Resource, amount: f64) -> u32 {
    // No amount is negative, so this rounds. `round` would be a call for each sample.
    (amount / UNIT[resource] + 0.5) as u32
}

impl Collector {
    fn pod(&mut self, series: &Series<'_>) -> &mut Collected {
        self.pods.entry((series.label("namespace").into(), series.label("pod").into())).or_default()
    }

    fn take_usage(&mut self, resource: Resource, series: Series<'_>) {
        let points = Vec::from_iter(series.points.iter().map(|&(slot, amount)| (slot, units(resource, amount))));
        self.pod(&series).series.usage[resource].extend(&points);
    }

    fn take_request(&mut self, series: Series<'_>) {
        let Some(resource) = resource_of(&series) else { return };
        self.clusters.insert(series.label("cluster").into());
        let requests = &mut self.pod(&series).requests[resource];
        for &(hour, amount) in series.points {
            let request = requests.entry(hour).or_default();
            *request = units(resource, amount).max(*request);
        }
        self.take_info(series);
    }

    fn take_limit(&mut self, series: Series<'_>) {
        if let Some((resource, &(_, amount))) = resource_of(&series).zip(series.points.last()) {
            self.pod(&series).limits[resource] = units(resource, amount);
        }
    }

    /// From any series that names a pod's node, owner or priority class.
    fn take_info(&mut self, series: Series<'_>) {
        let Collected { series: pod, is_critical, .. } = self.pod(&series);
        let node = series.label("node");
        if let Some(&(hour, _)) = series.points.first().filter(|_| !node.is_empty()) {
            pod.nodes.insert(hour * STEPS_AN_HOUR, node.into());
        }
        *is_critical |= series.label("priority_class").starts_with("system-");
        let [kind, name] = match series.label("owner_kind") {
            "" => ["created_by_kind", "created_by_name"],
            _ => ["owner_kind", "owner_name"],
        }
        .map(|label| series.label(label));
        (pod.workload, pod.role) = match kind {
            "" | "<none>" => return,
            "DaemonSet" => (Some(name.into()), Role::Daemon),
            "Node" => (Some(series.label("pod").trim_end_matches(name).trim_end_matches('-').into()), Role::Daemon),
            _ => (Some(workload_of(name).into()), Role::Replica),
        };
    }

    fn take_size(&mut self, series: Series<'_>) {
        self.clusters.insert(series.label("cluster").into());
        if resource_of(&series) == Some(Resource::Cpu) {
            let runs = series.points.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| run[0].0..run[run.len() - 1].0 + 1);
            self.recording.nodes.entry(series.label("node").into()).or_default().slots.extend(runs);
        }
        self.take_capacity(series);
    }

    /// The least counts. Where a cluster is overcommitted already, only the capacity is physical.
    fn take_capacity(&mut self, series: Series<'_>) {
        let size = &mut self.recording.nodes.entry(series.label("node").into()).or_default().size;
        let least = series.points.iter().map(|&(_, amount)| amount).filter(|&amount| amount > 0.0).reduce(f64::min);
        let (known, amount) = match (resource_of(&series), least) {
            (Some(resource), Some(amount)) => (&mut size.amounts[resource], units(resource, amount)),
            (None, Some(amount)) => (&mut size.pods, amount as u32),
            (_, None) => return,
        };
        *known = if *known == 0 { amount } else { amount.min(*known) };
    }

    fn take_labels(&mut self, series: Series<'_>) {
        let labels =
            series.labels.iter().filter_map(|(key, value)| Some((key.strip_prefix("label_")?.into(), value.clone())));
        self.recording.nodes.entry(series.label("node").into()).or_default().labels.extend(labels);
    }

    fn check_that_it_is_one_cluster(&self) -> Result<(), Error> {
        match &Vec::from_iter(self.clusters.iter().filter(|name| !name.is_empty()).take(5))[..] {
            [] | [_] => Ok(()),
            some => Err(Error(format!(
                "the server has several clusters, such as {some:?}; choose one with --cluster-label cluster=NAME"
            ))),
        }
    }

    fn into_recording(self) -> Recording {
        let Self { pods, mut recording, .. } = self;
        let has_owners = pods.values().any(|pod| pod.series.workload.is_some());
        for ((namespace, name), Collected { mut series, requests, limits, is_critical }) in pods {
            let hours = || requests.cpu.keys().chain(requests.memory.keys()).map(|hour| hour * STEPS_AN_HOUR);
            series.requested =
                hours().min().zip(hours().max()).map_or(0..0, |(first, last)| first..last + STEPS_AN_HOUR);
            // It may have come at any time in its first hour, and gone in its last.
            let requested_hours = Vec::from_iter(requests.memory.keys().copied());
            let stays = requested_hours.chunk_by(|a, b| a + 1 == *b).filter(|stay| stay.len() > 2);
            series.running = stays.map(|stay| stay[1] * STEPS_AN_HOUR..stay[stay.len() - 1] * STEPS_AN_HOUR).collect();
            let is_at_its_limit =
                |r: Resource| requests[r].last_key_value().is_some_and(|(_, &it)| it == limits[r] && it > 0);
            series.is_guaranteed |= Resource::ALL.into_iter().all(is_at_its_limit);
            series.requests = PerResource::from_fn(|resource| {
                let mut changes =
                    Vec::from_iter(requests[resource].iter().map(|(hour, &it)| (hour * STEPS_AN_HOUR, it)));
                changes.dedup_by_key(|&mut (_, request)| request);
                changes
            });
            if series.role == Role::Replica && (is_critical || (has_owners && series.workload.is_none())) {
                series.role = Role::Lasting;
            }
            recording.pods.push(PodSeries { namespace, name, ..series });
        }
        for node in recording.nodes.values_mut().filter(|node| node.size.pods == 0) {
            node.size.pods = DEFAULT_MAX_PODS;
        }
        recording
    }
}
