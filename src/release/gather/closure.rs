//! Follows imports from some programs into ROCm, reading files and running none.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::formats::binary::imports::{Imports, Platform};
use crate::formats::{Binary, Format};
use crate::release::libraries::{folder, system};
use crate::support::span::Span;
use crate::support::{atomic, os};

/// A library by the start of its name, and those that it opens at run time.
const OPENED: [(&str, &str); 4] = [
    ("amdhip64", "amd_comgr"),
    ("libamdhip64", "libamd_comgr.so."),
    ("hiprtc", "hiprtc-builtins"),
    ("libhiprtc.", "libhiprtc-builtins.so."),
];

/// Every file and folder under the ROCm roots.
pub struct Index {
    /// By name in lower case; the likeliest path first.
    paths: BTreeMap<String, Vec<PathBuf>>,
}

impl Index {
    /// Nothing under `excluded` is listed, unless a root is there itself.
    pub fn build(roots: &[PathBuf], excluded: &Path) -> Result<Index> {
        let mut paths: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
        let excluded: Option<PathBuf> = dunce::canonicalize(excluded).ok();
        for root in roots {
            let root: PathBuf = dunce::canonicalize(root).with_context(|| format!("--from {}", os::show(root)))?;
            ensure!(root.is_dir(), "--from {}: not a folder; give the root of a ROCm installation", os::show(&root));
            let is_own = |path: &Path| {
                path != root && Some(path) == excluded.as_deref() && !path.ends_with("bin") && !path.ends_with("lib")
            };
            // Dangling links and loops are common in installations, and lead to no library.
            let entries = WalkDir::new(&root)
                .follow_links(true)
                .into_iter()
                .filter_entry(|entry| !is_own(entry.path()))
                .flatten();
            let mut found: Vec<PathBuf> = entries.map(walkdir::DirEntry::into_path).collect();
            let is_substitute =
                |path: &PathBuf| path.iter().skip(root.iter().count()).any(|part| part == "stubs" || part == "asan");
            found.sort_by_cached_key(|path| (is_substitute(path), path.iter().count(), path.clone()));
            for path in found {
                paths.entry(file_name(&path).to_lowercase()).or_default().push(path);
            }
        }
        Ok(Index { paths })
    }

    pub fn named(&self, name: &str) -> &[PathBuf] {
        self.paths.get(&name.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    fn library(&self, name: &str, platform: Platform) -> Option<(PathBuf, Imports)> {
        self.named(name).iter().find_map(|path| as_library(path, name, platform))
    }

    /// The name that a loader would ask for, of the library whose name has this start.
    fn name_starting(&self, start: &str, platform: Platform) -> Option<String> {
        let names = self.paths.range(start.to_owned()..).take_while(|(name, _)| name.starts_with(start));
        let names = names.map(|(_, paths)| file_name(&paths[0])).filter(|name| self.library(name, platform).is_some());
        names.min_by_key(String::len)
    }
}

pub fn file_name(path: &Path) -> String {
    os::lossless(os::bytes(path.file_name().unwrap_or_default()))
}

pub fn read(path: &Path) -> Result<Imports> {
    let data: Span = Span::open(path)?;
    let format: Format = Format::of_span(&data)?;
    let imports: Option<Imports> =
        if matches!(format, Format::Elf | Format::Pe) { Imports::read(&Binary::read(format, &data)?)? } else { None };
    imports.context("not an ELF or PE program or library")
}

fn as_library(path: &Path, name: &str, platform: Platform) -> Option<(PathBuf, Imports)> {
    let imports: Imports = (platform.key(&file_name(path)) == platform.key(name)).then(|| read(path).ok())??;
    (imports.platform == platform).then(|| (path.to_owned(), imports))
}

#[derive(Debug, Default)]
pub struct Closure {
    /// The programs, and the libraries that ship with them.
    pub own: Vec<(PathBuf, Imports)>,
    /// From ROCm, by the name that is asked for.
    pub libraries: BTreeMap<String, (PathBuf, Imports)>,
    /// Each name with those who need it.
    pub missing: BTreeMap<String, BTreeSet<String>>,
    pub notices: Vec<String>,
}

struct Need {
    name: String,
    needer: String,
    platform: Platform,
    /// Where the needer's own libraries may be.
    folders: Vec<PathBuf>,
    /// The system's own copy would be too old.
    is_too_new: bool,
}

pub struct Search<'a> {
    pub index: &'a Index,
    pub destination: &'a Path,
    pub extra_system: &'a [String],
}

impl Search<'_> {
    /// `also` are the names or paths of libraries that are opened at run time.
    pub fn closure(&self, programs: &[PathBuf], also: &[String]) -> Result<Closure> {
        let (mut closure, mut queue) = (Closure::default(), VecDeque::<Need>::new());
        let mut seen: BTreeSet<(Platform, String)> = BTreeSet::new();
        let by_path = also.iter().map(PathBuf::from).filter(|path| path.components().count() > 1);
        for path in programs.iter().cloned().chain(by_path) {
            let imports: Imports = read(&path).with_context(|| os::show(&path))?;
            let home: Vec<PathBuf> = vec![atomic::folder_of(&path).to_owned()];
            let named = also.iter().filter(|name| Path::new(name).components().count() == 1).cloned();
            let opened = named
                .map(|name| (name, "--also"))
                .chain(back_ends(&home[0], imports.platform).map(|name| (name, "ggml")));
            queue.extend(opened.map(|(name, needer)| Need {
                name,
                needer: needer.to_owned(),
                platform: imports.platform,
                folders: home.clone(),
                is_too_new: false,
            }));
            if !closure.own.iter().any(|(known, _)| *known == path) {
                seen.insert((imports.platform, imports.platform.key(&file_name(&path))));
                queue.extend(self.needs(&path, &imports, &home));
                closure.own.push((path, imports));
            }
        }
        while let Some(need) = queue.pop_front() {
            let is_system: bool = system::is_system(need.platform, &need.name, self.extra_system);
            if let Some(needers) = closure.missing.get_mut(&need.name) {
                needers.insert(need.needer);
            } else if (!is_system || need.is_too_new || need.needer == "--also")
                && seen.insert((need.platform, need.platform.key(&need.name)))
            {
                self.meet(need, is_system, &mut closure, &mut queue);
            }
        }
        Ok(closure)
    }

