//! Shrinks one file on disk, and writes the result under no name until it is whole.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter};
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use super::output_name::Wrapping;
use super::{folder, shrink};
use crate::binary::elf::Elf;
use crate::binary::format::Format;
use crate::binary::refusals::{check_may_drop, failed_proof};
use crate::repack::options::ShrinkOptions;
use crate::repack::stats::{ShrinkStats, SizeChange};
use crate::repack::{InputFile, ShrinkJob, Shrunk};
use crate::support::atomic::{self, AtomicFile};
use crate::support::attributes::{self, LostAttribute};
use crate::support::os;
use crate::support::progress::Progress;
use crate::support::refusal::Refusal;
use crate::support::span::{Span, Spool};
use crate::support::stamp::Stamp;
use crate::support::threads::Threads;

/// What has become of one file or of many.
#[derive(Default)]
pub struct ShrinkSummary {
    pub size: SizeChange,
    /// If it is one archive, the size of what that holds.
    pub unpacked: Option<SizeChange>,
    pub stats: ShrinkStats,
}

/// A file on disk, as it was before the work began.
pub struct Original<'a> {
    pub path: &'a Path,
    pub shown: &'a str,
    pub metadata: Metadata,
    stamp: Option<Stamp>,
}

/// The mtime that a written file gets.
#[derive(Clone, Copy, PartialEq)]
pub enum Mtime {
    Original,
    Now,
}

impl<'a> Original<'a> {
    /// Opens the file, and returns it as an input too.
    pub fn open(path: &'a Path, shown: &'a str) -> Result<(Original<'a>, InputFile)> {
        let open = || -> Result<(Original, InputFile)> {
            let original = Original { path, shown, metadata: path.metadata()?, stamp: Stamp::of(path) };
            Ok((original, shrink::open(shown.to_owned(), Span::open(path)?)?))
        };
        open().with_context(|| shown.to_owned())
    }

    /// Nothing is written of it unless it still has the content that it had when it was listed.
    pub fn expecting(self, listed: &Metadata) -> Original<'a> {
        Original { stamp: Some(listed.into()), ..self }
    }

    /// Shrinks it, and writes nothing yet. Temporary files go beside `near` if the temporary folder cannot be written.
    pub fn shrink(
        &self,
        input: &InputFile,
        wrapping: Wrapping,
        near: &Path,
        options: &ShrinkOptions,
        threads: &Threads,
        progress: &Progress,
    ) -> Result<Shrunk> {
        let job = ShrinkJob { options, threads, spool: &Spool::beside(near) };
        let mut shrunk = shrink::shrink_file(input, wrapping, job, progress)?;
        if shrunk.data.is_some() {
            self.check_may_change(input, options).with_context(|| self.shown.to_owned())?;
        }
        let SizeChange { old, new } = shrunk.sizes(input.data.len());
        let has_same_format = |new: &Span| Format::of_span(new).ok() == Format::of_span(&input.data).ok();
        if new > old && shrunk.unpacked.is_some() && shrunk.data.as_ref().is_some_and(has_same_format) {
            let text = "the archive grows, because its own compressor gains less on compressed code; if only the \
                download's size matters, ship the original";
            shrunk.stats.side_effects.about(self.shown, text);
        }
        Ok(shrunk)
    }

    /// Refuses a change that would break something which lies outside the file's own bytes.
    fn check_may_change(&self, input: &InputFile, options: &ShrinkOptions) -> Result<()> {
        if attributes::is_signed(self.path) {
            check_may_drop(options.signature, "an IMA signature")?;
        }
        check_no_debug_file_beside(input, self.path)
    }

    /// Writes new content, reads it back, and gives it what the original has. Returns what could not be given.
    pub fn write_new(&self, content: &Span, output: &AtomicFile, mtime: Mtime) -> Result<Vec<LostAttribute>> {
        write_durably(content, &output.file).with_context(|| atomic::cannot_write(output.destination()))?;
        if !Span::of_file(output.file.try_clone()?)?.equals(content)? {
            // Most of the content is read from the original each time.
            self.check_is_unchanged()?;
            return Err(failed_proof(anyhow!("it does not read back as it was written")).context(self.shown.to_owned()));
        }
        self.finish(output, mtime)
    }

    /// Writes its own content, and gives that what the original has. Returns what could not be given.
    pub fn write_copy(&self, output: &AtomicFile, mtime: Mtime) -> Result<Vec<LostAttribute>> {
        let mut source = File::open(self.path).with_context(|| self.shown.to_owned())?;
        io::copy(&mut source, &mut &output.file).with_context(|| atomic::cannot_write(output.destination()))?;
        self.finish(output, mtime)
    }

    fn check_is_unchanged(&self) -> Result<()> {
        let is_unchanged = Stamp::of(self.path).zip(self.stamp).is_some_and(|(now, then)| now.has_content_of(&then));
        if is_unchanged { Ok(()) } else { Err(folder::changed_meanwhile(self.shown)) }
    }

    fn finish(&self, output: &AtomicFile, mtime: Mtime) -> Result<Vec<LostAttribute>> {
        self.check_is_unchanged()?;
        let give = || {
            if mtime == Mtime::Original {
                output.file.set_modified(self.metadata.modified()?)?;
            }
            attributes::copy(self.path, &self.metadata, &output.file)
        };
        give().with_context(|| atomic::cannot_write(output.destination()))
    }

    /// The file that is to replace it, with all that it has; a refusal if anything would be lost.
    pub fn replacement(&self, content: &Span, mtime: Mtime) -> Result<AtomicFile> {
        let output = AtomicFile::replacing(self.path)?;
        match self.write_new(content, &output, mtime)?.first() {
            None => Ok(output),
            Some(loss) => {
                let remedy = "run this as its owner or as root, or write a copy with -o";
                Err(Refusal(format!("{}: this user cannot give a new file its {loss}; {remedy}", self.shown)).into())
            }
        }
    }
}

