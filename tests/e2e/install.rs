//! The ways to install the programs, and what comes with them.

use crate::action::STEPS;
use crate::recipes::pip_recipe;
use crate::support::{Dir, cases, each};

#[test]
fn bash_completes_an_option() {
    let completed = Dir::new().ok(". <(hipcc-guard completions bash)
        COMP_WORDS=(hipcc-guard verify --req)
        COMP_CWORD=2
        _hipcc__guard hipcc-guard --req verify
        echo $COMPREPLY");
    assert_eq!(completed, "--require-arch\n");
}

#[test]
fn the_man_page_covers_the_tools_and_the_wrapper() {
    Dir::new().says("hipcc-guard man", 0, &[".TH hipcc-guard 1", ".SH SHRINK", r"keep\-arch", r"\-\-guard\-level"]);
}

#[test]
fn without_arguments_it_shows_its_usage() {
    Dir::new().says("hipcc-guard", 2, &["Usage:"]);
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
        dir.ok(&format!(
            "rm -rf build
            {cmake} -B build
            {cmake} --build build"
        ));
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

/// This and the other ways to install put the programs in `root/bin`.
const FROM_A_WHEEL: &str = "$T/python/bin/maturin build --profile dev -m $REPO/Cargo.toml -o dist
    $T/python/bin/python -m venv --without-pip root
    $T/python/bin/pip --python root/bin/python install --no-index dist/*.whl";

const FROM_THE_CRATE: &str = "(cd $REPO; cargo package --locked --allow-dirty --no-verify)
    tar xf $CARGO_TARGET_DIR/package/*.crate
    cargo install --debug --locked --root root --path hipcc-guard-*";

const FROM_GIT: &str = "git init -q clone
    (cd $REPO; git ls-files -co --exclude-standard | tar c -T-) | tar x -C clone
    git -C clone add .
    git -C clone -c user.name=test -c user.email=test commit -qm test
    cargo install --debug --locked --root root --git file://$PWD/clone hipcc-guard";

/// One test, since the builds share one folder and so could only wait for each other.
#[test]
fn installed_from_the_crate_git_a_wheel_or_the_action_it_does_the_main_job() {
    need!("clang++-22", "cmake", "rocm/bin", "python/bin/maturin", "python/wheels", "git");
    let target = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    // The action's own step, with a cargo that spares the optimizer.
    let by_the_action = format!(
        "ln -s $REPO action
        PATH=$PWD/shim:${{PATH#*:}} {STEPS} install.yml job {{}}
        mv hipcc-guard root"
    );
    for install in cases([FROM_A_WHEEL, FROM_THE_CRATE, FROM_GIT, &by_the_action]) {
        let mut dir = Dir::new();
        dir.script("shim/cargo", &format!("exec {} \"$@\" --debug", env!("CARGO")));
        dir.write("install.yml", "jobs: {job: {steps: [uses: ./action]}}");
        // The compiled dependencies are shared, but not the folder of the programs that the other tests are running.
        let programs = dir.path("target");
        dir.set("CARGO_BUILD_BUILD_DIR", target).set("CARGO_TARGET_DIR", programs).ok(install);
        dir.set("PATH", format!("{}:/usr/bin:/bin", dir.path("root/bin").display()));
        dir.says("hip-guard --version", 0, &["clang version"]);
        pip_recipe(&dir);
        if install == FROM_A_WHEEL {
            cmake_finds_the_package_with_no_hint(&dir);
        }
    }
}

#[test]
fn the_changelog_and_the_cmake_package_have_the_programs_version() {
    let (dir, version) = (Dir::new(), env!("CARGO_PKG_VERSION"));
    assert_eq!(dir.ok("grep -m1 '^## ' $REPO/CHANGELOG.md"), format!("## {version}\n"));
    let version_file = "$(hipcc-guard cmake-dir)/HipccGuardConfigVersion.cmake";
    dir.says(&format!("cat {version_file}"), 0, &[version]);
    dir.ok(&format!("grep -F 'set(PACKAGE_VERSION {version})' {version_file}"));
}
