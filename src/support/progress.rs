//! Progress on stderr: a bar on a terminal, which is erased when done, and an occasional line in a log.

use std::io::{self, IsTerminal};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle, WeakProgressBar};

use super::{message, os};

/// The time until a log gets its first line. It doubles after each line, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How many steps the whole of a [`Share`]'s work has.
const STEPS: u64 = 1 << 48;

/// A bar that counts bytes. Without a total it is a spinner, and a log gets no lines.
pub fn bar(verb: &'static str, total: Option<u64>) -> ProgressBar {
    match total {
        Some(total) => {
            counting(verb, total, "{prefix} [{bar:30}] {decimal_bytes} of {decimal_total_bytes}, {eta} left")
        }
        None => styled(ProgressBar::new_spinner(), verb, "{prefix} {spinner} {decimal_bytes} {wide_msg}"),
    }
}

fn counting(verb: &'static str, total: u64, template: &str) -> ProgressBar {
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
    bar.with_style(style.progress_chars("=> ")).with_prefix(verb).with_finish(ProgressFinish::AndClear)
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

/// A part of some work whose pieces are only found on the way. Dropping it counts what is left of it as done.
pub struct Share {
    /// `None` if nobody watches.
    bar: Option<ProgressBar>,
    steps: u64,
    /// The steps that are not yet handed on.
    left: AtomicU64,
}

impl Share {
    /// All the work, with its progress shown.
    pub fn whole(verb: &'static str) -> Share {
        let bar = counting(verb, STEPS, "{prefix} [{bar:30}] {percent}%, {eta} left {wide_msg}");
        Share { bar: Some(bar), steps: STEPS, left: AtomicU64::new(STEPS) }
    }

    pub fn unwatched() -> Share {
        Share { bar: None, steps: 0, left: AtomicU64::new(0) }
    }

    /// Hands on this fraction of the share, or as much as is left.
    pub fn part(&self, part: u64, whole: u64) -> Share {
        let wanted = (u128::from(self.steps) * u128::from(part.min(whole)) / u128::from(whole.max(1))) as u64;
        let left = self.left.update(Relaxed, Relaxed, |left| left.saturating_sub(wanted));
        let steps = wanted.min(left);
        Share { bar: self.bar.clone(), steps, left: AtomicU64::new(steps) }
    }

    /// Counts this fraction of the share as done.
    pub fn advance(&self, part: u64, whole: u64) {
        drop(self.part(part, whole));
    }

    /// Names the file that is being worked on.
    pub fn show(&self, path: &str) {
        if let Some(bar) = &self.bar {
            let name = path.rsplit('/').next().unwrap_or(path);
            bar.set_message(format!("({})", os::printable(name.as_bytes())));
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.inc(*self.left.get_mut());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_to_the_whole_however_they_are_used() {
        let whole = Share::whole("testing");
        let bar = whole.bar.clone().unwrap();
        let half = whole.part(1, 2);
        half.advance(1, 4);
        assert_eq!(bar.position(), STEPS / 8);
        half.advance(9, 0);
        half.advance(5, 5);
        drop(half);
        assert_eq!(bar.position(), STEPS / 2);
        drop(whole);
        assert_eq!(bar.position(), STEPS);
    }
}
