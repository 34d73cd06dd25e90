//! Progress on stderr: a bar on a terminal, which is erased when done, and an occasional line in a log.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle, WeakProgressBar};

use super::{message, os, paths};

/// The time until a log gets its first line. It doubles after each line, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A bar that counts bytes. Without a total it is a spinner, and a log gets no lines.
pub fn bar(verb: &'static str, total: Option<u64>) -> ProgressBar {
    let Some(total) = total else {
        return styled(ProgressBar::new_spinner(), verb, "{prefix} {spinner} {decimal_bytes} {wide_msg}");
    };
    let template = "{prefix} [{bar:30}] {decimal_bytes} of {decimal_total_bytes}, {eta} left {wide_msg}";
    let bar = styled(ProgressBar::new(total), verb, template);
    if !io::stderr().is_terminal() {
        let watched = bar.downgrade();
        // The work matters more than its log, so it goes on without this thread.
        let _ = thread::Builder::new().spawn(move || log_until_done(&watched));
    }
    bar
}

fn styled(bar: ProgressBar, verb: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    static ALL_BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
    ALL_BARS.add(bar).with_style(style.progress_chars("=> ")).with_prefix(verb).with_finish(ProgressFinish::AndClear)
}

fn log_until_done(watched: &WeakProgressBar) {
    let mut pause = FIRST_PAUSE;
    loop {
        thread::sleep(pause);
        let Some(bar) = watched.upgrade() else { return };
        let percent = u128::from(bar.position()) * 100 / u128::from(bar.length().unwrap_or(0).max(1));
        let line = format!("{}: {percent}% after {} {}", bar.prefix(), HumanDuration(bar.elapsed()), bar.message());
        message::progress(line.trim_end());
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Some bytes that are yet to be worked through. Dropping it counts what is left of them as done.
pub struct Progress {
    /// `None` if nobody watches.
    bar: Option<ProgressBar>,
    left: AtomicU64,
}

impl Progress {
    /// All the bytes that are known at the start, with their progress shown.
    pub fn shown(verb: &'static str, bytes: u64) -> Progress {
        Progress { bar: Some(bar(verb, Some(bytes))), left: AtomicU64::new(bytes) }
    }

    pub fn hidden() -> Progress {
        Progress { bar: None, left: AtomicU64::new(0) }
    }

    /// Hands some bytes on to a step of the work. If fewer are left, as when an archive is unpacked, the total grows.
    pub fn part(&self, bytes: u64) -> Progress {
        let taken = self.take(bytes);
        if let Some(bar) = &self.bar {
            bar.inc_length(bytes - taken);
        }
        Progress { bar: self.bar.clone(), left: AtomicU64::new(bytes) }
    }

    /// Counts these bytes as done, or as many as are left.
    pub fn advance(&self, bytes: u64) {
        if let Some(bar) = &self.bar {
            bar.inc(self.take(bytes));
        }
    }

    /// Names the file that is being worked on.
    pub fn show(&self, path: &str) {
        if let Some(bar) = &self.bar {
            bar.set_message(format!("({})", os::printable(paths::name_of(path).as_bytes())));
        }
    }

    /// Takes up to `bytes` from what is left, and returns how many that were.
    fn take(&self, bytes: u64) -> u64 {
        self.left.update(Relaxed, Relaxed, |left| left.saturating_sub(bytes)).min(bytes)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.advance(u64::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_add_up_to_the_total_which_grows_with_what_is_unpacked() {
        let whole = Progress::shown("testing", 100);
        let bar = whole.bar.clone().unwrap();
        let state = || (bar.position(), bar.length().unwrap());
        let archive = whole.part(60);
        archive.advance(10);
        assert_eq!(state(), (10, 100));
        let members = archive.part(500);
        assert_eq!(state(), (10, 550));
        members.advance(9999);
        drop((members, archive));
        assert_eq!(state(), (510, 550));
        drop(whole);
        assert_eq!(state(), (550, 550));
    }
}
