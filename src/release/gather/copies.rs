//! From a closure to files in the release folder: which to write, and writing them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use walkdir::WalkDir;

use super::closure::{Closure, Index, file_name};
use crate::formats::bundle::target::{self, Target};
use crate::formats::kernel_folders::{BLAS_LIBRARIES, archs_in_name};
use crate::support::atomic::{self, AtomicFile};
use crate::support::span::{self, Span};
use crate::support::{os, progress};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Absent,
    Same,
    Differs,
}

#[derive(Debug)]
pub struct Copy {
    pub from: PathBuf,
    pub to: PathBuf,
    pub size: u64,
    pub state: State,
    /// The name under which the same library is stored already.
    pub link_to: Option<String>,
    pub kernel_folder: Option<String>,
}

#[derive(Debug, Default)]
pub struct Copies {
    pub files: Vec<Copy>,
    /// What is lacking, and why it matters.
    pub missing: Vec<(String, String)>,
    pub notices: Vec<String>,
}

impl Copy {
    fn new(from: &Path, to: PathBuf) -> Result<Copy> {
        let source: Span = Span::open(from).with_context(|| os::show(from))?;
        let state: State = match Span::open(&to) {
            Ok(there) if same_bytes(&there, &source)? => {
                // A link into ROCm has the right bytes today, and none once the folder is moved.
                let leaves: bool = fs::read_link(&to).is_ok_and(|target| target.components().count() > 1);
                if leaves { State::Absent } else { State::Same }
            }
            _ if to.symlink_metadata().is_ok() => State::Differs,
            _ => State::Absent,
        };
        Ok(Copy { from: from.to_owned(), to, size: source.len(), state, link_to: None, kernel_folder: None })
    }
}

fn same_bytes(one: &Span, other: &Span) -> Result<bool> {
    Ok(one.len() == other.len() && span::same(&mut one.buffered(), &mut other.buffered())?)
}

pub fn plan(closure: &Closure, index: &Index, destination: &Path, archs: &[Target]) -> Result<Copies> {
    let mut copies = Copies::default();
    let there: BTreeMap<String, PathBuf> = fs::read_dir(destination)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| (file_name(&entry.path()).to_lowercase(), entry.path()))
        .collect();
    for (name, (path, imports)) in &closure.libraries {
        // To Windows, a file whose name differs in case is this file.
        let to: Option<&PathBuf> = there.get(&name.to_lowercase()).filter(|_| imports.platform.is_windows());
        let mut copy: Copy = Copy::new(path, to.cloned().unwrap_or_else(|| destination.join(name)))?;
        for twin in
            copies.files.iter().filter(|other| other.size == copy.size && cfg!(unix) && !imports.platform.is_windows())
        {
            if same_bytes(&Span::open(&twin.from)?, &Span::open(path)?)? {
                (copy.link_to, copy.size) = (Some(file_name(&twin.to)), 0);
                break;
            }
        }
        copies.files.push(copy);
    }
    for library in BLAS_LIBRARIES {
        let is_it =
            |name: &&String| name.to_lowercase().trim_start_matches("lib").split(['.', '-']).next() == Some(library);
        if let Some(name) = closure.libraries.keys().find(is_it) {
            kernel_files(library, name, index, destination, archs, &mut copies)?;
        }
    }
    Ok(copies)
}

/// A BLAS library looks for its kernels in `NAME/library` beside itself.
fn kernel_files(
    library: &str,
    needer: &str,
    index: &Index,
    destination: &Path,
    archs: &[Target],
    copies: &mut Copies,
) -> Result<()> {
    let folder: PathBuf = destination.join(library).join("library");
    let mut available: BTreeSet<String> = BTreeSet::new();
    let (mut files, mut has_own_code): (Vec<Copy>, bool) = (Vec::new(), archs.is_empty());
    let source: Option<PathBuf> =
        index.named(library).iter().map(|path| path.join("library")).find(|path| path.is_dir());
    for entry in source.iter().flat_map(|source| WalkDir::new(source).follow_links(true).sort_by_file_name()) {
        let entry = entry?;
        let relative: PathBuf = entry.path().iter().skip(entry.path().iter().count() - entry.depth()).collect();
        let named: Vec<String> = archs_in_name(&os::slashed(&relative));
        let is_usable: bool = named.iter().any(|arch| archs.iter().any(|target| target.can_use(arch)));
        if entry.file_type().is_file() {
            if is_usable || named.is_empty() || archs.is_empty() {
                files.push(Copy {
                    kernel_folder: Some(os::slashed(&folder)),
                    ..Copy::new(entry.path(), folder.join(relative))?
                });
            }
            has_own_code |= is_usable;
            available.extend(named);
        }
    }
    let lacking: String = target::list(archs.iter().filter(|target| !target.is_served_by(available.iter())));
    let what: String = if lacking.is_empty() {
        format!("{library} kernel files")
    } else {
        format!("{library} kernel files for {lacking}")
    };
    match library {
        _ if lacking.is_empty() && source.is_some() => {}
        "rocblas" if archs.is_empty() => {
            copies.notices.push(format!("ROCm has no {what}, which {needer} needs if it is called"))
        }
        "rocblas" => copies.missing.push((what, format!("needed by {needer}, which aborts without them"))),
        _ => copies.notices.push(format!(
            "ROCm has no {what}; {needer} supports fewer GPUs than rocBLAS, and fails only if it is called"
        )),
    }
    copies.files.extend(files.into_iter().filter(|_| has_own_code));
    Ok(())
}

pub fn carry_out(copies: &[Copy]) -> Result<()> {
    let pending = || copies.iter().filter(|copy| copy.state != State::Same);
    let bar: ProgressBar = progress::bar("copying", Some(pending().map(|copy| copy.size).sum()));
    for copy in pending() {
        fs::create_dir_all(atomic::folder_of(&copy.to)).with_context(|| atomic::cannot_write(&copy.to))?;
        #[cfg(unix)]
        if let Some(target) = &copy.link_to {
            atomic::link(Path::new(target), &copy.to)?;
            continue;
        }
        let output: AtomicFile = AtomicFile::replacing(&copy.to)?;
        Span::open(&copy.from)?
            .write_to(&mut bar.wrap_write(&output.file))
            .with_context(|| atomic::cannot_write(&copy.to))?;
        output.commit(Some(fs::metadata(&copy.from)?.permissions()))?;
    }
    Ok(())
}
