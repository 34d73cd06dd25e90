//! Visits every file under a path: in folders, and in archives at any depth.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};
use walkdir::WalkDir;

use super::ar;
use super::zip::{Content, Zip};
use crate::formats::{Budget, Format};
use crate::support::os;
use crate::support::span::{Span, Spool};

pub enum Event {
    /// What follows comes from the next of the named paths.
    Input {
        is_single_file: bool,
    },
    /// An archive comes as a file too, before its members.
    File(File),
    /// A symbolic or hard link, with the path that it leads to.
    Link {
        path: String,
        target: String,
    },
    Unreadable {
        path: String,
        error: Error,
    },
}

pub struct File {
    /// With `!/` after the name of each archive.
    pub path: String,
    pub format: Format,
    /// Only its length is true unless the format [is read](Format::is_read).
    pub data: Span,
    /// The user named it.
    pub is_named: bool,
    /// It is outside the folder, where a link leads.
    pub is_outside: bool,
}

pub fn member_path(archive: &str, name: &[u8]) -> String {
    format!("{archive}!/{}", os::lossless(name).trim_start_matches("./"))
}

pub(super) fn link(path: String, target: &[u8]) -> Event {
    let target: String = os::lossless(target);
    let folder: &str = path.rfind('/').filter(|_| !target.starts_with('/')).map_or("", |slash| &path[..=slash]);
    Event::Link { target: format!("{folder}{target}"), path }
}

/// Knows which files it has seen, so that one with several names is visited once.
pub struct Walker<'a> {
    seen: HashSet<PathBuf>,
    pub(super) visit: &'a mut dyn FnMut(Event),
}

impl<'a> Walker<'a> {
    pub fn new(visit: &'a mut dyn FnMut(Event)) -> Walker<'a> {
        Walker { seen: HashSet::new(), visit }
    }

    pub fn input(&mut self, path: &Path) {
        let format: Option<Format> = Span::open(path).and_then(|data| Format::of_span(&data)).ok();
        (self.visit)(Event::Input { is_single_file: format.is_some_and(|format| !format.holds_files()) });
        if path.is_dir() { self.folder(path, false) } else { self.on_disk(path, true, false) }
    }

    fn report(&mut self, path: &str, result: Result<()>) {
        if let Err(error) = result {
            (self.visit)(Event::Unreadable { path: path.to_owned(), error });
        }
    }

    fn is_new(&mut self, path: &Path) -> bool {
        dunce::canonicalize(path).ok().is_none_or(|real| self.seen.insert(real))
    }

    fn folder(&mut self, root: &Path, is_outside: bool) {
        if !self.is_new(root) {
            return;
        }
        let mut links: Vec<PathBuf> = Vec::new();
        for entry in WalkDir::new(root).min_depth(1).sort_by_file_name() {
            match entry {
                Ok(entry) if entry.path_is_symlink() => links.push(entry.into_path()),
                Ok(entry) if entry.file_type().is_file() => self.on_disk(entry.path(), false, is_outside),
                Ok(entry) => _ = self.is_new(entry.path()),
                Err(error) => self.report(&os::slashed(error.path().unwrap_or(root)), Err(anyhow!("{error}"))),
            }
        }
        // Last, so that a file is reported under its own name.
        for path in links {
            (self.visit)(link(os::slashed(&path), os::bytes(&std::fs::read_link(&path).unwrap_or_default())));
            let is_above = |real: PathBuf| dunce::canonicalize(root).is_ok_and(|root| root.starts_with(real));
            match std::fs::metadata(&path) {
                Ok(target) if target.is_file() => self.on_disk(&path, false, true),
                Ok(target) if target.is_dir() && !dunce::canonicalize(&path).is_ok_and(is_above) => {
                    self.folder(&path, true)
                }
                Ok(_) => {}
                Err(error) => self
                    .report(&os::slashed(&path), Err(anyhow!("the link leads nowhere ({error}); mend or remove it"))),
            }
        }
    }

    fn on_disk(&mut self, path: &Path, is_named: bool, is_outside: bool) {
        if !self.is_new(path) {
            return;
        }
        let name: String = os::slashed(path);
        let result: Result<()> = Span::open(path).and_then(|data| {
            let (format, budget) = (Format::of_span(&data)?, Budget::for_size(data.len()));
            self.file(File { path: name.clone(), format, data, is_named, is_outside }, Some(path), &budget, 0)
        });
        self.report(&name, result);
    }

    /// Visits a file that is already in hand, and what it holds.
    pub fn file(&mut self, file: File, location: Option<&Path>, budget: &Budget, depth: usize) -> Result<()> {
        let (path, format, data) = (file.path.clone(), file.format, file.data.clone());
        (self.visit)(Event::File(file));
        if format.holds_files() {
            Budget::check_depth(depth)?;
        }
        match format {
            Format::Archive => self.archive(&path, &data, location, budget, depth),
            Format::Zip => self.zip(&path, &data, budget, depth),
            Format::Tar => self.tar(&path, &mut data.buffered(), budget, depth),
            Format::Gzip | Format::Zstd | Format::Xz => self.compressed(&path, format, &data, budget, depth),
            _ => Ok(()),
        }
    }

    pub(super) fn member(&mut self, path: String, format: Format, data: Span, budget: &Budget, depth: usize) {
        let file = File { path: path.clone(), format, data, is_named: false, is_outside: false };
        let result: Result<()> = self.file(file, None, budget, depth + 1);
        self.report(&path, result);
    }

    fn archive(
        &mut self,
        path: &str,
        data: &Span,
        location: Option<&Path>,
        budget: &Budget,
        depth: usize,
    ) -> Result<()> {
        for member in ar::members(data)? {
            budget.spend(0)?;
            match (member.data, location) {
                (Some(data), _) => {
                    self.member(member_path(path, &member.name), Format::of_span(&data)?, data, budget, depth)
                }
                (None, Some(archive)) => self.on_disk(
                    &crate::support::atomic::folder_of(archive).join(os::from_bytes(member.name)),
                    false,
                    false,
                ),
                (None, None) => {
                    return Err(data.fault(0, "a thin archive holds only the paths of its members; ship a full one"));
                }
            }
        }
        Ok(())
    }

    fn zip(&mut self, path: &str, data: &Span, budget: &Budget, depth: usize) -> Result<()> {
        let mut zip: Zip = Zip::open(data)?;
        for index in (0..zip.archive.len()).take_while(|_| !budget.is_spent()) {
            let path: String = member_path(path, &zip.name(index));
            match zip.member(index, budget, &Spool::default()) {
                Ok(Content::Folder) => {}
                Ok(Content::Link(target)) => (self.visit)(link(path, &target)),
                Ok(Content::File(format, data)) => self.member(path, format, data, budget, depth),
                Err(error) => self.report(&path, Err(error)),
            }
        }
        Ok(())
    }
}
