//! Reports the kernel's release and its transparent huge page mode, on which databases are often particular.
//!
//!     cargo run --example kernel [DIRECTORY]

use std::time::Duration;
use std::{env, fs, io};

use plimsoll_plugin::{DEFAULT_FOLDER, Plugin, Property, Report};

fn report() -> io::Result<Report> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    // The file reads like "always [madvise] never", and a kernel without the feature has none.
    let modes = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    let mode = modes.split(['[', ']']).nth(1).unwrap_or("never");
    Ok(Report::new()
        .label("example.com/transparent-huge-pages", mode)
        .property(Property::values("kernel", [release.trim()])))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let directory = env::args_os().nth(1).unwrap_or(DEFAULT_FOLDER.into());
    let plugin = Plugin::listen(directory, "kernel", report()?)?;
    loop {
        tokio::time::sleep(Duration::from_secs(30)).await;
        plugin.report(report()?);
    }
}
