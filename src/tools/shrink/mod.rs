//! `shrink`: surveys the paths, has each file shrunk, and stores the results. Each file is wholly old or wholly new at
//! every moment, and one that another program changes meanwhile is left to it.

mod claim;
mod sink;
mod survey;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Error, Result};

pub use self::sink::Destination;
use self::sink::Sink;
use self::survey::{InputEntry, Overview};
use crate::container::disk_file::{Mtime, Original, ShrinkSummary, note_losses};
use crate::container::folder::{self, OutputDir, check_done};
use crate::container::output_name::Wrapping;
use crate::repack::options::ShrinkOptions;
use crate::repack::stats::{ShrinkStats, SizeChange};
use crate::repack::{InputFile, Shrunk};
use crate::support::atomic::{self, AtomicFile, FinishedFile};
use crate::support::attributes::{self, LostAttribute};
use crate::support::progress::Progress;
use crate::support::refusal::Refusal;
use crate::support::threads::Threads;
use crate::support::{os, replace, temporary};

pub const OLD_HARD_LINK: &str = "a hard link to it from elsewhere still has the old content";

/// Shrinks all that is under these paths. A file that is refused or unreadable is a failure in the stats, and stays
/// as it was; if it is the only input, that is the error. With no GPU code to work on, no new file or folder is made.
pub fn shrink(paths: &[PathBuf], destination: Destination, options: &ShrinkOptions) -> Result<ShrinkSummary> {
    let roots = survey::roots(paths)?;
    let wrapping = destination.wrapping(&roots)?;
    let (sink, _claim) = destination.open(&roots)?;
    survey::check_gpu_names(options.keep, paths)?;
    let (overview, stats) = survey::survey(&roots, options)?;
    let is_one_file = overview.folders.is_empty() && roots.len() == 1;
    let threads = Threads::new(options.zstd.threads);
    let worker = Worker {
        overview: &overview,
        sink: &sink,
        wrapping,
        is_one_file,
        options,
        threads,
        progress: Progress::shown("shrinking", overview.size),
    };
    let mut total = ShrinkSummary { stats, ..ShrinkSummary::default() };
    let result = worker.shrink_all(&mut total);
    // In place, the folders get their mtimes back whatever has happened.
    let finished = worker.finish_folders(&mut total.stats);
    result.and(finished)?;
    if !total.stats.has_changes() {
        total.stats.take_back_changes();
    }
    drop(worker);
    if let Sink::Folder(folder) = sink
        && total.stats.has_result()
    {
        folder.commit()?;
    }
    Ok(total)
}

struct Worker<'a> {
    overview: &'a Overview<'a>,
    sink: &'a Sink,
    wrapping: Wrapping,
    is_one_file: bool,
    options: &'a ShrinkOptions<'a>,
    threads: Threads,
    progress: Progress,
}

