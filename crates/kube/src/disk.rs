//! Files that are whole after a crash.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::block_in_place;

use crate::ThrottledWarning;

/// Far above any checkpoint that is written, so that a stray file cannot use up the memory.
const MAX_BYTES: u64 = 256 << 20;

/// A JSON object with a `version`, which only its owner may read. Faults are logged: a daemon goes on without it.
pub struct Checkpoint {
    path: PathBuf,
    version: u32,
    warning: ThrottledWarning,
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    content: &'a T,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

impl Checkpoint {
    pub fn new(path: PathBuf, version: u32) -> Self {
        Self { path, version, warning: ThrottledWarning::default() }
    }

    /// A file that cannot be read, or that `is_sound` refuses, is renamed.
    pub fn load<T: DeserializeOwned>(&self, is_sound: impl FnOnce(&T) -> bool) -> Option<T> {
        let fault = match self.read() {
            Ok(content) if is_sound(&content) => return Some(content),
            Ok(_) => "its content is damaged".into(),
            Err(error) if error.kind() == ErrorKind::NotFound => return None,
            Err(error) => error.to_string(),
        };
        let aside = self.path.with_added_extension("unusable");
        let moved =
            if fs::rename(&self.path, &aside).is_ok() { format!("; it is now {aside:?}") } else { String::new() };
        tracing::warn!("starting without the checkpoint {:?}: {fault}{moved}", self.path);
        None
    }

    /// Returns whether it worked.
    pub fn save(&mut self, content: &impl Serialize) -> bool {
        let written = self.prepare(content)();
        self.judge(written)
    }

    /// The same, but another thread waits for the disk.
    pub async fn save_in_background(&mut self, content: &impl Serialize) -> bool {
        let written = tokio::task::spawn_blocking(self.prepare(content)).await;
        self.judge(written.map_err(io::Error::other).flatten())
    }

    fn prepare(&self, content: &impl Serialize) -> Box<dyn FnOnce() -> io::Result<()> + Send> {
        let bytes = serde_json::to_vec(&Versioned { version: self.version, content });
        let path = self.path.clone();
        Box::new(move || replace_file(&path, Some(&bytes?), 0o600))
    }

    /// Returns whether it worked.
    pub fn remove(&mut self) -> bool {
        self.judge(replace_file(&self.path, None, 0))
    }

    fn read<T: DeserializeOwned>(&self) -> io::Result<T> {
        let mut bytes = Vec::new();
        File::open(&self.path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
        match serde_json::from_slice::<Header>(&bytes)?.version {
            version if version == self.version => Ok(serde_json::from_slice(&bytes)?),
            version => Err(io::Error::other(format!("it has format {version}, from a later release"))),
        }
    }

    fn judge(&mut self, result: io::Result<()>) -> bool {
        match &result {
            Ok(()) => self.warning.resolve(format_args!("the checkpoint {:?} can be written again", self.path)),
            Err(error) => self.warning.warn(format_args!(
                "cannot write the checkpoint {:?}: {error}; make that directory writable, or use another state directory",
                self.path
            )),
        }
        result.is_ok()
    }
}

/// Writes or, with `None`, removes a file. A reader, and a crash, leave the old one or the new one whole.
pub fn replace_file(path: &Path, content: Option<&[u8]>, mode: u32) -> io::Result<()> {
    // A busy disk can take seconds over a sync. Meanwhile the runtime gives this worker's tasks to another thread.
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => block_in_place(|| replace_and_sync(path, content, mode)),
        _ => replace_and_sync(path, content, mode),
    }
}

fn replace_and_sync(path: &Path, content: Option<&[u8]>, mode: u32) -> io::Result<()> {
    let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let Some(content) = content else {
        return match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result.and_then(|()| File::open(directory)?.sync_all()),
        };
    };
    // Hidden, so that a program that reads the whole directory skips it.
    let draft = directory.join(format!(".{}.draft", path.file_name().unwrap_or_default().display()));
    fs::create_dir_all(directory)?;
    // Made afresh, so that a link left in its place is not followed.
    let _ = fs::remove_file(&draft);
    let mut file = File::options().write(true).create_new(true).mode(mode).open(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(directory)?.sync_all()
}
