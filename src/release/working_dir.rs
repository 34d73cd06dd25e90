//! Finds the BLAS kernel folder of a path that starts inside the library's folder, such as `library/a.co`.

use crate::gpu::kernel_dir;
use crate::support::paths;

/// The folder that relative paths start from. The default knows none, and goes by the path alone.
#[derive(Debug, Default)]
pub struct WorkingDir(Option<String>);

impl WorkingDir {
    pub fn current() -> WorkingDir {
        WorkingDir(Some(paths::key(".")))
    }

    /// A path with the names of all the folders above it.
    pub fn whole_path(&self, path: &str) -> String {
        match &self.0 {
            Some(start) if !std::path::Path::new(path).has_root() => paths::normalise(&format!("{start}/{path}")),
            _ => path.to_owned(),
        }
    }

    /// The [kernel folder](kernel_dir::blas_folder) that a file is in, spelled as the file's path is.
    pub fn blas_folder(&self, path: &str) -> Option<String> {
        // Without the file's name, only a folder that is named for a library counts.
        let by_folders = |path: &str| kernel_dir::blas_folder(&format!("{}/", paths::folder_of(path)));
        let by_whole_path = || {
            let whole = self.whole_path(path);
            let depth = whole.strip_prefix(&by_folders(&whole)?)?.matches('/').count();
            Some((0..depth).fold(path.to_owned(), |path, _| parent(&path)))
        };
        by_folders(path).or_else(by_whole_path).or_else(|| kernel_dir::blas_folder(path))
    }
}

fn parent(path: &str) -> String {
    match paths::name_of(path) {
        "." | ".." => paths::normalise(&format!("{path}/..")),
        _ => paths::folder_of(path).to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_folder_is_found_from_anywhere() {
        for (start, path, folder) in [
            ("/r", "hipblaslt/library/a.co", Some("hipblaslt/library")),
            ("/r/hipblaslt", "library/gfx942/a.co", Some("library")),
            ("/r/hipblaslt/library", "./a.co", Some(".")),
            ("/r/hipblaslt/library", "a.co", Some(".")),
            ("/r/hipblaslt/library/gfx942", "a.co", Some("..")),
            ("/r/hipblaslt/other", "../library/a.co", Some("../library")),
            ("/r/rocblas", "5.2/library/a.co", Some("5.2/library")),
            ("/r", "k/TensileLibrary.dat", Some("k")),
            ("/r", "library/a.co", None),
            ("/r/hipblaslt/library", "/elsewhere/a.co", None),
        ] {
            assert_eq!(WorkingDir(Some(start.to_owned())).blas_folder(path).as_deref(), folder, "{start} {path}");
        }
    }
}
