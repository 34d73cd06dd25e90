//! Finds libraries by name under the ROCm roots.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::binary::Binary;
use crate::binary::format::Format;
use crate::binary::imports::{Imports, Platform};
use crate::gpu::kpack::KpackReference;
use crate::release::{run_time, tree_file};
use crate::support::os;
use crate::support::span::Span;

const NOT_LINKED: &str = "not an ELF or PE program or library";

/// Every file and folder under the ROCm roots.
pub struct RocmIndex {
    /// The real paths of the roots, in order of preference.
    roots: Vec<PathBuf>,
    /// The paths for each name in lower case; the likeliest first.
    paths: BTreeMap<String, Vec<PathBuf>>,
}

impl RocmIndex {
    /// Lists the roots. Nothing under `excluded` is listed, unless a root is there itself.
    pub fn build(roots: &[PathBuf], excluded: &Path) -> Result<RocmIndex> {
        let mut index = RocmIndex { roots: Vec::new(), paths: BTreeMap::new() };
        let excluded =
            dunce::canonicalize(excluded).ok().filter(|path| !path.ends_with("bin") && !path.ends_with("lib"));
        for root in roots {
            let root = dunce::canonicalize(root).with_context(|| format!("--from {}", os::show(root)))?;
            ensure!(root.is_dir(), "--from {}: not a folder; give the root of a ROCm installation", os::show(&root));
            let mut found = list(&root, excluded.as_ref().filter(|excluded| **excluded != root));
            let is_substitute =
                |path: &PathBuf| path.iter().skip(root.iter().count()).any(|part| part == "stubs" || part == "asan");
            found.sort_by_cached_key(|path| (is_substitute(path), path.iter().count(), path.clone()));
            for path in found {
                index.paths.entry(file_name(&path).to_lowercase()).or_default().push(path);
            }
            index.roots.push(root);
        }
        Ok(index)
    }

    /// The innermost root that holds a path.
    pub fn root_of(&self, path: &Path) -> Option<&PathBuf> {
        self.roots.iter().filter(|root| path.starts_with(root)).max_by_key(|root| root.iter().count())
    }

    /// Every path with this name, in any letter case.
    pub fn named(&self, name: &str) -> &[PathBuf] {
        self.paths.get(&name.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// The likeliest library by this name that the platform can load.
    pub fn library(&self, name: &str, platform: Platform) -> Option<Linked> {
        self.named(name).iter().find_map(|path| Linked::as_library(path, name, platform))
    }

    /// The libraries for this platform whose names begin so, after any `lib`.
    pub fn libraries_starting(&self, start: &str, platform: Platform) -> impl Iterator<Item = &PathBuf> {
        let start = if platform.is_windows() { start.to_owned() } else { format!("lib{start}") };
        let named = self.paths.range(start.clone()..).take_while(move |(name, _)| name.starts_with(&start));
        named
            .flat_map(|(_, paths)| paths)
            .filter(move |path| Linked::as_library(path, &file_name(path), platform).is_some())
    }

    /// The likeliest name under which `opener` asks for the library with this stem, if its texts do not tell. On
    /// Windows, `hiprtc0604.dll` opens the one with its own number.
    pub fn name_with_stem(&self, stem: &str, opener: &Linked) -> Option<String> {
        let number = |name: &str| -> String { name.chars().filter(char::is_ascii_digit).collect() };
        let platform = opener.imports.platform;
        let own_number = number(&file_name(&opener.path));
        let has_version = |path: &&PathBuf| platform.is_windows() || file_name(path).contains(".so.");
        let loadable = self.libraries_starting(stem, platform).filter(has_version);
        let best = loadable.min_by_key(|path| {
            let name = file_name(path);
            let has_own_number = platform.is_windows() && number(&name) == own_number;
            (!has_own_number, self.root_of(path) != self.root_of(&opener.path), name.len())
        });
        best.map(|path| file_name(path))
    }
}

/// The paths under a root. Each folder is entered once, however many links lead to it, and under its own name if
/// it has one there. Dangling links and unreadable folders are common in installations, and lead to no library.
fn list(root: &Path, excluded: Option<&PathBuf>) -> Vec<PathBuf> {
    let mut entered: HashSet<PathBuf> = root.ancestors().skip(1).map(Path::to_owned).chain(excluded.cloned()).collect();
    let mut found = Vec::new();
    let mut starts = VecDeque::from([root.to_owned()]);
    while let Some(start) = starts.pop_front() {
        let mut is_new = |folder: &Path| dunce::canonicalize(folder).is_ok_and(|real| entered.insert(real));
        if !is_new(&start) {
            continue;
        }
        let walk = WalkDir::new(start).min_depth(1).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| !entry.file_type().is_dir() || is_new(entry.path())).flatten() {
            if entry.path_is_symlink() && entry.path().is_dir() {
                starts.push_back(entry.path().to_owned());
            }
            found.push(entry.into_path());
        }
    }
    found
}

pub fn file_name(path: &Path) -> String {
    os::lossless(os::bytes(path.file_name().unwrap_or_default()))
}

/// A program or library on disk.
#[derive(Debug)]
pub struct Linked {
    pub path: PathBuf,
    pub imports: Imports,
    /// The texts by which one of ROCm's libraries shows what it opens.
    pub texts: BTreeSet<String>,
    /// Where its GPU code has been moved to; the error says why that is not known.
    pub kpack: Result<Option<KpackReference>>,
}

impl Linked {
    pub fn read(path: &Path) -> Result<Linked> {
        let data = Span::open(path)?;
        let format = Format::of_span(&data)?;
        ensure!(matches!(format, Format::Elf | Format::Pe), NOT_LINKED);
        let binary = Binary::read(format, &data)?;
        let imports = Imports::read(&binary)?.context(NOT_LINKED)?;
        let texts = tree_file::texts_of(&binary, imports.soname.as_ref().unwrap_or(&file_name(path)))?;
        Ok(Linked { path: path.to_owned(), imports, texts, kpack: binary.kpack_reference() })
    }

    /// The libraries that it imports, and those that it shows that it opens.
    pub fn needs(&self) -> Vec<String> {
        run_time::needs(&file_name(&self.path), &self.imports, &self.texts)
    }

    /// The file at `path`, if this platform's loader would take it for the library `name`.
    pub fn as_library(path: &Path, name: &str, platform: Platform) -> Option<Linked> {
        if platform.key(&file_name(path)) != platform.key(name) {
            return None;
        }
        Linked::read(path).ok().filter(|library| library.imports.platform == platform)
    }
}
