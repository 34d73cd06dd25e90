//! What one folder or archive holds, as it will be once it is moved: a link out of it leads nowhere.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use crate::binary::format::Format;
use crate::binary::imports::Imports;
use crate::binary::{Binary, find};
use crate::container;
use crate::container::walk::{Origin, WalkEvent, WalkedFile};
use crate::gpu::code::Code;
use crate::gpu::kpack::{KpackReference, KpackTable};
use crate::support::{os, paths};

const MAX_LINK_STEPS: usize = 40;

/// The files and links of one folder or archive, each under the [key](paths::key) of its path.
#[derive(Clone, Debug, Default)]
pub struct ReleaseTree {
    pub files: BTreeMap<String, Arc<TreeFile>>,
    pub links: BTreeMap<String, TreeLink>,
    /// Whether it is an archive that the user has named.
    is_archive: bool,
}

/// A file, with what has been read from it.
#[derive(Debug, Default)]
pub struct TreeFile {
    /// Its path as reports show it.
    pub shown_path: String,
    /// For a program or library, what it needs.
    pub imports: Option<Imports>,
    pub kpack: Option<Kpack>,
}

/// A file's part in kpack's split packaging.
#[derive(Debug)]
pub enum Kpack {
    Library(KpackReference),
    Archive(KpackTable),
    /// An archive that the runtime cannot read either, and why.
    DamagedArchive(String),
    /// A library or archive that cannot be judged, and why.
    Unknown(String),
}

#[derive(Clone, Debug)]
pub struct TreeLink {
    pub shown_path: String,
    /// The key of its target. It is `None` for an absolute one on disk, which does not move with the folder.
    pub target: Option<String>,
}

impl ReleaseTree {
    /// Takes in what a walk comes across. A binary that cannot be read is the scan's to report.
    pub fn observe(&mut self, event: &WalkEvent) {
        if let WalkEvent::Link { path, target } = event {
            let is_absolute = fs::read_link(path).is_ok_and(|target| target.is_absolute());
            let target = (!is_absolute).then(|| paths::key(target));
            self.links.insert(paths::key(path), TreeLink { shown_path: path.clone(), target });
        } else if let WalkEvent::File(file) = event
            && file.origin != Origin::OutsideLink
        {
            self.add_file(file);
        }
    }

    fn add_file(&mut self, file: &WalkedFile) {
        let key = paths::key(&file.path);
        if file.origin == Origin::Named {
            self.is_archive |= container::ArchiveKind::of(file.format).is_some();
            // A walk comes to each file once, so one that is named by a link must answer for its own name too.
            if let Ok(real) = dunce::canonicalize(&file.path).map(|real| os::slashed(&real))
                && real != key
            {
                self.links.insert(real, TreeLink { shown_path: file.path.clone(), target: Some(key.clone()) });
            }
        }
        let mut entry = TreeFile { shown_path: file.path.clone(), ..TreeFile::default() };
        if file.format == Format::Kpack {
            entry.kpack = Some(match KpackTable::read(&file.data) {
                Ok(Some(table)) => Kpack::Archive(table),
                Ok(None) => Kpack::Unknown("this kpack archive is of a later version".to_owned()),
                Err(error) => Kpack::DamagedArchive(format!("{error:#}")),
            });
        } else if let Ok(binary) = Binary::read(file.format, &file.data) {
            entry.imports = Imports::read(&binary).ok().flatten();
            entry.kpack = kpack_of(&binary, file);
        }
        self.files.insert(key, Arc::new(entry));
    }

    pub fn add_binary(&mut self, path: &str, imports: Imports) {
        let entry = TreeFile { shown_path: path.to_owned(), imports: Some(imports), kpack: None };
        self.files.insert(paths::key(path), Arc::new(entry));
    }

    /// The folders to judge, from those of a scan, whose first holds the files that were named one by one.
    /// Each such file joins the nearest folder on disk, whose own walk has left it out.
    pub fn releases(scanned: &[ReleaseTree]) -> Vec<ReleaseTree> {
        let Some((named, collections)) = scanned.split_first() else { return Vec::new() };
        let on_disk = |folder: &ReleaseTree| !folder.is_archive && folder.files.len() + folder.links.len() > 0;
        let mut releases = collections.to_vec();
        let mut alone = ReleaseTree::default();
        for (key, entry) in &named.files {
            let candidates = (0..collections.len()).filter(|&at| on_disk(&collections[at]));
            let nearest = candidates.max_by_key(|&at| collections[at].nearness(key));
            nearest.map_or(&mut alone, |at| &mut releases[at]).files.insert(key.clone(), Arc::clone(entry));
        }
        releases.insert(0, alone);
        for (key, link) in &named.links {
            let holds_target =
                |folder: &&mut ReleaseTree| link.target.as_ref().is_some_and(|to| folder.files.contains_key(to));
            if let Some(folder) = releases.iter_mut().find(holds_target) {
                folder.links.insert(key.clone(), link.clone());
            }
        }
        releases
    }

    fn nearness(&self, key: &str) -> usize {
        let ends = [self.files.keys().next(), self.files.keys().next_back()];
        ends.into_iter().flatten().map(|own| paths::shared_depth(own, key)).max().unwrap_or(0)
    }

    /// The key that a path leads to, through links to files and to folders; `None` at a link that is dead.
    pub fn resolve(&self, key: &str) -> Option<String> {
        let mut key = key.to_owned();
        for _ in 0..MAX_LINK_STEPS {
            if self.files.contains_key(&key) {
                return Some(key);
            }
            let mut ends = key.match_indices('/').map(|(at, _)| at).chain([key.len()]);
            let Some((end, link)) = ends.find_map(|end| Some((end, self.links.get(&key[..end])?))) else {
                return Some(key);
            };
            key = format!("{}{}", link.target.as_ref()?, &key[end..]);
        }
        None
    }

    /// The file that a path leads to.
    pub fn file_at(&self, key: &str) -> Option<&TreeFile> {
        self.files.get(&self.resolve(key)?).map(Arc::as_ref)
    }

    /// The keys of the files and links that begin with this text.
    pub fn keys_starting<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a String> {
        let files = self.files.range(start.to_owned()..).map(|(key, _)| key);
        let links = self.links.range(start.to_owned()..).map(|(key, _)| key);
        files.take_while(move |key| key.starts_with(start)).chain(links.take_while(move |key| key.starts_with(start)))
    }

    /// Each program and library, under its key.
    pub fn binaries(&self) -> impl Iterator<Item = TreeBinary<'_>> {
        self.files.iter().filter_map(|(key, entry)| {
            Some(TreeBinary { key, shown_path: &entry.shown_path, imports: entry.imports.as_ref()? })
        })
    }
}

/// A program or library in a [`ReleaseTree`].
#[derive(Clone, Copy)]
pub struct TreeBinary<'a> {
    pub key: &'a str,
    pub shown_path: &'a str,
    pub imports: &'a Imports,
}

fn kpack_of(binary: &Binary, file: &WalkedFile) -> Option<Kpack> {
    if matches!(binary, Binary::Elf(elf) if elf.sections.is_empty()) {
        let mut is_split = false;
        let _ = find::gpu_code(file.format, &file.data, &mut |code| {
            is_split |= matches!(code, Code::Kpack);
            Ok(())
        });
        return is_split.then(|| Kpack::Unknown("it has no section table to find its kpack reference by".to_owned()));
    }
    match binary.kpack_reference() {
        Ok(reference) => reference.map(Kpack::Library),
        Err(error) => Some(Kpack::Unknown(format!("{error:#}"))),
    }
}
