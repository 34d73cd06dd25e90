//! Finds libraries by name under the ROCm roots.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::formats::Format;
use crate::formats::binary::imports::{Imports, Platform};
use crate::support::os;
use crate::support::span::Span;

/// Every file and folder under the ROCm roots.
pub struct Index {
    /// The paths for each name in lower case; the likeliest first.
    paths: BTreeMap<String, Vec<PathBuf>>,
}

impl Index {
    /// Lists the roots. Nothing under `excluded` is listed, unless a root is there itself.
    pub fn build(roots: &[PathBuf], excluded: &Path) -> Result<Index> {
        let mut paths: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
        let excluded = dunce::canonicalize(excluded).ok();
        for root in roots {
            let root = dunce::canonicalize(root).with_context(|| format!("--from {}", os::show(root)))?;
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

    /// Every path with this name, in any letter case.
    pub fn named(&self, name: &str) -> &[PathBuf] {
        self.paths.get(&name.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// The likeliest library by this name that the platform can load.
    pub fn library(&self, name: &str, platform: Platform) -> Option<Linked> {
        self.named(name).iter().find_map(|path| Linked::as_library(path, name, platform))
    }

    /// The name that a loader would ask for, of the library whose name has this start.
    pub fn name_starting(&self, start: &str, platform: Platform) -> Option<String> {
        let names = self.paths.range(start.to_owned()..).take_while(|(name, _)| name.starts_with(start));
        let names = names.map(|(_, paths)| file_name(&paths[0])).filter(|name| self.library(name, platform).is_some());
        names.min_by_key(String::len)
    }
}

pub fn file_name(path: &Path) -> String {
    os::lossless(os::bytes(path.file_name().unwrap_or_default()))
}

/// A program or library on disk.
#[derive(Debug)]
pub struct Linked {
    pub path: PathBuf,
    pub imports: Imports,
}

impl Linked {
    pub fn read(path: &Path) -> Result<Linked> {
        let data = Span::open(path)?;
        let imports =
            Imports::of_file(Format::of_span(&data)?, &data)?.context("not an ELF or PE program or library")?;
        Ok(Linked { path: path.to_owned(), imports })
    }

    /// The file at `path`, if this platform's loader would take it for the library `name`.
    pub fn as_library(path: &Path, name: &str, platform: Platform) -> Option<Linked> {
        if platform.key(&file_name(path)) != platform.key(name) {
            return None;
        }
        Linked::read(path).ok().filter(|library| library.imports.platform == platform)
    }
}
