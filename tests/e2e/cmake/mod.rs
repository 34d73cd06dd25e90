mod custom_commands;
mod functions;
mod slots;
mod surroundings;

use crate::support::{Dir, cases, each};

const HIP_PROJECT: &str = "cmake_minimum_required(VERSION 3.21)
project(p HIP)
add_library(one SHARED k.hip)
add_library(two STATIC k.hip)
";

/// A project in a folder with a blank, and a guard in another.
pub fn project(lists: &str) -> Dir {
    let mut dir = Dir::new();
    dir.ok("mkdir 'my src' 'my $ tools'
        cp k.hip *.h 'my src'
        cp $BIN/hipcc-guard $BIN/hip-guard 'my $ tools'");
    dir.write("my src/CMakeLists.txt", lists);
    let package = dir.ok("'my $ tools/hipcc-guard' cmake-dir --to 'my package'");
    dir.set("PACKAGE", package.trim())
        .set("TOOLCHAIN", format!("{}/toolchain-files/ggml-hip-linux.cmake", package.trim()));
    // CMake links two trial programs with the HIP runtime, and GNU ld would read all that the runtime imports.
    dir.set("HIPFLAGS", "-nogpuinc -fuse-ld=lld -Wno-unused-command-line-argument");
    dir.set("ROCM", crate::support::tools().join("rocm"));
    dir
}

fn configure(cmake: &str) -> String {
    format!("ROCM_PATH=$ROCM {cmake} -S 'my src' -B 'my build' -DCMAKE_HIP_ARCHITECTURES=gfx1100")
}

/// Both CMake versions, each with one generator in `crossed` and with both otherwise.
fn cmakes(crossed: bool) -> Vec<String> {
    let generators = [" -G Ninja", " -G 'Unix Makefiles'"];
    let found = each(&["cmake", "recent/bin/cmake"]).into_iter().enumerate();
    found
        .flat_map(|(index, cmake)| {
            (0..2).filter(move |&at| !crossed || at != index).map(move |at| format!("{cmake}{}", generators[at]))
        })
        .collect()
}

const BUILD: &str = "cmake --build 'my build'";

#[test]
fn the_toolchain_file_takes_hipcc_guard_as_compiler_and_fixes_the_settings() {
    need!("clang++-22", "ninja", "make", "rocm/bin");
    for cmake in cases(cmakes(true)) {
        let dir = project(&format!("{HIP_PROJECT}message(STATUS \"mine=${{MINE}}\")\n"));
        dir.write("mine.cmake", "set(MINE kept)\n")
            // The launcher also runs the guard's probe and -M pass; only compiles are logged.
            .script("launcher", "case $* in *' -o CMakeFiles/'*) echo >>$0.log; esac; exec \"$@\"")
            .ok("mkdir hipcc-guard; cp $BIN/hipcc-guard hipcc-guard");
        let configure = configure(&cmake)
            + " --toolchain \"$TOOLCHAIN\" \
                -DCMAKE_HIP_COMPILER=$PWD/hipcc-guard/hipcc-guard \
                -DCMAKE_HIP_COMPILER_LAUNCHER=$PWD/launcher \
                -DHIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE=$PWD/mine.cmake";
        dir.says(&configure, 0, &["mine=kept"]);
        the_builds_environment_changes_no_setting(&dir, &configure);
        an_edit_rebuilds_but_a_new_configure_does_not(&dir, &configure);
        a_new_setting_is_checked_and_rebuilds(&dir, &configure);
    }
}

fn the_builds_environment_changes_no_setting(dir: &Dir, configure: &str) {
    dir.ok(configure);
    dir.ok(&format!("env -i PATH=/usr/bin:/bin HIPCC_GUARD_COMPRESS=off {BUILD}"));
    assert_eq!(dir.versions("'my build'/lib*"), [2, 2]);
    assert_eq!(dir.text("launcher.log"), "\n\n");
}

fn an_edit_rebuilds_but_a_new_configure_does_not(dir: &Dir, configure: &str) {
    dir.ok(&format!(
        "{configure}
        {BUILD}
        sleep 0.02
        touch 'my src/gfx1100.h'
        {BUILD}"
    ));
    assert_eq!(dir.text("launcher.log").len(), 4);
}

fn a_new_setting_is_checked_and_rebuilds(dir: &Dir, configure: &str) {
    dir.ok(&format!("{configure} -DHIPCC_GUARD_BUNDLE_VERSION=3; {BUILD}"));
    assert_eq!(dir.versions("'my build'/lib*"), [3, 3]);
    dir.says(&format!("{configure} -DHIPCC_GUARD_LEVEL=99"), 1, &["zstd"]);
}

#[test]
fn the_split_settings_reach_the_guard() {
    need!("clang++-22", "ninja", "rocm/bin");
    let dir = project(HIP_PROJECT);
    let configure = configure("cmake -G Ninja") + " --toolchain \"$TOOLCHAIN\"";
    let build = format!("HIPCC_GUARD_LOG=info {BUILD} --verbose --target two");
    dir.says(
        &format!("{configure} -DHIPCC_GUARD_SPLIT=ON -DHIPCC_GUARD_JOBS=2; {build}"),
        0,
        &["--guard-split=on --guard-jobs=2", "split: each GPU's code"],
    );
    assert_eq!(dir.versions("'my build'/libtwo.a"), [2]);
    dir.says(&format!("{configure} -DHIPCC_GUARD_JOBS=0"), 1, &["number"]);
}

#[test]
fn the_other_ways_in_work_too() {
    need!("clang++-22", "ninja", "make", "rocm/bin");
    for (number, way) in [
        "-DCMAKE_HIP_COMPILER=hip-guard",
        "-DCMAKE_HIP_COMPILER=\"$PWD/my tools/hip-guard\"",
        "-DCMAKE_HIP_COMPILER=hipcc-guard --toolchain $REPO/toolchain-files/ggml-hip-windows.cmake",
        "-DCMAKE_HIP_COMPILER=clang++-22 -DCMAKE_HIP_COMPILER_LAUNCHER=hipcc-guard",
        "-DCMAKE_HIP_COMPILER=clang++-22 -DCMAKE_PROJECT_INCLUDE=\"$PACKAGE/HipccGuard.cmake\"",
    ]
    .into_iter()
    .enumerate()
    {
        for cmake in cmakes(false).into_iter().skip(number % 2).step_by(2) {
            let dir = project(HIP_PROJECT);
            dir.ok("cp -r 'my $ tools' 'my tools'");
            dir.ok(&format!("{} {way}; ROCM_PATH=$ROCM {BUILD}", configure(&cmake)));
            assert_eq!(dir.versions("'my build'/lib*"), [2, 2], "{cmake} {way}");
        }
    }
}

#[test]
fn the_toolchain_file_finds_therocks_layout() {
    need!("clang++-22", "ninja", "rocm/bin");
    let mut dir = project(HIP_PROJECT);
    dir.ok("mkdir -p rock/lib/llvm/bin
        ln -s $ROCM/{include,share} rock
        ln -s $ROCM/lib/{cmake,lib*} rock/lib
        ln -s $ROCM/lib/amdgcn rock/lib/llvm
        ln -s /usr/bin/clang++-22 rock/lib/llvm/bin/clang++");
    dir.set("ROCM", dir.path("rock"));
    dir.says(
        &format!("{} --toolchain \"$TOOLCHAIN\"; {BUILD} -v", configure("cmake -G Ninja")),
        0,
        &["rock/lib/llvm/bin/clang++"],
    );
    assert_eq!(dir.versions("'my build/libone.so'"), [2]);
}

const PACKAGE_PROJECT: &str = "cmake_minimum_required(VERSION 3.21)
project(p C HIP)
find_package(HipccGuard 0.1 REQUIRED)
enable_testing()
add_library(linked SHARED k.hip)
target_compile_options(linked PRIVATE -fgpu-rdc)
target_link_options(linked PRIVATE -fgpu-rdc)
hipcc_guard_target(linked)
hipcc_guard_verify(linked REQUIRE_ARCH gfx1100 MAX_SIZE 1MB DEEP)
add_library(unguarded SHARED k.hip)
hipcc_guard_verify(unguarded TEST)
add_library(lacking SHARED EXCLUDE_FROM_ALL k.hip)
hipcc_guard_target(lacking)
hipcc_guard_verify(lacking REQUIRE_ARCH gfx1100 gfx942)
hipcc_guard_add_hsaco(kernels SOURCES k.hip ARCHITECTURES gfx90a gfx1100)
hipcc_guard_verify(kernels TEST)
add_executable(dump dump.c)
hipcc_guard_embed(dump HEADER code.h CODE_OBJECTS kernels)
";

#[test]
fn the_package_guards_builds_embeds_and_verifies() {
    need!("clang++-22", "ninja", "make", "rocm/bin");
    for cmake in cases(cmakes(true)) {
        let dir = project(PACKAGE_PROJECT);
        dir.write(
            "my src/dump.c",
            "#include <stdio.h>\n#include \"code.h\"\nint main(void) { fwrite(k_hsaco, 1, k_hsaco_size, stdout); }",
        );
        dir.ok(&format!("{} -DCMAKE_HIP_COMPILER=clang++-22 -DHipccGuard_DIR=\"$PACKAGE\"", configure(&cmake)));
        let build = format!("ROCM_PATH=$ROCM {BUILD}");
        builds_and_embeds(&dir, &build, "first");
        assert_eq!(dir.versions("'my build'/lib{linked,unguarded}.so first"), [2, 0, 2]);
        only_an_edit_renews_the_embedded_code(&dir, &build);
        a_violation_fails_ctest_or_every_build(&dir, &build);
    }
}

/// Builds, and saves the code object that the program holds under the name `saved`.
fn builds_and_embeds(dir: &Dir, build: &str, saved: &str) {
    dir.ok(&format!(
        "{build}
        'my build/dump' >{saved}
        cmp {saved} 'my build/k.hsaco'"
    ));
}

fn only_an_edit_renews_the_embedded_code(dir: &Dir, build: &str) {
    assert!(!dir.ok(build).contains("Building"));
    dir.write("my src/gfx1100.h", "#undef VALUE\n#define VALUE 7\n");
    builds_and_embeds(dir, build, "second");
    assert_ne!(dir.code("first"), dir.code("second"));
}

fn a_violation_fails_ctest_or_every_build(dir: &Dir, build: &str) {
    dir.says("ctest --test-dir 'my build' || exit 1", 1, &["1 tests failed out of 2", "unguarded-verify (Failed)"]);
    for _ in 0..2 {
        dir.says(&format!("{build} --target lacking || exit 1"), 1, &["no code for gfx942"]);
    }
}

#[test]
fn an_existing_custom_command_is_mended_by_its_compiler_variable() {
    need!("clang++-22", "ninja", "make");
    for cmake in cmakes(true) {
        // Given no depfile, ninja builds every time or never, and make never.
        for (compiler, is_right) in [("clang++-22", false), ("hip-guard", true)] {
            let dir = project(
                "cmake_minimum_required(VERSION 3.21)
project(p NONE)
add_custom_command(OUTPUT k.hsaco DEPENDS k.hip DEPFILE k.d COMMENT Kernel VERBATIM COMMAND ${CLANG} -nogpuinc -nogpulib
  --offload-arch=gfx1100 --cuda-device-only -MD -MF k.d ${CMAKE_SOURCE_DIR}/k.hip -o ${CMAKE_BINARY_DIR}/k.hsaco)
add_custom_target(kernels ALL DEPENDS k.hsaco)
",
            );
            dir.ok(&format!("{} -DCLANG={compiler}; {BUILD}", configure(&cmake)));
            let is_idle = !dir.ok(BUILD).contains("Kernel");
            let rebuilt = dir.ok(&format!("sleep 0.02; touch 'my src/gfx1100.h'; {BUILD}")).contains("Kernel");
            assert_eq!(is_idle && rebuilt, is_right, "{cmake} {compiler}");
        }
    }
}

/// Fedora has ROCm in `/usr`, its packages in `lib64`, and a clang of its own that only hipconfig knows of.
#[test]
fn fedoras_layout_is_known() {
    need!("clang++-22", "clang++-19");
    let dir = Dir::new();
    dir.ok("mkdir -p usr/{bin,lib64/cmake/hip,lib64/rocm/llvm/bin}; ln -s /usr/bin/clang++-22 usr/bin/clang++");
    dir.ok("ln -s /usr/bin/clang++-19 usr/lib64/rocm/llvm/bin/clang++");
    dir.script("usr/bin/hipconfig", "echo -n $(dirname $(dirname $0))/lib64/rocm/llvm/bin");
    let found = dir.ok("PATH=$PWD/usr/bin:$PATH; hipcc-guard find-rocm; hipcc-guard find-compiler");
    let root = dir.path("usr");
    assert_eq!(found, format!("{0}\n{0}/lib64/rocm/llvm/bin/clang++\n", root.display()));
}

/// CMake's own scanner, which it would use for HIP under make, follows no macro.
#[test]
fn under_make_a_header_that_a_macro_names_is_a_dependency() {
    need!("clang++-22", "make", "rocm/bin");
    for cmake in cases(each(&["cmake", "recent/bin/cmake"])) {
        let dir = project("cmake_minimum_required(VERSION 3.21)\nproject(p NONE)\nadd_subdirectory(sub)\n");
        dir.write("my src/sub/CMakeLists.txt", "enable_language(HIP)\nadd_library(two STATIC ../k.hip)\n");
        dir.ok(r#"printf '#define HEADER "named.h"\n#include HEADER\n' >>'my src/k.hip'
            touch 'my src/named.h'"#);
        let configure = configure(&format!("{cmake} -G 'Unix Makefiles'")) + " --toolchain \"$TOOLCHAIN\"";
        let build = format!("{cmake} --build 'my build'");
        let is_rebuilt_after_edit =
            |header: &str| dir.ok(&format!("sleep 0.02; touch 'my src/{header}'; {build}")).contains("Building HIP");

        // Without the guard's depfiles the scanner stays, since clang's own would lack the GPU's headers.
        dir.ok(&format!("{configure} -DHIPCC_GUARD_DEPS=off; {build}"));
        assert!(is_rebuilt_after_edit("gfx1100.h"));

        dir.ok(&format!("{configure} -DHIPCC_GUARD_DEPS=; {build}"));
        assert!(is_rebuilt_after_edit("named.h"));
        assert!(is_rebuilt_after_edit("gfx1100.h"));
        assert!(!is_rebuilt_after_edit("unrelated.h"));
    }
}
