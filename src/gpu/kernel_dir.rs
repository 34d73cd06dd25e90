//! Folders of loose kernels, where each file is for one architecture and the folder serves many.

use std::collections::BTreeSet;

use super::target::{Mode, Target};

/// The libraries that load their kernels from a folder `NAME/library`.
pub const BLAS_LIBRARIES: [&str; 3] = ["rocblas", "hipblaslt", "hipsparselt"];

/// What the names of a BLAS library's kernel files say that they offer.
#[derive(Debug, Default)]
pub struct Inventory {
    pub has_code: bool,
    /// The architectures in the names of the code objects.
    code_archs: BTreeSet<String>,
    /// Whether there is a `TensileLibrary.dat`, which serves every GPU.
    has_common_table: bool,
    /// The architectures that have a table of their own.
    table_archs: BTreeSet<String>,
}

impl Inventory {
    /// Takes in a file, by its path from the kernel folder.
    pub fn add(&mut self, path: &str) {
        let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
        let (stem, extension) = name.trim_end_matches(".zlib").rsplit_once('.').unwrap_or_default();
        match extension {
            "co" | "hsaco" => {
                self.has_code = true;
                self.code_archs.extend(archs_in_name(path));
            }
            "dat" | "yaml" if stem == "tensilelibrary" => self.has_common_table = true,
            // The library starts from one of these. The many other tables are reached only through it.
            "dat" | "yaml" if stem.starts_with("tensilelibrary_gfx") || stem.starts_with("tensilelibrary_lazy_gfx") => {
                self.table_archs.extend(archs_in_name(stem));
            }
            _ => {}
        }
    }

    pub fn has_table(&self) -> bool {
        self.has_common_table || !self.table_archs.is_empty()
    }

    pub fn has_table_for(&self, gpu: &Target) -> bool {
        self.has_common_table || gpu.is_served_by(self.table_archs.iter())
    }

    pub fn has_code_for(&self, gpu: &Target) -> bool {
        gpu.is_served_by(self.code_archs.iter())
    }
}

/// Which of the [`BLAS_LIBRARIES`] a file is, by a name such as `librocblas-1a2b.so.4` or `rocblas.dll`.
pub fn blas_library(file_name: &str) -> Option<&'static str> {
    let name = file_name.to_lowercase();
    let is_shared_object = name.starts_with("lib") && name.contains(".so") && !name.ends_with(".debug");
    let stem = name.trim_start_matches("lib").split(['.', '-']).next()?;
    BLAS_LIBRARIES.into_iter().find(|library| *library == stem && (is_shared_object || name.ends_with(".dll")))
}

/// Whether a release for these GPUs needs a BLAS library's kernels; with no GPU named, it does. rocBLAS imports
/// hipBLASLt even on the GPUs for which that has none.
pub fn needs_kernels(library: &str, gpus: &[Target]) -> bool {
    let unsupported: &[&str] = match library {
        "hipblaslt" => &["gfx8", "gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c", "gfx10"],
        "hipsparselt" => &["gfx8", "gfx90", "gfx10", "gfx11", "gfx120"],
        _ => &[],
    };
    gpus.is_empty() || gpus.iter().any(|gpu| !unsupported.iter().any(|start| gpu.processor.starts_with(start)))
}

/// The length of the kernel folder's path at the start of these parts: `NAME/library`, or Debian's
/// `NAME/VERSION/library`.
pub fn kernel_folder_depth(library: &str, parts: &[&str]) -> Option<usize> {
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