impl Worker<'_> {
    fn shrink_all(&self, total: &mut ShrinkSummary) -> Result<()> {
        match self.sink {
            Sink::Folder(output) => {
                for folder in &self.overview.folders {
                    let path = folder.on_disk.path_under(output.path());
                    attributes::make_own_folder(&path).with_context(|| atomic::cannot_write(&path))?;
                }
            }
            Sink::InPlace => {
                for entry in &self.overview.temporaries {
                    let path = &entry.on_disk.path;
                    if temporary::clear(path).with_context(|| atomic::cannot_write(path))? {
                        self.restore_folder_mtime(entry);
                    }
                }
            }
            Sink::File { .. } | Sink::Nowhere => {}
        }
        self.threads.for_each(
            &self.overview.files,
            |entry| self.shrink_entry(entry),
            |shrunk| {
                total.size += shrunk.size;
                total.unpacked = shrunk.unpacked.filter(|_| self.is_one_file);
                total.stats.add(shrunk.stats);
            },
        )
    }

    fn shrink_entry(&self, entry: &InputEntry) -> Result<ShrinkSummary> {
        let is_follower = self.overview.followers.contains(&entry.on_disk.path);
        let size = if entry.on_disk.metadata.is_file() && !is_follower { entry.on_disk.metadata.len() } else { 0 };
        let progress = self.progress.part(size);
        let left = |error: Error| ShrinkSummary {
            size: SizeChange::unchanged(size),
            unpacked: None,
            stats: ShrinkStats::of_failure(error),
        };
        if self.overview.role(entry).is_dropped(self.options) {
            match self.remove(entry) {
                Ok(()) => Ok(ShrinkSummary {
                    size: SizeChange { old: size, new: 0 },
                    unpacked: None,
                    stats: ShrinkStats::of_dropped(size),
                }),
                Err(error) if error.is::<Refusal>() => Ok(left(error)),
                Err(error) => Err(error),
            }
        } else if is_follower {
            Ok(ShrinkSummary::default())
        } else if !entry.on_disk.metadata.is_file() {
            self.copy_node(entry)
        } else if let Sink::Folder(output) = self.sink {
            self.shrink_into(output, entry, &progress)
        } else if self.is_one_file {
            self.shrink_and_store(entry, &progress)
        } else if !self.other_names(entry).is_empty()
            && !replace::is_as_listed(&entry.on_disk.path, &entry.on_disk.metadata)
        {
            // Whatever has this name now, the others are not shrunk.
            Ok(left(folder::changed_meanwhile(&entry.shown)))
        } else if entry.on_disk.path.is_file() {
            Ok(self.shrink_and_store(entry, &progress).unwrap_or_else(left))
        } else {
            // It has vanished, as the files of a running build do.
            Ok(ShrinkSummary::default())
        }
    }

    fn shrink_content(
        &self,
        entry: &InputEntry,
        original: &Original,
        input: InputFile,
        progress: &Progress,
    ) -> Result<Shrunk> {
        let input = InputFile { role: self.overview.role(entry), ..self.overview.roles.place(&entry.key, input) };
        let near = match self.sink {
            Sink::File { path, .. } => path.clone(),
            Sink::Folder(output) => entry.on_disk.path_under(output.path()),
            Sink::InPlace | Sink::Nowhere => entry.on_disk.path.clone(),
        };
        original.shrink(&input, self.wrapping, &near, self.options, &self.threads, progress)
    }

    /// Shrinks a file in place, to a new file, or to nowhere.
    fn shrink_and_store(&self, entry: &InputEntry, progress: &Progress) -> Result<ShrinkSummary> {
        let (original, input) = Original::open(&entry.on_disk.path, &entry.shown)?;
        let outcome = self.shrink_content(entry, &original, input, progress)?;
        let new = outcome.data.clone();
        let mut shrunk = ShrinkSummary::of(outcome, original.metadata.len());
        match (self.sink, new) {
            (Sink::File { path, earlier }, new) if shrunk.stats.has_result() => {
                let output = AtomicFile::replacing(path)?;
                let mut losses = match new {
                    Some(new) => original.write_new(&new, &output, Mtime::Now)?,
                    None => original.write_copy(&output, Mtime::Now)?,
                };
                check_done(output.close()?.commit_over(earlier.as_deref())?, &os::show(path))?;
                // As with `cp`, whoever makes a copy of one file expects to own it.
                losses.retain(|loss| *loss != LostAttribute::Owner);
                note_losses(losses, &entry.shown, &mut shrunk.stats);
            }
            (Sink::InPlace, Some(new)) => {
                let replacement = original.expecting(&entry.on_disk.metadata).replacement(&new, Mtime::Original)?;
                // Windows does not replace a file that is open.
                drop(new);
                self.store(replacement.close()?, entry, &mut shrunk.stats)?;
                if attributes::link_count(&entry.on_disk.metadata) > self.other_names(entry).len() as u64 + 1 {
                    shrunk.stats.side_effects.about(&entry.shown, OLD_HARD_LINK);
                }
            }
            (Sink::InPlace | Sink::File { .. } | Sink::Folder(_) | Sink::Nowhere, _) => {}
        }
        Ok(shrunk)
    }

    /// Writes a file into the new folder: shrunk, or else as it was.
    fn shrink_into(&self, folder: &OutputDir, entry: &InputEntry, progress: &Progress) -> Result<ShrinkSummary> {
        let (original, input) = Original::open(&entry.on_disk.path, &entry.shown)?;
        // Its other names would get the content of a file that has taken this one's place.
        let is_shared = !self.other_names(entry).is_empty();
        let original = if is_shared { original.expecting(&entry.on_disk.metadata) } else { original };
        let outcome = self.shrink_content(entry, &original, input, progress);
        let outcome = outcome.unwrap_or_else(|error| Shrunk::unchanged(ShrinkStats::of_failure(error)));
        let output = AtomicFile::replacing(&entry.on_disk.path_under(folder.path()))?;
        let losses = match &outcome.data {
            Some(new) => original.write_new(new, &output, Mtime::Original)?,
            None => original.write_copy(&output, Mtime::Original)?,
        };
        let mut shrunk = ShrinkSummary::of(outcome, original.metadata.len());
        note_losses(losses, &entry.shown, &mut shrunk.stats);
        self.store(output.close()?, entry, &mut shrunk.stats)?;
        Ok(shrunk)
    }

    fn other_names(&self, entry: &InputEntry) -> &[InputEntry] {
        self.overview.other_names.get(&entry.on_disk.path).map_or(&[], Vec::as_slice)
    }

    /// Gives a new file all the names of the old one in the result. Its first comes last, so that the others are linked
    /// to a name which no other program knows.
    fn store(&self, file: FinishedFile, entry: &InputEntry, stats: &mut ShrinkStats) -> Result<()> {
        let commit = |file: FinishedFile, name: &InputEntry| {
            let outcome = file.commit_over(self.sink.earlier(name));
            self.restore_folder_mtime(name);
            outcome
        };
        for name in self.other_names(entry) {
            let Some(path) = self.sink.place_of(name) else { continue };
            stats.failures.extend(check_done(commit(file.hard_link(&path)?, name)?, &self.sink.shown(name)).err());
        }
        check_done(commit(file, entry)?, &self.sink.shown(entry))
    }

    /// Copies a link, pipe or device into the new folder.
    fn copy_node(&self, entry: &InputEntry) -> Result<ShrinkSummary> {
        let mut shrunk = ShrinkSummary::default();
        if let Sink::Folder(output) = self.sink {
            let path = entry.on_disk.path_under(output.path());
            self.remove(entry)?;
            let losses = attributes::copy_node(&entry.on_disk.path, &entry.on_disk.metadata, &path);
            note_losses(losses.with_context(|| atomic::cannot_write(&path))?, &entry.shown, &mut shrunk.stats);
        }
        Ok(shrunk)
    }

    /// Takes this file out of the result; a refusal if it has changed meanwhile.
    fn remove(&self, entry: &InputEntry) -> Result<()> {
        let (Some(path), Some(listed)) = (self.sink.place_of(entry), self.sink.earlier(entry)) else { return Ok(()) };
        check_done(
            replace::remove(&path, listed).with_context(|| atomic::cannot_write(&path))?,
            &self.sink.shown(entry),
        )?;
        self.restore_folder_mtime(entry);
        Ok(())
    }

    /// In place, gives the folder of a changed entry its mtime back at once, since a second run after a kill would
    /// not know it. [`Worker::finish_folders`] reports where that fails.
    fn restore_folder_mtime(&self, entry: &InputEntry) {
        if let (Sink::InPlace, Some(folder)) = (self.sink, self.overview.folder_of(entry)) {
            let _ = attributes::copy_date(&folder.on_disk.metadata, &folder.on_disk.path);
        }
    }

    /// Removes the emptied folders of other GPUs, and gives the others what the originals had, from the inside out.
    fn finish_folders(&self, stats: &mut ShrinkStats) -> Result<()> {
        for folder in self.overview.folders.iter().rev() {
            let Some(path) = self.sink.place_of(folder) else { return Ok(()) };
            // It is not empty if a link keeps a file in it.
            if self.overview.role(folder).is_dropped(self.options) && fs::remove_dir(&path).is_ok() {
                continue;
            }
            if let Sink::Folder(_) = self.sink {
                let losses = attributes::copy_to_folder(&folder.on_disk.path, &folder.on_disk.metadata, &path);
                note_losses(losses.with_context(|| atomic::cannot_write(&path))?, &folder.shown, stats);
            } else if path.metadata().is_ok_and(|now| now.modified().ok() != folder.on_disk.metadata.modified().ok())
                && attributes::copy_date(&folder.on_disk.metadata, &path).is_err()
            {
                stats.notices.about(&folder.shown, "this user cannot give the folder its date back");
            }
        }
        Ok(())
    }
}
