//! Logging, the runtime, signals and the exit code.

use std::io::{Write, stderr};
use std::process::{ExitCode, Termination};

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::output::{printable, wants_colour};

pub(crate) fn run(log_level: LevelFilter, work: impl Future<Output = Result<impl Termination>>) -> ExitCode {
    // Only the client's requests are logged of the libraries. Their errors can quote a credential plugin's output.
    let requests = if log_level == LevelFilter::TRACE { LevelFilter::DEBUG } else { LevelFilter::OFF };
    let fields = debug_fn(|line, field, value| match field.name() {
        "message" => write!(line, "{}", printable(&format!("{value:?}"))),
        name => write!(line, "{name}={}", printable(&format!("{value:?}"))),
    });
    let format = tracing_subscriber::fmt::layer()
        .fmt_fields(fields.delimited(" "))
        .with_target(false)
        .with_ansi(wants_colour(&stderr()))
        .with_writer(stderr);
    tracing_subscriber::registry()
        .with(format)
        .with(Targets::new().with_target("kube_client::client::builder", requests).with_target("plimsoll", log_level))
        .init();

    // The work runs on this thread. The one worker serves connections, so no decision delays the webhook.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    match runtime.context("cannot start the runtime").and_then(|runtime| runtime.block_on(work)) {
        Ok(outcome) => outcome.report(),
        Err(error) => fail(1, &format!("error: {}", printable(&plimsoll_kube::causes(error.as_ref())))),
    }
}

pub(crate) fn fail(code: u8, message: &str) -> ExitCode {
    let _ = writeln!(stderr(), "{message}");
    ExitCode::from(code)
}

pub(crate) fn stop_on_signal() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
        drop(guard);
    });
    Ok(stop)
}
