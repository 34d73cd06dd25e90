//! The ways to install the programs, and what comes with them.

use crate::action::STEPS;
use crate::recipes::pip_recipe;
use crate::support::{Dir, each};

#[test]
fn there_are_completions_and_a_man_page() {
    let dir = Dir::new();
    let completed = dir.ok(". <(hipcc-guard completions bash); COMP_WORDS=(hipcc-guard verify --req); COMP_CWORD=2; _hipcc__guard hipcc-guard --req verify; echo $COMPREPLY");
    assert_eq!(completed, "--require-arch\n");
    dir.says("hipcc-guard man", 0, &[".TH hipcc-guard 1", ".SH SHRINK", r"keep\-arch", r"\-\-guard\-level"]);
    dir.says("hipcc-guard", 2, &["Usage:"]);
    dir.says("cat $(hipcc-guard cmake-dir)/HipccGuardConfigVersion.cmake", 0, &[env!("CARGO_PKG_VERSION")]);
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
