//! Folders of loose kernels, where each file is for one architecture and the folder serves many.
//!
//! [`KernelDir`] is the one answer to which GPUs a BLAS library's folder serves. `verify`, `gather` and `shrink` all
//! ask it.

use std::collections::BTreeSet;

use super::target::{Mode, Target};
use crate::support::paths;

/// The libraries that load their kernels from a folder `NAME/library`.
const BLAS_LIBRARIES: [&str; 3] = ["rocblas", "hipblaslt", "hipsparselt"];

/// The name, before its ending, of a table that serves every GPU.
pub const COMMON_TABLE: &str = "TensileLibrary";
/// How the name of a GPU's file of helper kernels begins.
pub const HELPER_KERNELS: &str = "Kernels.so-000-";
/// The words in the texts by which a BLAS library shows where its kernel folder is, and what it opens there.
pub const TELLING_WORDS: [&str; 4] = ["/library", HELPER_KERNELS, ".hsaco", ".dat"];

/// Where one build of a BLAS library looks for its kernel folder.
pub struct OwnFolders {
    library: &'static str,
    /// The paths from the library's folder, in the order in which it tries them.
    paths: Vec<String>,
    /// Whether the library shows that these are all. Otherwise a folder of any version may be its own.
    is_known: bool,
}

impl OwnFolders {
    /// Reads them from the library's [texts](TELLING_WORDS). Debian's builds name a folder for their version.
    pub fn of(library: &'static str, texts: &BTreeSet<String>) -> OwnFolders {
        let usual = format!("{library}/library");
        let relative =
            || texts.iter().filter_map(|text| text.strip_prefix('/')).filter(|path| path.ends_with("/library"));
        let is_versioned = |path: &&str| kernel_folder_depth(library, &Vec::from_iter(path.split('/'))) == Some(3);
        let above = relative().filter(|path| path.starts_with("../"));
        let mut paths: Vec<String> = relative().filter(is_versioned).chain(above).map(str::to_owned).collect();
        let is_known = !paths.is_empty() || texts.iter().any(|text| text.contains(&usual));
        paths.push(usual);
        OwnFolders { library, paths, is_known }
    }

    /// The paths to try, given the names in the folder `NAME` beside the library.
    pub fn among<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let versions = names.into_iter().filter(|name| !self.is_known && is_version(name));
        self.paths.iter().cloned().chain(versions.map(|name| format!("{}/{name}/library", self.library))).collect()
    }

    /// The place for a folder inside a release. One that the library would find above its own folder goes beside it.
    pub fn inside(&self, path: &str) -> String {
        if path.starts_with("../") { format!("{}/library", self.library) } else { path.to_owned() }
    }

    /// The folder that a message says it looks in.
    pub fn usual(&self) -> String {
        self.inside(&self.paths[0])
    }
}

/// What the kernel folder of a BLAS library offers.
#[derive(Debug)]
pub struct KernelDir {
    /// One of the [`BLAS_LIBRARIES`].
    pub library: &'static str,
    /// The architectures in the names of all its files.
    pub named_archs: BTreeSet<String>,
    code_files: BTreeSet<CodeFile>,
    /// Whether there is a `TensileLibrary.dat`, which serves every GPU.
    has_common_table: bool,
    /// The architectures that have a table of their own.
    table_archs: BTreeSet<String>,
}

/// A file of code, by all that tells one from another here.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct CodeFile {
    /// The architectures in its name, by which the library chooses it.
    named: Vec<String>,
    /// Those of the code in it. They are the named ones unless the file has been read.
    held: Vec<String>,
}

/// What a kernel folder has for one GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    Whole,
    /// There is code, and no table that leads the library to it.
    NoTable,
    NoCode,
    /// There is no code, and no release of the library has any. rocBLAS imports hipBLASLt even on such a GPU.
    Unsupported,
}

impl KernelDir {
    pub fn new(library: &'static str) -> KernelDir {
        let (named_archs, code_files, table_archs) = Default::default();
        KernelDir { library, named_archs, code_files, has_common_table: false, table_archs }
    }

    /// An empty one for the folder at this path. Tensile's files in a folder of another name count as rocBLAS's.
    pub fn at(folder: &str) -> KernelDir {
        let named = |part: &str| BLAS_LIBRARIES.into_iter().find(|library| library.eq_ignore_ascii_case(part));
        KernelDir::new(folder.rsplit('/').find_map(named).unwrap_or("rocblas"))
    }

