//! Add facts to a node's CustomNodeResource from any program on the node.
//!
//! A [`Plugin`] listens on a socket, where Plimsoll's agent finds it. The agent merges its [`Report`] with those of
//! other plugins, and removes it some minutes after the plugin has gone.
//!
//! ```
//! use plimsoll_plugin::{Plugin, Report, Resources};
//!
//! # #[tokio::main] async fn main() -> std::io::Result<()> {
//! # let scratch = tempfile::tempdir()?;
//! # let directory = scratch.path();
//! let report = |n: u32| Report::new().resources(Resources::new().capacity("example.com/fpga", n));
//! let plugin = Plugin::listen(directory, "fpga", report(2))?;
//! plugin.report(report(1));
//! # assert!(directory.join("fpga.sock").exists());
//! # assert!(Plugin::listen(directory, "../fpga", report(2)).is_err());
//! # Ok(()) }
//! ```
#![warn(missing_docs)]

#[doc(hidden)]
pub mod protocol;
mod report;
mod service;
mod values;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use report::{Field, Report};
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
pub use values::{Condition, Property, Resources, Taint, TaintEffect, Zone};

/// Where the agent looks for plugins, unless it is told otherwise.
pub const DEFAULT_FOLDER: &str = "/var/lib/katalyst/plugin-socks";

/// A running plugin. Dropping it stops it and removes its socket.
#[derive(Debug)]
pub struct Plugin {
    reports: watch::Sender<Report>,
    socket: PathBuf,
    inode: u64,
    _server: AbortOnDropHandle<()>,
}

impl Plugin {
    /// Listens at `<directory>/<name>.sock`, in place of any earlier socket there, and reports `first`.
    ///
    /// # Errors
    ///
    /// If `name` has anything but ASCII letters, digits, `-`, `_` and `.`, or the socket cannot be made.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn listen(directory: impl AsRef<Path>, name: &str, first: Report) -> io::Result<Self> {
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            let problem =
                format!("{name:?} cannot name a plugin; use letters and digits, with '-', '_' or '.' between them");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let socket = directory.as_ref().join(format!("{name}.sock"));
        let _ = fs::remove_file(&socket);
        let listener = fs::create_dir_all(directory).and_then(|()| UnixListener::bind(&socket));
        let listener =
            listener.map_err(|error| io::Error::new(error.kind(), format!("cannot listen at {socket:?}: {error}")))?;
        let (reports, latest) = watch::channel(first);
        let server = AbortOnDropHandle::new(tokio::spawn(service::serve(listener, name.to_owned(), latest)));
        Ok(Self { reports, inode: fs::metadata(&socket)?.ino(), socket, _server: server })
    }

    /// Replaces the report. The agent hears of it at once, if it differs.
    pub fn report(&self, report: Report) {
        self.reports.send_if_modified(|latest| std::mem::replace(latest, report.clone()) != report);
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        // In a rolling update the socket may already be the successor's.
        if fs::metadata(&self.socket).is_ok_and(|socket| socket.ino() == self.inode) {
            let _ = fs::remove_file(&self.socket);
        }
    }
}
