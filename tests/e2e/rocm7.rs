//! With ROCm 7.2 as Debian lays it out, its C++ hipcc, and clang 23 and 24.

use crate::ggml::{CONFIGURE, UNIT};
use crate::support::{Dir, ROCM_7};

pub const TOOLCHAIN: &str = "--toolchain $(hipcc-guard cmake-dir)/toolchain-files/ggml-hip-linux.cmake";
const HIP_CLANG: &str = "/usr/lib/llvm-22/bin/clang++";

#[test]
fn llama_cpp_builds_through_the_toolchain_file_and_through_run_with_no_compiler_named() {
    need!(ROCM_7, "real/ggml");
    let units = ["scale", "arange", "clamp"].map(|unit| UNIT.replace("scale", unit)).join(" ");
    let mut results = Vec::new();
    for (run, options) in [("", TOOLCHAIN), ("hipcc-guard run --", "")] {
        let dir = Dir::in_rocm_7();
        let said =
            dir.run(&format!("{run} {CONFIGURE} -B b -DGPU_TARGETS=gfx1100 {options}; {run} ninja -C b {units}"));
        assert!(!said.ends_with(&[0]).err.contains("hipcc-guard: warning"));
        dir.ok(&format!("grep -F 'CMAKE_HIP_COMPILER:FILEPATH={HIP_CLANG}' b/CMakeCache.txt"));
        dir.ok("ccache --print-stats | grep -P '^cache_miss\\t3'");
        dir.ok(&format!("cd b; c++ -shared -Wl,-z,lazy {units} -lamdhip64 -o ../three.so"));
        assert_eq!(dir.versions("three.so"), [2; 3]);
        results.push(dir.loads_all_kernels("gfx1100", "three.so"));
    }
    assert_eq!(results[0], results[1]);
}

#[test]
fn clang_24_behind_ccache_computes_the_new_value_after_an_edit_that_only_the_gpu_sees() {
    need!(ROCM_7);
    let dir = Dir::in_rocm_7();
    let probe = include_str!("probe.hip");
    dir.write("probe.hip", format!("#ifdef __gfx1100__\n#include \"bias.h\"\n#endif\n{probe}"));
    dir.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)\nproject(p HIP)\nadd_executable(probe probe.hip)",
    );
    let options =
        "-DCMAKE_HIP_COMPILER=clang++-24 -DCMAKE_HIP_COMPILER_LAUNCHER=ccache -DCMAKE_HIP_ARCHITECTURES=gfx1100";
    dir.ok(&format!("HIPFLAGS=\"-O2 $NEW_CLANG\" cmake -B b -G Ninja {options} {TOOLCHAIN}"));
    for (bias, status, phrase) in
        [(1000, 0, "ran gfx1100"), (2000, 1, "wrote 2000, not 1000"), (1000, 0, "ran gfx1100")]
    {
        dir.ok(&format!("echo '#define BIAS {bias}' >bias.h; ninja -C b"));
        dir.on_gpu("gfx1100", "b/probe").says(status, &[phrase]);
    }
    dir.ok("ccache --print-stats | grep -P '^(direct|preprocessed)_cache_hit\\t1'");
    assert_eq!(dir.versions("b/probe"), [2]);
}

#[test]
fn the_compiler_and_the_root_are_those_of_bare_cmake() {
    need!(ROCM_7);
    let dir = Dir::in_rocm_7();
    assert_eq!(dir.ok("hipcc-guard find-compiler; hipcc-guard find-rocm"), format!("{HIP_CLANG}\n/usr\n"));
    dir.write("real.hip", "#include <hip/hip_runtime.h>\n__global__ void k(float *x) { *x = sinf(*x); }");
    for setting in ["", "--guard-rocm=/usr"] {
        dir.quiet(&format!("hip-guard {setting} --offload-arch=gfx1100 -c real.hip"));
    }
    // With no hipconfig to ask, the newest clang is not the one that has device libraries.
    let without_hipconfig = "mkdir bin; ln -s /usr/bin/clang++-2? bin; mount --bind /dev/null /usr/bin/hipconfig";
    dir.says(&format!("{without_hipconfig}; PATH=$PWD/bin $BIN/hipcc-guard find-compiler"), 0, &["bin/clang++-22"]);

    dir.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.21)\nproject(p HIP)\nadd_library(k OBJECT real.hip)");
    let commands = |options: &str| {
        let configure = "cmake -B b -G Ninja -DCMAKE_HIP_ARCHITECTURES=gfx1100 -DCMAKE_EXPORT_COMPILE_COMMANDS=ON";
        dir.ok(&format!("rm -rf b; {configure} {options} >&2; cat b/compile_commands.json"))
    };
    assert_eq!(commands(""), commands(&format!("{TOOLCHAIN} -DROCM_PATH=/usr")));
    dir.quiet("ninja -C b");
    assert_eq!(dir.versions("b/CMakeFiles/k.dir"), [2]);
    assert_eq!(commands(""), commands(&format!("{TOOLCHAIN} -DHIPCC_GUARD_COMPILER={HIP_CLANG}")));
}

