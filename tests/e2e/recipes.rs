//! The demo and the recipes in `examples`.

use crate::support::Dir;

#[test]
fn the_demo_shows_both_failures_mended() {
    need!("clang++-22", "cmake", "make");
    let shown = ["GPU code, stored", "Passed.", "bare:    scale.hsaco is STALE", "guarded: scale.hsaco was rebuilt"];
    Dir::new().says("HIPCC_GUARD_EXECUTABLE=$BIN/hipcc-guard $REPO/scripts/demo", 0, &shown);
}

#[test]
fn the_makefile_recipe_works() {
    need!("clang++-22", "make");
    let dir = Dir::new();
    dir.ok("cp -r $REPO/examples .
        cd examples/recipes/make
        make HIPCXX=hip-guard
        make -q
        hipcc-guard verify scale.hsaco");
    dir.ok("sleep 0.02; touch examples/kernels/factor.h");
    dir.says("make -qC examples/recipes/make", 1, &[]);
}

/// Also what an installed guard has to be able to do.
pub fn pip_recipe(dir: &Dir) {
    dir.ok(r#"rm -rf site examples
        cp -r $REPO/examples .
        toolchain=$(hipcc-guard cmake-dir)/toolchain-files/ggml-hip-linux.cmake
        export ROCM_PATH=$T/rocm
        export CMAKE_ARGS="-DCMAKE_HIP_ARCHITECTURES=gfx1100 -DCMAKE_TOOLCHAIN_FILE=$toolchain"
        $T/python/bin/pip install -q --no-index --no-build-isolation --target site examples/recipes/pip"#);
    assert_eq!(dir.versions("site"), [2]);
}

#[test]
fn the_pip_recipe_works() {
    need!("clang++-22", "cmake", "rocm/bin", "python/bin/pip");
    pip_recipe(&Dir::new());
}
