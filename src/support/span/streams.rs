//! Copying, comparing and watching streams.

use std::io::{self, BufRead, Write};

/// `io::copy` through the reader's own buffer.
pub fn copy(input: &mut dyn BufRead, output: &mut dyn Write) -> io::Result<u64> {
    let mut total = 0;
    loop {
        let chunk = input.fill_buf()?;
        let count = chunk.len();
        if count == 0 {
            return Ok(total);
        }
        output.write_all(chunk)?;
        input.consume(count);
        total += count as u64;
    }
}

/// Whether two streams hold the same bytes.
pub fn same(one: &mut dyn BufRead, other: &mut dyn BufRead) -> io::Result<bool> {
    loop {
        let left = one.fill_buf()?;
        let right = other.fill_buf()?;
        let count = left.len().min(right.len());
        if count == 0 || left[..count] != right[..count] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(count);
        other.consume(count);
    }
}

/// A writer that shows each chunk to `observe` as it passes.
pub struct Tap<W, F> {
    output: W,
    observe: F,
}

impl<W: Write, F: FnMut(&[u8])> Tap<W, F> {
    pub fn new(output: W, observe: F) -> Tap<W, F> {
        Tap { output, observe }
    }
}

impl<W: Write, F: FnMut(&[u8])> Write for Tap<W, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.output.write(bytes)?;
        (self.observe)(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
