//! Keeps two runs apart: neither may write what the other reads or writes, nor anything in it or around it.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::support::marks::{Mark, Marks};
use crate::support::refusal::Refusal;
use crate::support::{os, temporary};

/// Two runs that start in the same instant see each other. Both step back for a random while, so that one gets through.
const ATTEMPTS: usize = 5;
const MAX_PAUSE_MS: u64 = 40;

#[derive(Clone, Copy)]
pub enum Access {
    Read,
    Write,
}

/// Claims these paths, which must have no links in them, for as long as the result is kept.
pub fn claim(paths: &[(&Path, Access)]) -> Result<Marks> {
    let mut attempts_left = ATTEMPTS;
    loop {
        let mut marks = Marks::default();
        for &(path, access) in paths {
            let (own, on_folders) = access.marks();
            marks.set(path, own);
            path.ancestors().skip(1).for_each(|folder| marks.set(folder, on_folders));
        }
        let Some((path, _)) = paths.iter().find(|(path, access)| is_taken(path, *access, &marks)) else {
            return Ok(marks);
        };
        attempts_left -= 1;
        if attempts_left == 0 {
            let cause = "another `hipcc-guard shrink` is at work there; try again when that has ended";
            return Err(Refusal(format!("{}: {cause}", os::show(path))).into());
        }
        drop(marks);
        thread::sleep(Duration::from_millis(temporary::random() % MAX_PAUSE_MS));
    }
}

fn is_taken(path: &Path, access: Access, marks: &Marks) -> bool {
    let is_set = |path: &Path, mark| marks.is_set_by_another(path, mark).unwrap_or(false);
    let mut rivals = access.rivals().iter().map(|rival| rival.marks());
    rivals.any(|(own, on_folders)| is_set(path, on_folders) || path.ancestors().any(|around| is_set(around, own)))
}

impl Access {
    /// The mark on the path itself, and the one on each folder around it.
    fn marks(self) -> (Mark, Mark) {
        match self {
            Access::Read => (Mark::Read, Mark::ReadBelow),
            Access::Write => (Mark::Written, Mark::WrittenBelow),
        }
    }

    fn rivals(self) -> &'static [Access] {
        match self {
            Access::Read => &[Access::Write],
            Access::Write => &[Access::Read, Access::Write],
        }
    }
}
