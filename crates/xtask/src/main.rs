//! Development tasks, run as `cargo xtask <task>`.

mod bench;
mod cargo;
mod codegen;
mod demo;
mod dist;
mod example;
mod fuzz;
mod permissions;
mod reference;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cargo::{build_plimsoll, cargo};
use clap::Parser;
use plimsoll_lab::{Binaries, RealNode, Release};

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
        /// Passed on to the test harness, such as part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Measure a release build in the lab
    Bench(bench::Options),
    /// Churn a cluster while things break, and check that no pod is lost
    Soak {
        /// Picks the sequence of changes and faults
        #[arg(long, default_value_t = 1)]
        seed: u64,
        /// Each is one change or one fault
        #[arg(long, default_value_t = 1000)]
        steps: usize,
        /// The controller's admission step
        #[arg(long, default_value = "policy", value_parser = ["policy", "webhook"])]
        enforce: String,
    },
    /// Fuzz the parsers
    Fuzz(fuzz::Options),
    /// Make the archives, the image, the chart's package, the krew manifest and their checksums in target/dist
    Dist(dist::Options),
    /// Make up the cluster in examples/made-up-cluster.gz again
    Example,
    /// Generate the gRPC bindings, the chart's CRDs, the plain manifests, the doctor's permissions and the reference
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
        Task::Bench(options) => {
            let plimsoll = options
                .binary
                .clone()
                .map_or_else(|| build_plimsoll(root, "release"), |path| Ok(path.canonicalize()?))?;
            block_on(bench::run(&plimsoll, options))
        }
        Task::Test { arguments } => test(root, &arguments),
        Task::Soak { seed, steps, enforce } => {
            let mut soak = cargo(root);
            soak.env("PLIMSOLL_SOAK_SEED", seed.to_string()).env("PLIMSOLL_SOAK_STEPS", steps.to_string());
            soak.args(["test", "--workspace", "--locked", "--test=e2e", "--", "--nocapture"]);
            soak.arg(format!("soak::with_the_{enforce}"));
            soak.status()?.success().then_some(()).context("the soak failed")
        }
        Task::Fuzz(options) => fuzz::run(root, &options),
        Task::Dist(options) => dist::run(root, &options),
        Task::Example => example::write(&root.join("examples/made-up-cluster.gz")),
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
    eprintln!("Finding or installing helm");
    plimsoll_lab::helm()?;
    let static_binary = build_plimsoll(root, "dev")?;
    // Most of a test's time goes into waiting for Kubernetes, so a core takes more than one.
    let threads = std::env::var("RUST_TEST_THREADS")
        .unwrap_or(std::thread::available_parallelism().map_or(2, |cores| (2 * cores.get()).min(16)).to_string());
    let mut tests = cargo(root);
    tests.env("PLIMSOLL_STATIC_BINARY", static_binary).env("RUST_TEST_THREADS", threads);
    // The lab's Go programs start sooner if they collect garbage less often.
    tests.env("GOGC", "400");
    tests.args(["test", "--workspace", "--locked", "--no-fail-fast", "--", "--include-ignored"]).args(arguments);
    // What this machine cannot run is left out by name, so that it never counts as passed.
    let no_data = plimsoll_lab::shared("").err().map(|error| error.to_string());
    for (name, obstacle) in [("with_shared_data", no_data), ("::containers::", RealNode::obstacle())] {
        if let Some(obstacle) = obstacle {
            eprintln!("Leaving out the tests named {name}: {obstacle}");
            tests.args(["--skip", name]);
        }
    }
    ensure!(tests.status()?.success(), "the tests failed");
    Ok(())
}