#[test]
fn the_targets_of_find_hip_are_compressed_and_rebuilt() {
    need!(ROCM_7);
    for (run, options) in [("", format!("-G Ninja {TOOLCHAIN}")), ("hipcc-guard run --", String::new())] {
        let dir = Dir::in_rocm_7();
        dir.write(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.21)
            project(p CXX)
            list(APPEND CMAKE_MODULE_PATH /usr/lib/x86_64-linux-gnu/cmake/hip)
            find_package(HIP MODULE REQUIRED)
            set_source_files_properties(k.hip PROPERTIES HIP_SOURCE_PROPERTY_FORMAT 1)
            hip_add_library(k SHARED k.hip HIPCC_OPTIONS -nogpuinc --offload-arch=gfx1100)",
        );
        // FindHIP learns a unit's headers in one build, and hands them to CMake in the next.
        dir.ok(&format!(
            "{run} cmake -B b -DHIP_ROOT_DIR=/usr -DCMAKE_CXX_COMPILER={HIP_CLANG} {options}
            cmake --build b
            cmake --build b"
        ));
        assert!(!dir.ok("cmake --build b").contains("Building"), "{options}");
        let before = dir.code("b/libk.so");
        dir.quiet("printf '#undef VALUE\\n#define VALUE 2\\n' >gfx1100.h; cmake --build b");
        assert!(dir.versions("b/libk.so") == [2] && dir.code("b/libk.so") != before, "{options}");
    }
}

#[test]
fn hipccs_own_listing_has_the_gpus_headers_under_run() {
    need!(ROCM_7);
    let dir = Dir::in_rocm_7();
    dir.ok(
        "hipcc-guard run -- hipcc $F -M k.hip >all.d; hipcc-guard run -- hipcc $F --cuda-host-only -M k.hip >host.d",
    );
    assert_eq!(dir.deps("all.d"), "common.h device.h gfx1100.h host.h k.hip");
    assert_eq!(dir.deps("host.d"), "common.h host.h k.hip");
}

#[test]
fn a_bundle_that_clang_24_is_handed_is_in_the_key_and_is_compressed() {
    need!(ROCM_7);
    let dir = Dir::in_rocm_7();
    let host = "clang++-24 $F -cuid=k --cuda-host-only -Xclang -foffload-include-binary -Xclang k.hipfb -c k.hip";
    for level in ["-O0", "-O2"] {
        dir.ok(&format!(
            "clang++-24 $F {level} -cuid=k --cuda-device-only k.hip -o k.hipfb; hipcc-guard ccache {host}"
        ));
        assert_eq!((dir.versions("k.o"), dir.code("k.o")), (vec![2], dir.code("k.hipfb")), "{level}");
    }
}

#[test]
fn options_that_take_a_value_do_not_break_the_pass() {
    need!(ROCM_7);
    let dir = Dir::in_rocm_7();
    for option in ["--entry X", "--cstdlib picolibc", "-Xstatic-lib-tool X", "-target-variant X"] {
        let compile = format!("clang++-24 $F -Qunused-arguments -x hip {option} -c k.hip -MD");
        let bare = dir.run(&compile);
        assert_eq!(dir.run(&format!("hipcc-guard {compile}")).seen(), bare.seen(), "{option}");
        assert!(bare.status != 0 || dir.deps("k.d").contains("gfx1100.h"), "{option}");
    }
}

#[test]
fn device_links_of_the_new_clangs_run() {
    need!(ROCM_7);
    let dir = Dir::in_rocm_7();
    dir.write("probe.hip", include_str!("probe.hip"));
    for clang in ["clang++-23 $NEW_CLANG", "clang++-24 $NEW_CLANG", "hipcc"] {
        let clang = format!("hipcc-guard {clang} -O2 --offload-arch=gfx1100 -fgpu-rdc");
        dir.ok(&format!("{clang} -c probe.hip; {clang} --hip-link probe.o -o probe"));
        assert_eq!(dir.versions("probe"), [2], "{clang}");
        dir.runs_probe("gfx1100", "./probe");
    }
}

#[test]
fn doctor_passes_what_works_and_fails_what_does_not() {
    need!(ROCM_7);
    let mut dir = Dir::in_rocm_7();
    dir.set("SCCACHE_DIR", dir.path(".sccache"));
    dir.set("SCCACHE_SERVER_UDS", dir.path("socket"));
    let report = dir.ok("hipcc-guard doctor clang++-24 $NEW_CLANG");
    assert!(report.lines().all(|line| line.starts_with("ok")), "{report}");
    assert_eq!(report.matches("sees an edit").count(), 2, "{report}");
    let said = ["FAILED   HIP headers", "--hipclangpath", "ok       device link"];
    dir.says("trap 'sccache --stop-server' EXIT; hipcc-guard doctor clang++-23 || exit 1", 1, &said);
}

#[test]
fn a_script_may_hide_hipcc() {
    need!(ROCM_7);
    let dir = Dir::in_rocm_7();
    dir.script("clang++", "exec hipcc \"$@\"").ok("./clang++ $F -cuid=k -c k.hip -o bare.o");
    for split in ["off", "on"] {
        dir.quiet(&format!("hipcc-guard --guard-split={split} ./clang++ $F -cuid=k -c k.hip -MD"));
        assert!(dir.code("k.o") == dir.code("bare.o") && dir.deps("k.d").contains("gfx1100.h"), "{split}");
    }
}

#[test]
fn a_compression_option_that_clang_accepts_beside_a_depfile_stays_accepted() {
    need!(ROCM_7);
    let compile = "clang++-23 $F -Werror -fgpu-rdc --offload-compress -c k.hip -MD";
    Dir::in_rocm_7().quiet(&format!("{compile}; hipcc-guard {compile}; hipcc-guard ccache {compile}"));
}
