//! The GitHub Action, and the example workflows that use it.

use serde_json::json;

use crate::support::Dir;

pub const STEPS: &str = "$T/python/bin/python $REPO/tests/e2e/steps.py";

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

#[test]
fn the_farm_workflow_passes_actionlint() {
    need!("recent/bin/actionlint", "shellcheck", "git");
    let dir = Dir::new();
    dir.ok("git init -q; install -D {$REPO,.github/actions/hipcc-guard}/action.yml");
    dir.quiet("install -D {$REPO/examples,.github/workflows}/farm.yml; $T/recent/bin/actionlint");
}
