use crate::support::{Dir, cases, clangs, each};

const DEVICE: &str = "common.h device.h gfx1100.h k.hip";
const BOTH: &str = "common.h device.h gfx1100.h host.h k.hip";

#[test]
fn every_clang_gets_the_union_over_architectures_and_host() {
    for (dir, clang) in clangs() {
        for (args, depfile, expected) in [
            ("--cuda-device-only -MD -MF f -o k.hsaco", "f", DEVICE),
            ("-c -MMD", "k.d", BOTH),
            ("-c -fgpu-rdc -Wp,-MD,f", "f", BOTH),
            ("-fsyntax-only -MD -MFf", "f", BOTH),
            ("--cuda-device-only -M >f", "f", DEVICE),
            ("--offload-device-only -MM -MF f", "f", DEVICE),
            ("-M -o f", "f", BOTH),
        ] {
            dir.quiet(&format!("rm -f f k.d; hipcc-guard {clang} $F -Werror k.hip {args}"));
            assert_eq!(dir.deps(depfile), expected, "{clang} {args}");
        }
    }
}

#[test]
fn targets_phony_rules_and_system_headers_are_as_asked() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.write("sys/system.h", "").write("data.bin", "x").write("probed.h", "");
    dir.write(
        "gfx1100.h",
        r#"#include <system.h>
#if __has_include("probed.h")
#endif
const char data[] = {
#embed "data.bin"
};
"#,
    );
    dir.ok("hipcc-guard $CC22 $F -isystem sys -c k.hip -MD -MP -MT '$(a)' -MQ '$(b)'");
    let text = dir.text("k.d");
    assert!(text.starts_with("$(a) $$(b): k.hip") && !text.contains("k.hip:"), "{text}");
    assert!(["sys/system.h:\n", "data.bin:\n", "probed.h:\n"].iter().all(|rule| text.contains(rule)), "{text}");
    dir.ok("hipcc-guard $CC22 $F -isystem sys -c k.hip -MMD");
    assert!(!dir.text("k.d").contains("system.h"));
}

#[test]
fn the_pass_has_no_side_effects_and_repeats_no_diagnostics() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.write("host.h", "#warning once\n");
    let args = "$CC22 $F -c ../k.hip -MD -cuid=k -H -MJ entry.json --serialize-diagnostics k.dia -ftime-trace";
    let result = |guard: &str, folder: &str| {
        let steps = format!(
            "mkdir {folder}
            cd {folder}
            CC_PRINT_OPTIONS=1 CC_PRINT_OPTIONS_FILE=log {guard} {args}
            ls
            wc -l <log
            wc -l <entry.json"
        );
        dir.run(&steps).ends_with(&[0])
    };
    let (guarded, bare) = (result("hipcc-guard", "guarded"), result("", "bare"));
    assert_eq!(guarded.seen(), bare.seen());
    assert_eq!(guarded.err.matches("warning: once").count(), 1, "{guarded}");
    assert!(dir.text("guarded/k.d").contains("gfx1100.h"), "expected the pass to have run\n{guarded}");
}

/// Holds a `clang++` whose dependency pass prints no rule, and ends with the status in `$PASS`.
fn with_broken_pass() -> Dir {
    let dir = Dir::new();
    dir.script(
        "clang++",
        r#"for a; do
            [[ $a == -M ]] && { echo out of memory >&2; exit $PASS; }
        done
        exec clang++-22 "$@""#,
    );
    dir
}

#[test]
fn a_failed_pass_leaves_no_output() {
    need!("clang++-22");
    let dir = with_broken_pass();
    dir.says("PASS=3 hipcc-guard ./clang++ $F -c k.hip -MD", 1, &["dependency pass failed", "out of memory"]);
    assert!(!dir.has("k.o"));
}

#[test]
fn a_pass_that_prints_no_rule_leaves_no_output() {
    need!("clang++-22");
    let dir = with_broken_pass();
    dir.says("PASS=0 hipcc-guard ./clang++ $F -c k.hip -MD", 1, &["printed no rule"]);
    assert!(!dir.has("k.o"));
}

#[test]
fn a_depfile_that_cannot_be_written_leaves_no_output() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.says("hipcc-guard $CC22 $F -c k.hip -MD -MF no/folder.d", 1, &["cannot write no/folder.d"]);
    assert!(!dir.has("k.o"));
}

#[test]
fn a_failed_compile_says_its_error_once_and_leaves_no_output() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("hipcc-guard $CC22 $F -c k.hip -MD
        rm k.o
        echo '#error broken' >gfx1100.h");
    let broken = dir.run("hipcc-guard $CC22 $F -c k.hip -MD").ends_with(&[1]);
    assert_eq!(broken.err.matches("error: broken").count(), 1, "{broken}");
    assert!(!dir.has("k.o"));
}

