//! What one folder or archive holds, as it will be once it is unpacked or installed, and moved: a link out of it leads
//! nowhere.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;

use super::tree_file::{Content, Detail, HostBinary, TreeFile};
use crate::container::ArchiveKind;
use crate::container::walk::{LinkKind, Origin, WalkEvent};
use crate::support::{os, paths};

const MAX_LINK_STEPS: usize = 40;
/// How the key of a wheel's member goes on after the wheel's own.
const IN_WHEEL: &str = ".whl!/";

/// The files and links of one folder or archive, each under the [key](paths::key) of its path.
#[derive(Clone, Debug, Default)]
pub struct ReleaseTree {
    pub files: BTreeMap<String, Arc<TreeFile>>,
    pub links: BTreeMap<String, TreeLink>,
    /// Whether it is an archive that the user has named.
    is_archive: bool,
    /// The keys of the `site-packages` folders into which its wheels are installed.
    sites: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct TreeLink {
    pub shown_path: String,
    /// The key of its target. It is `None` for an absolute one on disk, which does not move with the folder.
    pub target: Option<String>,
}

/// What one step of a walk adds to a tree.
pub enum TreeEntry {
    /// A file. One that the user has named by a link comes with its real path.
    File {
        file: TreeFile,
        real_path: Option<String>,
    },
    SymbolicLink(TreeLink),
    HardLink {
        path: String,
        target: String,
    },
    /// The archive that holds all the rest.
    NamedArchive,
}

/// A program or library in a [`ReleaseTree`].
#[derive(Clone, Copy)]
pub struct TreeBinary<'a> {
    pub key: &'a str,
    pub shown_path: &'a str,
    pub binary: &'a HostBinary,
}

impl TreeEntry {
    /// Reads what a walk has come across; `None` if that is no part of the release.
    pub fn read(event: &WalkEvent, detail: Detail) -> Option<TreeEntry> {
        match event {
            WalkEvent::Link { path, target, kind: LinkKind::Hard } => {
                Some(TreeEntry::HardLink { path: path.clone(), target: target.clone() })
            }
            WalkEvent::Link { path, target, kind: LinkKind::Symbolic } => {
                let is_absolute = fs::read_link(path).is_ok_and(|target| target.is_absolute());
                let target = (!is_absolute).then(|| paths::key(target));
                Some(TreeEntry::SymbolicLink(TreeLink { shown_path: path.clone(), target }))
            }
            WalkEvent::File(file) => match file.origin {
                Origin::OutsideLink => None,
                Origin::Named if ArchiveKind::of(file.format).is_some() => Some(TreeEntry::NamedArchive),
                Origin::Named | Origin::Contained => {
                    let real_path = (file.origin == Origin::Named).then(|| dunce::canonicalize(&file.path).ok());
                    let real_path = real_path.flatten().map(|real| os::slashed(&real));
                    Some(TreeEntry::File { file: TreeFile::read(file, detail), real_path })
                }
            },
            WalkEvent::Input(_) | WalkEvent::Unreadable { .. } => None,
        }
    }
}

impl ReleaseTree {
    pub fn add(&mut self, entry: TreeEntry) {
        match entry {
            TreeEntry::NamedArchive => self.is_archive = true,
            TreeEntry::File { file, real_path } => {
                let (key, shown_path) = (paths::key(&file.shown_path), file.shown_path.clone());
                self.add_file(key.clone(), Arc::new(file));
                // A walk comes to each file once, so one that is named by a link must answer for its own name too.
                if let Some(real) = real_path.filter(|real| *real != key) {
                    self.links.insert(real, TreeLink { shown_path, target: Some(key) });
                }
            }
            TreeEntry::SymbolicLink(TreeLink { shown_path, .. }) if is_in_wheel(&shown_path) => {
                let key = paths::key(&shown_path);
                self.add_file(
                    key,
                    Arc::new(TreeFile { shown_path, content: Content::LinkAsText, ..TreeFile::default() }),
                );
            }
            TreeEntry::SymbolicLink(link) => self.add_link(link),
            // Each name of a file has its own `$ORIGIN`.
            TreeEntry::HardLink { path, target } => match self.files.get(&paths::key(&target)).cloned() {
                Some(file) => self.add_file(paths::key(&path), file),
                None => self.add_link(TreeLink { shown_path: path, target: Some(paths::key(&target)) }),
            },
        }
    }

    /// Of two members with one name, unpacking leaves the later.
    fn add_file(&mut self, key: String, file: Arc<TreeFile>) {
        let key = match installed_key(&key) {
            Some(Installed { site, key }) => {
                self.sites.insert(site);
                key
            }
            None => key,
        };
        self.links.remove(&key);
        self.files.insert(key, file);
    }

