//! The conversation with one plugin. It is a task of its own, so whatever the plugin does holds up nobody else.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::report::{BUILT_IN, RawField};
use plimsoll_kube::{Backoff, ThrottledWarning};
use plimsoll_plugin::protocol::registration::registration_client::RegistrationClient;
use plimsoll_plugin::protocol::registration::{
    InfoRequest, PluginInfo, REPORTER_TYPE, REPORTER_VERSION, RegistrationStatus,
};
use plimsoll_plugin::protocol::reporter::reporter_plugin_client::ReporterPluginClient;
use plimsoll_plugin::protocol::reporter::{Empty, FieldType, GetReportContentResponse, report_kind};
use prost::Message;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use super::discovery::Socket;
use super::store::{SourceHandle, Store};
use crate::config::{Settings, rest};
use crate::socket::connect;

const MAX_REPORT_BYTES: usize = 512 << 10;
const MAX_FIELDS: usize = 256;
const MAX_NAME_BYTES: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Of the reports that come faster than this, only the latest is looked at.
const BETWEEN_REPORTS: Duration = Duration::from_millis(100);
/// A stream is read no faster than this, which slows a plugin that floods down instead of the agent.
const STREAM_BYTES_PER_MILLISECOND: usize = 8 << 10;
const REDIAL: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));

pub(super) async fn serve(socket: Socket, store: Arc<Store>, settings: watch::Receiver<Settings>) {
    let mut backoff = REDIAL;
    let mut warning = ThrottledWarning::default();
    let plugin = loop {
        match Plugin::register(&socket.path).await {
            Ok(Some(plugin)) => break plugin,
            Ok(None) => return,
            Err(fault) => {
                // A socket appears a moment before its plugin listens on it.
                if socket.created.elapsed().is_ok_and(|age| age > Duration::from_secs(1)) {
                    warning.warn(format_args!("cannot register the plugin at {:?}: {fault}", socket.path));
                }
                sleep(backoff.next_delay()).await;
            }
        }
    };
    tracing::info!(plugin = plugin.name, "registered");
    plugin.follow(store.source(&plugin.name, socket.created), settings).await;
}

struct Plugin {
    name: String,
    registration: RegistrationClient<Channel>,
    reporter: ReporterPluginClient<Channel>,
}

/// The latest that was heard.
#[derive(Default)]
struct Heard {
    report: Option<GetReportContentResponse>,
    streamed: u64,
    stream_is_open: bool,
    alive: bool,
}

impl Heard {
    /// What was streamed since the poll began, after `streamed` messages, may be the newer of the two.
    fn polled(&mut self, report: GetReportContentResponse, streamed: u64) {
        self.alive = true;
        if self.streamed == streamed {
            self.report = Some(report);
        }
    }
}

impl Plugin {
    /// `None` for a plugin of another type, which shares the directory and is someone else's to answer.
    async fn register(socket: &Path) -> Result<Option<Self>, String> {
        let mut registration = RegistrationClient::new(connect(socket).await?).max_decoding_message_size(64 << 10);
        let info =
            call(registration.get_info(InfoRequest {})).await.map_err(|fault| format!("GetInfo failed: {fault}"))?;
        if info.r#type != REPORTER_TYPE {
            tracing::debug!("leaving {socket:?} alone: its type is {:?}", info.r#type);
            return Ok(None);
        }
        let channel = async { connect(&endpoint(socket, accepted(&info)?)).await }.await;
        let status = RegistrationStatus {
            plugin_registered: channel.is_ok(),
            error: channel.as_ref().err().cloned().unwrap_or_default(),
        };
        // The plugin has no say in the outcome, so one that does not take the news is served all the same.
        let _ = timeout(Duration::from_secs(1), registration.notify_registration_status(status)).await;
        let reporter = ReporterPluginClient::new(channel?).max_decoding_message_size(MAX_REPORT_BYTES);
        Ok(Some(Self { name: info.name, registration, reporter }))
    }

    async fn follow(&self, mut source: SourceHandle, settings: watch::Receiver<Settings>) {
        let (heard, mut news) = watch::channel(Heard::default());
        let pass_on = async {
            while news.changed().await.is_ok() {
                let report =
                    Some(news.borrow_and_update()).filter(|heard| heard.alive).and_then(|heard| heard.report.clone());
                match report.map(fields) {
                    Some((fields, refusals)) => source.report(fields, refusals),
                    None => source.fall_silent(),
                }
                sleep(BETWEEN_REPORTS).await;
            }
        };
        tokio::join!(self.stream(&heard), self.poll(&heard, settings), pass_on);
    }

    async fn stream(&self, heard: &watch::Sender<Heard>) {
        let mut backoff = REDIAL;
        let mut warning = ThrottledWarning::default();
        loop {
            let read = async {
                let mut reports = self.reporter.clone().list_and_watch_report_content(Empty {}).await?.into_inner();
                while let Some(report) = reports.message().await? {
                    // An entry costs more to decode than its size shows, when it is empty.
                    let entries: usize = report.content.iter().map(|content| 1 + content.field.len()).sum();
                    let bytes = report.encoded_len() + 64 * entries;
                    heard.send_modify(|heard| {
                        *heard = Heard {
                            report: Some(report),
                            streamed: heard.streamed + 1,
                            stream_is_open: true,
                            alive: true,
                        };
                    });
                    sleep(Duration::from_millis((1 + bytes / STREAM_BYTES_PER_MILLISECOND) as u64)).await;
                }
                Ok::<_, Status>(())
            };
            let opened = tokio::time::Instant::now();
            let ended = read.await;
            heard.send_modify(|heard| heard.stream_is_open = false);
            if let Some(status) = ended.err().filter(|status| status.code() != Code::Unimplemented) {
                self.complain(&mut warning, format_args!("its stream failed: {}", PluginError(status)));
            }
            if opened.elapsed() > TIMEOUT {
                backoff.reset();
            }
            sleep(backoff.next_delay()).await;
        }
    }

