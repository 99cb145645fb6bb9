//! Changes in directories. The commands are built for systems without inotify too, on which there is no such watch.

#[cfg(not(target_os = "linux"))]
pub(crate) use elsewhere::DirectoryWatch;
#[cfg(target_os = "linux")]
pub(crate) use linux::DirectoryWatch;

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::OsString;
    use std::io;
    use std::path::Path;

    use futures::StreamExt;
    use inotify::{EventStream, Inotify, WatchMask};

    const COMING_AND_GOING: WatchMask =
        WatchMask::CREATE.union(WatchMask::DELETE).union(WatchMask::MOVE).union(WatchMask::MOVE_SELF);

    pub(crate) struct DirectoryWatch(EventStream<Vec<u8>>);

    impl DirectoryWatch {
        pub(crate) fn new() -> io::Result<Self> {
            Ok(Self(Inotify::init()?.into_event_stream(vec![0; 4096])?))
        }

        /// For files that come or go.
        pub(crate) fn add(&self, directory: &Path) -> io::Result<()> {
            self.0.watches().add(directory, COMING_AND_GOING).map(drop)
        }

        pub(crate) fn add_with_writes(&self, directory: &Path) -> io::Result<()> {
            self.0.watches().add(directory, COMING_AND_GOING | WatchMask::MODIFY).map(drop)
        }

        /// The names of what has changed. `None` among them says that a directory has gone, or that events were lost.
        pub(crate) async fn next(&mut self) -> io::Result<Vec<Option<OsString>>> {
            let events = self.0.by_ref().ready_chunks(1024).next().await.ok_or(io::ErrorKind::UnexpectedEof)?;
            events.into_iter().map(|event| Ok(event?.name)).collect()
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use std::ffi::OsString;
    use std::io;
    use std::path::Path;

    pub(crate) enum DirectoryWatch {}

    impl DirectoryWatch {
        pub(crate) fn new() -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(crate) fn add(&self, _: &Path) -> io::Result<()> {
            match *self {}
        }

        pub(crate) fn add_with_writes(&self, _: &Path) -> io::Result<()> {
            match *self {}
        }

        pub(crate) async fn next(&mut self) -> io::Result<Vec<Option<OsString>>> {
            match *self {}
        }
    }
}
