//! Which search path each ELF file needs, so that it finds the others wherever the release is put.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use super::closure::Closure;
use super::copies::{Copies, CopyState};
use super::index::{Linked, RocmIndex, file_name};
use super::own;
use crate::binary::elf::search_path::with_search_path;
use crate::container::disk_file::{Mtime, Original};
use crate::release::loader;
use crate::support::span::Span;
use crate::support::{atomic, attributes, os};

/// A new search path for one of the release's own files.
#[derive(Debug)]
pub struct OwnEdit {
    /// The file, by its real path.
    pub path: PathBuf,
    /// The path by which it was named or found.
    pub shown: String,
    pub search_path: Vec<u8>,
}

/// Where the release will have its libraries, all by real paths.
struct Layout {
    destination: PathBuf,
    folders_by_name: BTreeMap<String, BTreeSet<PathBuf>>,
}

/// Adds the search paths to the copies, and plans those of the release's own files. It writes nothing.
pub fn plan(closure: &Closure, index: &RocmIndex, destination: &Path, copies: &mut Copies) -> Result<()> {
    let layout = Layout::of(closure, destination);
    for (copy, library) in copies.files.iter_mut().zip(closure.libraries.values()) {
        let earlier_copy = (copy.state == CopyState::Same).then(|| Linked::read(&copy.to)).transpose()?;
        copy.search_path = layout.new_search_path(earlier_copy.as_ref().unwrap_or(library), &layout.destination, true);
    }
    let handed_down = layout.handed_down(closure);
    let mut planned = BTreeSet::new();
    for binary in &closure.own {
        let path = dunce::canonicalize(&binary.path).with_context(|| os::show(&binary.path))?;
        let home = own::origin(binary);
        let is_named = closure.named.contains(&binary.path);
        let inherits_all = || layout.folders_to_add(binary, &home).iter().all(|folder| handed_down.contains(folder));
        if !is_named && binary.imports.search_path.is_empty() && inherits_all() {
            continue;
        }
        let opens_copies = is_named && !closure.libraries.is_empty();
        let Some(search_path) = layout.new_search_path(binary, &home, opens_copies) else { continue };
        let shown = os::slashed(&binary.path);
        if !layout.moves_with_release(&path, index) || closure.outside_links.contains(&binary.path) {
            copies.notices.push(format!("{shown} is not in the release, so it is not edited; copy it there first"));
        } else if planned.insert(path.clone()) {
            copies.own_edits.push(OwnEdit { path, shown, search_path });
        }
    }
    Ok(())
}

impl Layout {
    fn of(closure: &Closure, destination: &Path) -> Layout {
        let mut layout = Layout { destination: own::real_folder(destination), folders_by_name: BTreeMap::new() };
        let copied = closure.libraries.keys().map(|name| (name.clone(), layout.destination.clone()));
        let own = closure.own.iter().map(|binary| (file_name(&binary.path), own::origin(binary)));
        for (name, folder) in copied.chain(own) {
            layout.folders_by_name.entry(name).or_default().insert(folder);
        }
        layout
    }

    /// The folders that every program hands down to the libraries which have no search path.
    fn handed_down(&self, closure: &Closure) -> BTreeSet<PathBuf> {
        let of_one = |binary: &Linked| -> BTreeSet<PathBuf> {
            let hands_down = binary.imports.is_program && binary.imports.path_is_inherited;
            if hands_down { searched_folders(binary, &own::origin(binary)).collect() } else { BTreeSet::new() }
        };
        let named = closure.own.iter().filter(|binary| closure.named.contains(&binary.path));
        named.map(of_one).reduce(|shared, next| &shared & &next).unwrap_or_default()
    }

    /// The folders of the libraries that a binary in `home` needs, and that its search path does not lead to.
    fn folders_to_add(&self, binary: &Linked, home: &Path) -> Vec<PathBuf> {
        let mut searched: Vec<PathBuf> = searched_folders(binary, home).collect();
        let already = searched.len();
        for folders in binary.needs().iter().filter_map(|name| self.folders_by_name.get(name)) {
            if !searched.iter().any(|folder| folders.contains(folder)) {
                searched.extend(folders.get(home).or(folders.first()).cloned());
            }
        }
        searched.split_off(already)
    }

    /// The search path for a binary in `home`; `None` if it has that already. One that `opens_copies` may do so at run
    /// time, and looks in the destination whatever it imports.
    fn new_search_path(&self, binary: &Linked, home: &Path, opens_copies: bool) -> Option<Vec<u8>> {
        if binary.imports.platform.is_windows() {
            return None;
        }
        let mut folders = self.folders_to_add(binary, home);
        let is_searched = searched_folders(binary, home).chain(folders.clone()).any(|one| one == self.destination);
        if opens_copies && !is_searched {
            folders.push(self.destination.clone());
        }
        let added: Vec<Vec<u8>> = folders.iter().filter_map(|folder| entry_for(folder, home)).collect();
        // An absolute folder comes last, so that an installed ROCm does not take the place of the shipped one.
        let old = &binary.imports.search_path;
        let (relative, absolute): (Vec<_>, Vec<_>) =
            old.iter().partition(|entry| loader::after_origin(entry).is_some());
        let is_in_order = relative.iter().copied().chain(absolute.iter().copied()).eq(old);
        if added.is_empty() && is_in_order {
            return None;
        }
        // An empty entry is the current folder, where a release has no business to look.
        let entries = relative.into_iter().chain(&added).chain(absolute.into_iter().filter(|entry| !entry.is_empty()));
        Some(bstr::join(":", entries))
    }

    /// Whether a file may be taken for a part of the release. One that is installed on this machine is not.
    fn moves_with_release(&self, path: &Path, index: &RocmIndex) -> bool {
        let is_installed = index.root_of(path).is_some_and(|root| !self.destination.starts_with(root));
        let shared = path.components().zip(self.destination.components()).take_while(|(one, other)| one == other);
        path.starts_with(&self.destination) || (!is_installed && shared.count() > 1)
    }
}

/// The real folders to which the relative entries of a binary's search path lead from `home`.
fn searched_folders(binary: &Linked, home: &Path) -> impl Iterator<Item = PathBuf> {
    own::relative_folders(binary, home).map(|folder| own::real_folder(&folder))
}

/// The entry of a search path that leads from `home` to `folder`; `None` if its name cannot stand in one.
fn entry_for(folder: &Path, home: &Path) -> Option<Vec<u8>> {
    let way = pathdiff::diff_paths(folder, home)?;
    let parts = way.iter().map(os::bytes);
    let entry = bstr::join("/", [b"$ORIGIN".as_slice()].into_iter().chain(parts));
    os::bytes(&way).find_byteset(":$").is_none().then_some(entry)
}

/// The content of the file at `path`, with a search path if one is given.
pub fn edited(path: &Path, search_path: Option<&[u8]>) -> Result<Span> {
    let data = Span::open(path)?;
    search_path.map_or(Ok(data.clone()), |search_path| with_search_path(&data, search_path))
}

impl OwnEdit {
    /// Replaces the file with its edited form, which keeps its owner and attributes. Its other hard links stay as they are.
    pub fn carry_out(&self) -> Result<()> {
        ensure!(!attributes::is_signed(&self.path), "it has an IMA signature");
        let (original, input) = Original::open(&self.path, &self.shown)?;
        let content = with_search_path(&input.data, &self.search_path)?;
        let replacement = original.replacement(&content, Mtime::Now)?;
        // Windows does not replace a file that is open.
        drop((input, content));
        replacement.commit(None).with_context(|| atomic::cannot_write(&self.path))
    }
}
