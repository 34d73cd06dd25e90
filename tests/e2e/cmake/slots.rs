//! The guard takes no variable of CMake's from a project that has a use for it.

use super::{BUILD, cmakes, configure, project};

/// Sets each slot unless it is taken. Every file that is read adds a macro to the compile.
const CHOOSY_PROJECT: &str = r#"cmake_minimum_required(VERSION 3.21)
include(cmake/defaults.cmake)
project(p CXX)
if(NOT CMAKE_HIP_COMPILER)
  set(CMAKE_HIP_COMPILER /usr/bin/clang++-19)
endif()
enable_language(HIP)
if(NOT CMAKE_HIP_COMPILER_LAUNCHER)
  set(CMAKE_HIP_COMPILER_LAUNCHER nice)
  add_compile_definitions(OWN_LAUNCHER)
endif()
add_library(k OBJECT k.hip)
"#;
const DEFAULTS: &str = r#"
if(NOT DEFINED CMAKE_TOOLCHAIN_FILE)
  set(CMAKE_TOOLCHAIN_FILE cmake/toolchain.cmake CACHE FILEPATH "")
  set(CMAKE_HIP_STANDARD 20)
  add_compile_definitions(CHOSE_TOOLCHAIN)
endif()
set(CMAKE_PROJECT_TOP_LEVEL_INCLUDES ${CMAKE_CURRENT_LIST_DIR}/top.cmake CACHE FILEPATH "")
"#;

#[test]
fn a_project_compiles_as_it_does_without_the_guard() {
    need!("clang++-19", "ninja", "make", "rocm/bin");
    for (number, cmake) in cmakes(true).iter().enumerate() {
        let dir = project(CHOOSY_PROJECT);
        dir.write("my src/cmake/toolchain.cmake", "set(CMAKE_HIP_FLAGS_INIT -DOWN_TOOLCHAIN)");
        dir.write("my src/cmake/defaults.cmake", DEFAULTS)
            .write("my src/cmake/top.cmake", "add_compile_definitions(TOP)");
        dir.write("user.cmake", "add_compile_definitions(USERS)");
        let own = ["", "-DCMAKE_PROJECT_INCLUDE_BEFORE=$PWD/user.cmake"][number];
        let options = format!("-DCMAKE_HIP_ARCHITECTURES=gfx1100 -DCMAKE_EXPORT_COMPILE_COMMANDS=ON {own}");
        let configure = format!("{cmake} -S 'my src' -B 'my build' {options}");
        let commands = |run: &str, options: &str| {
            let configure = format!("ROCM_PATH=$ROCM {run} {configure} {options} >&2");
            let commands = "sed 's/--rocm-path=[^ ]* //' 'my build/compile_commands.json'";
            let first = dir.ok(&format!("rm -rf 'my build'; {configure}; {commands}"));
            let second = dir.ok(&format!("{configure}; {commands}; ROCM_PATH=$ROCM {BUILD} >&2"));
            assert!(second.contains("-DOWN_TOOLCHAIN") && second.contains("clang++-19"), "{second}");
            (first, dir.versions("'my build/CMakeFiles/k.dir'"))
        };
        let (bare, _) = commands("", "");
        assert!(
            ["clang++-19", "-DOWN_TOOLCHAIN", "-DOWN_LAUNCHER", "-DTOP"].iter().all(|it| bare.contains(it)),
            "{bare}"
        );
        assert_eq!(commands("hipcc-guard run --", ""), (bare.clone(), vec![2]), "{cmake}");
        assert_eq!(commands("", "--toolchain \"$TOOLCHAIN\""), (bare, vec![2]), "{cmake}");
    }
}

#[test]
fn a_link_names_the_plain_code_of_objects_that_the_guard_never_saw() {
    need!("clang++-22", "ninja", "make", "rocm/bin");
    for cmake in cmakes(false) {
        let dir = project(
            "cmake_minimum_required(VERSION 3.21)
            project(p C)
            add_library(shared SHARED plain.o runtime.c)
            add_library(static STATIC plain.o runtime.c)
            add_library(host SHARED runtime.c)
            set_target_properties(shared PROPERTIES OUTPUT_NAME \"my shared\" VERSION 1)",
        );
        dir.ok("cp runtime.c 'my src'; $CC22 $F -c k.hip -o 'my src/plain.o'");
        let said = dir.ok(&format!("{} --toolchain \"$TOOLCHAIN\" >&2; {BUILD} 2>&1", configure(&cmake)));
        let mut warnings: Vec<&str> =
            said.lines().filter_map(|line| line.strip_prefix("hipcc-guard: warning: ")).collect();
        warnings.sort_unstable();
        let named: Vec<_> = warnings.iter().map(|line| line.split_once(" holds uncompressed").unwrap().0).collect();
        assert_eq!(named, ["libmy shared.so.1", "libstatic.a"], "{cmake}: {said}");
    }
}

#[test]
fn a_launcher_for_cxx_alone_says_that_it_misses_hip() {
    need!("clang++-22", "ninja", "make", "rocm/bin");
    for cmake in cmakes(true) {
        let dir = project("cmake_minimum_required(VERSION 3.21)\nproject(p CXX HIP)\nadd_subdirectory(sub)");
        dir.write("my src/sub/CMakeLists.txt", "add_library(k STATIC ../k.hip a.cpp b.cpp)")
            .ok("touch 'my src'/sub/{a,b}.cpp");
        let warnings = |language: &str| {
            let options = format!("-DCMAKE_HIP_COMPILER=clang++-22 -DCMAKE_{language}_COMPILER_LAUNCHER=hipcc-guard");
            let said =
                dir.ok(&format!("{} {options}; ROCM_PATH=$ROCM {BUILD} -j1 --clean-first 2>&1", configure(&cmake)));
            said.matches("are not guarded").count()
        };
        assert_eq!([warnings("CXX"), warnings("HIP")], [1, 0], "{cmake}");
    }
}
