//! `run`, in front of builds that know nothing of the guard.

use crate::support::{Dir, ROCM_7, ending, eventually, killed_by, tools};

/// Makes the ROCm root `$1`, with Debian's hipcc and clang `$2` under the name that this hipcc runs.
const ROOT: &str =
    "root() { mkdir -p $1/bin $1/llvm/bin; cp -a $T/hipcc/usr/bin/. $1/bin; touch $1/bin/rocm_agent_enumerator
    ln -s /usr/bin/clang++-$2 $1/llvm/bin/clang++-15; ln -s /usr/lib/llvm-$2/lib $1/llvm/lib; }";

fn with_examples() -> Dir {
    let dir = Dir::new();
    dir.ok("cp -r $REPO/examples .");
    dir
}

#[test]
fn setuptools_that_calls_hipcc_by_its_path_is_guarded() {
    need!("clang++-22", "hipcc/usr", "python/bin/pip");
    let mut dir = with_examples();
    dir.set("ROCM_HOME", dir.path("rocm")).set("HIP_PLATFORM", "amd").ok(&format!("{ROOT}; root rocm 22"));
    let install =
        "$T/python/bin/pip install -q --no-index --no-build-isolation --target site examples/recipes/setuptools";
    dir.says(
        &format!("hipcc-guard run --guard-compress=on -- {install}"),
        0,
        &["1  HIP compiles guarded", "GPU code: "],
    );
    assert_eq!(dir.versions("site"), [2]);
}

#[test]
fn each_hipcc_keeps_its_own_clang_and_its_options() {
    need!("clang++-22", "clang++-19", "hipcc/usr", "ccache");
    let mut dir = Dir::new();
    dir.set("HIP_PLATFORM", "amd").set("HIPCC_GUARD_COMPRESS", "on").ok(&format!("{ROOT}; root old 19; root new 22"));
    let compile = |root: &str, output: &str| format!("{root}/bin/hipcc $F -cuid=k -c k.hip -o {output}.o");
    dir.ok(&format!("{}; {}", compile("old", "bare19"), compile("new", "bare22")));
    let both = format!("{}; {}", compile("old", "19"), compile("$PWD/new", "22"));
    dir.says(&format!("PATH=$PWD/new/bin:$PATH hipcc-guard run bash -ec \"{both}\""), 0, &["2  HIP compiles guarded"]);
    assert_eq!(dir.versions("19.o 22.o"), [2, 2]);
    assert!(dir.code("19.o") == dir.code("bare19.o") && dir.code("22.o") == dir.code("bare22.o"));
    assert_ne!(dir.code("19.o"), dir.code("22.o"));

    // The user's own choice wins, as it does without the guard. A guard in front of hipcc does the work once.
    let chosen = format!("HIP_CLANG_PATH=$PWD/new/llvm/bin hipcc-guard run hipcc-guard {}", compile("old", "chosen"));
    dir.says(&chosen, 0, &["1  HIP compiles guarded"]);
    assert_eq!(dir.code("chosen.o"), dir.code("bare22.o"));

    // A cache in front of hipcc must not answer with what an unguarded build has stored.
    let cached = format!("ccache {} -MD", compile("new", "cached"));
    dir.ok(&format!("{cached}; {cached}; ccache --print-stats | grep -P '^direct_cache_hit\\t1'"));
    dir.says(&format!("hipcc-guard run sh -ec \"{cached}; {cached}; ccache -s\""), 0, &["1    of them served", "Hits"]);
    assert_eq!(dir.versions("cached.o"), [2]);

    let options =
        |prefix: &str| dir.ok(&format!("ROCM_PATH=$PWD/new {prefix} new/bin/hipcc 22.o -### 2>&1 | grep clang_rt"));
    assert_eq!(options("hipcc-guard run"), options(""));
}

#[test]
fn meson_is_guarded_and_its_folder_goes_on_working() {
    need!("clang++-22", "meson", "ninja");
    let dir = with_examples();
    dir.says("hipcc-guard run -- meson setup build examples/recipes/meson", 0, &["only configures"]);
    dir.says("hipcc-guard run -- meson compile -C build", 0, &["1  HIP compiles guarded", "gained 2 headers"]);
    dir.says("hipcc-guard run -- meson compile -C build", 0, &["no HIP compile reached", "up to date"]);
    let before = dir.code("build/scale.hsaco");
    dir.quiet("echo '#define FACTOR 3' >examples/kernels/factor.h; ninja -C build");
    assert!(dir.versions("build/scale.hsaco") == [2] && dir.code("build/scale.hsaco") != before);
}

#[test]
fn rusts_cc_crate_is_guarded() {
    need!("clang++-22", "cargo");
    let dir = with_examples();
    // The cc crate is at hand, since the guard's own dependencies use it.
    let build = "cargo build -q --offline --manifest-path examples/recipes/cargo/Cargo.toml --target-dir target";
    dir.says(&format!("CXX=$CC22 hipcc-guard run -- {build}"), 0, &["1  HIP compiles guarded"]);
    assert_eq!(dir.versions("target/debug/build/filters-*/out/libfilters.a"), [2]);
}

