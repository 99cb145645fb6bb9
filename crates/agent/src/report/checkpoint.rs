//! The sources' reports on disk, so that a restart of the agent removes nothing from the object.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_core::Timestamp;
use plimsoll_core::report::Sources;
use plimsoll_kube::Complaint;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// An unchanged checkpoint is written again this often, to record that its sources were still there.
pub(super) const REFRESH: Duration = Duration::from_secs(120);

/// This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    version: u32,
    saved_at: Timestamp,
    sources: Sources,
}

pub(super) struct Checkpoint {
    path: PathBuf,
    saved: Option<Stored>,
    complaint: Complaint,
}

impl Checkpoint {
    pub(super) fn new(folder: &Path) -> Self {
        Self { path: folder.join("report.json"), saved: None, complaint: Complaint::default() }
    }

    /// A file that cannot be used is set aside.
    pub(super) fn load(&self, now: Timestamp) -> Sources {
        let fault = match fs::read(&self.path).map(|bytes| serde_json::from_slice::<Stored>(&bytes)) {
            Ok(Ok(stored)) if stored.version == VERSION => {
                return stored.sources.restored(now.min(stored.saved_at + REFRESH));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => return Sources::default(),
            Ok(Ok(stored)) => format!("it has format {}, from a later release", stored.version),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        let aside = self.path.with_added_extension("unusable");
        let moved =
            if fs::rename(&self.path, &aside).is_ok() { format!("; it is now {aside:?}") } else { String::new() };
        tracing::warn!("starting without the checkpoint {:?}: {fault}{moved}", self.path);
        Sources::default()
    }

    pub(super) fn save(&mut self, sources: &Sources, now: Timestamp) {
        if self.saved.as_ref().is_some_and(|saved| saved.sources == *sources && now < saved.saved_at + REFRESH / 2) {
            return;
        }
        let stored = Stored { version: VERSION, saved_at: now, sources: sources.clone() };
        match replace(&self.path, &stored) {
            Ok(()) => self.saved = Some(stored),
            Err(error) => self.complaint.raise(format_args!(
                "cannot write the checkpoint {:?}: {error}; make that folder writable, or name another with \
                 --state-dir",
                self.path
            )),
        }
    }
}

/// After a crash the file is the old one or the new one, whole.
fn replace(path: &Path, content: &impl Serialize) -> io::Result<()> {
    let (folder, draft) = (path.parent().unwrap_or(path), path.with_added_extension("draft"));
    fs::create_dir_all(folder)?;
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec(content)?)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release wrote it. Every later one must read this whole.
    const VERSION_1: &str = r#"{"version":1,"savedAt":1000,"sources":{"gone":{"report":{"Labels":{"a":"b"}},"goneSince":500},"gpu":{"report":{"Resources":{"capacity":{"gpu":"2"}}}}}}"#;

    fn checkpoint_with(text: &str) -> (tempfile::TempDir, Checkpoint) {
        let folder = tempfile::tempdir().unwrap();
        let checkpoint = Checkpoint::new(folder.path());
        fs::write(&checkpoint.path, text).unwrap();
        (folder, checkpoint)
    }

    #[test]
    fn the_first_format_is_read_whole_and_a_long_absence_counts_against_the_grace() {
        let (_folder, mut checkpoint) = checkpoint_with(VERSION_1);
        let sources = checkpoint.load(Timestamp(9_000_000));
        checkpoint.save(&sources, Timestamp(1000));
        let want = VERSION_1.replace(r#""2"}}}"#, r#""2"}}},"goneSince":121000"#);
        assert_eq!(fs::read_to_string(&checkpoint.path).unwrap(), want);

        fs::remove_file(&checkpoint.path).unwrap();
        checkpoint.save(&sources, Timestamp(2000));
        assert!(!checkpoint.path.exists(), "nothing has changed");
    }

    #[test]
    fn a_damaged_or_newer_file_is_set_aside() {
        for text in ["", &VERSION_1[..60], &VERSION_1.replace(r#""version":1"#, r#""version":2"#)] {
            let (folder, checkpoint) = checkpoint_with(text);
            assert_eq!(checkpoint.load(Timestamp(0)), Sources::default());
            assert_eq!(fs::read_to_string(folder.path().join("report.json.unusable")).unwrap(), text);
        }
    }
}
