//! Visits every file under a path: in folders, and in archives at any depth.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};

use super::budget::Budget;
use super::folder::{self, FileId};
use super::{Archive, ArchiveKind, Examined, Integrity, Listing, Member, MemberContent, Storage, examine, format_of};
use crate::binary::format::Format;
use crate::support::span::Span;
use crate::support::{atomic, os};

/// What a walk comes across.
pub enum WalkEvent {
    /// What follows comes from the next of the named paths.
    Input(InputKind),
    /// A file. An archive comes as one too, before its members.
    File(WalkedFile),
    /// A symbolic or hard link, with the path that it leads to.
    Link {
        path: String,
        target: String,
        kind: LinkKind,
    },
    Unreadable {
        path: String,
        error: Error,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkKind {
    Symbolic,
    Hard,
}

/// What a path that the user named turns out to be.
#[derive(Clone, Copy, PartialEq)]
pub enum InputKind {
    SingleFile,
    /// A folder or an archive, or a path that cannot be read.
    Collection,
}

/// A file on disk or in an archive.
#[derive(Clone)]
pub struct WalkedFile {
    /// Its path as reports show it, with `!/` after the name of each archive.
    pub path: String,
    pub format: Format,
    /// Its bytes. Only their length and the first of them are true unless the format [is read](Format::is_read).
    pub data: Span,
    pub origin: Origin,
    /// Its Unix permissions, if it has such.
    pub mode: Option<u32>,
}

impl WalkedFile {
    pub fn open(path: &Path, origin: Origin) -> Result<WalkedFile> {
        let file = WalkedFile::new(os::slashed(path), Span::open(path)?, origin)?;
        Ok(WalkedFile { mode: os::mode(&fs::metadata(path)?), ..file })
    }

    /// A file that has no permissions.
    pub fn new(path: String, data: Span, origin: Origin) -> Result<WalkedFile> {
        Ok(WalkedFile { path, format: Format::of_span(&data)?, data, origin, mode: None })
    }
}

/// How the walk came to a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The user named it.
    Named,
    /// It is in a folder or an archive.
    Contained,
    /// It is outside the folder, where a link leads.
    OutsideLink,
}

/// Where a file lies.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// Its path on disk; `None` inside an archive.
    on_disk: Option<&'a Path>,
    /// The number of archives around it.
    depth: usize,
    /// What the outermost file may still unpack to.
    budget: &'a Budget,
}

/// Walks the paths that it is given, and visits a file with several names only once.
pub struct Walker<'a> {
    /// The real paths of the files and folders that it has been to.
    seen: HashSet<PathBuf>,
    /// The first name of each file with hard links, in the folder or the run of named files that is being walked.
    first_names: HashMap<FileId, String>,
    integrity: Integrity,
    visit: &'a mut dyn FnMut(WalkEvent),
}

impl<'a> Walker<'a> {
    pub fn new(visit: &'a mut dyn FnMut(WalkEvent)) -> Walker<'a> {
        Walker { seen: HashSet::new(), first_names: HashMap::new(), integrity: Integrity::Assumed, visit }
    }

    pub fn with_integrity(self, integrity: Integrity) -> Walker<'a> {
        Walker { integrity, ..self }
    }

    /// Walks a file or folder that the user named.
    pub fn input(&mut self, path: &Path) {
        let kind = match Span::open(path).and_then(|data| format_of(&data)) {
            Ok(format) if ArchiveKind::of(format).is_none() => InputKind::SingleFile,
            _ => InputKind::Collection,
        };
        (self.visit)(WalkEvent::Input(kind));
        if path.is_dir() {
            // A folder is published by itself, so a file that it shares with another input is its own too.
            let outer_names = std::mem::take(&mut self.first_names);
            self.folder(path, Origin::Contained);
            self.first_names = outer_names;
        } else {
            self.on_disk(path, Origin::Named);
        }
    }

    /// Walks a file that is not on disk.
    #[cfg(any(test, fuzzing))]
    pub fn in_memory(&mut self, file: WalkedFile) {
        self.file(file, Place { on_disk: None, depth: 0, budget: &Budget::for_size(0) });
    }

    fn unreadable(&mut self, path: String, error: Error) {
        (self.visit)(WalkEvent::Unreadable { path, error });
    }

    fn symbolic_link(&mut self, path: String, target: &[u8]) {
        let mut target = os::lossless(target);
        if !target.starts_with('/')
            && let Some((folder, _)) = path.rsplit_once('/')
        {
            target = format!("{folder}/{target}");
        }
        (self.visit)(WalkEvent::Link { path, target, kind: LinkKind::Symbolic });
    }

    /// Remembers a path, and says whether this is the first time that its file is reached.
    fn mark_seen(&mut self, path: &Path) -> bool {
        match dunce::canonicalize(path) {
            Ok(real_path) => self.seen.insert(real_path),
            Err(_) => true,
        }
    }

