//! The gate's verdict on architectures and runtimes, against what AMD's own runtime does.

use crate::support::{Dir, rules, tools};

/// An emulated GPU: the variables that make it, and its full name for `--require-arch`.
const GPUS: [(&str, &str, &str); 7] = [
    ("gfx1100", "", "gfx1100"),
    ("gfx1101", "", "gfx1101"),
    ("gfx1153", "", "gfx1153"),
    ("gfx1030", "", "gfx1030"),
    ("gfx90a", "FAKE_GPU_SRAMECC=1", "gfx90a"),
    ("gfx90a", "FAKE_GPU_SRAMECC=1 HSA_XNACK=1", "gfx90a:xnack+"),
    ("gfx90a", "", "gfx90a:sramecc-"),
];

/// The entries of a bundle, each as `LABEL=CODE` or as one name for both, and its format version.
const PROGRAMS: [(&str, u8); 11] = [
    ("gfx1100", 2),
    ("gfx1100", 3),
    ("gfx1100 gfx1030 gfx1153 gfx90a", 2),
    ("gfx90a:xnack-", 2),
    ("gfx90a:xnack+ gfx1101", 2),
    ("gfx90a:sramecc+", 2),
    ("gfx90a:sramecc- gfx1100=gfx1100-version-5", 2),
    ("gfx11-generic", 2),
    ("gfx11-generic gfx1100", 2),
    ("gfx1100=gfx1030", 2),
    ("gfx1101=gfx1100", 2),
];

/// Compiles each code object and the host's side once, and puts one program together.
const BUILD: &str = r#"
    cc="clang++-22 -O2 -cuid=probe $REPO/tests/e2e/probe.hip"
    targets=host-x86_64-unknown-linux-gnu inputs=(-input=/dev/null)
    for entry in $1; do
        code=${entry#*=} targets+=,hipv4-amdgcn-amd-amdhsa--${entry%=*} inputs+=("-input=$code.co")
        [[ $code == *-version-5 ]] && version=5 || version=6
        [[ -f $code.co ]] || $cc --cuda-device-only --no-gpu-bundle-output -mcode-object-version=$version \
            --offload-arch="${code%-version-5}" -o "$code.co"
    done
    COMPRESSED_BUNDLE_FORMAT_VERSION=$2 clang-offload-bundler-22 -type=o -bundle-align=4096 -compress \
        -targets="$targets" "${inputs[@]}" -output=bundle
    [[ -f host.o ]] || $cc --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang bundle -c -o host.o
    objcopy --update-section .hip_fatbin=bundle host.o program.o
    clang++-22 program.o -L"$ROCM_PATH/lib" -lamdhip64 -Wl,--allow-shlib-undefined -o program
"#;

#[test]
fn verify_passes_exactly_the_programs_that_the_runtime_runs() {
    need!("clang++-22", "clang-offload-bundler-22", "objcopy", "fake-gpu/fake-gpu.so");
    let mut dir = Dir::new();
    dir.set("ROCM_PATH", tools().join("rocm")).script("build", &format!("set -e{BUILD}"));
    let mut runs = 0;
    for (entries, version) in PROGRAMS {
        dir.ok(&format!("./build '{entries}' {version}"));
        for (processor, variables, gpu) in GPUS {
            let run = dir.on_gpu(processor, &format!("{variables} ./program"));
            let report = dir.report(&format!("program --rocm 6.3 --require-arch {gpu}"));
            assert_eq!(report["ok"], run.status == 0, "{entries} in version {version} on {gpu}\n{run}\n{report:#}");
            runs += usize::from(run.status == 0);
        }
    }
    assert_eq!(runs, 15, "so many of the pairs have code that runs");
}

#[test]
fn other_releases_are_judged_by_the_table() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("hipcc-guard $CC22 -nogpuinc -nogpulib -fPIC --offload-arch=gfx11-generic -c k.hip
            cc -shared -fPIC runtime.c -Wl,-soname,libamdhip64.so.7 -o hip.so; cc -shared k.o hip.so -o seven.so");
    for (arguments, broken, unchecked) in [
        ("k.o --rocm 6.3", "unloadable-code-object", 0),
        ("k.o --rocm 6.4", "", 0),
        ("k.o --quick --rocm 6.4", "", 1),
        ("k.o --rocm 6.4 --require-arch gfx1101", "", 0),
        ("k.o --rocm 6.4 --require-arch gfx1152", "missing-arch", 0),
        ("k.o --rocm 7.1 --require-arch gfx1152", "", 1),
        ("seven.so --rocm 6.4", "wrong-runtime", 0),
        ("seven.so --rocm 7.0", "", 0),
    ] {
        let report = dir.report(arguments);
        let found = (rules(&report).join(" "), report["not_checked"].as_array().unwrap().len());
        assert_eq!(found, (broken.to_owned(), unchecked), "{arguments}");
    }
}

#[test]
fn only_arch_and_families_judge_a_file() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("hipcc-guard $CC22 $F -c k.hip");
    let members = "gfx110X-dgpu stands for gfx1100, gfx1101, gfx1102";
    dir.says("hipcc-guard verify k.o --only-arch gfx110X-dgpu", 1, &["unwanted-arch", "code for gfx90a,", members]);
    dir.ok("hipcc-guard verify k.o --only-arch gfx110X,dcgpu-all");
    assert_eq!(rules(&dir.report("k.o --require-arch gfx110X-dgpu")), ["missing-arch", "missing-arch"]);
    dir.says("hipcc-guard shrink k.o --keep-arch gfx110X-dgpu -o pruned.o", 0, &[members]);
    dir.ok("hipcc-guard verify pruned.o --only-arch gfx1100");
    dir.says("hipcc-guard verify k.o --only-arch gfx111X", 2, &["gfx110X"]);
}
