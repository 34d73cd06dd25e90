//! The gate's verdict on architectures and runtimes, against what AMD's own runtime does.

use crate::support::{Dir, ROCM_7, has, rules, tools};

/// An emulated GPU: the variables that make it, and its full name for `--require-arch`.
type Gpu = (&'static str, &'static str, &'static str);

const fn gpu(name: &'static str) -> Gpu {
    (name, "", name)
}

const GFX11: &[Gpu] = &[gpu("gfx1100"), gpu("gfx1101"), gpu("gfx1152"), gpu("gfx1153"), gpu("gfx1030")];
const GFX90A: &[Gpu] = &[
    ("gfx90a", "FAKE_GPU_SRAMECC=1", "gfx90a"),
    ("gfx90a", "FAKE_GPU_SRAMECC=1 HSA_XNACK=1", "gfx90a:xnack+"),
    ("gfx90a", "", "gfx90a:sramecc-"),
];
const GFX9: &[Gpu] = &[gpu("gfx900"), gpu("gfx906"), gpu("gfx909"), gpu("gfx940"), gpu("gfx942"), gpu("gfx950")];
const GFX1100: &[Gpu] = &[gpu("gfx1100")];

/// The entries of a bundle, each as `LABEL=CODE` or as one name for both; its format version; the GPUs to try.
const PROGRAMS: [(&str, u8, &[Gpu]); 15] = [
    ("gfx1100", 2, GFX11),
    ("gfx1100", 3, GFX1100),
    ("gfx1100 gfx1030 gfx1152 gfx1153", 2, GFX11),
    ("gfx1100 gfx90a", 2, GFX90A),
    ("gfx90a:xnack-", 2, GFX90A),
    ("gfx90a:xnack+ gfx1101", 2, GFX90A),
    ("gfx90a:sramecc+", 2, GFX90A),
    ("gfx90a:sramecc- gfx1100=gfx1100-version-5", 2, &[GFX90A[0], GFX90A[2], GFX1100[0]]),
    ("gfx11-generic", 2, GFX11),
    ("gfx11-generic gfx1100", 2, &[gpu("gfx1100"), gpu("gfx1101")]),
    ("gfx9-generic gfx9-4-generic", 2, GFX9),
    ("gfx9-generic gfx906 gfx950", 2, &[gpu("gfx906"), gpu("gfx950")]),
    ("gfx1250", 2, &[gpu("gfx1250")]),
    ("gfx1100=gfx1030", 2, &[gpu("gfx1100"), gpu("gfx1030")]),
    ("gfx1101=gfx1100", 2, &[gpu("gfx1100"), gpu("gfx1101")]),
];

/// All that the probe needs of the device libraries, which ROCm 6.3 lacks for newer GPUs.
const THREAD_INDEX: &str =
    r#"extern "C" __device__ size_t __ockl_get_local_id(unsigned) { return __builtin_amdgcn_workitem_id_x(); }"#;

/// Compiles each code object once, and bundles them.
const BUNDLE: &str = r#"
    targets=host-x86_64-unknown-linux-gnu inputs=(-input=/dev/null)
    for entry in $1; do
        code=${entry#*=} targets+=,hipv4-amdgcn-amd-amdhsa--${entry%=*} inputs+=("-input=$code.co")
        [[ $code == *-version-5 ]] && version=5 || version=6
        [[ -f $code.co ]] || $PROBE --cuda-device-only --no-gpu-bundle-output -mcode-object-version=$version \
            --offload-arch="${code%-version-5}" -o "$code.co"
    done
    COMPRESSED_BUNDLE_FORMAT_VERSION=$2 clang-offload-bundler-22 -type=o -bundle-align=4096 -compress \
        -targets="$targets" "${inputs[@]}" -output=bundle
"#;

/// Makes `program` around the file `bundle`. The host's side is compiled once.
const LINK: &str = r#"
    [[ -f host.o ]] || $PROBE --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang bundle -c -o host.o
    objcopy --update-section .hip_fatbin=bundle host.o program.o
    c++ program.o ${ROCM_PATH:+-L"$ROCM_PATH/lib"} -lamdhip64 -Wl,--allow-shlib-undefined -o program
"#;

/// A folder with the scripts `make-bundle` and `link`, for each runtime that is at hand, and that one's release.
fn runtimes() -> Vec<(Dir, &'static str)> {
    let mut runtimes = Vec::new();
    if ["clang++-22", "clang-offload-bundler-22", "llvm-objcopy-22", "fake-gpu/fake-gpu.so"].into_iter().all(has) {
        let mut dir = Dir::new();
        dir.set("ROCM_PATH", tools().join("rocm"));
        runtimes.push((dir, "6.3"));
    }
    if has(ROCM_7) {
        runtimes.push((Dir::in_rocm_7(), "7.2"));
    }
    for (dir, _) in &mut runtimes {
        dir.set("PROBE", "clang++-22 -O2 -nogpulib -cuid=probe probe.hip");
        dir.write("probe.hip", [include_str!("probe.hip"), THREAD_INDEX].concat());
        dir.script("make-bundle", &format!("set -e{BUNDLE}")).script("link", &format!("set -e{LINK}"));
    }
    runtimes
}

#[test]
fn verify_passes_exactly_the_programs_that_the_runtime_runs() {
    for (dir, rocm) in runtimes() {
        let mut runs = 0;
        for (entries, version, gpus) in PROGRAMS {
            dir.ok(&format!("./make-bundle '{entries}' {version}; ./link"));
            for (processor, variables, gpu) in gpus {
                let run = dir.on_gpu(processor, &format!("{variables} ./program"));
                let report = dir.report(&format!("program --strict --rocm {rocm} --require-arch {gpu}"));
                let case = format!("{entries} in version {version} on {gpu} with ROCm {rocm}");
                assert_eq!(report["ok"], run.status == 0, "{case}\n{run}\n{report:#}");
                runs += usize::from(run.status == 0);
            }
        }
        assert_eq!(runs, if rocm == "6.3" { 15 } else { 27 }, "so many of the pairs have code that runs on {rocm}");
    }
}

const LABELS: [&str; 13] = [
    "hip-amdgcn-amd-amdhsa--gfx1100",
    "hcc-amdgcn-amd-amdhsa--gfx1100",
    "openmp-amdgcn-amd-amdhsa--gfx1100",
    "hipv5-amdgcn-amd-amdhsa--gfx1100",
    "HIPV4-amdgcn-amd-amdhsa--gfx1100",
    "hip-amdgcn-amd-amdhsa-gfx1100",
    "hipv4-amdgcn-amd-amdhsa---gfx1100",
    "hipv4-amdgcn-amd-amdhsa-unknown-gfx1100",
    "hipv4-amdgcn-amd-amdpal--gfx1100",
    "hipv4-amdgpu11.00-amd-amdhsa--gfx1100",
    "hipv4-amdgcn-amd-amdhsa--GFX1100",
    "hipv4-amdgcn-amd-amdhsa--gfx1100:xnack-",
    "hipv4-amdgcn-amd-amdhsa--",
];

/// A plain bundle with one entry. clang's bundler would mend or refuse an odd label.
fn bundle_of(label: &str, code: &[u8]) -> Vec<u8> {
    let numbers = [1, 4096, code.len() as u64, label.len() as u64].map(u64::to_le_bytes).concat();
    let mut table = [b"__CLANG_OFFLOAD_BUNDLE__", &numbers[..], label.as_bytes()].concat();
    table.resize(4096, 0);
    [&table, code].concat()
}

#[test]
fn verify_passes_exactly_the_labels_that_the_runtime_finds() {
    for (dir, rocm) in runtimes() {
        dir.ok("./make-bundle gfx1100 2");
        let mut runs = 0;
        for label in LABELS {
            dir.write("bundle", bundle_of(label, &dir.bytes("gfx1100.co")));
            dir.ok("./link; mv program plain");
            // Compression would hide this one from the runtime.
            let status = i32::from(label.starts_with("hcc-"));
            dir.run("hipcc-guard shrink bundle --level 1 --in-place").ends_with(&[status]);
            dir.ok("./link");
            for program in ["plain", "program"] {
                let run = dir.on_gpu("gfx1100", &format!("./{program}"));
                let report = dir.report(&format!("{program} --quick --rocm {rocm}"));
                let is_found = !rules(&report).contains(&"unloadable-bundle");
                assert_eq!(is_found, run.status == 0, "{label} in {program} on {rocm}\n{run}\n{report:#}");
                runs += usize::from(is_found);
            }
        }
        assert_eq!(runs, if rocm == "6.3" { 8 } else { 6 });
    }
}

/// Each makes `edited` from the code object `gfx1100.co`.
const EDITS: [&str; 11] = [
    "cp gfx1100.co edited",
    "llvm-objcopy-22 --strip-debug gfx1100.co edited",
    "llvm-objcopy-22 --discard-all -R .comment gfx1100.co edited",
    "llvm-strip-22 gfx1100.co -o edited",
    "llvm-strip-22 --strip-unneeded gfx1100.co -o edited",
    "llvm-strip-22 --strip-sections gfx1100.co -o edited",
    "llvm-objcopy-22 --strip-symbol probe.kd gfx1100.co edited",
    "llvm-objcopy-22 -R .note gfx1100.co edited",
    "head -c -64 gfx1100.co >edited",
    "head -c 4000 /dev/zero >edited",
    "$PROBE --cuda-device-only -fhip-emit-relocatable --no-gpu-bundle-output --offload-arch=gfx1100 -c -o edited",
];

#[test]
fn verify_passes_exactly_the_code_objects_that_the_runtime_loads() {
    for (dir, rocm) in runtimes() {
        dir.ok("./make-bundle gfx1100 2; ./link");
        let mut runs = 0;
        for edit in EDITS {
            dir.ok(&format!("{edit}; cp edited edited.co; ./make-bundle gfx1100=edited 2"));
            for (file, options) in [("edited", "--quick"), ("bundle", "")] {
                let run = dir.on_gpu("gfx1100", &format!("./program {file}"));
                let report = dir.report(&format!("{file} {options}"));
                assert_eq!(report["ok"], run.status == 0, "{file} on {rocm} after {edit}\n{run}\n{report:#}");
                assert!(file == "edited" || run.status == 0 || rules(&report) == ["unloadable-code-object"], "{edit}");
                runs += usize::from(run.status == 0);
            }
        }
        assert_eq!(runs, 6);
        dir.ok("llvm-objcopy-22 --only-keep-debug gfx1100.co k.debug; cp edited k.o; hipcc-guard verify k.debug k.o");
    }
}

#[test]
fn other_releases_are_judged_by_the_table() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("hipcc-guard $CC22 -nogpuinc -nogpulib -fPIC --offload-arch=gfx11-generic -c k.hip
            cc -shared -fPIC runtime.c -Wl,-soname,libamdhip64.so.7 -o hip.so; cc -shared k.o hip.so -o seven.so
            $CC22 -nogpuinc -nogpulib --offload-arch=gfx11-generic,gfx12-generic -c k.hip -o plain.o
            hipcc-guard --guard-compress=on $CC22 -nogpuinc -nogpulib --offload-arch=gfx11-generic,gfx12-generic \\
                -c k.hip -o two.o");
    for (arguments, broken, unchecked) in [
        ("k.o --rocm 6.3", "unloadable-code-object", 0),
        ("k.o --rocm 6.4", "", 0),
        ("k.o --quick --rocm 6.4", "", 1),
        ("k.o --rocm 6.4 --require-arch gfx1101", "", 0),
        ("k.o --rocm 6.4 --require-arch gfx1152", "missing-arch", 0),
        ("k.o --rocm 7.1 --require-arch gfx1152", "", 1),
        ("two.o --rocm 6.4", "unloadable-bundle", 0),
        ("two.o --rocm 6.4 --require-arch gfx1100", "unloadable-bundle", 0),
        ("two.o --rocm 7.0", "", 0),
        ("plain.o --rocm 6.4", "uncompressed-bundle", 0),
        ("seven.so --rocm 6.4", "wrong-runtime", 0),
        ("seven.so --rocm 7.0", "", 0),
    ] {
        let report = dir.report(arguments);
        let found = (rules(&report).join(" "), report["not_checked"].as_array().unwrap().len());
        assert_eq!(found, (broken.to_owned(), unchecked), "{arguments}");
    }
}

/// These import hipBLAS and hipBLASLt, and not the runtime.
#[test]
fn a_librarys_rocm_shows_in_the_blas_that_it_imports() {
    need!("real/bnb-linux");
    let dir = Dir::new();
    for (built_with, rocm, is_wrong) in [(64, "6.4", false), (64, "7.2", true), (72, "6.4", true), (72, "7.2", false)] {
        let report = dir.report(&format!("$T/real/bnb-linux/*/*_rocm{built_with}.so --quick --rocm {rocm}"));
        assert_eq!(rules(&report).contains(&"wrong-runtime"), is_wrong, "{built_with} on {rocm}");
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
