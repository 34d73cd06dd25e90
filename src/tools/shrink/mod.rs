//! `shrink`: surveys the paths, has each file shrunk, and stores the results. Each file is wholly old or wholly new at
//! every moment.

mod survey;

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use self::survey::{InputEntry, Overview, Root};
use crate::container::disk_file::{Mtime, Original, ShrinkSummary, note_losses};
use crate::container::folder::OutputDir;
use crate::repack::options::ShrinkOptions;
use crate::repack::stats::{ShrinkStats, SizeChange};
use crate::repack::{InputFile, Shrunk};
use crate::support::atomic::{self, AtomicFile};
use crate::support::attributes::{self, LostAttribute};
use crate::support::os;
use crate::support::progress::Progress;
use crate::support::threads::Threads;

/// Where the results go.
#[derive(Clone, Copy, PartialEq)]
pub enum Destination<'a> {
    InPlace,
    /// A new file or folder, for one input.
    New(&'a Path),
    /// They are made and proved, but not written.
    Nowhere,
}

/// The same, once it is known what the input is.
#[derive(Clone, Copy)]
enum Sink<'a> {
    InPlace,
    File(&'a Path),
    Folder(&'a Path),
    Nowhere,
}

/// Shrinks all that is under these paths. A file that is refused or unreadable is a failure in the stats, and stays
/// as it was; if it is the only input, that is the error. With no GPU code to work on, no new file or folder is made.
pub fn shrink(paths: &[PathBuf], destination: Destination, options: &ShrinkOptions) -> Result<ShrinkSummary> {
    survey::check_gpu_names(options.keep, paths)?;
    let roots = survey::roots(paths)?;
    let (overview, stats) = survey::survey(&roots, options)?;
    let mut new_folder = None;
    let sink = match (destination, &roots[..]) {
        (Destination::Nowhere, _) => Sink::Nowhere,
        (Destination::New(output), [root]) if dunce::canonicalize(output).ok().as_ref() != Some(&root.real) => {
            if root.real.is_dir() {
                Sink::Folder(&new_folder.insert(OutputDir::prepare(&root.real, output)?).path)
            } else {
                let is_other = fs::metadata(output).is_ok_and(|existing| !existing.is_file());
                ensure!(!is_other, "{}: -o needs the name of a regular file", os::show(output));
                Sink::File(output)
            }
        }
        (Destination::New(_) | Destination::InPlace, _) => Sink::InPlace,
    };
    let is_one_file = overview.folders.is_empty() && roots.len() == 1;
    let threads = Threads::new(options.zstd.threads);
    let worker = Worker {
        overview: &overview,
        sink,
        is_one_file,
        options,
        threads,
        progress: Progress::shown("shrinking", overview.size),
    };
    let mut total = ShrinkSummary { stats, ..ShrinkSummary::default() };
    let result = worker.shrink_all(&roots, &mut total);
    // In place, the folders get their mtimes back whatever has happened.
    let finished = worker.finish_folders(&mut total.stats);
    result.and(finished)?;
    if !total.stats.has_changes() {
        total.stats.take_back_changes();
    }
    drop(worker);
    if let Some(folder) = new_folder.filter(|_| total.stats.has_result()) {
        folder.commit()?;
    }
    Ok(total)
}

struct Worker<'a> {
    overview: &'a Overview<'a>,
    sink: Sink<'a>,
    is_one_file: bool,
    options: &'a ShrinkOptions<'a>,
    threads: Threads,
    progress: Progress,
}

