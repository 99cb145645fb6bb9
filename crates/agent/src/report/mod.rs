//! Keeps this node's CustomNodeResource: the built-in reporters and the plugins, merged and written by one writer.

mod builtin;
mod checkpoint;
mod discovery;
mod plugin;
mod source_metrics;
mod store;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use checkpoint::Checkpoint;
use kube::Client;
use kube::api::DynamicObject;
use plimsoll_kube::{Backoff, Health, ThrottledWarning, now};
use prometheus_client::metrics::gauge::Gauge;
use source_metrics::SourceMetrics;
pub(crate) use store::SourceHandle;
use store::Store;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use writer::ReportWriter;

use crate::config::Settings;
use crate::host::Host;
use crate::options::Options;
use crate::sensors::Feeds;

/// However fast the sources change, there is one round of writes in this time.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);
/// At start, the sources get this long to speak before anything of theirs is taken to be gone.
const FIRST_WORDS: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff::new(BETWEEN_ROUNDS, Duration::from_secs(30));

/// Runs the report's sources, and writes what they say.
pub(crate) struct Reporter {
    store: Arc<Store>,
    settings: watch::Receiver<Settings>,
    host: Host,
    plugin_dir: PathBuf,
    checkpoint: Checkpoint,
    writer: ReportWriter,
    health: Health,
}

impl Reporter {
    pub(crate) fn new(
        options: &Options,
        settings: watch::Receiver<Settings>,
        node: &str,
        client: Client,
        health: &Health,
    ) -> Self {
        let checkpoint = Checkpoint::new(&options.state_dir());
        Self {
            store: Arc::new(Store::new(checkpoint.load(now()))),
            host: options.host.resolve(),
            plugin_dir: options.host.or_under_root(options.report.plugin_dir.as_ref(), "var/lib/katalyst/plugin-socks"),
            checkpoint,
            writer: ReportWriter::new(
                client,
                node,
                health.metric("plimsoll_report_writes_total", "Writes of the CustomNodeResource"),
            ),
            health: health.clone(),
            settings,
        }
    }

    /// The CustomNodeResource as it stands, for the other parts of the agent.
    pub(crate) fn subscribe(&self) -> watch::Receiver<Option<DynamicObject>> {
        self.writer.current.subscribe()
    }

    /// A way into the report for another part of the agent.
    pub(crate) fn source(&self, name: &str) -> SourceHandle {
        self.store.built_in_source(name)
    }

    pub(crate) async fn run(mut self, feeds: Feeds) {
        let store = self.store.clone();
        let settings = self.settings.clone();
        let host = self.host.clone();
        let plugin_dir = self.plugin_dir.clone();
        tokio::join!(
            builtin::run(&settings, &host, &store, feeds),
            discovery::host_plugins(&plugin_dir, &store, &settings),
            measure_size(
                self.subscribe(),
                self.health.metric("plimsoll_report_bytes", "The size of the CustomNodeResource")
            ),
            self.keep_writing(&store),
        );
    }

    async fn keep_writing(&mut self, store: &Store) {
        let ready = self.health.readiness("report");
        let mut source_metrics = SourceMetrics::new(&self.health);
        let mut backoff = RETRY;
        let mut warning = ThrottledWarning::default();
        sleep(FIRST_WORDS).await;
        loop {
            let mut not_before = Instant::now() + BETWEEN_ROUNDS;
            let grace = self.settings.borrow_and_update().plugin_grace;
            let (sources, refusals, next_expiry) = store.snapshot(grace);
            let merged = sources.merged();
            source_metrics.update(&sources, [&refusals, &merged.problems]);
            self.checkpoint.save(&sources, now()).await;
            let is_settled = match self.writer.write(&merged).await {
                Ok(is_unfinished) => {
                    ready.pass();
                    warning.resolve("the node report is current again");
                    backoff.reset();
                    !is_unfinished
                }
                Err(error) if error.is_conflict() => false,
                Err(error) => {
                    // A cluster that wants only the topology need not have this CRD.
                    if error.is_kind_missing() {
                        ready.pass()
                    } else {
                        ready.fail(&error)
                    }
                    warning.warn(&error);
                    // A refused spec must not slow the rest down, and only a change can fix it.
                    if !error.is_invalid() {
                        not_before = Instant::now() + backoff.next_delay();
                    }
                    // The watch says when a missing kind has come.
                    error.is_invalid() || error.is_kind_missing()
                }
            };
            if is_settled {
                let rest = next_expiry.map_or(Duration::MAX, |at| at.since(now())).min(checkpoint::REFRESH / 2);
                let change = async {
                    tokio::select! {
                        () = store.changed.notified() => {}
                        () = self.writer.object.edited() => {}
                        Ok(()) = self.settings.changed() => {}
                    }
                };
                if timeout(rest, change).await.is_err() {
                    self.writer.object.invalidate_unless_watching();
                }
            }
            sleep_until(not_before).await;
        }
    }
}

async fn measure_size(mut objects: watch::Receiver<Option<DynamicObject>>, bytes: Gauge) {
    while objects.changed().await.is_ok() {
        bytes.set(serde_json::to_vec(&*objects.borrow_and_update()).map_or(0, |json| json.len() as i64));
    }
}
