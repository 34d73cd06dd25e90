//! `extract`: writes each code object to a file of its own.

use std::collections::HashSet;
use std::fs;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use crate::binary::find;
use crate::container::walk::{WalkEvent, WalkedFile, Walker};
use crate::gpu::code::Code;
use crate::gpu::target::Target;
use crate::support::atomic::{self, AtomicFile};
use crate::support::refusal::Refusal;
use crate::support::{message, os, output, paths, phrases, progress};

const MAX_NAME_PART: usize = 100;

struct Extraction<'a> {
    folder: &'a Path,
    wanted: &'a [Target],
    /// The names that are taken, in lower case, as a file system may compare them.
    names: HashSet<String>,
    bar: ProgressBar,
}

/// Writes the code that the `wanted` GPUs can use, or all if none is named, and prints each file's path as it is done.
/// Says whether every input could be read.
pub fn extract(input: &Path, folder: &Path, wanted: &[Target]) -> Result<bool> {
    let mut extraction = Extraction { folder, wanted, names: HashSet::new(), bar: progress::bar("extracting", None) };
    let mut is_all_read = true;
    let mut visit = |event: WalkEvent| {
        let (path, result) = match event {
            WalkEvent::File(file) => (file.path.clone(), extraction.file(&file)),
            WalkEvent::Unreadable { path, error } => (path, Err(error)),
            WalkEvent::Input(_) | WalkEvent::Link { .. } => return,
        };
        if let Err(error) = result {
            message::error(os::printable(format!("{path}: {error:#}").as_bytes()));
            is_all_read = false;
        }
    };
    Walker::new(&mut visit).input(input);
    if is_all_read && extraction.names.is_empty() {
        let which = if wanted.is_empty() { String::new() } else { format!(" for {}", phrases::list(wanted)) };
        return Err(Refusal(format!(
            "{} has no code object{which}; `hipcc-guard inspect` shows what it has",
            os::show(input)
        ))
        .into());
    }
    Ok(is_all_read)
}

impl Extraction<'_> {
    fn file(&mut self, file: &WalkedFile) -> Result<()> {
        let stem = paths::name_of(&file.path);
        let mut index = 0;
        find::gpu_code(file.format, &file.data, &mut |code| {
            match code {
                Code::Bundle(bundle) => {
                    let mut payloads = bundle.payloads();
                    for entry in bundle.code_by_position() {
                        self.write(stem, index, &entry.arch(), |output| payloads.copy(entry, output))?;
                    }
                }
                Code::Bare(object, data) => {
                    self.write(stem, index, &object.arch, |output| Ok(data.write_to(output)?))?
                }
                Code::Sycl(_) | Code::Unlinked(_) | Code::Kpack => return Ok(()),
            }
            index += 1;
            Ok(())
        })
    }

    /// Writes one code object through `fill`, if its architecture is wanted.
    fn write(
        &mut self,
        stem: &str,
        index: usize,
        arch: &str,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        if !self.wanted.is_empty() && !self.wanted.iter().any(|target| target.can_use(arch)) {
            return Ok(());
        }
        let base = format!("{}.{index}.{}", safe_name(stem), safe_name(arch));
        let mut name = format!("{base}.hsaco");
        if self.names.contains(&name.to_lowercase()) {
            name = format!("{base}~{}.hsaco", self.names.len());
        }
        self.names.insert(name.to_lowercase());
        let path = self.folder.join(name);
        fs::create_dir_all(self.folder).with_context(|| atomic::cannot_write(&path))?;
        let file = AtomicFile::replacing(&path)?;
        let mut writer = BufWriter::new(self.bar.wrap_write(&file.file));
        fill(&mut writer)?;
        writer.into_inner().map_err(|error| error.into_error()).with_context(|| atomic::cannot_write(&path))?;
        file.commit(None)?;
        self.bar.suspend(|| output::print(format!("{}\n", os::show(&path))))
    }
}

/// A part of a file's name. Names come from the input, so only characters that mean nothing in a path are
/// kept.
fn safe_name(part: &str) -> String {
    let keep =
        |character: char| if character.is_ascii_alphanumeric() || "+-.".contains(character) { character } else { '_' };
    part.trim_start_matches('.').chars().take(MAX_NAME_PART).map(keep).collect::<String>().replace("..", "__")
}
