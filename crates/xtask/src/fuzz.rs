//! Runs the parsers' checks under libFuzzer. The code has no `unsafe`, so it needs no sanitizer and no nightly Rust.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use plimsoll_fuzz::TARGETS;

use crate::cargo::cargo;

const FLAGS: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
                     -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
                     -Cllvm-args=-sanitizer-coverage-trace-compares -Copt-level=2";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// [default: all]
    #[arg(value_parser = TARGETS.map(|target| target.name))]
    targets: Vec<String>,
    /// For each target
    #[arg(long, default_value_t = 120)]
    seconds: u32,
}

pub(crate) fn run(root: &Path, options: &Options) -> Result<()> {
    // With a target named, build scripts are spared the flags.
    let directory = root.join("target/fuzz");
    let triple = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let mut build = cargo(root);
    build.args([
        "build",
        "--locked",
        "--package=plimsoll-fuzz",
        "--features=libfuzzer",
        "--target",
        &triple,
        "--target-dir",
    ]);
    ensure!(build.arg(&directory).env("RUSTFLAGS", FLAGS).status()?.success(), "the build failed");
    for target in TARGETS
        .iter()
        .filter(|target| options.targets.is_empty() || options.targets.iter().any(|name| name == target.name))
    {
        let corpus = directory.join("corpus").join(target.name);
        fs::create_dir_all(&corpus)?;
        (0..)
            .zip(target.seeds)
            .try_for_each(|(number, seed)| fs::write(corpus.join(format!("seed-{number}")), seed))?;
        let mut fuzzer = Command::new(directory.join(triple.as_str()).join("debug/plimsoll-fuzz"));
        fuzzer.current_dir(&directory).env("PLIMSOLL_FUZZ_TARGET", target.name).arg(corpus);
        fuzzer.args([
            &format!("-max_total_time={}", options.seconds),
            "-timeout=10",
            "-verbosity=0",
            "-print_final_stats=1",
        ]);
        eprintln!("Fuzzing {}", target.name);
        ensure!(fuzzer.status()?.success(), "{} has a fault; its input is in {}", target.name, directory.display());
    }
    Ok(())
}
