use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

/// Bounds an input that is read part by part, such as the rows of a table: the size of each part, and their number.
///
/// Parsers grow a buffer for as long as a cell or a string goes on, so the limit has to sit below them, in the reader.
#[derive(Clone)]
pub struct PartLimit {
    /// What a part is called, such as `row`.
    noun: &'static str,
    max_mebibytes: u64,
    max_parts: u64,
    progress: Rc<Cell<Progress>>,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    parts: u64,
    bytes_in_part: u64,
}

impl PartLimit {
    pub fn new(noun: &'static str, max_mebibytes: u64, max_parts: u64) -> Self {
        Self { noun, max_mebibytes, max_parts, progress: Rc::default() }
    }

    /// Starts on a new input, whose reads fail once it is past the limit.
    pub fn watch<R: Read>(&self, input: R) -> impl Read + use<R> {
        self.progress.take();
        Limited { input, limit: self.clone() }
    }

    /// The parser calls this at the end of each part.
    pub fn end_part(&self) {
        self.progress.set(Progress { parts: self.progress.get().parts + 1, bytes_in_part: 0 });
    }

    fn count(&self, bytes: usize) -> io::Result<()> {
        let Self { noun, max_mebibytes, max_parts, .. } = self;
        let mut progress = self.progress.get();
        progress.bytes_in_part += bytes as u64;
        self.progress.set(progress);
        if progress.bytes_in_part > max_mebibytes << 20 {
            return Err(io::Error::other(format!(
                "one {noun} is larger than the limit of {max_mebibytes} MiB; look for a quote that is not closed"
            )));
        }
        if progress.parts > *max_parts {
            return Err(io::Error::other(format!(
                "it is past the limit of {max_parts} for the number of {noun} entries; export less at a time"
            )));
        }
        Ok(())
    }
}

struct Limited<R> {
    input: R,
    limit: PartLimit,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.limit.count(length)?;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_may_reach_the_limit_and_their_number_is_bounded() {
        let limit = PartLimit::new("row", 1, 2);
        let mut input = limit.watch(io::repeat(0));
        let mut mebibyte = vec![0; 1 << 20];
        for _ in 0..3 {
            input.read_exact(&mut mebibyte).unwrap();
            limit.end_part();
        }
        assert!(input.read_exact(&mut [0]).unwrap_err().to_string().contains("limit of 2 for the number"));

        let endless = limit.watch(io::repeat(0)).read_to_end(&mut Vec::new());
        assert!(endless.unwrap_err().to_string().starts_with("one row is larger than the limit of 1 MiB"));
    }
}
