//! Which libraries every user's system has. The list is fixed, so the build host plays no part.

use crate::binary::imports::Platform;

/// glibc, GCC's runtime, and the others that manylinux wheels may rely on.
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

/// The newest version in one series of symbol versions.
struct Newest {
    prefix: &'static str,
    numbers: [u32; 3],
}

/// The newest symbol versions of GCC 12's runtime, as in Ubuntu 22.04 and Debian 12.
const BASELINE: [Newest; 3] = [
    Newest { prefix: "GLIBCXX_", numbers: [3, 4, 30] },
    Newest { prefix: "CXXABI_", numbers: [1, 3, 13] },
    Newest { prefix: "GCC_", numbers: [12, 0, 0] },
];

/// Whether every user's system has this library. `extra` are the user's own additions, where a final `*`
/// matches any ending.
pub fn is_system(platform: Platform, name: &str, extra: &[String]) -> bool {
    let name = platform.key(name);
    let matches = |pattern: String| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == pattern,
    };
    let is_listed = if platform.is_windows() {
        name.starts_with("api-ms-")
            || name.starts_with("ext-ms-")
            || name.strip_suffix(".dll").is_some_and(|stem| WINDOWS.contains(&stem))
    } else {
        name.starts_with("ld-linux") || name.starts_with("ld64.so") || LINUX.contains(&&*name)
    };
    is_listed || extra.iter().map(|pattern| platform.key(pattern)).any(matches)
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

/// Whether a common system's own C++ runtime lacks this symbol version.
pub fn is_too_new(version: &str) -> bool {
    BASELINE.iter().any(|newest| {
        let Some(rest) = version.strip_prefix(newest.prefix) else { return false };
        let numbers: Option<Vec<u32>> = rest.split('.').map(|part| part.parse().ok()).collect();
        numbers.is_some_and(|numbers| numbers[..] > newest.numbers[..])
    })
}
