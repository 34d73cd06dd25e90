//! What the guard makes, as AMD's own HIP runtime sees it. Only the GPU is emulated: see `scripts/toolchains/fake-gpu`.

use crate::support::{Dir, each, tools};

/// The GPUs that `$PROBE` compiles for.
const GPUS: [&str; 2] = ["gfx90a", "gfx1100"];

/// What the probe says when the runtime has found no code for its kernel.
const NO_KERNEL: &str = "launch: hipErrorInvalidDeviceFunction";

/// A folder with `probe.hip`. `$PROBE` is the flags to compile it with.
fn with_probe() -> Dir {
    let mut dir = Dir::new();
    dir.set("ROCM_PATH", tools().join("rocm")).set("PROBE", format!("-O2 --offload-arch={}", GPUS.join(",")));
    dir.write("probe.hip", include_str!("probe.hip"));
    dir
}

#[test]
fn guarded_programs_run_the_code_for_their_gpu() {
    need!("fake-gpu/fake-gpu.so");
    let dir = with_probe();
    for clang in each(&["clang++-19", "clang++-22"]) {
        dir.ok(&format!("hipcc-guard {clang} $PROBE probe.hip -o guarded"));
        assert_eq!(dir.versions("guarded"), [2], "{clang}");
        for gpu in GPUS {
            dir.runs_probe(gpu, "./guarded");
        }
    }
}

#[test]
fn device_links_and_the_new_driver_run() {
    need!("clang++-22", "fake-gpu/fake-gpu.so");
    let dir = with_probe();
    for (program, flags) in
        [("rdc", "-fgpu-rdc"), ("new-driver", "--offload-new-driver"), ("both", "-fgpu-rdc --offload-new-driver")]
    {
        let clang = format!("hipcc-guard $CC22 $PROBE {flags}");
        dir.ok(&format!("{clang} -c probe.hip; {clang} --hip-link probe.o -o {program}"));
        assert_eq!(dir.versions(program), [2], "{flags}");
        for gpu in GPUS {
            dir.runs_probe(gpu, &format!("./{program}"));
        }
    }
}

#[test]
fn shrunk_and_pruned_programs_run_and_a_pruned_gpu_does_not() {
    need!("clang++-22", "fake-gpu/fake-gpu.so");
    let dir = with_probe();
    dir.ok("$CC22 $PROBE probe.hip -o plain");
    dir.ok("hipcc-guard shrink plain -o shrunk; hipcc-guard shrink plain --keep-arch gfx1100 -o pruned");
    assert_eq!(["plain", "shrunk", "pruned"].map(|program| dir.versions(program)), [[0], [2], [2]]);
    for gpu in GPUS {
        dir.runs_probe(gpu, "./plain");
        dir.runs_probe(gpu, "./shrunk");
    }
    dir.runs_probe("gfx1100", "./pruned");
    let reason = ["Cannot find CO in the bundle", "for ISA: amdgcn-amd-amdhsa--gfx90a", NO_KERNEL];
    dir.on_gpu("gfx90a", "AMD_LOG_LEVEL=1 ./pruned").says(1, &reason);
}

#[test]
fn guarded_and_pruned_modules_run() {
    need!("clang++-22", "fake-gpu/fake-gpu.so");
    let dir = with_probe();
    // The loader's own kernel gives wrong answers, so right ones can only come from the module.
    dir.ok("$CC22 $PROBE -DBIAS=0 probe.hip -o loader");
    dir.ok("hipcc-guard $CC22 $PROBE --cuda-device-only probe.hip -o guarded.hsaco");
    dir.ok("hipcc-guard shrink guarded.hsaco --keep-arch gfx90a -o pruned.hsaco");
    assert_eq!(dir.versions("guarded.hsaco pruned.hsaco"), [2, 2]);
    for gpu in GPUS {
        dir.runs_probe(gpu, "./loader guarded.hsaco");
    }
    dir.runs_probe("gfx90a", "./loader pruned.hsaco");
}

/// The same code runs once it is in version 2, so the version is the reason.
#[test]
fn version_3_does_not_run_until_it_is_shrunk() {
    need!("clang++-22", "fake-gpu/fake-gpu.so");
    let dir = with_probe();
    dir.ok("$CC22 -O2 --offload-arch=gfx1100 --offload-compress probe.hip -o three; hipcc-guard shrink three -o two");
    assert_eq!((dir.versions("three"), dir.versions("two")), (vec![3], vec![2]));
    dir.on_gpu("gfx1100", "./three").says(1, &["Failed to decompress", NO_KERNEL]);
    dir.runs_probe("gfx1100", "./two");
}

#[test]
fn version_1_does_not_run_until_it_is_shrunk() {
    need!("clang++-22", "clang-18/bin", "fake-gpu/fake-gpu.so");
    let dir = with_probe();
    // clang 18 cannot read the device libraries at hand, so only its bundler is used.
    dir.ok("$CC22 -O2 --offload-arch=gfx1100 --cuda-device-only --no-gpu-bundle-output probe.hip -o code
        $T/clang-18/bin/clang-offload-bundler --type=o --compress --input=/dev/null --input=code --output=bundle \\
            --targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx1100
        $CC22 -O2 --offload-arch=gfx1100 --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang bundle -c probe.hip
        $CC22 --hip-link probe.o -o one; hipcc-guard shrink one -o two");
    assert_eq!((dir.versions("one"), dir.versions("two")), (vec![1], vec![2]));
    dir.on_gpu("gfx1100", "./one").says(1, &[NO_KERNEL]);
    dir.runs_probe("gfx1100", "./two");
}

#[test]
fn a_wrong_constant_gives_a_wrong_answer() {
    need!("clang++-22", "fake-gpu/fake-gpu.so");
    let dir = with_probe();
    dir.ok("hipcc-guard $CC22 -O2 --offload-arch=gfx1100 -DBIAS=1001 probe.hip -o wrong");
    dir.on_gpu("gfx1100", "./wrong").says(1, &["thread 0 wrote 1001, not 1000"]);
}

#[test]
fn every_kernel_of_the_shipped_ggml_hip_loads_after_shrinking() {
    need!("real/cyllama", "fake-gpu/load-all");
    let dir = Dir::new();
    dir.ok("cp $T/real/cyllama/*.libs/libggml-base* .; ln -s $T/real/cyllama/*.libs/libggml-hip* plain.so");
    dir.ok("hipcc-guard shrink plain.so --level 1 -o shrunk.so");
    dir.ok("hipcc-guard shrink plain.so --level 1 --keep-arch gfx1100 -o pruned.so");
    let plain = dir.loads_all_kernels("gfx1100", "plain.so");
    assert!(plain.starts_with("7182 of 7182 kernels loaded"), "{plain}");
    assert_eq!(dir.loads_all_kernels("gfx1100", "shrunk.so"), plain);
    assert_eq!(dir.loads_all_kernels("gfx1100", "pruned.so"), plain);
    // Another GPU has other code, so the digest tells them apart.
    let other = dir.loads_all_kernels("gfx942", "shrunk.so");
    assert_eq!(other, dir.loads_all_kernels("gfx942", "plain.so"));
    assert_ne!(other, plain);
    dir.on_gpu("gfx942", "$T/fake-gpu/load-all ./pruned.so").says(1, &["0 of 7182 kernels loaded"]);
}