    /// Takes in a file by its name alone, which is its path from the kernel folder.
    pub fn add(&mut self, path: &str) {
        let name = paths::name_of(path).to_lowercase();
        let (stem, extension) = name.trim_end_matches(".zlib").rsplit_once('.').unwrap_or_default();
        self.named_archs.extend(archs_in_name(path));
        match extension {
            "co" | "hsaco" => self.add_code(path, archs_in_name(path)),
            "dat" | "yaml" if stem == "tensilelibrary" => self.has_common_table = true,
            // The library starts from one of these. The many other tables are reached only through it.
            "dat" | "yaml" if stem.starts_with("tensilelibrary_gfx") || stem.starts_with("tensilelibrary_lazy_gfx") => {
                self.table_archs.extend(archs_in_name(stem));
            }
            _ => {}
        }
    }

    /// Takes in a file that has been read, and holds code for these architectures.
    pub fn add_code(&mut self, path: &str, held: Vec<String>) {
        self.code_files.insert(CodeFile { named: archs_in_name(path), held });
    }

    pub fn has_code(&self) -> bool {
        !self.code_files.is_empty()
    }

    pub fn has_table(&self) -> bool {
        self.has_common_table || !self.table_archs.is_empty()
    }

    /// The architectures of the code that the library would open on this GPU. A file that names no GPU does not count,
    /// whatever it holds: `hipblasltTransform.hsaco` has every GPU, and none of the kernels that multiply.
    pub fn code_for(&self, gpu: &Target) -> BTreeSet<&String> {
        let is_opened = |file: &&CodeFile| file.named.iter().any(|arch| gpu.can_use(arch));
        self.code_files.iter().filter(is_opened).flat_map(|file| &file.held).collect()
    }

    /// The architectures of the code in the files that name a GPU.
    pub fn code_archs(&self) -> BTreeSet<&String> {
        self.code_files.iter().filter(|file| !file.named.is_empty()).flat_map(|file| &file.held).collect()
    }

    /// The GPUs that it is meant for: those with a table of their own, or with code if one table serves all.
    pub fn gpus(&self) -> Vec<Target> {
        let with_code = self.code_files.iter().filter(|_| self.has_common_table).flat_map(|file| &file.named);
        let archs: BTreeSet<&String> = self.table_archs.iter().chain(with_code).collect();
        archs.into_iter().filter_map(|arch| Target::parse(arch).ok()).collect()
    }

    pub fn coverage(&self, gpu: &Target) -> Coverage {
        if !gpu.is_served_by(self.code_for(gpu).iter().copied()) {
            if self.supports(gpu) { Coverage::NoCode } else { Coverage::Unsupported }
        } else if self.has_common_table || gpu.is_served_by(self.table_archs.iter()) {
            Coverage::Whole
        } else {
            Coverage::NoTable
        }
    }

    /// Whether a release for these GPUs needs the folder at all; with no GPU named, it does.
    pub fn is_needed_for(&self, gpus: &[Target]) -> bool {
        gpus.is_empty() || gpus.iter().any(|gpu| self.supports(gpu))
    }

    fn supports(&self, gpu: &Target) -> bool {
        let unsupported: &[&str] = match self.library {
            "hipblaslt" => &["gfx8", "gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c", "gfx10"],
            "hipsparselt" => &["gfx8", "gfx90", "gfx10", "gfx11", "gfx120"],
            _ => &[],
        };
        !unsupported.iter().any(|start| gpu.processor.starts_with(start))
    }
}

impl Coverage {
    pub fn has_code(self) -> bool {
        matches!(self, Coverage::Whole | Coverage::NoTable)
    }
}

/// Which of the [`BLAS_LIBRARIES`] a file is, by a name such as `librocblas-1a2b.so.4` or `rocblas.dll`.
pub fn blas_library(file_name: &str) -> Option<&'static str> {
    let name = file_name.to_lowercase();
    let is_shared_object = name.starts_with("lib") && name.contains(".so") && !name.ends_with(".debug");
    let stem = name.trim_start_matches("lib").split(['.', '-']).next()?;
    BLAS_LIBRARIES.into_iter().find(|library| *library == stem && (is_shared_object || name.ends_with(".dll")))
}

/// The length of the kernel folder's path at the start of these parts: `NAME/library`, or Debian's
/// `NAME/VERSION/library`.
fn kernel_folder_depth(library: &str, parts: &[&str]) -> Option<usize> {
    let is_last = |part: &str| part.eq_ignore_ascii_case("library");
    match parts {
        [name, ..] if !name.eq_ignore_ascii_case(library) => None,
        [_, last, ..] if is_last(last) => Some(2),
        [_, version, last, ..] if is_version(version) && is_last(last) => Some(3),
        _ => None,
    }
}

