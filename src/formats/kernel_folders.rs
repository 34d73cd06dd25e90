//! Folders of loose kernels, where each file is for one architecture and the folder serves many.

use super::bundle::target::{Mode, Target};

/// The libraries that load their kernels from a folder `NAME/library`.
pub const BLAS_LIBRARIES: [&str; 3] = ["rocblas", "hipblaslt", "hipsparselt"];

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
    let is_library = |pair: &[&str]| {
        BLAS_LIBRARIES.iter().any(|name| pair[0].eq_ignore_ascii_case(name)) && pair[1].eq_ignore_ascii_case("library")
    };
    let (name, folders) = parts.split_last()?;
    if let Some(at) = folders.windows(2).position(is_library) {
        return Some(parts[..at + 2].join("/"));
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
