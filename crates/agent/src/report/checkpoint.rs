//! The sources' reports on disk, so that a restart of the agent removes nothing from the object.

use std::path::Path;
use std::time::Duration;

use plimsoll_core::Timestamp;
use plimsoll_core::report::Sources;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// An unchanged checkpoint is written again this often, to record that its sources were still there.
pub(super) const REFRESH: Duration = Duration::from_secs(120);

/// This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    saved_at: Timestamp,
    sources: Sources,
}

/// The file in which the sources' last reports outlive a restart.
pub(super) struct Checkpoint {
    file: plimsoll_kube::Checkpoint,
    saved: Option<Stored>,
}

impl Checkpoint {
    pub(super) fn new(directory: &Path) -> Self {
        Self { file: plimsoll_kube::Checkpoint::new(directory.join("report.json"), VERSION), saved: None }
    }

    pub(super) fn load(&self, now: Timestamp) -> Sources {
        let restore = |stored: Stored| stored.sources.restored(now.min(stored.saved_at + REFRESH));
        self.file.load(|_| true).map(restore).unwrap_or_default()
    }

    pub(super) async fn save(&mut self, sources: &Sources, now: Timestamp) {
        if self.saved.as_ref().is_some_and(|saved| saved.sources == *sources && now < saved.saved_at + REFRESH / 2) {
            return;
        }
        let stored = Stored { saved_at: now, sources: sources.clone() };
        if self.file.save_in_background(&stored).await {
            self.saved = Some(stored);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// As the first release wrote it. Every later one must read this whole.
    const VERSION_1: &str = r#"{"version":1,"savedAt":1000,"sources":{"gone":{"report":{"Labels":{"a":"b"}},"goneSince":500},"gpu":{"report":{"Resources":{"capacity":{"gpu":"2"}}}}}}"#;

    fn checkpoint_with(text: &str) -> (tempfile::TempDir, Checkpoint) {
        let directory = tempfile::tempdir().unwrap();
        let checkpoint = Checkpoint::new(directory.path());
        fs::write(directory.path().join("report.json"), text).unwrap();
        (directory, checkpoint)
    }

    #[tokio::test]
    async fn the_first_format_is_read_whole_and_a_long_absence_counts_against_the_grace() {
        let (directory, mut checkpoint) = checkpoint_with(VERSION_1);
        let path = directory.path().join("report.json");
        let sources = checkpoint.load(Timestamp::from_millis(9_000_000));
        checkpoint.save(&sources, Timestamp::from_millis(1000)).await;
        let want = VERSION_1.replace(r#""2"}}}"#, r#""2"}}},"goneSince":121000"#);
        assert_eq!(fs::read_to_string(&path).unwrap(), want);

        fs::remove_file(&path).unwrap();
        checkpoint.save(&sources, Timestamp::from_millis(2000)).await;
        assert!(!path.exists(), "nothing has changed");
    }

    #[test]
    fn what_the_first_release_wrote_is_read_whole() {
        let released = include_str!("../../../../fixtures/v1/state/report.json");
        let (_directory, checkpoint) = checkpoint_with(released);
        let mut again = serde_json::json!(checkpoint.file.load::<Stored>(|_| true).unwrap());
        again["version"] = VERSION.into();
        assert_eq!(again, serde_json::from_str::<serde_json::Value>(released).unwrap());
    }

    #[test]
    fn a_damaged_or_newer_file_is_set_aside() {
        for text in ["", &VERSION_1[..60], &VERSION_1.replace(r#""version":1"#, r#""version":2"#)] {
            let (directory, checkpoint) = checkpoint_with(text);
            assert_eq!(checkpoint.load(Timestamp::from_millis(0)), Sources::default());
            assert_eq!(fs::read_to_string(directory.path().join("report.json.unusable")).unwrap(), text);
        }
    }
}
