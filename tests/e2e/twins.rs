//! One compile serves the GPUs that get the same code, and gives each what clang would have.

use serde_json::{Value, json};

use crate::caches::{CCACHES, with_sccache};
use crate::enforcement::with_debians_hipcc;
use crate::record::lines;
use crate::split::{compiled, is_as_bare, new_drivers, splitting, splitting_in};
use crate::support::{Dir, ROCM_7, cases, each, tools};

/// Three GPUs of one set, two of another, and one of none.
const SIX: &str = "--offload-arch=gfx1030,gfx1031,gfx1036,gfx1100,gfx1200,gfx1201";
const TWO: &str = "--offload-arch=gfx1030,gfx1031";

/// The library function asks which GPU it is for.
const CALLS_LIBRARY: &str = r#"
typedef char char4 __attribute__((ext_vector_type(4)));
extern "C" __attribute__((device)) int __ockl_sdot4(char4, char4, int, bool);
__attribute__((device, used)) int square(char4 bytes) { return __ockl_sdot4(bytes, bytes, 0, false); }
"#;

/// A folder with the logging compiler, in which twins are on and splitting is off.
fn twinning(mut dir: Dir) -> Dir {
    dir.set("HIPCC_GUARD_SPLIT", "off").set("HIPCC_GUARD_TWINS", "on");
    dir
}

/// What the logging compiler compiles for this command, once the toolchain has been examined.
#[track_caller]
fn compiles_for(dir: &Dir, command: &str) -> String {
    dir.ok(&format!("hipcc-guard explain {command}; rm -f jobs; hipcc-guard {command}"));
    compiled(dir)
}

fn last_line(dir: &Dir) -> Value {
    lines(dir, "r").pop().unwrap()
}

#[test]
fn twins_are_byte_for_byte_what_each_clang_writes() {
    let on_host = each(&["clang++-19", "clang++-22"]).into_iter().map(|clang| (splitting(), clang));
    let new_drivers = new_drivers().into_iter().map(|(dir, clang)| (dir, clang.to_owned()));
    for (dir, clang) in on_host.chain(new_drivers) {
        let dir = twinning(dir);
        // The name is in the kernel's data too, where it must stay.
        dir.write("device.h", "__attribute__((device, used)) char name[] = \"amdgcn-amd-amdhsa--gfx1030\";\n");
        for (flags, parts) in cases([
            (format!("$N {SIX} -g"), 4),
            ("$N --offload-arch=gfx900:xnack-,gfx90c:xnack-,gfx902".to_owned(), 3),
            (format!("-nogpuinc -nogpulib -O2 {TWO} --target=x86_64-pc-windows-msvc"), 2),
        ]) {
            is_as_bare(&dir, &format!("{clang} {flags} -cuid=k -c k.hip -o k.o"), "k.o", parts);
        }
        let device_only = format!("{clang} $N {SIX} -cuid=k --cuda-device-only k.hip -o k.hsaco");
        is_as_bare(&dir, &device_only, "k.hsaco", 3);
        dir.quiet(&format!("hipcc-guard --guard-compress=off --guard-split=on {device_only}; cmp k.hsaco bare"));
    }
}

#[test]
fn clang_cl_and_hipcc_have_twins() {
    need!("clang-cl-22", "hipcc/usr");
    let mut dir = with_debians_hipcc(twinning(splitting()));
    dir.set("HIPCC_GUARD_COMPRESS", "on");
    let for_cl = format!("clang-cl-22 /c /WX /O2 /GS- -clang:-nogpuinc -clang:-nogpulib {TWO} -cuid=k");
    is_as_bare(&dir, &format!("{for_cl} -o k.obj -- k.hip"), "k.obj", 2);
    is_as_bare(&dir, &format!("$HIPCC $N {TWO} -cuid=k -c k.cpp -o k.o"), "k.o", 2);
    is_as_bare(&dir, &format!("$HIPCC $N {TWO} -cuid=k --genco k.cpp -o k.hsaco"), "k.hsaco", 1);
}

#[test]
fn only_one_gpu_of_a_set_is_compiled_and_the_depfile_covers_all() {
    need!("clang++-22");
    let dir = twinning(splitting());
    dir.write("device.h", "#ifdef __gfx1036__\n#include \"empty.h\"\n#endif\n").write("empty.h", "#define UNUSED\n");
    let command = format!("./clang++ $N {SIX} -c k.hip -MD");
    assert_eq!(compiles_for(&dir, &command), "gfx1030 gfx1100 gfx1200 host");
    dir.ok(&format!("cp k.d twins.d; hipcc-guard --guard-twins=off {command}; cmp k.d twins.d; grep empty.h k.d"));
    assert_eq!(compiled(&dir), "whole");
    let sets = ["twins: gfx1031, gfx1036 written from the code for gfx1030", "gfx1201 written from"];
    dir.says(&format!("hipcc-guard explain {command}"), 0, &sets);
    // A list without twins is an ordinary compile.
    assert_eq!(compiles_for(&dir, "./clang++ $F -c k.hip"), "whole");
    dir.says("hipcc-guard explain ./clang++ $F -c k.hip", 0, &["no twins: no two of the GPUs"]);
}

