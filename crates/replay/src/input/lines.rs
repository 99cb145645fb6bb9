use std::io::{self, Read};

/// Ends every line, the last one too, with one line feed, so that lines are counted as an editor shows them.
pub(super) struct Lines<R> {
    input: R,
    last: u8,
}

impl<R> Lines<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, last: b'\n' }
    }
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.input.read(buffer)?;
            let mut kept = 0;
            if length == 0 {
                let is_open = !b"\r\n".contains(&std::mem::replace(&mut self.last, b'\n'));
                return if is_open { (&b"\n"[..]).read(buffer) } else { Ok(0) };
            }
            for index in 0..length {
                let byte = buffer[index];
                if (std::mem::replace(&mut self.last, byte), byte) != (b'\r', b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
