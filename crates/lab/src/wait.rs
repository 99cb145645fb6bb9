use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Only a failing test waits this long, so it can be generous to a loaded machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// The first success of `attempt`.
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < PATIENCE => tokio::time::sleep(Duration::from_millis(50)).await,
            outcome => return outcome.with_context(|| format!("not within {PATIENCE:?}: {what}")),
        }
    }
}

/// Waits until `read` gives `want`.
pub async fn until_equal<T, W>(what: &str, want: W, mut read: impl AsyncFnMut() -> Result<T>) -> Result<()>
where
    T: PartialEq<W> + Debug,
    W: Debug,
{
    eventually(what, async || {
        let got = read().await?;
        ensure!(got == want, "got {got:?}, want {want:?}");
        Ok(())
    })
    .await
}