#[test]
fn whatever_tells_two_gpus_apart_has_both_compiled() {
    need!("clang++-22");
    let dir = twinning(splitting());
    let only_1031 = |text: &str| format!("#ifdef __gfx1031__\n{text}\n#endif\n");
    let in_function =
        |body: &str| format!("__attribute__((device, used)) int f(int *p) {{ int v = 0; {body} return v; }}");
    let unrolled = in_function("\n#pragma unroll N\nfor (int i = 0; i < *p; i++) v = v * v + p[i];");
    let stepping = r#"asm("v_mov_b32 %0, .amdgcn.gfx_gener" "ation_stepping" : "=v"(v));"#;
    dir.write("empty.h", "").ok(&format!(
        "$CC22 $N {TWO} --cuda-device-only --no-offload-arch=gfx1031 -emit-llvm -c -x hip empty.h -o more.bc"
    ));
    for (header, flags, reason) in cases([
        (only_1031("#undef VALUE\n#define VALUE 2"), "", "preprocessed text differs"),
        (only_1031("#warning only here"), "", "preprocessed text differs"),
        (format!("#define N 2\n{}{unrolled}", only_1031("#undef N\n#define N 4")), "", "preprocessed text differs"),
        (in_function(stepping), "", "assembly in the source"),
        (String::new(), "-Xarch_gfx1031 -O1", "other options"),
        (String::new(), "-g -fdebug-macro", "each GPU's macros"),
        (String::new(), "-Xoffload-linker --build-id", "the GPUs' link"),
        (String::new(), "--cuda-device-only -Xclang -mlink-bitcode-file -Xclang more.bc -w", "linked bitcode"),
        (String::new(), "-fgpu-rdc", "-fgpu-rdc"),
    ]) {
        dir.write("device.h", &header);
        let compile = format!("./clang++ $N {TWO} {flags} -cuid=k -c k.hip");
        assert_eq!(compiles_for(&dir, &compile), "whole");
        dir.says(&format!("hipcc-guard run -- hipcc-guard {compile}"), 0, &["with no twins: ", reason]);
    }
}

#[test]
fn the_device_libraries_and_their_version_constant_tell_some_apart() {
    need!("clang++-22", "rocm/bin");
    let mut dir = twinning(splitting());
    dir.set("HIPCC_GUARD_RECORD", dir.path("r")).set("ROCM_PATH", tools().join("rocm"));
    dir.write("device.h", CALLS_LIBRARY);
    let compile = |flags: &str| format!("./clang++ -nogpuinc {flags} -cuid=k -c k.hip -o k.o");
    let apart = "gfx900, gfx902 against gfx90c: the device libraries tell them apart";
    dir.says(&format!("hipcc-guard explain {}", compile("-O2 --offload-arch=gfx900,gfx902,gfx90c")), 0, &[apart]);

    // Without optimisation the constant stays in the code, which shows only once that is compiled.
    for (level, jobs, twins) in [("-O2", "gfx1030 host", 1), ("-O0", "gfx1030 gfx1031 host", 0)] {
        let compile = compile(&format!("{level} {TWO}"));
        assert_eq!((compiles_for(&dir, &compile).as_str(), &last_line(&dir)["twins"]), (jobs, &json!(twins)));
        is_as_bare(&dir, &compile, "k.o", 2);
    }
    dir.says("hipcc-guard stats r", 0, &["holds the GPU's version as data"]);

    let reading = "extern \"C\" __attribute__((constant)) const int __oclc_ISA_version;\n#undef VALUE\n";
    dir.write("device.h", format!("{reading}#define VALUE __oclc_ISA_version\n"));
    assert_eq!(compiles_for(&dir, &compile(&format!("-O2 {TWO}"))), "whole");
}

#[test]
fn clang_24s_question_for_the_processor_is_seen() {
    need!(ROCM_7);
    let dir = twinning(splitting_in(Dir::in_rocm_7()));
    dir.write("device.h", "#undef VALUE\n#define VALUE (__builtin_amdgcn_processor_is(\"gfx1031\") ? 2 : 1)\n");
    let compile = format!("clang++-24 $N {TWO} -cuid=k -c k.hip");
    dir.says(&format!("hipcc-guard explain {compile}"), 0, &["no twins: ", "processor_is"]);
    is_as_bare(&dir, &compile, "k.o", 0);
}

