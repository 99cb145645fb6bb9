//! Keeps one task running for each socket in the plugin directory and below it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use plimsoll_kube::ThrottledWarning;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::plugin;
use super::store::Store;
use crate::config::Settings;
use crate::directory_watch::DirectoryWatch;

const MAX_SOCKETS: usize = 64;
const MAX_FOLDERS: usize = 256;
/// For when the directory cannot be watched.
const RESCAN: Duration = Duration::from_secs(5);
const BETWEEN_SCANS: Duration = Duration::from_millis(100);

/// A plugin that restarts makes another socket at the same path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Socket {
    pub(super) created: SystemTime,
    pub(super) path: PathBuf,
    inode: u64,
}

pub(super) async fn host_plugins(root: &Path, store: &Arc<Store>, settings: &watch::Receiver<Settings>) {
    let mut events = DirectoryWatch::new().ok();
    let mut tasks = BTreeMap::new();
    let mut warning = ThrottledWarning::default();
    loop {
        if let Err(error) = fs::create_dir_all(root) {
            warning.warn(format_args!(
                "cannot make the plugin directory {root:?}: {error}; create it, or name another with --plugin-dir"
            ));
        }
        let mut all_watched = true;
        let mut sockets =
            scan(root, |directory| all_watched &= events.as_ref().is_some_and(|events| events.add(directory).is_ok()));
        if sockets.len() > MAX_SOCKETS {
            warning.warn(format_args!(
                "{root:?} has over {MAX_SOCKETS} sockets, and only the newest are used; remove the dead ones"
            ));
            sockets.drain(..sockets.len() - MAX_SOCKETS);
        }
        tasks.retain(|socket, _| sockets.contains(socket));
        for socket in sockets {
            let serve =
                || AbortOnDropHandle::new(tokio::spawn(plugin::serve(socket.clone(), store.clone(), settings.clone())));
            tasks.entry(socket.clone()).or_insert_with(serve);
        }
        tokio::time::sleep(BETWEEN_SCANS).await;
        match events.as_mut().filter(|_| all_watched) {
            Some(events) => drop(events.next().await),
            None => tokio::time::sleep(RESCAN).await,
        }
    }
}

/// The sockets, oldest first. Each directory is shown to `watch` before it is read, so that nothing falls in between.
fn scan(root: &Path, mut watch: impl FnMut(&Path)) -> Vec<Socket> {
    let mut directories = vec![root.to_owned()];
    let mut sockets = Vec::new();
    for _ in 0..MAX_FOLDERS {
        let Some(directory) = directories.pop() else { break };
        watch(&directory);
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
            match fs::metadata(entry.path()) {
                Ok(file) if file.file_type().is_socket() => {
                    sockets.push(Socket {
                        created: file.modified().unwrap_or(SystemTime::UNIX_EPOCH),
                        path: entry.path(),
                        inode: file.ino(),
                    });
                }
                // Not through a link, which could lead in a circle.
                _ if entry.file_type().is_ok_and(|kind| kind.is_dir()) => directories.push(entry.path()),
                _ => {}
            }
        }
    }
    sockets.sort();
    sockets
}