/// Holds a `build.ninja` and a `Makefile` for the kernel, whose device side includes empty headers with these names.
fn including(names: &[&str]) -> Dir {
    let dir = Dir::new();
    let mut includes = String::new();
    for name in names {
        dir.write(name, "");
        includes += &format!("#include \"{name}\"\n");
    }
    dir.write("gfx1100.h", includes);
    let compile = "hipcc-guard clang++-22 -nogpuinc -nogpulib --offload-arch=gfx1100 --cuda-device-only k.hip -MD -MP";
    dir.write(
        "build.ninja",
        format!("rule hip\n  command = {compile} -o $out\n  depfile = n$ o.d\nbuild n$ o.hsaco: hip k.hip\n"),
    );
    dir.write("Makefile", format!("m.hsaco: k.hip\n\t{compile} -o $@\n-include m.d\n"));
    dir
}

/// After a build there is nothing to do, until the header is touched.
fn notices_a_touch(dir: &Dir, build: &str, is_idle: &str, header: &str) {
    dir.ok(&format!(
        "{build}
        {is_idle}
        sleep 0.02
        touch '{header}'"
    ));
    assert_eq!(dir.run(is_idle).ends_with(&[0, 1]).status, 1, "{build} missed {header}");
}

#[test]
fn ninja_and_make_read_odd_names_rightly() {
    need!("clang++-22", "ninja", "make");
    let names = ["a b.h", "c#d.h", "e$f.h", "g:h.h", "é(i)=j%.h"];
    let dir = including(&names);
    for (build, is_idle) in [("ninja", "ninja -n >plan; grep -q 'no work' plan"), ("make", "make -q")] {
        for name in names {
            notices_a_touch(&dir, build, is_idle, name);
        }
    }
}

#[test]
fn make_reads_a_name_that_ninja_has_no_way_to_spell() {
    need!("clang++-22", "make");
    notices_a_touch(&including(&["k;l|m.h"]), "make", "make -q", "k;l|m.h");
}

#[test]
fn of_51_kernels_exactly_the_dependents_are_rebuilt() {
    need!("ninja");
    // The first 47 kernels are alike, so the second compiler is given only two of them.
    for (clang, first) in cases(each(&["clang++-22", "clang++-19"]).into_iter().zip([0, 45])) {
        let dir = Dir::new();
        let mut plan = format!(
            "rule hip
  command = hipcc-guard {clang} -nogpuinc -nogpulib --offload-arch=gfx90a $archs -I../include --cuda-device-only \
    -MD -MF $out.d $in -o $out
  depfile = $out.d
  deps = gcc
"
        );
        for number in first..51 {
            let include = match number {
                0..47 => "#include \"shared.h\"",
                47 | 48 => "#include <outer.h>",
                49 => "#ifdef __gfx1100__\n#include \"one.h\"\n#else\n#define MARK \"other\"\n#endif",
                _ => "#define MARK \"alone\"",
            };
            dir.write(
                &format!("src/{number}.hip"),
                format!("{include}\n__attribute__((device, used)) char mark[] = MARK;\n"),
            );
            plan += &format!(
                "build {number}.hsaco: hip {number}.hip\n{}",
                if number == 49 { "  archs = --offload-arch=gfx1100\n" } else { "" }
            );
        }
        dir.write("src/build.ninja", plan);
        let headers = [("src/shared.h", 47 - first), ("include/outer.h", 2), ("src/one.h", 1)];
        headers.iter().for_each(|(name, _)| _ = dir.write(name, "#define MARK \"old\"\n"));
        let built = || dir.ok("ninja -C src").matches("] hipcc-guard").count();
        assert_eq!((built(), built()), (51 - first, 0));
        for (name, count) in headers {
            dir.write(name, format!("#define MARK \"new {name}\"\n"));
            assert_eq!((built(), built()), (count, 0), "{clang} {name}");
            dir.ok("rm -rf code; hipcc-guard extract src -o code");
            assert_eq!(dir.ok(&format!("grep -l 'new {name}' code/*")).lines().count(), count);
        }
        dir.ok("echo >>src/50.hip");
        assert_eq!(built(), 1);
    }
}

#[test]
fn clang_cl_compresses_and_lists_every_side() {
    let dir = Dir::new();
    for clang in each(&["clang-cl-19", "clang-cl-22"]) {
        let compile = format!(
            "hipcc-guard {clang} /c /WX /O2 /GS- /MD -x hip -clang:-nogpuinc -clang:-nogpulib \
                --offload-arch=gfx1100 --offload-arch=gfx90a"
        );
        let notes = ["gfx1100.h", "host.h"].map(|name| format!("Note: including file: ./{name}"));
        dir.says(&format!("{compile} /showIncludes /Foout -- k.hip"), 0, &[&notes[0], &notes[1]]);
        dir.quiet(&format!("{compile} -clang:-MD -clang:-MFf -clang:-MTt k.hip"));
        assert_eq!((dir.versions("out.obj k.obj"), dir.deps("f")), (vec![2, 2], BOTH.into()), "{clang}");
    }
}

#[test]
fn the_files_that_assembly_names_are_listed() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.write("data", "1234").write("asm/more.s", ".long 1\n");
    let assembly = r#"asm volatile(".incbin \"data\"\n" ".include " "\"more.s\"");"#;
    dir.write("gfx1100.h", format!("__attribute__((device, used)) void with_data() {{ {assembly} }}"));
    dir.quiet("hipcc-guard $CC22 $F -I asm -c k.hip -MD");
    assert_eq!(dir.deps("k.d"), "asm/more.s common.h data device.h gfx1100.h host.h k.hip");
}
