//! The GitHub Action, and the example workflows that use it.

use serde_json::{Value, json};

use crate::support::{Dir, Run};

/// Runs the steps of a job here. It takes a workflow, the job's name, and the values of expressions as JSON.
pub const STEPS: &str = "$T/python/bin/python $REPO/tests/e2e/steps.py";

/// A repository with the action in it.
fn repository() -> Dir {
    let dir = Dir::new();
    dir.ok("git init -q
        mkdir -p .github/{workflows,actions/hipcc-guard}
        cp $REPO/action.yml .github/actions/hipcc-guard
        cp $REPO/examples/nightly.yml .github/workflows");
    dir
}

/// Also holds a compressed and a plain object, with names that a shell or an annotation could misread.
/// Whatever takes the first name for a command makes the file `run`.
fn repository_with_objects() -> Dir {
    let dir = repository();
    dir.ok("hipcc-guard $CC22 $F -c k.hip -o 'good $(touch run) 1.o'
        $CC22 $F -c k.hip -o ./-100%.o");
    dir
}

/// Runs the action, which must not run any of its inputs. The job's summary goes to `summary`.
#[track_caller]
fn run_action(dir: &Dir, inputs: Value) -> Run {
    let step = json!({"uses": "./.github/actions/hipcc-guard", "with": inputs});
    dir.write("gate.yml", json!({"jobs": {"gate": {"steps": [step]}}}).to_string());
    let run = dir.run(&format!("GITHUB_STEP_SUMMARY=summary {STEPS} gate.yml gate {{}}"));
    assert!(!dir.has("run"), "expected no input to be run as a command\n{run}");
    run
}

#[test]
fn the_action_passes_good_files_that_are_named_by_lines_and_globs() {
    need!("clang++-22", "python/bin/python", "shellcheck", "git");
    let dir = repository_with_objects();
    let inputs =
        json!({"paths": "good $(touch run) 1.o\r\n\n good*.o\n", "require-arch": "gfx90a;gfx1100", "deep": true});
    run_action(&dir, inputs).says(0, &["Passed."]);
    assert!(dir.text("summary").contains("verify: passed"));
}

#[test]
fn the_action_is_deep_unless_it_is_told_to_be_quick() {
    need!("clang++-22", "python/bin/python", "shellcheck", "git");
    let dir = repository_with_objects();
    run_action(&dir, json!({"paths": "good*", "strict": true, "quick": true})).says(1, &["=not-checked::", "--quick"]);
    run_action(&dir, json!({"paths": "good*", "strict": true, "quick": true, "deep": true})).says(0, &["Passed."]);
    run_action(&dir, json!({"paths": "good*", "strict": true, "deep": false})).says(0, &["Passed."]);
}

#[test]
fn the_action_annotates_each_violation() {
    need!("clang++-22", "python/bin/python", "shellcheck", "git");
    let dir = repository_with_objects();
    let annotations = ["::error title=uncompressed-bundle::-100%25.o: ", "::error title=max-size::"];
    run_action(&dir, json!({"paths": "-100%.o", "max-size": "1kB"})).says(1, &annotations);
    assert!(dir.text("summary").contains("verify: failed"));
}

#[test]
fn the_action_hands_on_every_limit() {
    need!("clang++-22", "python/bin/python", "shellcheck", "git");
    let dir = repository_with_objects();
    dir.write("k.lz4", b"\x04\x22\x4D\x18");
    let limits = json!({
        "paths": "good*\nk.lz4",
        "only-arch": "gfx110X",
        "max-total-size": "1kB",
        "strict": true,
        "against": "k.lz4",
        "max-growth": "5%",
    });
    let annotations = ["=unwanted-arch::", "=max-total-size::", "=max-growth::", "=not-checked::k.lz4"];
    run_action(&dir, limits).says(1, &annotations);
}

#[test]
fn the_action_takes_its_inputs_as_data() {
    need!("clang++-22", "python/bin/python", "shellcheck", "git");
    let dir = repository_with_objects();
    run_action(&dir, json!({"paths": "good*\nnone*`touch run`"})).says(2, &["::error title=unreadable::none*"]);
    run_action(&dir, json!({"paths": "good*", "rocm": "6; touch run"})).says(2, &["expected a ROCm version"]);
}

#[test]
fn the_nightly_workflow_passes_actionlint() {
    need!("recent/bin/actionlint", "shellcheck", "git");
    repository().quiet("$T/recent/bin/actionlint");
}

/// The command that runs a job of the nightly workflow for Linux, with ROCm from an archive in the folder.
fn nightly_job(dir: &Dir, job: &str) -> String {
    let context = json!({
        "matrix.platform.name": "linux",
        "matrix.platform.suffix": "",
        "matrix.platform.ending": "tar.gz",
        "vars.ROCM_URL": format!("file://{}", dir.path("rocm-PLATFORM.tgz").display()),
        "github.token": "none",
    });
    format!("{STEPS} .github/workflows/nightly.yml {job} '{context}'")
}

/// With [`SERVER`], this stands in for llama.cpp.
const SERVER_PROJECT: &str = "cmake_minimum_required(VERSION 3.21)
set(CMAKE_HIP_ARCHITECTURES ${GPU_TARGETS})
project(llama HIP)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY bin)
add_executable(llama-server server.hip)
";

const SERVER: &str = r#"#include <hip/hip_runtime.h>
#include <stdio.h>
__global__ void k() {}
int main() { int v; hipRuntimeGetVersion(&v); printf("runtime %d", v); }
"#;

#[test]
fn the_nightly_workflow_builds_once_and_packs_a_server_that_starts() {
    need!("clang++-22", "python/bin/python", "rocm/bin", "shellcheck", "git", "curl");
    let dir = repository();
    dir.write("server.hip", SERVER).write("CMakeLists.txt", SERVER_PROJECT);
    dir.ok("mkdir root
        ln -s $T/rocm/* root
        tar -cf - -C root . | gzip -1 >rocm-linux.tgz
        rm -r root
        git -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m start
        sed -i 's/FAMILIES: .*/FAMILIES: gfx1100 gfx120X/; s/--from rocm/& --level 1/' .github/workflows/nightly.yml");
    let job = format!("HIPCC_GUARD_RECORD=$PWD/record {}", nightly_job(&dir, "build"));
    dir.says(&job, 0, &["llama-linux-gfx120X.tar.gz", "2 of 2 archives passed.", "runtime 603"]);
    dir.says("hipcc-guard stats record", 0, &["with twins: gfx1200 = gfx1201"]);
}

#[test]
fn the_nightly_workflows_alert_names_the_run() {
    need!("python/bin/python", "shellcheck", "git");
    let dir = repository();
    dir.script("bin/gh", "echo \"$*\"");
    let alert = nightly_job(&dir, "alert");
    dir.says(&format!("PATH=$PWD/bin:$PATH GITHUB_RUN_ID=7 {alert}"), 0, &["issue create", "/runs/7"]);
}

#[test]
fn the_farm_workflow_passes_actionlint() {
    need!("recent/bin/actionlint", "shellcheck", "git");
    let dir = Dir::new();
    dir.ok("git init -q; install -D {$REPO,.github/actions/hipcc-guard}/action.yml");
    dir.quiet("install -D {$REPO/examples,.github/workflows}/farm.yml; $T/recent/bin/actionlint");
}
