//! Which libraries every user's system has. The list is fixed, so the build host plays no part.

use crate::binary::imports::Platform;
use crate::support::paths;

/// glibc and GCC's runtime, and from zlib on the others that manylinux wheels may rely on.
#[rustfmt::skip]
const LINUX: &[&str] = &[
    "libc.so.6", "libm.so.6", "libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1", "libresolv.so.2",
    "libanl.so.1", "libnsl.so.1", "libmvec.so.1", "libgcc_s.so.1", "libstdc++.so.6", "libatomic.so.1", "libz.so.1",
    "libexpat.so.1", "libGL.so.1", "libX11.so.6", "libXext.so.6", "libXrender.so.1", "libICE.so.6", "libSM.so.6",
    "libglib-2.0.so.0", "libgobject-2.0.so.0", "libgthread-2.0.so.0",
];

/// Windows' own, and Microsoft's C++ redistributable.
#[rustfmt::skip]
const WINDOWS: &[&str] = &[
    "advapi32", "bcrypt", "bcryptprimitives", "cabinet", "cfgmgr32", "combase", "comctl32", "comdlg32", "concrt140",
    "crypt32", "d3d11", "d3d12", "d3d9", "dbghelp", "dnsapi", "dwmapi", "dxcore", "dxgi", "gdi32", "imagehlp", "imm32",
    "iphlpapi", "kernel32", "kernelbase", "mpr", "mscoree", "msvcp140", "msvcp140_1", "msvcp140_2",
    "msvcp140_atomic_wait", "msvcp140_codecvt_ids", "msvcrt", "mswsock", "ncrypt", "netapi32", "normaliz", "ntdll",
    "ole32", "oleaut32", "opengl32", "pdh", "powrprof", "propsys", "psapi", "rpcrt4", "secur32", "setupapi", "shcore",
    "shell32", "shlwapi", "ucrtbase", "user32", "userenv", "uxtheme", "vcomp140", "vcruntime140", "vcruntime140_1",
    "version", "winhttp", "wininet", "winmm", "wintrust", "wldap32", "ws2_32", "wsock32", "wtsapi32",
];

/// The newest symbol versions of the C++ runtime in GCC 12, as Ubuntu 22.04 and Debian 12 have it.
const GCC_12: [&str; 3] = ["GLIBCXX_3.4.30", "CXXABI_1.3.13", "GCC_12.0.0"];
const GCC_13: [&str; 3] = ["GLIBCXX_3.4.32", "CXXABI_1.3.14", "GCC_13.0.0"];
/// Every distribution with this glibc has GCC 13's runtime or a later one.
const FIRST_GLIBC_WITH_GCC_13: &str = "GLIBC_2.38";

/// Whether every user's system has this library. `extra` are the user's own additions, where a final `*`
/// matches any ending.
pub fn is_system(platform: Platform, name: &str, extra: &[String]) -> bool {
    let name = platform.key(name);
    let is_listed = if platform.is_windows() {
        name.starts_with("api-ms-")
            || name.starts_with("ext-ms-")
            || name.strip_suffix(".dll").is_some_and(|stem| WINDOWS.contains(&stem))
    } else {
        is_loader_name(&name) || LINUX.contains(&&*name)
    };
    is_listed || is_among(platform, &name, extra)
}

/// Whether one of the user's additions names this library.
pub fn is_among(platform: Platform, name: &str, extra: &[String]) -> bool {
    let name = platform.key(name);
    extra.iter().map(|pattern| platform.key(pattern)).any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == pattern,
    })
}

/// Whether this is a part of glibc or of GCC's runtime, which give each of their symbols a version.
pub fn has_only_versioned_symbols(name: &str) -> bool {
    is_loader_name(name) || LINUX.iter().take_while(|listed| **listed != "libz.so.1").any(|listed| *listed == name)
}

/// Whether a program that asks for the loader at this path starts on every system.
pub fn is_system_loader(path: &str, extra: &[String]) -> bool {
    let (folder, name) = (paths::folder_of(path), paths::name_of(path));
    (["/lib", "/lib64"].contains(&folder) && is_loader_name(name)) || is_among(Platform::Elf(0), name, extra)
}

fn is_loader_name(name: &str) -> bool {
    name.starts_with("ld-linux") || name.starts_with("ld64.so")
}

/// Whether a library is the DLL of the Python that will load the binary at `path`, going by the tags in the name
/// of its wheel or module.
pub fn is_its_python(name: &str, path: &str) -> bool {
    let name = name.to_lowercase();
    let Some(version) = name.strip_prefix("python").and_then(|rest| rest.strip_suffix(".dll")) else { return false };
    let path = path.to_lowercase();
    let mut tagged_names = path.split('/').filter(|part| part.ends_with(".whl!") || part.ends_with(".pyd"));
    // Every Python has python3.dll, for the stable ABI.
    tagged_names.any(|part| version == "3" || part.split(['-', '.']).any(|tag| tag.strip_prefix("cp") == Some(version)))
}

/// The newest of glibc's among these symbol versions.
pub fn newest_glibc<'a>(versions: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    versions.filter(|version| is_newer(version, "GLIBC_0")).max_by_key(|version| series_and_numbers(version))
}

/// Whether a system's own C++ runtime may lack this symbol version. The system has at least the `glibc` given.
pub fn is_too_new(version: &str, glibc: Option<&str>) -> bool {
    let has_gcc_13 = glibc.is_some_and(|glibc| !is_newer(FIRST_GLIBC_WITH_GCC_13, glibc));
    (if has_gcc_13 { GCC_13 } else { GCC_12 }).iter().any(|newest| is_newer(version, newest))
}

/// Whether a symbol version is a later one of the same series.
fn is_newer(version: &str, other: &str) -> bool {
    let both = series_and_numbers(version).zip(series_and_numbers(other));
    both.is_some_and(|(version, other)| version.0 == other.0 && version.1 > other.1)
}

fn series_and_numbers(version: &str) -> Option<(&str, Vec<u32>)> {
    let (series, numbers) = version.rsplit_once('_')?;
    Some((series, numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?))
}