#[test]
fn a_compiler_that_treats_twins_differently_fails_the_trial_or_the_check() {
    need!("clang++-22");
    let mut dir = twinning(splitting());
    // No real compiler does, so the script gives gfx1031 another option.
    let otherwise_for =
        |source: &str| format!("if [[ $job == gfx1031 && $* == *{source}* ]]; then set -- \"$@\" -O0; fi");
    let compile = format!("./clang++ $N {TWO} -c k.hip");
    dir.set("HOOK", otherwise_for("trial.hip"));
    dir.says(&format!("hipcc-guard explain {compile}"), 0, &["gfx1030 against gfx1031: a trial kernel"]);

    dir.set("HOOK", "").ok("touch clang++");
    dir.says(&format!("hipcc-guard run --guard-twins=check -- hipcc-guard {compile}"), 0, &["Twins checked: 1"]);
    assert_eq!(compiles_for(&dir, &format!("{compile} --guard-twins=check")), "gfx1030 gfx1031 host");
    dir.set("HOOK", otherwise_for("k.hip"));
    let phrases = ["k.hip: the code for gfx1031 is not", "for gfx1030: byte 0x"];
    dir.says(&format!("rm k.o; hipcc-guard --guard-twins=check {compile}"), 1, &phrases);
    assert!(!dir.has("k.o"));
}

#[test]
fn the_trial_leaves_the_users_depfile_alone() {
    need!("clang++-22");
    let dir = twinning(splitting());
    dir.write("deps.cfg", "-MD -MF k.d\n").write("k.d", "old\n");
    dir.says(&format!("hipcc-guard explain $CC22 --config=./deps.cfg $N {TWO} -c k.hip"), 0, &["written from"]);
    assert_eq!(dir.text("k.d"), "old\n");
}

#[test]
fn the_toolchain_is_examined_once_however_many_compiles_start_together() {
    need!("clang++-22");
    let mut dir = twinning(splitting());
    dir.set("HOOK", "[[ $* == *trial.hip* ]] && echo $job >>trials");
    dir.quiet(&format!("seq 4 | xargs -P4 -I@ hipcc-guard ./clang++ $N {TWO} -c k.hip -o @.o"));
    assert_eq!(dir.ok("sort trials"), "gfx1030\ngfx1031\n");
}

#[test]
fn caches_serve_twins_and_see_an_edit_that_parts_them() {
    need!("clang++-22", "recent/bin/sccache");
    let (dir, _server) = with_sccache(twinning(splitting()));
    for cache in each(&[CCACHES[0], CCACHES[1], "recent/bin/sccache"]) {
        for split in cases(["off", "on"]) {
            let compile = format!("./clang++ $N {TWO} -cuid=k -DSPLIT={split} -x hip -c k.hip -o k.o -MD");
            let build = |header: &str| {
                dir.write("device.h", header).ok("touch -d '1 hour ago' device.h");
                let jobs = compiles_for(&dir, &format!("--guard-split={split} {cache} {compile}"));
                dir.ok(&format!("{compile} -o bare.o -MF bare.d"));
                assert_eq!((dir.versions("k.o"), dir.code("k.o")), (vec![2], dir.code("bare.o")), "{cache}");
                jobs
            };
            dir.ok("rm -rf .ccache/*");
            assert_eq!([build("\n"), build("\n")], ["gfx1030 host", ""], "{cache}");
            assert_ne!(build("#ifdef __gfx1031__\n#undef VALUE\n#define VALUE 2\n#endif\n"), "", "{cache}");
        }
    }
}

#[test]
fn a_kernel_that_is_written_as_a_twin_runs() {
    need!("clang++-22", "fake-gpu/fake-gpu.so", ROCM_7);
    let mut rocm_6 = Dir::new();
    rocm_6.set("ROCM_PATH", tools().join("rocm"));
    for (dir, clang) in [(rocm_6, "clang++-22"), (Dir::in_rocm_7(), "clang++-24 $NEW_CLANG")] {
        // The probe's own use of the target's name would tell the two apart.
        dir.write("probe.hip", include_str!("probe.hip").replace("= __amdgcn_target_id__", "= \"twin\""));
        let compile = format!("{clang} -O2 --offload-arch=gfx1030,gfx1032,gfx1200,gfx1201 -c probe.hip");
        dir.ok(&format!(
            "hipcc-guard --guard-twins=on --guard-record=r {compile}; {clang} --hip-link probe.o -o probe"
        ));
        assert_eq!(last_line(&dir)["twin_sets"], json!([["gfx1030", "gfx1032"], ["gfx1200", "gfx1201"]]));
        for gpu in ["gfx1032", "gfx1201"] {
            dir.on_gpu(gpu, "./probe").says(0, &["ran twin\n"]);
        }
    }
}

#[test]
fn the_summary_says_what_twins_saved_or_would_save() {
    need!("clang++-22");
    let dir = Dir::new();
    let rule = format!("hipcc-guard $CC22 -nogpuinc -nogpulib -O2 {SIX} -c k.hip");
    let would =
        ["--guard-twins=on would save up to 3 of 6 GPU compiles", "gfx1030 = gfx1031 = gfx1036, gfx1200 = gfx1201"];
    dir.says(&format!("hipcc-guard run -- {rule}"), 0, &would);
    let saved = ["with twins: gfx1030 = gfx1031 = gfx1036", "Twins saved 3 GPU compiles, or "];
    dir.says(&format!("hipcc-guard run --guard-twins=on -- {rule}"), 0, &saved);
}
