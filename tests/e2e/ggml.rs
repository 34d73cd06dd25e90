//! Units of an unchanged llama.cpp.

use crate::support::{Dir, each};

const CONFIGURE: &str = "cmake -S $T/real/ggml/vendor/llama.cpp -G Ninja -DGGML_HIP=ON -DGGML_CPU=OFF -DCMAKE_BUILD_TYPE=Release -DLLAMA_BUILD_{TESTS,EXAMPLES,TOOLS,COMMON,APP}=OFF";
const UNIT: &str = "ggml/src/ggml-hip/CMakeFiles/ggml-hip.dir/__/ggml-cuda/scale.cu.o";

#[test]
fn through_the_launcher_a_unit_has_the_code_of_a_bare_build() {
    need!("real/ggml", "rocm/bin", "cmake", "ninja");
    let archs = "gfx90a gfx942 gfx1030 gfx1100";
    for clang in each(&["clang++-19", "clang++-22"]) {
        let mut dir = Dir::new();
        dir.set("ROCM_PATH", crate::support::tools().join("rocm"));
        let options = format!(
            "-B b -DGGML_CCACHE=OFF -DCMAKE_HIP_COMPILER={clang} -DCMAKE_HIP_FLAGS=-cuid=scale '-DGPU_TARGETS={}'",
            archs.replace(' ', ";")
        );
        for (launcher, name) in [("", "bare.so"), ("hipcc-guard", "guarded.so")] {
            dir.ok(&format!("{CONFIGURE} {options} -DCMAKE_HIP_COMPILER_LAUNCHER={launcher}; ninja -C b {UNIT}; c++ -shared b/{UNIT} -o {name}"));
        }
        assert_eq!(dir.versions("bare.so guarded.so"), [0, 2]);
        assert_eq!(dir.loaded("guarded.so", archs), dir.loaded("bare.so", archs), "{clang}");
    }
}

#[test]
fn the_toolchain_files_cover_both_routes_and_keep_ggmls_ccache() {
    need!("real/ggml", "rocm/bin", "cmake", "ninja", "clang++-22", "ccache");
    // ggml takes the route of Windows, C++ with -x hip, when the compiler's name ends in hipcc.
    for (file, options, rule) in
        [("linux", "", "Building HIP"), ("windows", "-DCMAKE_CXX_COMPILER=$PWD/hipcc", "Building CXX")]
    {
        let dir = Dir::new();
        dir.script("hipcc", "exec clang++-22 \"$@\"");
        dir.ok(&format!("ROCM_PATH=$T/rocm {CONFIGURE} -B b -DGPU_TARGETS=gfx1100 {options} --toolchain $(hipcc-guard cmake-dir)/toolchain-files/ggml-hip-{file}.cmake"));
        dir.says(
            &format!("ninja -C b {UNIT}; rm b/{UNIT}; ninja -C b {UNIT}; ccache --print-stats"),
            0,
            &[rule, "direct_cache_hit\t1"],
        );
        assert_eq!(dir.versions(&format!("b/{UNIT}")), [2]);
    }
}
