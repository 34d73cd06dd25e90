//! A copy of the build's folder, with room around it for data that libraries look for in `..`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::container::folder::{self, FolderEntry};
use crate::support::progress::Progress;
use crate::support::refusal::Refusal;
use crate::support::span::Span;
use crate::support::{atomic, attributes, folders, os};
use crate::tools::gather;

/// The way from a stage to the build's folder. An archive shows only as much of it as holds other files.
const WAY_TO_BUILD: [&str; 2] = ["app", "bin"];

pub struct Stage {
    root: PathBuf,
}

impl Stage {
    pub fn at(root: PathBuf) -> Stage {
        Stage { root }
    }

    /// Where the build's own folder is.
    pub fn build(&self) -> PathBuf {
        self.root.join(PathBuf::from_iter(WAY_TO_BUILD))
    }

    /// The innermost folder that holds everything.
    pub fn top(&self) -> PathBuf {
        let mut top = self.root.clone();
        for step in WAY_TO_BUILD {
            if folders::names_in(&top) != [step] {
                break;
            }
            top.push(step);
        }
        top
    }

    /// The place here of a path in another stage.
    pub fn counterpart(&self, other: &Stage, path: &Path) -> Result<PathBuf> {
        let too_far = || format!("a library looks for {} too far above its own folder", os::show(path));
        Ok(self.root.join(path.strip_prefix(&other.root).with_context(too_far)?))
    }

    /// Copies the build here. Returns its programs, the least deep first, and then its libraries.
    pub fn copy_build(&self, input: &Path) -> Result<Vec<PathBuf>> {
        let real_input = dunce::canonicalize(input)?;
        let progress = Progress::shown("copying", folder::size(input));
        let mut copied = Vec::new();
        for entry in folder::entries(input) {
            let entry = entry?;
            let copy = entry.path_under(&self.build());
            if entry.is_temporary() {
                continue;
            } else if entry.metadata.is_dir() {
                fs::create_dir_all(&copy).with_context(|| atomic::cannot_write(&copy))?;
            } else if entry.metadata.is_symlink() {
                copy_link(&entry, &real_input, &copy)?;
            } else {
                ensure!(entry.metadata.is_file(), "{}: an archive holds only files and links", os::show(&entry.path));
                copy_file(&entry.path, &copy)?;
                progress.advance(entry.metadata.len());
            }
            copied.push(copy);
        }
        let rank = |path: PathBuf| Some((!gather::imports_of(&path)?.is_program, path.iter().count(), path));
        let mut binaries: Vec<(bool, usize, PathBuf)> = copied.into_iter().filter_map(rank).collect();
        binaries.sort();
        Ok(binaries.into_iter().map(|(.., path)| path).collect())
    }

    /// Gives this stage all that another has. The tools replace files and never write into them, so hard links do.
    pub fn link_all_of(&self, other: &Stage) -> Result<()> {
        for entry in folder::entries(&other.root) {
            let entry = entry?;
            let copy = entry.path_under(&self.root);
            if entry.metadata.is_dir() {
                fs::create_dir(&copy)
            } else if entry.metadata.is_symlink() {
                attributes::copy_node(&entry.path, &entry.metadata, &copy).map(drop)
            } else {
                fs::hard_link(&entry.path, &copy).or_else(|_| fs::copy(&entry.path, &copy).map(drop))
            }
            .with_context(|| atomic::cannot_write(&copy))?;
        }
        Ok(())
    }
}

fn copy_file(from: &Path, to: &Path) -> Result<()> {
    Span::open(from).with_context(|| os::show(from))?;
    fs::copy(from, to).map(drop).with_context(|| atomic::cannot_write(to))
}

/// A link stays one, with a relative target. For Windows, which does not unpack links, it becomes the file.
fn copy_link(link: &FolderEntry, real_input: &Path, copy: &Path) -> Result<()> {
    let shown = os::show(&link.path);
    let Some(target) = dunce::canonicalize(&link.path).ok().filter(|target| target.starts_with(real_input)) else {
        let cause = "this link leads out of the folder or nowhere, so it would be dead in the archive";
        return Err(Refusal(format!("{shown}: {cause}; remove it, or put the file in its place")).into());
    };
    #[cfg(unix)]
    if !gather::imports_of(&target).is_some_and(|imports| imports.platform.is_windows()) {
        let given = fs::read_link(&link.path)?;
        let home = real_input.join(atomic::folder_of(&link.relative));
        let direct = pathdiff::diff_paths(&target, home).filter(|way| way != Path::new("")).unwrap_or(".".into());
        // A name beside it may be a link of its own, as in a library's chain of versions.
        let is_beside = given.file_name() == Some(given.as_os_str());
        return atomic::link(if is_beside { &given } else { &direct }, copy);
    }
    copy_file(&target, copy)
}
