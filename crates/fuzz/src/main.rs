//! Runs the target that `PLIMSOLL_FUZZ_TARGET` names under libFuzzer.
#![no_main]

use std::sync::LazyLock;

use plimsoll_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Option<&Target>> = LazyLock::new(|| {
    TARGETS.iter().find(|target| std::env::var("PLIMSOLL_FUZZ_TARGET").is_ok_and(|name| name == target.name))
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match *TARGET {
    Some(target) => (target.check)(bytes).unwrap_or_default(),
    None => std::process::exit(2),
});
