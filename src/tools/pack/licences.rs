//! Finds the licence texts of an installed library: through Debian's package database, or by its name under `share/doc`
//! and `share/licenses`, where ROCm, TheRock and other distributions put them.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::release::run_time;
use crate::support::{folders, os};

const LICENCES: &str = "share/licenses";
const PLACES: [&str; 2] = ["share/doc", LICENCES];
/// How the names of licence texts among other documents begin, in lower case.
const TEXTS: [&str; 5] = ["license", "licence", "copying", "copyright", "notice"];
/// Debian's copyright files refer to the usual licences here, and do not repeat them.
const COMMON_LICENCES: &str = "/usr/share/common-licenses/";
/// The libraries whose folders have another name, by how their own names begin.
const OTHER_NAMES: [(&str, &[&str]); 12] = [
    ("amdhip64", &["hip", "hip-runtime-amd", "clr"]),
    ("hiprtc", &["hip", "hip-runtime-amd", "clr"]),
    ("hsa-runtime", &["hsa-runtime64", "hsa-rocr", "rocr", "rocr-runtime"]),
    ("hsakmt", &["hsakmt-roct", "hsa-rocr", "rocr"]),
    ("amd_comgr", &["amd_comgr", "comgr"]),
    ("amdocl", &["opencl", "rocm-opencl"]),
    ("llvm", &["rocm-llvm", "amd-llvm"]),
    ("clang", &["rocm-llvm", "amd-llvm", "llvm"]),
    ("miopen", &["miopen-hip"]),
    ("rocm_smi", &["rocm-smi-lib", "rocm_smi"]),
    ("roct", &["roctracer"]),
    ("drm", &["drm"]),
];

/// The package or component that a library is a part of.
#[derive(Clone)]
pub struct Licence {
    /// The name of its folder.
    pub component: String,
    pub texts: Vec<PathBuf>,
}

/// The licence of each library, in order.
pub fn find(libraries: &[&Path]) -> Vec<Option<Licence>> {
    let real: Vec<PathBuf> = libraries.iter().map(|path| dunce::canonicalize(path).unwrap_or_default()).collect();
    let of_package = debian_folders(&real);
    let find_one = |(path, real): (&&Path, &PathBuf)| {
        of_package.get(real).and_then(|folder| licence_in(folder)).or_else(|| by_name(path)).or_else(|| by_name(real))
    };
    libraries.iter().zip(&real).map(find_one).collect()
}

/// The documentation folder of the package that has installed each file, on this machine or in an unpacked system.
fn debian_folders(files: &[PathBuf]) -> HashMap<PathBuf, PathBuf> {
    let mut folders = HashMap::new();
    // An inner system comes later, and so wins.
    for system in BTreeSet::from_iter(files.iter().flat_map(|file| file.ancestors().skip(1))) {
        let mut wanted: HashMap<&[u8], &PathBuf> = HashMap::new();
        for (inside, file) in files.iter().filter_map(|file| Some((file.strip_prefix(system).ok()?, file))) {
            // A package may know `/usr/lib` as `/lib`.
            wanted.extend([inside, inside.strip_prefix("usr").unwrap_or(inside)].map(|path| (os::bytes(path), file)));
        }
        for list in folders::paths_in(&system.join("var/lib/dpkg/info")) {
            let name = os::show(list.file_name().unwrap_or_default());
            let Some(package) = name.strip_suffix(".list").and_then(|rest| rest.split(':').next()) else { continue };
            for line in fs::read(&list).unwrap_or_default().lines() {
                if let Some(file) = line.strip_prefix(b"/").and_then(|path| wanted.get(path)) {
                    folders.insert((*file).clone(), system.join("usr/share/doc").join(package));
                }
            }
        }
    }
    folders
}

/// Looks beside each folder above the library, the nearest first.
fn by_name(library: &Path) -> Option<Licence> {
    let names = folder_names(&os::show(library.file_name()?));
    library.ancestors().skip(1).flat_map(|home| PLACES.map(|place| home.join(place))).find_map(|place| {
        let folders: BTreeSet<PathBuf> = folders::paths_in(&place).collect();
        let is_named = |folder: &&PathBuf, name: &str| plain(&os::show(folder.file_name().unwrap_or_default())) == name;
        names
            .iter()
            .find_map(|name| folders.iter().filter(|folder| is_named(folder, name)).find_map(|it| licence_in(it)))
    })
}

/// What a library's folder may be called, [plainly](plain), the likeliest first.
fn folder_names(file_name: &str) -> Vec<String> {
    let stem = run_time::stem(file_name);
    // TheRock renames the system's libraries that it ships.
    let stem = stem.trim_start_matches("rocm_sysdeps_");
    let major = file_name.split_once(".so.").and_then(|(_, version)| version.split('.').next()).unwrap_or_default();
    let others = OTHER_NAMES.iter().filter(|(start, _)| stem.starts_with(start)).flat_map(|(_, names)| *names);
    let names = [&stem].into_iter().chain(others);
    names
        .flat_map(|name| [format!("lib{name}{major}"), (*name).to_owned(), format!("lib{name}")])
        .map(|it| plain(&it))
        .collect()
}

/// A name's letters and digits in lower case, since `amd_comgr` is also `amd-comgr`.
fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

fn licence_in(folder: &Path) -> Option<Licence> {
    let holds_only_licences = folder.parent()?.ends_with(LICENCES);
    let is_text = |path: &PathBuf| {
        let name = os::show(path.file_name().unwrap_or_default()).to_lowercase();
        (holds_only_licences || TEXTS.iter().any(|start| name.starts_with(start))) && path.is_file()
    };
    let mut texts: BTreeSet<PathBuf> = folders::paths_in(folder).filter(is_text).collect();
    let copyright = fs::read(folder.join("copyright")).unwrap_or_default();
    for rest in copyright.split_str(COMMON_LICENCES).skip(1) {
        let name = rest.split(|byte| !byte.is_ascii_alphanumeric() && !b".-".contains(byte)).next().unwrap_or_default();
        let share = folder.parent().and_then(Path::parent)?;
        let text = share.join("common-licenses").join(os::from_bytes(name.trim_end_with(|letter| letter == '.')));
        texts.extend(text.is_file().then_some(text));
    }
    let component = os::show(folder.file_name()?);
    (!texts.is_empty()).then(|| Licence { component, texts: texts.into_iter().collect() })
}
