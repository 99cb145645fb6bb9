//! The runtime, signals and the exit code.

use std::io::{Write, stderr};
use std::process::{ExitCode, Termination};

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::logging::{LogFormat, LogOptions};
use crate::output::printable;

pub(crate) fn run(log: LogOptions, work: impl Future<Output = Result<impl Termination>>) -> ExitCode {
    log.start();
    // The work runs on this thread. The one worker serves connections, so no decision delays the webhook.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    match runtime.context("cannot start the runtime").and_then(|runtime| runtime.block_on(work)) {
        Ok(outcome) => outcome.report(),
        Err(error) if log.log_format == LogFormat::Json => {
            tracing::error!("{}", plimsoll_kube::causes(error.as_ref()));
            ExitCode::FAILURE
        }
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
