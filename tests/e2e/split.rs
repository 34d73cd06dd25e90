//! A split compile gives what a whole one gives: code, depfile and diagnostics.

use crate::enforcement::with_debians_hipcc;
use crate::support::{Dir, ROCM_7, cases, each, tools};

/// A `clang++` that notes in `$JOBS` when each compile or `-M` pass starts and ends, and runs `$HOOK` in between.
const LOGGING_CLANG: &str = r#"
[[ $* == *-###* || $* == *--version* ]] && exec $REAL "$@"
job=whole kind=compile
[[ $* == *--no-offload-arch=all* && $* =~ .*--offload-arch=([^ ]+) ]] && job=${BASH_REMATCH[1]}
[[ $* == *--cuda-host-only* ]] && job=host
[[ " $* " =~ \ -(M|MM|E)\  ]] && kind=pass
echo "start $kind $job" >>"$JOBS"
[[ $kind == compile ]] && eval "$HOOK"
$REAL "$@"
status=$?
echo "end $kind $job" >>"$JOBS"
exit $status
"#;

pub const EVERY_FILE: &str = "common.h device.h gfx1100.h host.h k.hip";

/// A folder in which the guard splits, with the [logging compiler](LOGGING_CLANG). `$N` is the flags without an arch.
pub fn splitting() -> Dir {
    splitting_in(Dir::new())
}

pub fn splitting_in(mut dir: Dir) -> Dir {
    dir.set("HIPCC_GUARD_SPLIT", "on").set("N", "-nogpuinc -nogpulib -O2 -fPIC");
    dir.set("JOBS", dir.path("jobs")).set("REAL", "clang++-22");
    dir.script("clang++", LOGGING_CLANG);
    dir
}

/// Takes the logging compiler's notes, so that the next command starts with none.
pub fn take_log(dir: &Dir) -> String {
    dir.ok("touch jobs; cat jobs; rm jobs")
}

/// What the logging compiler has compiled since it was last asked, sorted.
pub fn compiled(dir: &Dir) -> String {
    let log = take_log(dir);
    let mut jobs: Vec<_> = log.lines().filter_map(|line| line.strip_prefix("start compile ")).collect();
    jobs.sort_unstable();
    jobs.join(" ")
}

/// The symbols, code and relocations of an object, and the bytes of its data and debug sections.
fn host_side(dir: &Dir, object: &str) -> String {
    let sections = "awk '/^Contents of section/ { skip = /hip_fatbin|symtab/ } !skip'";
    dir.ok(&format!("llvm-nm-22 -S {object}; llvm-objdump-22 -drs {object} | grep -v 'file format' | {sections}"))
}

/// `compile`, which writes `output`, is split into this many parts, and gives the same code as without the guard.
#[track_caller]
pub fn is_as_bare(dir: &Dir, compile: &str, output: &str, parts: usize) {
    let plan = dir.ok(&format!("hipcc-guard explain {compile}"));
    assert_eq!(plan.lines().filter(|line| line.starts_with("part: ")).count(), parts, "{plan}");
    let bare = dir.run(&format!("{compile}; mv {output} bare")).ends_with(&[0]);
    assert_eq!(dir.run(&format!("hipcc-guard {compile}")).seen(), bare.seen(), "{compile}");
    assert_eq!((dir.versions(output), dir.code(output)), (vec![2], dir.code("bare")), "{compile}");
    if !output.ends_with(".hsaco") {
        assert_eq!(host_side(dir, output), host_side(dir, "bare"), "{compile}");
    }
    assert_eq!(dir.ok("ls -A .tmp | grep hipcc-guard || true"), "", "{compile}");
}

#[test]
fn objects_and_bundles_hold_what_bare_clangs_do() {
    let dir = splitting();
    for clang in each(&["clang++-19", "clang++-22"]) {
        for (flags, parts) in [
            ("$F", 3),
            ("$F -g", 3),
            ("$N --offload-arch=gfx1100", 2),
            ("$N --offload-arch=gfx90a:xnack-,gfx1100,gfx90a:xnack+ --offload-arch=gfx906:xnack-:sramecc+", 5),
            ("$F --offload-arch=gfx906 --no-offload-arch=gfx90a --offload-arch=gfx906", 3),
            ("$F -Xarch_gfx90a -Dkernel=other -Xarch_device -g -Xarch_host -fno-plt", 3),
        ] {
            is_as_bare(&dir, &format!("{clang} {flags} -cuid=k -c k.hip"), "k.o", parts);
        }
        let device_only = format!("{clang} $F -cuid=k --cuda-device-only k.hip -o k.hsaco");
        is_as_bare(&dir, &device_only, "k.hsaco", 2);
        dir.quiet(&format!("hipcc-guard --guard-compress=off {device_only}; cmp k.hsaco bare"));
    }
}

/// Each clang with the new offload driver, in a folder that splits.
pub fn new_drivers() -> Vec<(Dir, &'static str)> {
    let mut drivers = Vec::new();
    if crate::support::has("clang++-22") {
        drivers.push((splitting(), "clang++-22 --offload-new-driver"));
    }
    if crate::support::has(ROCM_7) {
        drivers.extend(["clang++-23", "clang++-24"].map(|clang| (splitting_in(Dir::in_rocm_7()), clang)));
    }
    drivers
}

#[test]
fn the_new_driver_is_split_and_its_code_is_still_finished_by_lto() {
    for (dir, clang) in new_drivers() {
        // Without LTO, or with a device-only compile's own, the function or its variable would come out otherwise.
        let unused =
            "__attribute__((device)) int seed; __attribute__((device, noinline)) int next() { return seed++; }";
        dir.write("device.h", format!("#undef VALUE\n#define VALUE next()\n{unused}\n"));
        dir.write("host.h", "__attribute__((device)) int seed;\n");
        for (flags, parts) in cases([
            ("$F", 3),
            ("$F -g -mcumode -mllvm -amdgpu-early-inline-all=true -include common.h", 3),
            ("$N -O0 --offload-arch=gfx90a:xnack-,gfx1100,gfx90a:xnack+,gfx11-generic -Xarch_gfx1100 -O1", 5),
            ("${F/-fPIC} --target=x86_64-pc-windows-msvc", 3),
        ]) {
            is_as_bare(&dir, &format!("{clang} {flags} -cuid=k -c k.hip -o k.o"), "k.o", parts);
        }
        is_as_bare(&dir, &format!("{clang} $F -cuid=k --cuda-device-only k.hip -o k.hsaco"), "k.hsaco", 2);

        // The host's warning comes once, also from a source whose name no stub can stand in for.
        dir.write("device.h", "#warning on the GPU\n").write("host.h", "#warning on the host\n");
        dir.ok("cp k.hip 'a;b.hip'");
        for source in ["k.hip", "'a;b.hip'"] {
            is_as_bare(&dir, &format!("{clang} $F -cuid=k -c {source} -o k.o -MD"), "k.o", 3);
            assert!(dir.deps("k.d").contains("common.h device.h gfx1100.h host.h"), "{clang}");
        }
    }
}

#[test]
fn a_command_that_a_part_rejects_is_compiled_whole() {
    need!("clang++-22");
    let dir = splitting();
    for flags in
        cases(["-mcmodel=medium -mlarge-data-threshold=100", "--target=aarch64-linux-gnu -mbranch-protection=standard"])
    {
        let compile = format!("$CC22 $F {flags} -cuid=k -c k.hip -MD");
        is_as_bare(&dir, &compile, "k.o", 3);
        assert_eq!(dir.deps("k.d"), EVERY_FILE);
        dir.says(&format!("hipcc-guard run -- hipcc-guard {compile}"), 0, &["not split: a part failed"]);
    }
    // The system may kill a part for want of the memory that one compiler alone would have had.
    dir.quiet(
        "HOOK='[[ $job == gfx90a ]] && kill -KILL $$' hipcc-guard --guard-jobs=1 ./clang++ $F -c k.hip -o whole.o",
    );
    assert_eq!((compiled(&dir), dir.versions("whole.o")), ("gfx1100 gfx90a whole".into(), vec![2]));
}

#[test]
fn coff_objects_hold_what_bare_clangs_do() {
    let dir = splitting();
    for clang in each(&["clang++-19", "clang++-22"]) {
        let flags = "${F/-fPIC} --target=x86_64-pc-windows-msvc -cuid=k";
        is_as_bare(&dir, &format!("{clang} {flags} -c k.hip -o k.obj"), "k.obj", 3);
    }
    for clang in each(&["clang-cl-19", "clang-cl-22"]) {
        let flags = "/c /WX /O2 /GS- -clang:-nogpuinc -clang:-nogpulib --offload-arch=gfx1100,gfx90a -cuid=k";
        is_as_bare(&dir, &format!("{clang} {flags} -o k.obj -- k.hip"), "k.obj", 3);
        dir.quiet(&format!("hipcc-guard {clang} {flags} -clang:-MD -clang:-MFf -clang:-MTt /Foout k.hip"));
        assert_eq!((dir.code("out.obj"), dir.deps("f")), (dir.code("bare"), EVERY_FILE.into()), "{clang}");
    }
}

#[test]
fn debians_hipcc_is_split() {
    need!("clang++-22", "hipcc/usr");
    let mut dir = with_debians_hipcc(splitting());
    dir.set("HIPCC_GUARD_COMPRESS", "on");
    is_as_bare(&dir, "$HIPCC $F -cuid=k -c k.cpp -o k.o", "k.o", 3);
    is_as_bare(&dir, "$HIPCC $F -cuid=k --genco k.cpp -o k.hsaco", "k.hsaco", 2);
}

#[test]
fn a_unit_without_a_kernel_gets_no_bundle() {
    let dir = splitting();
    dir.write("plain.hip", "int answer() { return 42; }\n");
    for clang in each(&["clang++-19", "clang++-22"]) {
        let compile = format!("{clang} $F -cuid=k -c plain.hip");
        dir.says(&format!("hipcc-guard explain {compile}"), 0, &["part: "]);
        dir.quiet(&format!("{compile} -o bare.o; hipcc-guard {compile}; cmp plain.o bare.o"));
    }
}

#[test]
fn the_bytes_depend_on_neither_the_number_of_jobs_nor_the_checkout() {
    need!("clang++-22");
    let (one, three) = (splitting(), splitting());
    one.quiet("hipcc-guard --guard-jobs=1 ./clang++ $F -c k.hip -MD");
    three.quiet("hipcc-guard --guard-jobs=3 ./clang++ $F -c k.hip -MD");
    assert_eq!([compiled(&one), compiled(&three)], ["gfx1100 gfx90a host"; 2]);
    assert!(one.bytes("k.o") == three.bytes("k.o") && one.bytes("k.d") == three.bytes("k.d"));
}

#[test]
fn units_from_one_source_link_together() {
    let dir = splitting();
    dir.write("s.hip", "__attribute__((device, used)) static int mark;\n").write("main.c", "int main() {}\n");
    for clang in each(&["clang++-19", "clang++-22"]) {
        dir.quiet(&format!("for n in a b; do hipcc-guard {clang} $F -DNAME=$n -c k.hip -o $n.o; done"));
        assert_eq!(dir.ok("cc main.c runtime.c a.o b.o -o program; ./program"), "CCOB\nCCOB\n", "{clang}");
        dir.quiet(&format!("for n in a b; do hipcc-guard {clang} $F -c s.hip -o $n.o; done; cc -shared a.o b.o"));
    }
}

#[test]
fn a_split_program_runs_the_code_for_its_gpu() {
    need!("clang++-22", "fake-gpu/fake-gpu.so");
    let mut dir = splitting();
    dir.set("ROCM_PATH", tools().join("rocm")).write("probe.hip", include_str!("probe.hip"));
    dir.ok("hipcc-guard ./clang++ -O2 --offload-arch=gfx90a,gfx1100 -c probe.hip");
    assert_eq!(compiled(&dir), "gfx1100 gfx90a host");
    dir.ok("hipcc-guard $CC22 $F -c k.hip; $CC22 --hip-link k.o probe.o -o probe");
    assert_eq!(dir.versions("probe"), [2, 2]);
    for gpu in ["gfx90a", "gfx1100"] {
        dir.runs_probe(gpu, "./probe");
    }
}

#[test]
fn the_depfile_is_that_of_a_whole_compile() {
    need!("clang++-22");
    let dir = splitting();
    dir.quiet("hipcc-guard ./clang++ $F -c k.hip -MD");
    assert_eq!((dir.deps("k.d"), compiled(&dir)), (EVERY_FILE.into(), "gfx1100 gfx90a host".into()));

    let names = ["a b.h", "c#d.h", "e$f.h", "g:h.h", "é(i)=j%.h"];
    for name in names {
        dir.write(name, "");
    }
    let includes = names.map(|name| format!("#include \"{name}\"\n")).concat();
    dir.write("gfx1100.h", includes + "#include <system.h>\n").write("system/system.h", "");
    for (options, lists_system_headers) in
        [("-MD", true), ("-MMD -MP", false), ("-MD -MT one -MQ 't$o' --cuda-device-only", true), ("-Wp,-MD,k.d", true)]
    {
        let compile = format!("./clang++ $F -isystem system -c k.hip -o k.o {options}");
        dir.quiet(&format!(
            "hipcc-guard --guard-split=off {compile}
            mv k.d whole.d
            rm jobs
            hipcc-guard {compile}"
        ));
        assert!(compiled(&dir).starts_with("gfx1100 gfx90a"), "{options}");
        let rules = dir.text("k.d");
        assert_eq!(rules, dir.text("whole.d"), "{options}");
        assert!(rules.contains(r"a\ b.h") && rules.contains("system.h") == lists_system_headers, "{rules}");
    }
}

/// Gives each side a warning of its own.
fn with_warnings() -> Dir {
    let dir = splitting();
    for header in ["device.h", "gfx1100.h", "host.h"] {
        dir.write(header, format!("#warning from {header}\n"));
    }
    dir
}

#[test]
fn diagnostics_are_bare_clangs() {
    let dir = with_warnings();
    dir.write("wrong.h", "#ifndef __HIP_DEVICE_COMPILE__\n#error on the host\n#endif\n");
    for clang in each(&["clang++-19", "clang++-22"]) {
        for (jobs, flags, status) in
            [(3, "-Lunused -Wno-such-warning", 0), (1, "-Werror", 1), (1, "-include wrong.h", 1), (3, "--wrong", 1)]
        {
            let compile = format!("{clang} $F {flags} -c k.hip");
            let bare = dir.run(&compile).ends_with(&[status]);
            assert_eq!(dir.run(&format!("hipcc-guard --guard-jobs={jobs} {compile}")).seen(), bare.seen(), "{compile}");
        }
    }
}

#[test]
fn diagnostics_are_coloured_on_a_terminal() {
    need!("clang++-22", "script");
    let dir = with_warnings();
    for (flags, is_coloured) in [("", true), ("-Lunused", true), ("-fno-color-diagnostics", false)] {
        let shown = |guard: &str| {
            dir.ok(&format!("TERM=xterm script -qec \"{guard} $CC22 $F {flags} -c k.hip\" /dev/null </dev/null"))
        };
        let split = shown("hipcc-guard");
        assert_eq!((split.contains('\x1b'), &split), (is_coloured, &shown("")), "{flags}");
    }
}

#[test]
fn what_cannot_be_split_is_compiled_whole_and_explain_says_why() {
    need!("clang++-22");
    let dir = splitting();
    for (flag, cause) in [
        ("-fgpu-rdc", "-fgpu-rdc"),
        ("-flto", "-flto"),
        ("-save-temps", "-save-temps"),
        ("-g -gsplit-dwarf", "beside the output"),
    ] {
        let plan = dir.ok(&format!("hipcc-guard explain ./clang++ $F {flag} -c k.hip"));
        let gives_cause = plan.lines().any(|line| line.contains("not split: ") && line.contains(cause));
        assert!(gives_cause && !plan.contains("part: "), "{plan}");
        dir.says(
            &format!("rm -f k.o; hipcc-guard run -- hipcc-guard ./clang++ $F {flag} -c k.hip"),
            0,
            &["not split: ", cause],
        );
        assert!(dir.has("k.o"), "{flag}");
        assert_eq!(compiled(&dir), "whole", "{flag}");
    }
    dir.quiet("env -u HIPCC_GUARD_SPLIT hipcc-guard ./clang++ $F -c k.hip");
    assert_eq!(compiled(&dir), "whole");
}
