//! The demo, the recipes, the GitHub Action and the ways to install.

use serde_json::json;

use crate::support::{Dir, each};

const STEPS: &str = "$T/python/bin/python $REPO/tests/e2e/steps.py";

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
    dir.ok("cp -r $REPO/examples .; cd examples/recipes/make; make HIPCXX=hip-guard; make -q; hipcc-guard verify scale.hsaco");
    dir.says("sleep 0.02; touch examples/kernels/factor.h; make -qC examples/recipes/make", 1, &[]);
}

/// Also what an installed guard has to be able to do.
fn pip_recipe(dir: &Dir) {
    dir.ok("rm -rf site examples; cp -r $REPO/examples .; export ROCM_PATH=$T/rocm
        CMAKE_ARGS=\"-DCMAKE_HIP_ARCHITECTURES=gfx1100 -DCMAKE_TOOLCHAIN_FILE=$(hipcc-guard cmake-dir)/toolchain-files/ggml-hip-linux.cmake\" \
        $T/python/bin/pip install -q --no-index --no-build-isolation --target site examples/recipes/pip");
    assert_eq!(dir.versions("site"), [2]);
}

#[test]
fn the_pip_recipe_works() {
    need!("clang++-22", "cmake", "rocm/bin", "python/bin/pip");
    pip_recipe(&Dir::new());
}

#[test]
fn there_are_completions_and_a_man_page() {
    let dir = Dir::new();
    let completed = dir.ok(". <(hipcc-guard completions bash); COMP_WORDS=(hipcc-guard verify --req); COMP_CWORD=2; _hipcc__guard hipcc-guard --req verify; echo $COMPREPLY");
    assert_eq!(completed, "--require-arch\n");
    dir.says("hipcc-guard man", 0, &[".TH hipcc-guard 1", ".SH SHRINK", r"keep\-arch", r"\-\-guard\-level"]);
    dir.says("hipcc-guard", 2, &["Usage:"]);
    dir.says("cat $(hipcc-guard cmake-dir)/HipccGuardConfigVersion.cmake", 0, &[env!("CARGO_PKG_VERSION")]);
}

/// A repository with the action in it.
fn repository() -> Dir {
    let dir = Dir::new();
    dir.ok("git init -q; mkdir -p .github/{workflows,actions/hipcc-guard}; cp $REPO/action.yml .github/actions/hipcc-guard; cp $REPO/examples/nightly.yml .github/workflows");
    dir
}

#[test]
fn the_action_annotates_and_takes_its_inputs_as_data() {
    need!("clang++-22", "python/bin/python", "shellcheck", "git");
    let dir = repository();
    dir.ok("hipcc-guard $CC22 $F -c k.hip -o 'good $(touch run) 1.o'; $CC22 $F -c k.hip -o ./-100%.o");
    let gate = |inputs: serde_json::Value| {
        dir.write(
            "gate.yml",
            json!({"jobs": {"gate": {"steps": [{"uses": "./.github/actions/hipcc-guard", "with": inputs}]}}})
                .to_string(),
        );
        format!("GITHUB_STEP_SUMMARY=summary {STEPS} gate.yml gate {{}}")
    };
    dir.says(
        &gate(
            json!({"paths": "good $(touch run) 1.o\r\n\n good*.o\n", "require-arch": "gfx90a;gfx1100", "deep": true}),
        ),
        0,
        &["Passed."],
    );
    dir.says(
        &gate(json!({"paths": "-100%.o", "max-size": "1kB"})),
        1,
        &["::error title=uncompressed-bundle::-100%25.o: ", "::error title=max-size::"],
    );
    let limits = json!({"paths": "good*\nk.lz4", "only-arch": "gfx110X", "max-total-size": "1kB", "strict": true,
        "against": "k.lz4", "max-growth": "5%"});
    dir.write("k.lz4", b"\x04\x22\x4D\x18");
    dir.says(&gate(limits), 1, &["=unwanted-arch::", "=max-total-size::", "=max-growth::", "=not-checked::k.lz4"]);
    dir.says(&gate(json!({"paths": "good*\nnone*`touch run`"})), 2, &["::error title=unreadable::none*"]);
    dir.says(&gate(json!({"paths": "good*", "rocm": "6; touch run"})), 2, &["expected a ROCm version"]);
    assert!(
        !dir.has("run")
            && dir.text("summary").contains("verify: passed")
            && dir.text("summary").contains("verify: failed")
    );
}

