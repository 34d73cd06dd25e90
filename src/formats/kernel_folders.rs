//! Folders of loose kernels, where each file is for one architecture and the folder serves many.

use crate::formats::bundle::target::Target;

pub const BLAS_LIBRARIES: [&str; 3] = ["rocblas", "hipblaslt", "hipsparselt"];

/// The path without the parts that name an architecture, as in `library/gfx942/`.
pub fn loose_folder(path: &str) -> String {
    let mut parts: Vec<&str> = path.split('/').collect();
    parts.pop();
    parts.truncate(parts.iter().rposition(|part| is_arch_folder(part)).unwrap_or(parts.len()));
    if parts.is_empty() { ".".to_owned() } else { parts.join("/") }
}

fn is_arch_folder(name: &str) -> bool {
    name.starts_with("gfx") && !name.contains(['.', '_', '!']) && !archs_in_name(name).is_empty()
}

/// The kernel folder of rocBLAS or hipBLASLt that a file is in.
pub fn blas_folder(path: &str) -> Option<String> {
    let parts: Vec<&str> = path.split('/').collect();
    let is_library = |pair: &[&str]| {
        BLAS_LIBRARIES.iter().any(|name| pair[0].eq_ignore_ascii_case(name)) && pair[1].eq_ignore_ascii_case("library")
    };
    let (name, folders) = parts.split_last()?;
    let is_tensile: bool = name.starts_with("TensileLibrary") || name.starts_with("Kernels.so-");
    folders
        .windows(2)
        .position(is_library)
        .map(|at| parts[..at + 2].join("/"))
        .or_else(|| is_tensile.then(|| loose_folder(path)))
}

/// The architectures in a name such as `Kernels.so-000-gfx90a-xnack+.hsaco`.
pub fn archs_in_name(name: &str) -> Vec<String> {
    let name: String = name.to_lowercase();
    let after_each = name.split("gfx").skip(1).filter_map(|rest| {
        let generic: Option<usize> =
            rest.find("-generic").filter(|&at| rest[..at].bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'));
        let end: usize = generic
            .map_or_else(|| rest.bytes().take_while(u8::is_ascii_alphanumeric).count(), |at| at + "-generic".len());
        let mut target: Target = Target::parse(&format!("gfx{}", &rest[..end])).ok()?;
        target.xnack = [("xnack+", true), ("xnack-", false)]
            .into_iter()
            .find(|(mark, _)| rest[end..].contains(mark))
            .map(|(_, on)| on);
        Some(target.to_string())
    });
    after_each.collect()
}
