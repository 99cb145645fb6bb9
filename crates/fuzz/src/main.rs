//! libFuzzer's entry point, which `cargo xtask fuzz` builds and runs.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, io, process};

use plimsoll_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("PLIMSOLL_FUZZ_TARGET").expect("PLIMSOLL_FUZZ_TARGET names a target");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target")
});

libfuzzer_sys::fuzz_target!(
    init: if let Some(corpora) = env::var_os("PLIMSOLL_FUZZ_SEED_INTO") {
        write_seeds(corpora.as_ref()).expect("the seeds can be written");
        process::exit(0);
    },
    |bytes: &[u8]| {
        (TARGET.check)(bytes);
    }
);

/// Each target gets a directory.
fn write_seeds(corpora: &Path) -> io::Result<()> {
    for Target { name, seeds, .. } in TARGETS {
        fs::create_dir_all(corpora.join(name))?;
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(corpora.join(name).join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}
