//! Runs the parsers' checks under libFuzzer. The code has no `unsafe`, so it needs no sanitizer and no nightly Rust.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use anyhow::{Result, ensure};

use crate::cargo::cargo;

const FLAGS: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
                     -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
                     -Cllvm-args=-sanitizer-coverage-trace-compares -Copt-level=1";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// [default: all]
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
    let program = directory.join(triple.as_str()).join("debug/plimsoll-fuzz");
    let corpora = directory.join("corpus");
    ensure!(Command::new(&program).env("PLIMSOLL_FUZZ_SEED_INTO", &corpora).status()?.success(), "it has no seeds");
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let all: BTreeSet<_> = fs::read_dir(&corpora)?.map(name).collect::<Result<_>>()?;
    ensure!(options.targets.iter().all(|target| all.contains(target)), "the targets are {all:?}");
    for target in all.iter().filter(|target| options.targets.is_empty() || options.targets.contains(target)) {
        let mut fuzzer = Command::new(&program);
        fuzzer.current_dir(&directory).env("PLIMSOLL_FUZZ_TARGET", target).arg(corpora.join(target));
        fuzzer.args([
            &format!("-max_total_time={}", options.seconds),
            "-timeout=10",
            "-verbosity=0",
            "-print_final_stats=1",
        ]);
        eprintln!("Fuzzing {target}");
        ensure!(fuzzer.status()?.success(), "{target} has a fault; its input is in {}", directory.display());
    }
    Ok(())
}
