//! What ROCm's libraries and ggml open at run time, where no import table shows it. `verify` asks for what is named
//! here, and `gather` brings it. The kernel folders of BLAS libraries are in [`blas`](super::blas).

use std::collections::BTreeSet;

use crate::binary::imports::{Imports, Platform};
use crate::gpu::kernel_dir;
use crate::gpu::target::Target;

/// A library that opens another, both by their [stems](stem).
struct Opens {
    opener: &'static str,
    opened: &'static str,
}

const OPENED_LIBRARIES: [Opens; 3] = [
    Opens { opener: "amdhip64", opened: "amd_comgr" },
    Opens { opener: "hiprtc", opened: "amd_comgr" },
    Opens { opener: "hiprtc", opened: "hiprtc-builtins" },
];

/// Files that a library reads from a place that it finds by its own path.
pub struct LibraryData {
    /// The library's [stem].
    library: &'static str,
    /// What a message calls it.
    pub what: &'static str,
    /// The file or folder, from the library's folder. A `*` is a version. The library tries each; the first is where
    /// `gather` puts it.
    pub places: &'static [&'static str],
    /// How the names of the GPUs begin on which the library fails without it. On others the library is only slower or
    /// less robust, or is never called.
    required_on: &'static [&'static str],
    /// Whether its files are for one GPU each.
    pub is_by_gpu: bool,
}

impl LibraryData {
    /// Whether a release for these GPUs, or with none named for any, fails without it.
    pub fn is_required_for(&self, gpus: &[Target]) -> bool {
        self.required_on.iter().any(|start| gpus.is_empty() || gpus.iter().any(|gpu| gpu.processor.starts_with(start)))
    }
}

const LIBRARY_DATA: [LibraryData; 5] = [
    LibraryData {
        library: "rocfft",
        what: "rocFFT's compiler helper",
        places: &[
            "rocfft_rtc_helper",
            "rocfft_rtc_helper.exe",
            "rocfft/*/rocfft_rtc_helper",
            "../bin/rocfft_rtc_helper",
        ],
        required_on: &[],
        is_by_gpu: false,
    },
    LibraryData {
        library: "rocfft",
        what: "rocFFT's kernel cache",
        places: &["rocfft_kernel_cache.db", "rocfft/rocfft_kernel_cache.db", "rocfft/*/rocfft_kernel_cache.db"],
        required_on: &[],
        is_by_gpu: false,
    },
    LibraryData {
        library: "miopen",
        what: "MIOpen's databases",
        places: &["../share/miopen/db"],
        required_on: &[],
        is_by_gpu: true,
    },
    LibraryData {
        library: "aotriton_v",
        what: "AOTriton's kernel images",
        places: &["aotriton.images"],
        required_on: &["gfx90a", "gfx94", "gfx95", "gfx11", "gfx12"],
        is_by_gpu: true,
    },
    LibraryData {
        library: "rccl",
        what: "RCCL's algorithms",
        places: &["msccl-algorithms", "../share/rccl/msccl-algorithms"],
        required_on: &[],
        is_by_gpu: false,
    },
];

/// The function with which a program has ggml open the back ends that lie beside it.
pub const LOAD_BACK_ENDS: &str = "ggml_backend_load_all";
/// The back ends without which a llama.cpp for ROCm does not work. That for the CPU has several variants.
pub const CPU_BACK_END: &str = "ggml-cpu";
pub const HIP_BACK_END: &str = "ggml-hip";

/// A library's name in lower case, without `lib`, its ending, its version, and the hash that wheels add:
/// `amdhip64` for `libamdhip64-1a2b3c4d.so.6` and for `amdhip64_6.dll`, and `hiprtc` for `hiprtc0604.dll`.
pub fn stem(name: &str) -> String {
    let name = name.to_lowercase();
    let name = name.strip_prefix("lib").unwrap_or(&name).split('.').next().unwrap_or_default();
    let is_hash = |word: &str| word.len() >= 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let name = name.rsplit_once('-').filter(|(_, last)| is_hash(last)).map_or(name, |(start, _)| start);
    if name.starts_with("amdhip64") {
        return "amdhip64".to_owned();
    }
    name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '_').to_owned()
}

/// Whether a file has the name of a shared library, such as `libm.so.6` or `ggml.dll`.
pub fn is_library_name(name: &str) -> bool {
    let name = name.to_lowercase();
    let unversioned = name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
    unversioned.ends_with(".so") || name.ends_with(".dll")
}

/// The words in the texts by which the library of this name shows what it opens.
pub fn telling_words(name: &str) -> Vec<&'static str> {
    let blas_words = kernel_dir::blas_library(name).map_or(&[][..], |_| &kernel_dir::TELLING_WORDS);
    opened_stems(name).chain(blas_words.iter().copied()).collect()
}

/// The stems of the libraries that the one of this name imports or opens.
pub fn opened_stems(name: &str) -> impl Iterator<Item = &'static str> + use<> {
    let opener = stem(name);
    OPENED_LIBRARIES.iter().filter(move |opens| opens.opener == opener).map(|opens| opens.opened)
}

/// The libraries that the binary of this name imports, and those that its `texts` show it to open.
pub fn needs(name: &str, imports: &Imports, texts: &BTreeSet<String>) -> Vec<String> {
    let opened = opened_stems(name).filter_map(|stem| opened_name(stem, imports, texts));
    imports.needed.iter().cloned().chain(opened).collect()
}

/// The name by which a library opens the one with this stem. `None` if it imports that, or if its `texts` do not tell.
fn opened_name(opened_stem: &str, imports: &Imports, texts: &BTreeSet<String>) -> Option<String> {
    let is_it = |name: &&String| stem(name) == opened_stem;
    if imports.needed.iter().any(|name| is_it(&name)) {
        return None;
    }
    let is_for_platform = |name: &&String| name.to_lowercase().ends_with(".dll") == imports.platform.is_windows();
    let names = texts.iter().filter(is_it).filter(|name| is_library_name(name)).filter(is_for_platform);
    // The name with a version is the one that is opened; one without may stand in a message.
    names.max_by_key(|name| name.len()).cloned()
}

/// The data of the library with this name.
pub fn data_of(name: &str) -> impl Iterator<Item = &'static LibraryData> + use<> {
    let library = stem(name);
    LIBRARY_DATA.iter().filter(move |data| data.library == library)
}

/// Whether a path in a library's data names this GPU, as `gfx90a68.db` and `amd-gfx11xx/flash` do. `None` if it names
/// no GPU.
pub fn data_names_gpu(path: &str, gpu: &Target) -> Option<bool> {
    let path = path.to_lowercase();
    let (_, named) = path.split_once("gfx")?;
    let number = gpu.processor.trim_start_matches("gfx");
    let fits = |(named, own): (u8, u8)| named == own || named == b'x';
    Some(named.len() >= number.len() && named.bytes().zip(number.bytes()).all(fits))
}

/// Whether this is a ggml that has no back end linked in.
pub fn is_ggml_without_back_ends(name: &str, imports: &Imports) -> bool {
    let mut parts = imports.needed.iter().map(|name| stem(name)).filter(|stem| stem.starts_with("ggml-"));
    stem(name) == "ggml" && parts.next().is_some_and(|first| first == "ggml-base") && parts.next().is_none()
}

/// Whether ggml would take a file of this name for a back end.
pub fn is_back_end(name: &str, platform: Platform) -> bool {
    let (start, end) = if platform.is_windows() { ("ggml-", ".dll") } else { ("libggml-", ".so") };
    let name = platform.key(name);
    name.starts_with(start) && name.ends_with(end) && stem(&name) != "ggml-base"
}