fn is_version(name: &str) -> bool {
    name.split('.').all(|number| number.parse::<u32>().is_ok())
}

/// The folder that a kernel file belongs to, without the parts that name an architecture, as in
/// `library/gfx942/`.
pub fn loose_folder(path: &str) -> String {
    let mut parts: Vec<&str> = path.split('/').collect();
    parts.pop();
    if let Some(arch_folder) = parts.iter().rposition(|part| is_arch_folder(part)) {
        parts.truncate(arch_folder);
    }
    if parts.is_empty() { ".".to_owned() } else { parts.join("/") }
}

fn is_arch_folder(name: &str) -> bool {
    name.starts_with("gfx") && !name.contains(['.', '_', '!']) && !archs_in_name(name).is_empty()
}

/// The kernel folder of rocBLAS or hipBLASLt that a file is in.
pub fn blas_folder(path: &str) -> Option<String> {
    let parts: Vec<&str> = path.split('/').collect();
    let (name, folders) = parts.split_last()?;
    for at in 0..folders.len() {
        if let Some(depth) = BLAS_LIBRARIES.iter().find_map(|library| kernel_folder_depth(library, &folders[at..])) {
            return Some(parts[..at + depth].join("/"));
        }
    }
    let is_tensile = name.starts_with("TensileLibrary") || name.starts_with("Kernels.so-");
    if is_tensile { Some(loose_folder(path)) } else { None }
}

/// A file's path from the kernel folder that [`blas_folder`] has found for it.
pub fn path_inside<'a>(path: &'a str, folder: &str) -> &'a str {
    path.strip_prefix(folder).and_then(|rest| rest.strip_prefix('/')).unwrap_or(path)
}

/// The architectures in a name such as `Kernels.so-000-gfx90a-xnack+.hsaco`.
pub fn archs_in_name(name: &str) -> Vec<String> {
    name.to_lowercase().split("gfx").skip(1).filter_map(target_after_gfx).map(|target| target.to_string()).collect()
}

/// The target in what follows "gfx" in a file's name, such as `90a-xnack+.hsaco`.
fn target_after_gfx(text: &str) -> Option<Target> {
    let is_family = |family: &str| family.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let length = match text.split_once("-generic") {
        Some((family, _)) if is_family(family) => family.len() + "-generic".len(),
        _ => text.bytes().take_while(u8::is_ascii_alphanumeric).count(),
    };
    let length = if text[length..].starts_with("-strict") { length + "-strict".len() } else { length };
    let (processor, rest) = text.split_at(length);
    let mut target = Target::parse(&format!("gfx{processor}")).ok()?;
    if rest.contains("xnack+") {
        target.xnack = Some(Mode::On);
    } else if rest.contains("xnack-") {
        target.xnack = Some(Mode::Off);
    }
    Some(target)
}

/// Whether a release for these GPUs takes a file, by its path from the kernel folder. It takes those that name no
/// architecture, and all if no GPU is named.
pub fn is_for_any(path: &str, gpus: &[Target]) -> bool {
    let archs = archs_in_name(path);
    gpus.is_empty() || archs.is_empty() || archs.iter().any(|arch| gpus.iter().any(|gpu| gpu.can_use(arch)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strict_target_is_not_its_base() {
        assert_eq!(archs_in_name("gfx1250-strict/Kernels.so-000-gfx1250.hsaco"), ["gfx1250-strict", "gfx1250"]);
    }

    #[test]
    fn a_gpu_is_served_by_code_under_its_name_and_a_table() {
        let mut dir = KernelDir::at("r/lib/hipBLASLt/library");
        for name in ["gfx90a/a.co", "TensileLibrary_lazy_gfx90a.dat", "b_gfx942.co", "TensileLibrary_lazy_gfx1200.dat"]
        {
            dir.add(name);
        }
        dir.add_code("hipblasltTransform.hsaco", vec!["gfx1100".to_owned(), "gfx1030".to_owned()]);
        dir.add_code("c_gfx1201.co", vec!["gfx906".to_owned()]);
        for (gpu, expected) in [
            ("gfx90a", Coverage::Whole),
            ("gfx942", Coverage::NoTable),
            ("gfx1200", Coverage::NoCode),
            ("gfx1100", Coverage::NoCode),
            ("gfx1201", Coverage::NoCode),
            ("gfx1030", Coverage::Unsupported),
            ("gfx906", Coverage::Unsupported),
        ] {
            assert_eq!(dir.coverage(&Target::parse(gpu).unwrap()), expected, "{gpu}");
        }
    }
}
