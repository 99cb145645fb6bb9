//! Reading the files that users hand to Plimsoll: as text, as YAML, and within limits.
//!
//! This crate is a part of the `plimsoll` binary and has no stable API of its own.

pub mod go_flags;
mod limit;
pub mod yaml;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
pub use limit::PartLimit;

/// The most that is read into memory whole.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Turns text as editors save it into UTF-8: from UTF-8 or UTF-16, with or without a byte order mark. A byte that is
/// neither, as in a Latin-1 comment, is replaced.
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes)
}

/// Reads a file of settings, such as a kubeconfig.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    decode(File::open(path)?).take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", MAX_TEXT_BYTES >> 20)));
    }
    String::from_utf8(bytes).map_err(io::Error::other)
}
