//! From a closure to files in the release folder: which to write, and writing them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use walkdir::WalkDir;

use super::closure::Closure;
use super::index::{Index, Linked, file_name};
use crate::formats::bundle::target::{self, Target};
use crate::formats::kernel_folders::{BLAS_LIBRARIES, archs_in_name};
use crate::support::atomic::{self, AtomicFile};
use crate::support::span::{self, Span};
use crate::support::{os, progress};

/// What is at a copy's destination already, from the least work to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Same,
    Absent,
    Differs,
}

/// One file to bring from ROCm.
#[derive(Debug)]
pub struct FileCopy {
    pub from: PathBuf,
    pub to: PathBuf,
    pub size: u64,
    pub state: State,
    /// The name under which the same library is stored already.
    pub link_to: Option<String>,
    /// The kernel folder that it goes to; `None` for a library.
    pub kernel_folder: Option<String>,
}

/// All that `gather` is to do, and what it cannot.
#[derive(Debug, Default)]
pub struct Copies {
    pub files: Vec<FileCopy>,
    /// The libraries and kernel files that are nowhere.
    pub missing: Vec<Missing>,
    pub notices: Vec<String>,
}

#[derive(Debug)]
pub struct Missing {
    pub what: String,
    /// Why it matters.
    pub why: String,
}

impl FileCopy {
    fn new(from: &Path, to: PathBuf) -> Result<FileCopy> {
        let source = Span::open(from).with_context(|| os::show(from))?;
        let state = match Span::open(&to) {
            Ok(there) if same_bytes(&there, &source)? => {
                // A link into ROCm has the right bytes today, and none once the folder is moved.
                let leads_elsewhere = fs::read_link(&to).is_ok_and(|target| target.components().count() > 1);
                if leads_elsewhere { State::Absent } else { State::Same }
            }
            _ if to.symlink_metadata().is_ok() => State::Differs,
            _ => State::Absent,
        };
        Ok(FileCopy { from: from.to_owned(), to, size: source.len(), state, link_to: None, kernel_folder: None })
    }
}

fn same_bytes(one: &Span, other: &Span) -> Result<bool> {
    Ok(one.len() == other.len() && span::same(&mut one.buffered(), &mut other.buffered())?)
}

/// Decides which files to write. It reads both sides, and writes nothing.
pub fn plan(closure: &Closure, index: &Index, destination: &Path, archs: &[Target]) -> Result<Copies> {
    let mut copies = Copies::default();
    for (name, needers) in &closure.missing {
        copies.missing.push(Missing { what: name.clone(), why: format!("needed by {}", target::list(needers)) });
    }
    let mut present_by_lower_name = BTreeMap::new();
    if let Ok(entries) = fs::read_dir(destination) {
        for entry in entries.flatten() {
            present_by_lower_name.insert(file_name(&entry.path()).to_lowercase(), entry.path());
        }
    }
    for (name, Linked { path, imports }) in &closure.libraries {
        let is_windows = imports.platform.is_windows();
        let to = match present_by_lower_name.get(&name.to_lowercase()) {
            // To Windows, a file whose name differs in case is this file.
            Some(present) if is_windows => present.clone(),
            _ => destination.join(name),
        };
        let mut copy = FileCopy::new(path, to)?;
        if cfg!(unix)
            && !is_windows
            && let Some(twin) = find_twin(&copy, &copies.files)?
        {
            copy.link_to = Some(file_name(&twin.to));
            copy.size = 0;
        }
        copies.files.push(copy);
    }
    for library in BLAS_LIBRARIES {
        let is_this_library =
            |name: &&String| name.to_lowercase().trim_start_matches("lib").split(['.', '-']).next() == Some(library);
        if let Some(name) = closure.libraries.keys().find(is_this_library) {
            kernel_files(library, name, index, destination, archs, &mut copies)?;
        }
    }
    Ok(copies)
}

/// An earlier copy of the same bytes under another name.
fn find_twin<'a>(copy: &FileCopy, earlier: &'a [FileCopy]) -> Result<Option<&'a FileCopy>> {
    for other in earlier.iter().filter(|other| other.size == copy.size) {
        if same_bytes(&Span::open(&other.from)?, &Span::open(&copy.from)?)? {
            return Ok(Some(other));
        }
    }
    Ok(None)
}

/// Adds the kernel files of a BLAS library, which looks for them in `NAME/library` beside itself.
fn kernel_files(
    library: &str,
    needer: &str,
    index: &Index,
    destination: &Path,
    archs: &[Target],
    copies: &mut Copies,
) -> Result<()> {
    let folder = destination.join(library).join("library");
    let mut available: BTreeSet<String> = BTreeSet::new();
    let mut files = Vec::new();
    // Files that name no architecture are of no use without some that do.
    let mut has_own_code = archs.is_empty();
    let source = index.named(library).iter().map(|path| path.join("library")).find(|path| path.is_dir());
    for entry in source.iter().flat_map(|source| WalkDir::new(source).follow_links(true).sort_by_file_name()) {
        let entry = entry?;
        let relative: PathBuf = entry.path().iter().skip(entry.path().iter().count() - entry.depth()).collect();
        let named = archs_in_name(&os::slashed(&relative));
        let is_usable = named.iter().any(|arch| archs.iter().any(|target| target.can_use(arch)));
        if entry.file_type().is_file() {
            if is_usable || named.is_empty() || archs.is_empty() {
                files.push(FileCopy {
                    kernel_folder: Some(os::slashed(&folder)),
                    ..FileCopy::new(entry.path(), folder.join(relative))?
                });
            }
            has_own_code |= is_usable;
            available.extend(named);
        }
    }
    let lacking = target::list(archs.iter().filter(|target| !target.is_served_by(available.iter())));
    let what = if lacking.is_empty() {
        format!("{library} kernel files")
    } else {
        format!("{library} kernel files for {lacking}")
    };
    match library {
        _ if lacking.is_empty() && source.is_some() => {}
        "rocblas" if archs.is_empty() => {
            copies.notices.push(format!("ROCm has no {what}, which {needer} needs if it is called"))
        }
        "rocblas" => {
            copies.missing.push(Missing { what, why: format!("needed by {needer}, which aborts without them") })
        }
        _ => copies.notices.push(format!(
            "ROCm has no {what}; {needer} supports fewer GPUs than rocBLAS, and fails only if it is called"
        )),
    }
    if has_own_code {
        copies.files.extend(files);
    }
    Ok(())
}

/// Writes the files that are not up to date, each one atomically.
pub fn carry_out(copies: &[FileCopy]) -> Result<()> {
    let pending = || copies.iter().filter(|copy| copy.state != State::Same);
    let bar: ProgressBar = progress::bar("copying", Some(pending().map(|copy| copy.size).sum()));
    for copy in pending() {
        fs::create_dir_all(atomic::folder_of(&copy.to)).with_context(|| atomic::cannot_write(&copy.to))?;
        #[cfg(unix)]
        if let Some(target) = &copy.link_to {
            atomic::link(Path::new(target), &copy.to)?;
            continue;
        }
        let output = AtomicFile::replacing(&copy.to)?;
        Span::open(&copy.from)?
            .write_to(&mut bar.wrap_write(&output.file))
            .with_context(|| atomic::cannot_write(&copy.to))?;
        output.commit(Some(fs::metadata(&copy.from)?.permissions()))?;
    }
    Ok(())
}
