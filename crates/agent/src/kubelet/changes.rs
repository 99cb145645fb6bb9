//! Notices when the kubelet writes a checkpoint or makes a new socket.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use plimsoll_kube::ThrottledWarning;

use super::checkpoints::{CPU_CHECKPOINT, DEVICE_CHECKPOINT, DEVICE_PLUGINS, MEMORY_CHECKPOINT};
use super::granted::GRANTED_CHECKPOINT;
use crate::directory_watch::DirectoryWatch;
use crate::host::Host;

const CHECKPOINTS: [&str; 4] = [CPU_CHECKPOINT, MEMORY_CHECKPOINT, DEVICE_CHECKPOINT, GRANTED_CHECKPOINT];
const LOOK_FOR_MISSING_FOLDERS: Duration = Duration::from_secs(2);

/// A watch on the kubelet's checkpoints and socket.
pub(crate) struct KubeletChanges {
    events: DirectoryWatch,
    /// Folders rather than files, which the kubelet replaces by renaming. With each, whether it is being watched.
    directories: Vec<(PathBuf, bool)>,
    names: Vec<OsString>,
    warning: ThrottledWarning,
}

impl KubeletChanges {
    pub(crate) fn watch(host: &Host) -> std::io::Result<Self> {
        let socket = &host.pod_resources_socket;
        let directories = [host.kubelet_root.clone(), host.kubelet_root.join(DEVICE_PLUGINS)]
            .into_iter()
            .chain(socket.parent().map(Into::into));
        let names = CHECKPOINTS
            .into_iter()
            .chain([DEVICE_PLUGINS])
            .map(OsString::from)
            .chain(socket.file_name().map(Into::into));
        let mut files = Self {
            events: DirectoryWatch::new()?,
            directories: directories.map(|directory| (directory, false)).collect(),
            names: names.collect(),
            warning: ThrottledWarning::default(),
        };
        files.renew_watches();
        Ok(files)
    }

    pub(crate) async fn next(&mut self) {
        loop {
            let some_are_missing = self.directories.iter().any(|(_, watched)| !watched);
            let matters = tokio::select! {
                changed = self.events.next() => match changed {
                    Ok(names) => names.iter().any(|name| name.as_ref().is_none_or(|name| self.names.contains(name))),
                    Err(_) => {
                        tokio::time::sleep(LOOK_FOR_MISSING_FOLDERS).await;
                        true
                    }
                },
                () = tokio::time::sleep(LOOK_FOR_MISSING_FOLDERS), if some_are_missing => false,
            };
            if self.renew_watches() || matters {
                return;
            }
        }
    }

    /// Returns whether a directory has appeared.
    fn renew_watches(&mut self) -> bool {
        let mut appeared = false;
        for (directory, watched) in &mut self.directories {
            let result = self.events.add_with_writes(directory);
            appeared |= result.is_ok() && !*watched;
            *watched = result.is_ok();
            if let Some(error) = result.err().filter(|error| error.kind() != std::io::ErrorKind::NotFound) {
                self.warning.warn(format_args!(
                    "cannot watch the kubelet's files: {error}; changes will show later than they could"
                ));
            }
        }
        appeared
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use futures::FutureExt;

    use super::*;

    async fn notices(files: &mut KubeletChanges, change: impl FnOnce() -> std::io::Result<()>) {
        // The runtime learns that events are waiting only when it gets to run.
        while tokio::task::yield_now().then(|()| async { files.next().now_or_never() }).await.is_some() {}
        change().unwrap();
        tokio::time::timeout(Duration::from_secs(60), files.next()).await.unwrap();
    }

    #[tokio::test]
    async fn directories_are_watched_once_they_appear() {
        let root = tempfile::tempdir().unwrap();
        let kubelet_root = root.path().join("kubelet");
        let plugins = kubelet_root.join(DEVICE_PLUGINS);
        let pod_resources_socket = kubelet_root.join("pod-resources/kubelet.sock");
        let host = Host { kubelet_root, pod_resources_socket, ..Host::default() };
        let mut files = KubeletChanges::watch(&host).unwrap();
        notices(&mut files, || fs::create_dir(&host.kubelet_root)).await;
        for _ in 0..2 {
            notices(&mut files, || fs::create_dir(&plugins)).await;
            notices(&mut files, || fs::write(plugins.join(CHECKPOINTS[2]), "{}")).await;
            notices(&mut files, || fs::remove_dir_all(&plugins)).await;
        }
    }
}