/// Gives notice of what a copy lacks.
pub fn note_losses(losses: Vec<LostAttribute>, shown: &str, stats: &mut ShrinkStats) {
    for loss in losses {
        stats.notices.about(shown, format!("the copy lacks the original's {loss}, which this user cannot give it"));
    }
}

fn write_durably(data: &Span, file: &File) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 20, file);
    data.write_to(&mut writer)?;
    writer.into_inner()?.sync_data()
}

impl ShrinkSummary {
    pub fn of(shrunk: Shrunk, old_size: u64) -> ShrinkSummary {
        ShrinkSummary { size: shrunk.sizes(old_size), unpacked: shrunk.unpacked, stats: shrunk.stats }
    }
}

/// Replaces a file that has just been written, if anything in it changes.
pub fn shrink_output(output: &Path, options: &ShrinkOptions) -> Result<ShrinkStats> {
    let path = dunce::canonicalize(output)?;
    let shown = os::show(output);
    let (original, input) = Original::open(&path, &shown)?;
    let threads = Threads::new(options.zstd.threads);
    let shrunk = original.shrink(&input, Wrapping::AsFound, &path, options, &threads, &Progress::hidden())?;
    let replacement = shrunk.data.map(|new| original.replacement(&new, Mtime::Now)).transpose()?;
    // Windows does not replace a file that is open.
    drop(input);
    if let Some(replacement) = replacement {
        replacement.commit(None)?;
    }
    Ok(shrunk.stats)
}

/// Refuses to change the file at `path` if the debug file that `eu-strip -f` took out of it lies where debuggers look
/// first. `eu-unstrip` matches their sections by size, and the section of bundles cannot keep its size.
fn check_no_debug_file_beside(input: &InputFile, path: &Path) -> Result<()> {
    if input.format != Format::Elf {
        return Ok(());
    }
    let file = Elf::read(&input.data)?;
    let Some(link) = file.sections.iter().find(|section| file.name(section) == b".gnu_debuglink") else {
        return Ok(());
    };
    let name = os::from_bytes(file.bytes_of(link)?.c_string(0, "the debug link")?);
    let folder = atomic::folder_of(path);
    for candidate in [folder.join(&name), folder.join(".debug").join(&name)] {
        let debug = Span::open(&candidate).and_then(|data| Elf::read(&data));
        if debug.is_ok_and(|debug| is_from_elfutils(&debug, &file)) {
            let remedy = "shrink before stripping, or move that file away if only debuggers will read it";
            let cause = format!("eu-unstrip could no longer join it with {}; {remedy}", os::show(&candidate));
            return Err(Refusal(cause).into());
        }
    }
    Ok(())
}

/// elfutils copies the program headers as they are, while objcopy empties the segments.
fn is_from_elfutils(debug: &Elf, file: &Elf) -> bool {
    debug.is_debug_file() && debug.loads().map(|load| load.file_size).eq(file.loads().map(|load| load.file_size))
}
