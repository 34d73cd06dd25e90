//! What the toolchain file leaves alone, and where the CMake files live.

use super::{HIP_PROJECT, cmakes, configure, project};
use crate::support::Dir;

#[test]
fn only_rocms_own_packages_are_found_in_its_root() {
    need!("clang++-22", "ninja", "make", "rocm/lib/libcrypto.so");
    for cmake in cmakes(true) {
        let dir = project(
            r#"cmake_minimum_required(VERSION 3.21)
project(p C CXX)
add_library(host STATIC host.cpp runtime.c)
find_library(CRYPTO crypto)
find_path(ZSTD zstd.h)
find_program(SHELL_TOOL clear)
find_package(libssh2 CONFIG QUIET)
foreach(name IN ITEMS CRYPTO ZSTD SHELL_TOOL libssh2_DIR CMAKE_PREFIX_PATH CMAKE_CROSSCOMPILING CMAKE_CXX_COMPILER)
  file(APPEND ${CMAKE_BINARY_DIR}/found "${name}=${${name}}\n")
endforeach()
if(CMAKE_TOOLCHAIN_FILE)
  foreach(package IN ITEMS hip hipblas rocblas amd_comgr)
    find_package(${package} REQUIRED)
  endforeach()
endif()
"#,
        );
        dir.ok("touch 'my src'/{host.cpp,runtime.c}");
        let seen = |options: &str| {
            let configure = configure(&cmake) + " -DCMAKE_EXPORT_COMPILE_COMMANDS=ON";
            dir.ok(&format!(
                "rm -rf 'my build'; {configure} {options} >&2; cat 'my build'/{{found,compile_commands.json}}"
            ))
        };
        assert_eq!(seen("--toolchain \"$TOOLCHAIN\""), seen(""), "{cmake}");
    }
}

#[test]
fn clang_tidy_finds_rocm_as_the_build_does() {
    need!("clang++-22", "clang-tidy-22", "ninja", "rocm/bin");
    let mut dir = project(&format!(
        "{HIP_PROJECT}enable_language(CXX)
add_library(three STATIC k.cpp)
target_compile_options(three PRIVATE -x hip --offload-arch=gfx1100)
"
    ));
    dir.set("HIPFLAGS", "").set("CXX", "clang++-22");
    dir.ok("echo '__global__ void k() {}' | tee 'my src'/k.{hip,cpp}");
    dir.ok(&(configure("cmake -G Ninja") + " --toolchain \"$TOOLCHAIN\" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON"));
    dir.ok("clang-tidy-22 -p 'my build' --checks=-*,misc-unused-parameters 'my src'/k.{hip,cpp}");
}

#[test]
fn the_files_have_a_plain_path_outside_the_cache_that_a_second_guard_does_not_take() {
    let dir = Dir::new();
    dir.ok("mkdir home one two; cp $BIN/hipcc-guard one; cp $BIN/hipcc-guard two");
    let folder = |guard: &str| {
        dir.ok(&format!("env -u HIPCC_GUARD_CACHE_DIR -u XDG_DATA_HOME HOME=$PWD/home {guard}/hipcc-guard cmake-dir"))
    };
    let plain = format!("{}\n", dir.path("home/.local/share/hipcc-guard/cmake").display());
    assert_eq!(folder("one"), plain);
    let second = folder("two");
    assert!(second.starts_with(&format!("{}-", plain.trim())), "{second}");
    assert_eq!([folder("one"), folder("two")], [plain.clone(), second]);
    dir.ok("rm -r one");
    assert_eq!(folder("two"), plain);
    dir.ok("[[ $(two/hipcc-guard cmake-dir) == $HIPCC_GUARD_CACHE_DIR/cmake-* ]]");
}