    fn meet(&self, need: Need, is_system: bool, closure: &mut Closure, queue: &mut VecDeque<Need>) {
        let in_folder = |folder: &Path| entries(folder).find_map(|path| as_library(&path, &need.name, need.platform));
        let own = || need.folders.iter().map(PathBuf::as_path).chain([self.destination]).find_map(in_folder);
        if let Some((path, imports)) = self.index.library(&need.name, need.platform) {
            queue.extend(self.needs(&path, &imports, &[]));
            let name: String = if need.platform.is_windows() { file_name(&path) } else { need.name };
            closure.libraries.insert(name, (path, imports));
        } else if let Some((path, imports)) = own() {
            queue.extend(self.needs(&path, &imports, &need.folders));
            closure.own.push((path, imports));
        } else if is_system && need.is_too_new {
            closure
                .notices
                .push(format!("{} needs a newer {} than GCC 12's, and ROCm brings none", need.needer, need.name));
        } else {
            closure.missing.entry(need.name).or_default().insert(need.needer);
        }
    }

    /// `home` is empty for a library of ROCm's, whose neighbours there count for nothing.
    fn needs(&self, path: &Path, imports: &Imports, home: &[PathBuf]) -> Vec<Need> {
        let (needer, platform) = (file_name(path), imports.platform);
        let relative = folder::relative_folders(&os::slashed(path), imports).into_iter().filter(|_| !home.is_empty());
        let folders: Vec<PathBuf> =
            home.iter().cloned().chain(relative.map(|folder| Path::new(".").join(folder))).collect();
        let lower: String = needer.to_lowercase();
        let opened = OPENED.iter().filter(|(opener, start)| lower.starts_with(opener) && !lower.starts_with(start));
        let opened =
            opened.filter(|(_, start)| !imports.needed.iter().any(|name| name.to_lowercase().starts_with(start)));
        let names = imports
            .needed
            .iter()
            .cloned()
            .chain(opened.filter_map(|(_, start)| self.index.name_starting(start, platform)));
        let is_too_new = |name: &String| {
            imports.versions.iter().any(|(library, version)| library == name && system::is_too_new(version))
        };
        names
            .map(|name| Need {
                is_too_new: is_too_new(&name),
                name,
                needer: needer.clone(),
                platform,
                folders: folders.clone(),
            })
            .collect()
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths: BTreeSet<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.into_iter()
}

/// ggml opens whatever back ends lie beside the program.
fn back_ends(folder: &Path, platform: Platform) -> impl Iterator<Item = String> + use<> {
    let (start, end) = if platform.is_windows() { ("ggml-", ".dll") } else { ("libggml-", ".so") };
    entries(folder)
        .map(|path| file_name(&path))
        .filter(move |name| platform.key(name).starts_with(start) && platform.key(name).ends_with(end))
}
