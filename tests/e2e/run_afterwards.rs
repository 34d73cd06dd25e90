//! What `run` does around a build: it has stale outputs rebuilt, and names those with plain code.

use crate::caches::with_sccache;
use crate::support::{Dir, ROCM_7};

const EDIT: &str = "printf '#undef VALUE\\n#define VALUE %s\\n' $((++value + 1)) >gfx1100.h";

/// Neither file asks for a depfile. Each compile adds a line to `compiled`.
fn with_rules(dir: Dir, compiler: &str) -> Dir {
    let rule =
        |source: &str, output: &str| format!("{compiler} $$F -cuid=k -c {source} -o {output} && echo >>compiled");
    dir.write("Makefile", format!("k.o other.o: k.hip\n\t{}\n", rule("$<", "$@")));
    dir.write("build.ninja", format!("rule hip\n  command = {}\nbuild k.o: hip k.hip\n", rule("$in", "$out")));
    dir
}

/// How many compiles the line runs, and what it says.
#[track_caller]
fn build(dir: &Dir, line: &str) -> (usize, String) {
    let run = dir.run(&format!(": >compiled; {line}")).ends_with(&[0]);
    (dir.text("compiled").len(), run.err)
}

fn is_rebuilt_after_an_edit_alone(dir: &Dir, tool: &str) {
    let run = format!("hipcc-guard run -- {tool}");
    assert_eq!((build(dir, &run).0, build(dir, &run).0), (1, 0), "{tool}");
    let before = dir.code("k.o");
    let (compiles, said) = build(dir, &format!("{EDIT}; {run}"));
    assert!(compiles == 1 && said.contains("backdated") && !said.contains("still stale"), "{tool}: {said}");
    assert_ne!(dir.code("k.o"), before, "{tool}");
    assert_eq!(build(dir, &run).0, 0, "{tool}");
}

#[test]
fn a_rule_without_a_depfile_is_rebuilt_after_a_header_edit() {
    need!("clang++-22", "make", "ninja", "ccache");
    for (tool, compiler) in [("make", "$$CC22"), ("ninja", "ccache $$CC22"), ("make", "HIPCC_GUARD_SPLIT=on $$CC22")] {
        is_rebuilt_after_an_edit_alone(&with_rules(Dir::new(), compiler), tool);
    }
}

#[test]
fn so_is_pytorchs_kind_of_rule_with_the_real_hipcc() {
    need!(ROCM_7);
    is_rebuilt_after_an_edit_alone(&with_rules(Dir::in_rocm_7(), "/usr/bin/hipcc"), "ninja");
}

#[test]
fn so_is_an_output_that_its_rule_makes_under_another_name() {
    need!("clang++-22", "make");
    for finish in ["mv k.tmp k.o", "cp k.tmp k.o && rm k.tmp"] {
        let dir = Dir::new();
        dir.write("Makefile", format!("k.o: k.hip\n\t$$CC22 $$F -c k.hip -o k.tmp && {finish} && echo >>compiled\n"));
        is_rebuilt_after_an_edit_alone(&dir, "make");
    }
}

/// Nix, and archives that are made to be reproducible, give every file the same date.
#[test]
fn an_edit_that_keeps_size_and_date_is_seen_and_a_faithful_copy_is_no_edit() {
    need!("clang++-22", "make");
    let dir = with_rules(Dir::new(), "$$CC22");
    dir.ok("for n in 1 2; do printf '#undef VALUE\\n#define VALUE %s\\n' $n >$n.h; done; touch -d @1 1.h 2.h");
    for (change, compiles) in [
        ("cp -p 1.h gfx1100.h", 1),
        ("cp -p 2.h gfx1100.h", 1),
        ("rm gfx1100.h; cp -p 2.h gfx1100.h", 0),
        ("ln -sf 1.h gfx1100.h", 1),
        ("ln -sf 2.h gfx1100.h", 1),
    ] {
        assert_eq!(build(&dir, &format!("{change}; hipcc-guard run make")).0, compiles, "{change}");
    }
}

#[test]
fn a_cache_hit_and_a_killed_run_are_remembered_too() {
    need!("clang++-22", "make", "ccache");
    let dir = with_rules(Dir::new(), "ccache $$CC22");
    dir.says("hipcc-guard run make; rm -r k.o .guard/ledger; hipcc-guard run make", 0, &["served by a cache"]);
    assert_eq!(build(&dir, &format!("{EDIT}; hipcc-guard run make")).0, 1);

    dir.ok("rm -r k.o .guard/ledger; hipcc-guard run sh -c 'make; kill -9 $PPID' || true");
    assert_eq!(build(&dir, "echo >>device.h; hipcc-guard run make").0, 1);
}