    fn add_link(&mut self, link: TreeLink) {
        let key = paths::key(&link.shown_path);
        self.files.remove(&key);
        self.links.insert(key, link);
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
    pub fn keys_starting<'a, 's>(&'a self, start: &'s str) -> impl Iterator<Item = &'a String> + use<'a, 's> {
        let files = self.files.range(start.to_owned()..).map(|(key, _)| key);
        let links = self.links.range(start.to_owned()..).map(|(key, _)| key);
        files.take_while(move |key| key.starts_with(start)).chain(links.take_while(move |key| key.starts_with(start)))
    }

    /// The names in a folder.
    pub fn names_in(&self, key: &str) -> BTreeSet<&str> {
        let Some(start) = self.resolve(key).map(|key| key + "/") else { return BTreeSet::new() };
        self.keys_starting(&start).filter_map(|key| key[start.len()..].split('/').next()).collect()
    }

    /// The files under a folder, by their paths from it.
    pub fn files_under(&self, key: &str) -> BTreeMap<&str, &TreeFile> {
        let Some(start) = self.resolve(key).map(|key| key + "/") else { return BTreeMap::new() };
        self.keys_starting(&start).filter_map(|key| Some((&key[start.len()..], self.file_at(key)?))).collect()
    }

    /// The keys of the folders that a user may mean by this path: one on disk, or one from the top of the release.
    pub fn folders_named(&self, path: &str) -> Vec<String> {
        let (Some(first), Some(last)) = (self.files.keys().next(), self.files.keys().next_back()) else {
            return Vec::new();
        };
        let shared: Vec<&str> = first.split('/').take(paths::shared_depth(paths::folder_of(first), last)).collect();
        let tops = (1..=shared.len()).map(|depth| shared[..depth].join("/")).chain(self.sites.iter().cloned());
        let keys = tops.map(|top| paths::normalise(&format!("{top}/{path}"))).chain([paths::key(path)]);
        keys.filter(|key| !self.names_in(key).is_empty()).filter_map(|key| self.resolve(&key)).collect()
    }

    /// The keys of the folders that delvewheel makes in a wheel for Windows, and has the package add to the path.
    pub fn folders_added_by_wheels(&self) -> Vec<String> {
        let for_windows = self.sites.iter().filter(|site| site.contains(&format!("-win_amd64{IN_WHEEL}")));
        let folders =
            for_windows.flat_map(|site| self.names_in(site).into_iter().map(move |name| format!("{site}/{name}")));
        folders.filter(|key| key.ends_with(".libs")).collect()
    }

    /// The path that reports show for a file or link.
    pub fn shown_path<'a>(&'a self, key: &'a str) -> &'a str {
        let of_file = || self.files.get(key).map(|file| &file.shown_path);
        self.links.get(key).map(|link| &link.shown_path).or_else(of_file).map_or(key, |path| path)
    }

    /// The program or library that a path leads to.
    pub fn binary_at(&self, key: &str) -> Option<TreeBinary<'_>> {
        self.files.get_key_value(&self.resolve(key)?).and_then(TreeBinary::of)
    }

    /// Each program and library, under its key.
    pub fn binaries(&self) -> impl Iterator<Item = TreeBinary<'_>> {
        self.files.iter().filter_map(TreeBinary::of)
    }
}

impl<'a> TreeBinary<'a> {
    fn of((key, file): (&'a String, &'a Arc<TreeFile>)) -> Option<TreeBinary<'a>> {
        Some(TreeBinary { key, shown_path: &file.shown_path, binary: file.binary()? })
    }
}

fn is_in_wheel(path: &str) -> bool {
    path.to_ascii_lowercase().contains(IN_WHEEL)
}

/// Where pip puts a wheel's member, in a prefix that the wheel's own key stands for.
struct Installed {
    site: String,
    key: String,
}

fn installed_key(key: &str) -> Option<Installed> {
    let (prefix, member) = key.split_at(key.to_ascii_lowercase().find(IN_WHEEL)? + IN_WHEEL.len());
    let minor = paths::name_of(&prefix[..prefix.len() - 1]).split('-').find_map(|tag| tag.strip_prefix("cp3"));
    let site = format!("{prefix}lib/python3.{}/site-packages", minor.unwrap_or("x"));
    let in_data = member.split_once('/').filter(|(first, _)| first.ends_with(".data"));
    let key = match in_data.and_then(|(_, rest)| rest.split_once('/')) {
        Some(("platlib" | "purelib", rest)) => format!("{site}/{rest}"),
        Some(("scripts", rest)) => format!("{prefix}bin/{rest}"),
        Some(("data", rest)) => format!("{prefix}{rest}"),
        _ => format!("{site}/{member}"),
    };
    Some(Installed { site, key })
}