#[test]
fn the_nightly_workflow_passes_actionlint_and_its_steps_run() {
    need!("clang++-22", "python/bin/python", "recent/bin/actionlint", "rocm/bin", "shellcheck", "git", "curl");
    let dir = repository();
    dir.quiet("$T/recent/bin/actionlint");
    dir.write("server.hip", "#include <hip/hip_runtime.h>\n#include <stdio.h>\n__global__ void k() {}\nint main() { int v; hipRuntimeGetVersion(&v); printf(\"runtime %d\", v); }");
    dir.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.21)\nset(CMAKE_HIP_ARCHITECTURES ${GPU_TARGETS})\nproject(llama HIP)\nset(CMAKE_RUNTIME_OUTPUT_DIRECTORY bin)\nadd_executable(llama-server server.hip)\n");
    dir.ok("mkdir root; ln -s $T/rocm/* root; tar -czf rocm-linux-gfx110X.tgz -C root .; rm -r root");
    let context = json!({
        "matrix.platform.name": "linux", "matrix.platform.suffix": "", "matrix.gpu.family": "gfx110X", "matrix.gpu.archs": "gfx1100;gfx1101",
        "vars.ROCM_URL": format!("file://{}", dir.path("rocm-PLATFORM-FAMILY.tgz").display()), "github.token": "none",
    });
    dir.says(
        &format!("{STEPS} .github/workflows/nightly.yml build '{context}'"),
        0,
        &["will find its libraries", "Passed.", "runtime 603"],
    );
    dir.script("bin/gh", "echo \"$*\"");
    dir.says(
        &format!("PATH=$PWD/bin:$PATH GITHUB_RUN_ID=7 {STEPS} .github/workflows/nightly.yml alert '{context}'"),
        0,
        &["issue create", "/runs/7"],
    );
}

/// After `pip install` into the environment `root`, from the wheel in `dist`.
fn cmake_finds_the_package_with_no_hint(dir: &Dir) {
    dir.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)
project(p NONE)
find_package(HipccGuard 999 QUIET)
if(HipccGuard_FOUND)
  message(FATAL_ERROR \"the version is not checked\")
endif()
find_package(HipccGuard 0.1 REQUIRED)
hipcc_guard_add_hsaco(kernels SOURCES k.hip ARCHITECTURES gfx1100 OPTIONS -nogpuinc -nogpulib OUTPUTS_VARIABLE outputs)
install(FILES ${outputs} DESTINATION kernels)
",
    );
    for cmake in each(&["cmake", "recent/bin/cmake"]) {
        dir.ok(&format!("rm -rf build; {cmake} -B build; {cmake} --build build"));
        assert_eq!(dir.versions("build/k.hsaco"), [2], "{cmake}");
    }

    // pip installs the requirements of a build into a folder of its own, and no other guard is on PATH.
    dir.write(
        "pyproject.toml",
        "build-system = { requires = ['scikit-build-core', 'hipcc-guard'], build-backend = 'scikit_build_core.build' }
         project = { name = 'kernels', version = '1' }",
    );
    dir.ok("PATH=/usr/bin:/bin $T/python/bin/pip wheel -q --no-index -f dist -f $T/python/wheels -w built .");
    assert_eq!(dir.versions("built/kernels-*.whl"), [2]);
}

#[test]
fn installed_from_the_crate_git_a_wheel_or_the_action_it_does_the_main_job() {
    need!("clang++-22", "cmake", "rocm/bin", "python/bin/maturin", "python/wheels", "git");
    let target = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    for install in [
        "$T/python/bin/maturin build --profile dev -m $REPO/Cargo.toml -o dist; $T/python/bin/python -m venv --without-pip root
         $T/python/bin/pip --python root/bin/python install --no-index dist/*.whl",
        "(cd $REPO; cargo package --locked --allow-dirty --no-verify); tar xf $CARGO_TARGET_DIR/package/*.crate; cargo install --debug --locked --root root --path hipcc-guard-*",
        "git init -q clone; (cd $REPO; git ls-files -co --exclude-standard | tar c -T-) | tar x -C clone; git -C clone add .
         git -C clone -c user.name=test -c user.email=test commit -qm test; cargo install --debug --locked --root root --git file://$PWD/clone hipcc-guard",
        // The action's own step, with a cargo that spares the optimizer.
        &format!("ln -s $REPO action; PATH=$PWD/shim:${{PATH#*:}} {STEPS} install.yml job {{}}; mv hipcc-guard root"),
    ] {
        let mut dir = Dir::new();
        dir.script("shim/cargo", &format!("exec {} \"$@\" --debug", env!("CARGO")));
        dir.write("install.yml", "jobs: {job: {steps: [uses: ./action]}}");
        // The compiled dependencies are shared, but not the folder of the programs that the other tests are running.
        let programs = dir.path("target");
        dir.set("CARGO_BUILD_BUILD_DIR", target).set("CARGO_TARGET_DIR", programs).ok(install);
        dir.set("PATH", format!("{}:/usr/bin:/bin", dir.path("root/bin").display()));
        dir.says("hip-guard --version", 0, &["clang version"]);
        pip_recipe(&dir);
        if dir.has("dist") {
            cmake_finds_the_package_with_no_hint(&dir);
        }
    }
}

#[test]
fn the_changelog_and_the_cmake_package_have_the_programs_version() {
    let (dir, version) = (Dir::new(), env!("CARGO_PKG_VERSION"));
    assert_eq!(dir.ok("grep -m1 '^## ' $REPO/CHANGELOG.md"), format!("## {version}\n"));
    dir.ok(&format!("grep -F 'set(PACKAGE_VERSION {version})' $(hipcc-guard cmake-dir)/HipccGuardConfigVersion.cmake"));
}
