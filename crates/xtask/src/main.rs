//! Development tasks, run as `cargo xtask <task>`.

mod bench;
mod codegen;
mod demo;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use plimsoll_lab::{Binaries, Release};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start a local cluster and show Plimsoll at work in it
    Demo {
        /// Leave the cluster up until Ctrl-C, and print a KUBECONFIG for it
        #[arg(long)]
        keep: bool,
    },
    /// Install what the lab needs and run every test
    Test {
        /// Passed on to `cargo test`, such as part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Measure a release build in the lab
    Bench(bench::Options),
    /// Generate the gRPC bindings
    Codegen {
        /// Only check that the committed ones are current
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).context("xtask is not in its workspace")?;
    match Task::parse() {
        Task::Demo { keep } => block_on(demo::run(&build_plimsoll(root, "dev")?, keep)),
        Task::Bench(options) => block_on(bench::run(&build_plimsoll(root, "release")?, options)),
        Task::Test { arguments } => test(root, &arguments),
        Task::Codegen { check } => codegen::run(root, check),
    }
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn test(root: &Path, arguments: &[String]) -> Result<()> {
    for release in Release::ALL {
        eprintln!("Finding or installing Kubernetes {}", release.version());
        Binaries::find_or_install(release)?;
    }
    eprintln!("Finding or installing Python with gRPC");
    plimsoll_lab::python()?;
    let status = cargo(root).args(["test", "--workspace", "--locked", "--no-fail-fast"]).args(arguments).status()?;
    ensure!(status.success(), "the tests failed");
    Ok(())
}

fn build_plimsoll(root: &Path, profile: &str) -> Result<PathBuf> {
    let mut build = cargo(root);
    build.args([
        "build",
        "--locked",
        "--bin",
        "plimsoll",
        "--profile",
        profile,
        "--message-format=json-render-diagnostics",
    ]);
    let output = build.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    messages.find_map(|message| Some(message.ok()?["executable"].as_str()?.into())).context("cargo named no binary")
}

fn cargo(root: &Path) -> Command {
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
