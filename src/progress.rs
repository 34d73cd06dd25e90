//! Progress on stderr, drawn only if that is a terminal, and erased when done.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Counts bytes. Without a total it is a spinner.
pub fn bar(verb: &'static str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => {
            (ProgressBar::new(total), "{prefix} [{bar:30}] {decimal_bytes} of {decimal_total_bytes}, {eta} left")
        }
        None => (ProgressBar::new_spinner(), "{prefix} {spinner} {decimal_bytes} {wide_msg}"),
    };
    let style: ProgressStyle = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style.progress_chars("=> ")).with_prefix(verb).with_finish(ProgressFinish::AndClear)
}

/// A writer that shows each chunk to `observe` as it passes.
pub struct Tap<W, F>(pub W, pub F);

impl<W: Write, F: FnMut(&[u8])> Write for Tap<W, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count: usize = self.0.write(bytes)?;
        self.1(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