#[test]
fn what_the_build_leaves_stale_is_named_and_nothing_is_deleted() {
    need!("clang++-22", "make");
    let dir = with_rules(Dir::new(), "$$CC22");
    dir.ok("hipcc-guard run make k.o other.o; cp other.o old.o");
    let stale = ["still stale", "other.o (gfx1100.h has changed)"];
    dir.says(&format!("{EDIT}; hipcc-guard run make k.o"), 0, &stale);
    dir.says("cmp other.o old.o; hipcc-guard run make k.o", 0, &stale);

    // The backdating holds for a build without the guard, whose output is then taken for fresh.
    assert_eq!(build(&dir, "make other.o").0, 1);
    let (compiles, said) = build(&dir, "hipcc-guard run make k.o other.o");
    assert!(compiles == 0 && !said.contains("stale"), "{said}");
    assert_eq!(build(&dir, "sleep 0.02; echo >>device.h; hipcc-guard run make k.o other.o").0, 2);
}

#[test]
fn a_build_is_known_from_any_folder_and_leaves_others_alone() {
    need!("clang++-22", "make");
    let (dir, other) = (with_rules(Dir::new(), "$$CC22"), with_rules(Dir::new(), "$$CC22"));
    let in_other = format!("hipcc-guard run make -C {}", other.path("").display());
    dir.ok("mkdir sub; hipcc-guard run make");
    dir.ok(&format!("cd sub; {in_other}"));
    // An older version of a header is an edit too.
    other.ok("echo >>device.h; touch -d '2 years ago' device.h");
    let date = || other.ok("stat -c %y k.o");
    let before = date();
    assert!(!build(&dir, "hipcc-guard run make").1.contains("stale") && date() == before);
    dir.says(&in_other, 0, &["1  HIP compiles guarded"]);
    assert_eq!(build(&dir, "echo >>device.h; cd sub; hipcc-guard run make -C ..").0, 1);
}

#[test]
fn a_copied_source_and_a_stripped_output_are_no_edits() {
    need!("clang++-22", "make");
    let dir = Dir::new();
    let recipe = "cp k.hip copy.hip && $$CC22 $$F -c copy.hip -o k.o && rm copy.hip && strip -g k.o && echo >>compiled";
    dir.write("Makefile", format!("k.o: k.hip\n\t{recipe}\n"));
    is_rebuilt_after_an_edit_alone(&dir, "make");
}

#[test]
fn plain_code_is_named_whichever_way_its_compile_went() {
    need!(ROCM_7);
    let dir = Dir::in_rocm_7();
    dir.ok("mkdir links; ln -s /usr/bin/ccache links/hipcc; hipcc $F -c k.hip -o earlier.o");
    dir.ok("for n in 1 2; do PATH=$PWD/links:$PATH hipcc $F -c k.hip -o cached.o; done; rm cached.o");
    dir.script(
        "build",
        "set -e; mkdir -p 'sub folder'; hipcc $F -c k.hip -o guarded.o
        /usr/bin/clang++-22 $F -c k.hip -o 'sub folder/by path.o'; ar rc both.a guarded.o 'sub folder/by path.o'
        PATH=/usr/bin:$PATH clang++-22 $F --cuda-device-only k.hip -o first.hsaco
        HIP_CLANG_PATH=/usr/lib/llvm-22/bin hipcc $F -c k.hip -o chosen.o
        PATH=$PWD/links:$PATH hipcc $F -c k.hip -o cached.o
        cp -p earlier.o copied.o; head -c 300 earlier.o >cut.o",
    );
    let said = dir.run("hipcc-guard run ./build").ends_with(&[0]).err;
    let named: Vec<&str> =
        said.lines().filter_map(|line| line.strip_prefix("  ")).filter(|it| it.contains('.')).collect();
    let mut plain = vec!["both.a!/by path.o", "chosen.o", "copied.o", "first.hsaco", "sub folder/by path.o"];
    // Whether the cache has a hit through the guard's shims is its own business.
    if dir.versions("cached.o") == [0] {
        plain.insert(1, "cached.o");
    }
    assert_eq!(named[..plain.len()], plain, "{said}");
    assert!(said.contains("could not be checked") && named[plain.len()].starts_with("cut.o ("), "{said}");
    assert!(!dir.run("hipcc-guard run --guard-compress=off ./build").err.contains("uncompressed"));
}

#[test]
fn the_plain_objects_in_a_cache_are_no_outputs() {
    need!("clang++-22", "recent/bin/sccache");
    let (dir, _server) = with_sccache(Dir::new());
    let said = dir.run("hipcc-guard run -- $T/recent/bin/sccache $CC22 $F -x hip -c k.hip -o k.o").ends_with(&[0]).err;
    assert!(said.contains("1  HIP compiles guarded") && !said.contains("warning"), "{said}");
}