#[test]
fn a_fresh_cmake_configure_is_guarded_for_good() {
    need!("clang++-22", "cmake", "ninja", "rocm/bin");
    let mut dir = Dir::new();
    dir.set("HOME", dir.path("hipcc-user")).set("ROCM_PATH", tools().join("rocm")).set("XDG_DATA_HOME", "");
    dir.set("HIPCC_GUARD_CACHE_DIR", "").set("XDG_CACHE_HOME", "").set("CMAKE_GENERATOR", "Ninja");
    dir.write("own.cmake", "set(FROM_OWN_FILE 1)");
    dir.write(
        "CMakeLists.txt",
        r#"cmake_minimum_required(VERSION 3.21)
        project(p HIP)
        if(NOT FROM_OWN_FILE)
          message(FATAL_ERROR "the user's toolchain file was not read")
        endif()
        add_library(k OBJECT k.hip)
        target_compile_options(k PRIVATE -nogpuinc -nogpulib)
        add_custom_command(OUTPUT k.hsaco COMMAND /usr/bin/clang++-22 -nogpuinc -nogpulib --offload-arch=gfx90a
          --cuda-device-only ${CMAKE_SOURCE_DIR}/k.hip -o k.hsaco DEPENDS k.hip)
        add_custom_target(kernels ALL DEPENDS k.hsaco)"#,
    );
    let configure = "cmake -B build -DCMAKE_HIP_ARCHITECTURES=gfx90a -DCMAKE_HIP_COMPILER_ROCM_ROOT=$ROCM_PATH";
    dir.ok(&format!("HIPCXX=/usr/bin/clang++-22 CMAKE_TOOLCHAIN_FILE=$PWD/own.cmake hipcc-guard run -- {configure}"));
    // CMake would have refused a link with "hipcc" in its path.
    assert!(dir.text("build/CMakeCache.txt").contains("CMAKE_HIP_COMPILER:FILEPATH=/usr/bin/clang++-22\n"));
    dir.says("hipcc-guard run --guard-record=r -- cmake --build build", 0, &["2  HIP compiles guarded"]);
    assert_eq!(dir.text("r").lines().count(), 2);
    dir.says("ninja -C build", 0, &["no work to do"]);

    let before = dir.code("build/k.hsaco");
    dir.quiet("echo '#undef VALUE\n#define VALUE 2' >device.h; touch CMakeLists.txt; cmake --build build");
    assert_eq!(dir.versions("build/k.hsaco build/CMakeFiles/k.dir"), [2, 2]);
    assert!(dir.code("build/k.hsaco") != before && dir.text("r").lines().count() == 2);

    dir.write("old/CMakeCache.txt", "CMAKE_HIP_COMPILER:FILEPATH=/src/hipcc-guard/clang++");
    dir.says("hipcc-guard run -- true --build old", 0, &["CMake configured old without the guard", "again under"]);
}

#[test]
fn it_ends_as_the_build_does_and_preloads_nothing() {
    need!("clang++-22", "ccache");
    let dir = Dir::new();
    dir.says("hipcc-guard run sh -c 'exit 7'", 7, &["no HIP compile reached", "failed before"]);
    dir.says("hipcc-guard run -- no-such-build", 2, &["cannot run 'no-such-build'"]);
    dir.says("hipcc-guard run --guard-level=99 -- true", 2, &["from 1 to 22"]);
    assert_eq!(dir.ok("echo in | hipcc-guard run -- sh -c 'cat; echo \"$1${LD_PRELOAD-}\"' - --help"), "in\n--help\n");

    let run = dir.command("exec hipcc-guard run -- sh -c 'touch started; exec sleep 60' 2>said").spawn().unwrap();
    eventually("the build has started", || dir.has("started"));
    dir.ok(&format!("kill {}", run.id()));
    let signal = std::os::unix::process::ExitStatusExt::signal(&ending(run));
    assert!(signal.map(killed_by) == Some(killed_by(15)) && dir.text("said").contains("no HIP compile"));
    assert_eq!(dir.ok("ls -A .tmp"), "");

    // ccache's own links stay in use, behind the guard. A run inside a run counts for both.
    let twice = "sh -c '$CC22 $F -c k.hip; $CC22 $F -c k.hip'";
    let run = dir.run(&format!(
        "mkdir cc; ln -s $(which ccache) cc/$CC22; PATH=$PWD/cc:$PATH hipcc-guard run hipcc-guard run {twice}"
    ));
    assert_eq!(run.err.matches("1    of them served by a cache").count(), 2, "{run}");
    assert_eq!(dir.versions("k.o"), [2]);
}

#[test]
fn a_compiler_keeps_its_name_when_the_build_resolves_its_path() {
    need!("clang-22");
    let dir = Dir::new();
    dir.write("f.c", "int class;").ok("mkdir 'my tools'; cp $BIN/hipcc-guard 'my tools'");
    for guard in ["hipcc-guard", "'my tools/hipcc-guard'"] {
        let build = r#"cc=$(readlink -f "$(which clang-22)")
            "$cc" -c f.c
            ln -sf "$cc" mine
            ./mine $F -c k.hip"#;
        dir.says(&format!("{guard} run -- bash -ec '{build}'"), 0, &["1  HIP compiles guarded"]);
    }
}

#[test]
fn a_home_that_cannot_be_written_does_not_stop_the_build() {
    need!(ROCM_7);
    let mut dir = Dir::in_rocm_7();
    dir.set("HOME", dir.path("home"))
        .set("HIPCC_GUARD_CACHE_DIR", "")
        .set("XDG_DATA_HOME", "")
        .set("XDG_CACHE_HOME", "");
    // Each line has mounts of its own.
    let in_read_only_home = "mount --bind -o ro home home; hipcc-guard run -- hipcc $F -c k.hip";
    let guarded = "1  HIP compiles guarded";
    dir.says(&format!("mkdir home; {in_read_only_home}"), 0, &[guarded, "configured again", "will not rebuild"]);
    let said = dir.run(&format!("hipcc-guard run -- hipcc --version; {in_read_only_home}")).ends_with(&[0]).err;
    assert!(said.contains(guarded) && !said.contains("configured again"), "{said}");
}
