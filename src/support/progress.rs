//! Progress on stderr, drawn only if that is a terminal, and erased when done.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar that counts bytes. Without a total it is a spinner.
pub fn bar(verb: &'static str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => {
            (ProgressBar::new(total), "{prefix} [{bar:30}] {decimal_bytes} of {decimal_total_bytes}, {eta} left")
        }
        None => (ProgressBar::new_spinner(), "{prefix} {spinner} {decimal_bytes} {wide_msg}"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style.progress_chars("=> ")).with_prefix(verb).with_finish(ProgressFinish::AndClear)
}