    async fn poll(&self, heard: &watch::Sender<Heard>, mut settings: watch::Receiver<Settings>) {
        let mut warning = ThrottledWarning::default();
        for round in 0u64.. {
            let streamed = heard.borrow().streamed;
            match call(self.reporter.clone().get_report_content(Empty {})).await {
                Ok(report) => heard.send_modify(|heard| heard.polled(report, streamed)),
                Err(fault) => {
                    // A plugin may only stream. A frozen one also keeps its stream open, but answers nothing at all.
                    let is_streaming = heard.borrow().stream_is_open;
                    let alive = is_streaming && call(self.registration.clone().get_info(InfoRequest {})).await.is_ok();
                    heard.send_modify(|heard| heard.alive = alive || heard.streamed != streamed);
                    let has_said_nothing = round > 0 && heard.borrow().report.is_none();
                    if fault.0.code() != Code::Unimplemented || has_said_nothing {
                        self.complain(&mut warning, format_args!("GetReportContent failed: {fault}"));
                    }
                }
            }
            let interval = settings.borrow_and_update().plugin_poll_interval;
            rest(interval, &mut settings).await;
        }
    }

    fn complain(&self, warning: &mut ThrottledWarning, fault: fmt::Arguments<'_>) {
        warning.warn(format_args!("plugin {:?}: {fault}", self.name));
    }
}

/// The endpoint that the plugin names, if it can be served.
fn accepted(info: &PluginInfo) -> Result<&str, String> {
    if !info.supported_versions.iter().any(|version| version == REPORTER_VERSION) {
        return Err(format!("it must support the version {REPORTER_VERSION}"));
    }
    let is_plain = (1..=MAX_NAME_BYTES).contains(&info.name.len())
        && info.name.chars().all(|c| c.is_ascii_graphic() && !r#""\"#.contains(c));
    if !is_plain || info.name.starts_with(BUILT_IN) {
        return Err(format!(
            "its name must be 1 to {MAX_NAME_BYTES} ASCII characters with no space or quote, and not start with \
             {BUILT_IN}"
        ));
    }
    Ok(&info.endpoint)
}

/// A plugin names the path that it sees itself, and the agent may have the same directory mounted elsewhere.
fn endpoint(socket: &Path, named: &str) -> PathBuf {
    let named = Path::new(named.strip_prefix("unix://").unwrap_or(named));
    let beside = named.file_name().map_or(socket.to_owned(), |name| socket.with_file_name(name));
    if named.is_absolute() && named.exists() { named.to_owned() } else { beside }
}

/// The fields for the node's report, and what else the reply held.
fn fields(reply: GetReportContentResponse) -> (Vec<RawField>, Vec<String>) {
    let mut fields = Vec::new();
    let mut refusals = Vec::new();
    for content in reply.content {
        match content.group_version_kind {
            Some(kind) if kind == report_kind() => fields.extend(content.field.into_iter().map(|field| {
                let part = match FieldType::try_from(field.field_type) {
                    Ok(FieldType::Spec) => "spec",
                    Ok(FieldType::Status) => "status",
                    Ok(FieldType::Metadata) => "metadata",
                    Err(_) => "unknown fieldType",
                };
                RawField { part, name: field.field_name, json: field.value }
            })),
            Some(_) => {
                refusals = vec![
                    "content for a kind other than node.katalyst.kubewharf.io/v1alpha1 CustomNodeResource is skipped"
                        .into(),
                ]
            }
            None => {}
        }
    }
    if fields.len() > MAX_FIELDS {
        fields.truncate(MAX_FIELDS);
        refusals.push(format!("fields beyond the first {MAX_FIELDS} are skipped"));
    }
    (fields, refusals)
}

async fn call<T>(request: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, PluginError> {
    let reply = timeout(TIMEOUT, request)
        .await
        .unwrap_or_else(|_| Err(Status::deadline_exceeded(format!("no reply within {TIMEOUT:?}"))));
    reply.map(Response::into_inner).map_err(PluginError)
}

struct PluginError(Status);

impl fmt::Display for PluginError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = self.0.message();
        write!(f, "{:?}: {:?}", self.0.code(), &message[..message.floor_char_boundary(200)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_poll_does_not_overwrite_what_was_streamed_meanwhile() {
        let report = |parts| GetReportContentResponse { content: vec![Default::default(); parts] };
        let mut heard = Heard { report: Some(report(2)), streamed: 1, ..Heard::default() };
        heard.polled(report(1), 0);
        assert_eq!(heard.report, Some(report(2)));
        heard.polled(report(3), 1);
        assert_eq!(heard.report, Some(report(3)));
    }
}
