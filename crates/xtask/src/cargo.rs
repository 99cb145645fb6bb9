//! Running cargo from a task.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub(crate) fn cargo(root: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch these, which `cargo run` set for this program; passing them on would rebuild crates.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(root);
    cargo
}

/// Builds the binary as it is shipped, on Linux statically linked, and returns a copy that later builds leave alone.
pub(crate) fn build_plimsoll(root: &Path, profile: &str) -> Result<PathBuf> {
    let mut build = cargo(root);
    build.args(["rustc", "--locked", "--package=plimsoll", "--bin=plimsoll", "--profile", profile]);
    build.args(["--message-format=json-render-diagnostics", "--", "-Cstrip=symbols"]);
    build.args(cfg!(target_os = "linux").then_some("-Ctarget-feature=+crt-static"));
    let output = build.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let built = messages.find_map(|message| Some(PathBuf::from(message.ok()?["executable"].as_str()?)));
    let built = built.context("cargo named no binary")?;
    let directory = built.with_file_name("static");
    std::fs::create_dir_all(&directory)?;
    // By a rename, since the earlier copy may be running.
    std::fs::copy(built, directory.join("draft"))?;
    std::fs::rename(directory.join("draft"), directory.join("plimsoll"))?;
    Ok(directory.join("plimsoll"))
}