impl Worker<'_> {
    fn shrink_all(&self, roots: &[Root], total: &mut ShrinkSummary) -> Result<()> {
        if let Sink::Folder(output) = self.sink {
            for folder in &self.overview.folders {
                let path = folder.on_disk.path_under(output);
                attributes::make_own_folder(&path).with_context(|| atomic::cannot_write(&path))?;
            }
        }
        self.threads.for_each(
            survey::under(roots),
            |entry| self.shrink_entry(&entry?),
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
        if entry.on_disk.metadata.is_dir() {
            Ok(ShrinkSummary::default())
        } else if entry.on_disk.is_leftover() {
            self.remove(entry).map(|()| ShrinkSummary::default())
        } else if self.overview.role(entry).is_dropped(self.options) {
            self.remove(entry)?;
            Ok(ShrinkSummary {
                size: SizeChange { old: size, new: 0 },
                unpacked: None,
                stats: ShrinkStats::of_dropped(size),
            })
        } else if is_follower {
            Ok(ShrinkSummary::default())
        } else if !entry.on_disk.metadata.is_file() {
            self.copy_node(entry)
        } else if let Sink::Folder(output) = self.sink {
            self.shrink_into(output, entry, &progress)
        } else {
            match self.shrink_and_store(entry, &progress) {
                Err(error) if !self.is_one_file => Ok(ShrinkSummary {
                    size: SizeChange::unchanged(size),
                    unpacked: None,
                    stats: ShrinkStats::of_failure(error),
                }),
                result => result,
            }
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
            Sink::File(output) => output.to_owned(),
            Sink::Folder(output) => entry.on_disk.path_under(output),
            Sink::InPlace | Sink::Nowhere => entry.on_disk.path.clone(),
        };
        original.shrink(&input, &near, self.options, &self.threads, progress)
    }

    /// Shrinks a file in place, to a new file, or to nowhere.
    fn shrink_and_store(&self, entry: &InputEntry, progress: &Progress) -> Result<ShrinkSummary> {
        let (original, input) = Original::open(&entry.on_disk.path, &entry.shown)?;
        let outcome = self.shrink_content(entry, &original, input, progress)?;
        let new = outcome.data.clone();
        let mut shrunk = ShrinkSummary::of(outcome, original.metadata.len());
        match (self.sink, new) {
            (Sink::File(path), new) if shrunk.stats.has_result() => {
                let output = AtomicFile::create(path)?;
                let mut losses = match new {
                    Some(new) => original.write_new(&new, &output, Mtime::Now)?,
                    None => original.write_copy(&output, Mtime::Now)?,
                };
                output.commit(None)?;
                // As with `cp`, whoever makes a copy of one file expects to own it.
                losses.retain(|loss| *loss != LostAttribute::Owner);
                note_losses(losses, &entry.shown, &mut shrunk.stats);
            }
            (Sink::InPlace, Some(new)) => {
                let replacement = original.replacement(&new, Mtime::Original)?;
                // Windows does not replace a file that is open.
                drop(new);
                replacement.commit(None)?;
                self.restore_folder_mtime(entry);
                let linked = self.link_other_names(entry, &|name| name.on_disk.path.clone())?;
                if attributes::link_count(&original.metadata) > linked + 1 {
                    let text = "a hard link to it from elsewhere still has the old content";
                    shrunk.stats.side_effects.about(&entry.shown, text);
                }
            }
            (Sink::InPlace | Sink::File(_) | Sink::Folder(_) | Sink::Nowhere, _) => {}
        }
        Ok(shrunk)
    }

    /// Writes a file into the new folder: shrunk, or else as it was.
    fn shrink_into(&self, folder: &Path, entry: &InputEntry, progress: &Progress) -> Result<ShrinkSummary> {
        let (original, input) = Original::open(&entry.on_disk.path, &entry.shown)?;
        let outcome = self.shrink_content(entry, &original, input, progress);
        let outcome = outcome.unwrap_or_else(|error| Shrunk::unchanged(ShrinkStats::of_failure(error)));
        let place = |name: &InputEntry| name.on_disk.path_under(folder);
        let output = AtomicFile::replacing(&place(entry))?;
        let losses = match &outcome.data {
            Some(new) => original.write_new(new, &output, Mtime::Original)?,
            None => original.write_copy(&output, Mtime::Original)?,
        };
        output.commit(None)?;
        self.link_other_names(entry, &place)?;
        let mut shrunk = ShrinkSummary::of(outcome, original.metadata.len());
        note_losses(losses, &entry.shown, &mut shrunk.stats);
        Ok(shrunk)
    }

    /// Makes a file's other names lead to its new content. Returns their number.
    fn link_other_names(&self, entry: &InputEntry, place: &dyn Fn(&InputEntry) -> PathBuf) -> Result<u64> {
        let names = self.overview.other_names.get(&entry.on_disk.path).map_or(&[][..], Vec::as_slice);
        for name in names {
            atomic::hard_link(&place(entry), &place(name))?;
            self.restore_folder_mtime(name);
        }
        Ok(names.len() as u64)
    }

    /// Copies a link, pipe or device into the new folder.
    fn copy_node(&self, entry: &InputEntry) -> Result<ShrinkSummary> {
        let mut shrunk = ShrinkSummary::default();
        if let Sink::Folder(output) = self.sink {
            let path = entry.on_disk.path_under(output);
            self.remove(entry)?;
            let losses = attributes::copy_node(&entry.on_disk.path, &entry.on_disk.metadata, &path);
            note_losses(losses.with_context(|| atomic::cannot_write(&path))?, &entry.shown, &mut shrunk.stats);
        }
        Ok(shrunk)
    }

    /// Where an entry is in the result; `None` if the result is no folder on disk.
    fn place_of(&self, entry: &InputEntry) -> Option<PathBuf> {
        match self.sink {
            Sink::InPlace => Some(entry.on_disk.path.clone()),
            Sink::Folder(output) => Some(entry.on_disk.path_under(output)),
            Sink::File(_) | Sink::Nowhere => None,
        }
    }

    /// Makes sure that the result does not have this file.
    fn remove(&self, entry: &InputEntry) -> Result<()> {
        let Some(path) = self.place_of(entry) else { return Ok(()) };
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).with_context(|| atomic::cannot_write(&path))
            }
            _ => {
                self.restore_folder_mtime(entry);
                Ok(())
            }
        }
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
            let Some(path) = self.place_of(folder) else { return Ok(()) };
            // It is not empty if a link keeps a file in it.
            if self.overview.role(folder).is_dropped(self.options) && fs::remove_dir(&path).is_ok() {
                continue;
            }
            if let Sink::Folder(_) = self.sink {
                let losses = attributes::copy_to_folder(&folder.on_disk.path, &folder.on_disk.metadata, &path);
                note_losses(losses.with_context(|| atomic::cannot_write(&path))?, &folder.shown, stats);
            } else if path.metadata()?.modified()? != folder.on_disk.metadata.modified()?
                && attributes::copy_date(&folder.on_disk.metadata, &path).is_err()
            {
                stats.notices.about(&folder.shown, "this user cannot give the folder its date back");
            }
        }
        Ok(())
    }
}
