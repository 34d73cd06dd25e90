//! The folder that a shrunk copy is written to.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use crate::support::{atomic, attributes, os};

/// A new folder is filled under a hidden name, and takes its own when it is whole. One that is there already, which
/// may be a mount point, is filled where it is.
pub struct OutputDir {
    /// Where the files are written.
    pub path: PathBuf,
    /// The name that it is yet to take.
    final_name: Option<PathBuf>,
}

impl OutputDir {
    /// Prepares `output` for a copy of the folder `source`, whose path must be real.
    pub fn prepare(source: &Path, output: &Path) -> Result<OutputDir> {
        let shown = os::show(output);
        let is_there = output.symlink_metadata().is_ok();
        let real = match output.file_name() {
            Some(name) if !is_there => dunce::canonicalize(atomic::folder_of(output)).map(|folder| folder.join(name)),
            _ => dunce::canonicalize(output),
        };
        let real = real.with_context(|| atomic::cannot_write(output))?;
        ensure!(
            !real.starts_with(source) && !source.starts_with(&real),
            "{shown}: the input and the output must not lie in one another; name another folder, or give --in-place"
        );
        if is_there {
            ensure!(real.is_dir(), "{shown}: the input is a folder, so -o needs the name of one");
            check_is_earlier_copy(&real, source).context(shown)?;
            return Ok(OutputDir { path: real, final_name: None });
        }
        let mut hidden = os::concat(atomic::PREFIX, real.file_name().unwrap_or_default());
        hidden.push(".part");
        let path = real.with_file_name(hidden);
        if path.symlink_metadata().is_ok() {
            remove(&path).with_context(|| atomic::cannot_write(&path))?;
        }
        Ok(OutputDir { path, final_name: Some(real) })
    }

    pub fn commit(mut self) -> Result<()> {
        if let Some(name) = &self.final_name {
            fs::rename(&self.path, name).with_context(|| atomic::cannot_write(name))?;
            self.final_name = None;
        }
        Ok(())
    }
}

impl Drop for OutputDir {
    fn drop(&mut self) {
        if self.final_name.is_some() {
            // If this fails, the next run removes it.
            let _ = remove(&self.path);
        }
    }
}

/// Refuses a folder that holds anything which a copy of `source` would not, since that would pass for a part of it.
fn check_is_earlier_copy(folder: &Path, source: &Path) -> Result<()> {
    for entry in WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        let entry = entry?;
        let relative = entry.path().strip_prefix(folder)?;
        match source.join(relative).symlink_metadata() {
            Ok(original) if original.is_dir() == entry.file_type().is_dir() => {}
            _ if atomic::is_temporary(entry.file_name()) => fs::remove_file(entry.path())?,
            _ => bail!("it holds {}, which the input does not; name a new or empty folder", os::show(relative)),
        }
    }
    Ok(())
}

/// Removes a folder, even if some in it are read-only.
fn remove(folder: &Path) -> io::Result<()> {
    for entry in WalkDir::new(folder).follow_root_links(false).into_iter().flatten() {
        if entry.file_type().is_dir() {
            attributes::make_own_folder(entry.path())?;
        }
    }
    fs::remove_dir_all(folder)
}