    fn folder(&mut self, root: &Path, origin: Origin) {
        if !self.mark_seen(root) {
            return;
        }
        let mut links = Vec::new();
        for entry in folder::entries(root) {
            match entry {
                Ok(entry) if entry.metadata.is_symlink() => links.push(entry.path),
                Ok(entry) if entry.metadata.is_file() => self.on_disk(&entry.path, origin),
                Ok(entry) => _ = self.mark_seen(&entry.path),
                Err(error) => self.unreadable(os::slashed(&error.path), error.cause.into()),
            }
        }
        // Links come last, so that a file is reported under its own name.
        for link in links {
            self.follow_link(&link, root);
        }
    }

    fn follow_link(&mut self, link: &Path, root: &Path) {
        self.symbolic_link(os::slashed(link), os::bytes(&fs::read_link(link).unwrap_or_default()));
        match fs::metadata(link) {
            Ok(target) if target.is_file() => self.on_disk(link, Origin::OutsideLink),
            Ok(target) if target.is_dir() && !leads_above(link, root) => self.folder(link, Origin::OutsideLink),
            Ok(_) => {}
            Err(error) => {
                self.unreadable(os::slashed(link), anyhow!("the link leads nowhere ({error}); mend or remove it"))
            }
        }
    }

    fn on_disk(&mut self, path: &Path, origin: Origin) {
        if !self.mark_seen(path) {
            return;
        }
        if origin != Origin::OutsideLink
            && let Some(target) = self.earlier_name(path)
        {
            return (self.visit)(WalkEvent::Link { path: os::slashed(path), target, kind: LinkKind::Hard });
        }
        match WalkedFile::open(path, origin) {
            Ok(file) => {
                let budget = Budget::for_size(file.data.len());
                self.file(file, Place { on_disk: Some(path), depth: 0, budget: &budget });
            }
            Err(error) => self.unreadable(os::slashed(path), error),
        }
    }

    /// The name under which a hard link's file was visited; `None` if this is its first.
    fn earlier_name(&mut self, path: &Path) -> Option<String> {
        match self.first_names.entry(FileId::of(&fs::metadata(path).ok()?)?) {
            Entry::Occupied(first) => Some(first.get().clone()),
            Entry::Vacant(first) => {
                first.insert(os::slashed(path));
                None
            }
        }
    }

    /// Visits a file, and then its members if it is an archive or ends with one.
    fn file(&mut self, mut file: WalkedFile, place: Place) {
        let kind;
        (file.format, kind) = match examine(file.format, &file.data) {
            Ok(Examined { format, members }) => (format, members),
            Err(error) => return self.unreadable(file.path, error),
        };
        (self.visit)(WalkEvent::File(file.clone()));
        let Some(kind) = kind else { return };
        let archive = Archive { kind, path: &file.path, data: &file.data };
        if let Err(error) = self.archive(&archive, place) {
            self.unreadable(file.path, error);
        }
    }

    fn archive(&mut self, archive: &Archive, place: Place) -> Result<()> {
        Budget::check_depth(place.depth)?;
        let integrity = self.integrity;
        let mut visit = |member| self.member(member, archive, place);
        archive.list(&mut Listing { budget: place.budget, storage: Storage::Separate, integrity, visit: &mut visit })
    }

    /// Visits a member of the archive that lies at `place`.
    fn member(&mut self, member: Member, archive: &Archive, place: Place) -> ControlFlow<()> {
        let path = member.path;
        match member.content {
            MemberContent::File { format, data } => {
                let file = WalkedFile { path, format, data, origin: Origin::Contained, mode: member.mode };
                self.file(file, Place { on_disk: None, depth: place.depth + 1, ..place });
            }
            MemberContent::NoData => {}
            MemberContent::SymbolicLink(target) => self.symbolic_link(path, &target),
            MemberContent::HardLink(target) => (self.visit)(WalkEvent::Link { path, target, kind: LinkKind::Hard }),
            MemberContent::Unreadable(error) => self.unreadable(path, error),
            MemberContent::External(relative_path) => {
                let Some(archive_path) = place.on_disk else {
                    let cause = "a thin archive holds only the paths of its members; ship a full one";
                    self.unreadable(archive.path.to_owned(), archive.data.fault(0, cause));
                    return ControlFlow::Break(());
                };
                // The paths start from where the archive really is.
                let real_path = if archive_path.is_symlink() { dunce::canonicalize(archive_path).ok() } else { None };
                self.on_disk(
                    &atomic::folder_of(real_path.as_deref().unwrap_or(archive_path)).join(relative_path),
                    Origin::Contained,
                );
            }
        }
        ControlFlow::Continue(())
    }
}

/// Whether a link leads to `root` itself, or to a folder that holds it.
fn leads_above(link: &Path, root: &Path) -> bool {
    match (dunce::canonicalize(link), dunce::canonicalize(root)) {
        (Ok(target), Ok(root)) => root.starts_with(target),
        _ => false,
    }
}
