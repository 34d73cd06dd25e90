//! Each part of a split compile is cached by itself.

use crate::caches::{CCACHES, count, free_port, is_never_stale, serve, with_sccache};
use crate::split::{EVERY_FILE, compiled, splitting, splitting_in};
use crate::support::{Dir, ROCM_7, each};

const SCCACHE: &str = "$T/recent/bin/sccache";

/// Builds `k.o` anew for these archs, and returns what had to be compiled for it.
#[track_caller]
fn build(dir: &Dir, cache: &str, archs: &str, flags: &str) -> String {
    let compile = format!("./clang++ $N --offload-arch={archs} -x hip -c k.hip -o k.o {flags}");
    dir.quiet(&format!("rm -f k.o k.d; hipcc-guard {cache} {compile}"));
    compiled(dir)
}

/// `k.o` is compressed, and holds the code that the same command gives without a cache.
#[track_caller]
fn is_as_uncached(dir: &Dir, archs: &str, flags: &str) {
    let cached = (dir.versions("k.o"), dir.code("k.o"));
    build(dir, "", archs, flags);
    assert_eq!(cached, (vec![2], dir.code("k.o")), "{archs} {flags}");
}

fn compiles_each_arch_once(dir: &Dir, cache: &str) {
    assert_eq!(build(dir, cache, "gfx90a,gfx1100", "-MD"), "gfx1100 gfx90a host", "{cache}");
    assert_eq!(build(dir, cache, "gfx90a,gfx1100,gfx1030", "-MD"), "gfx1030", "{cache}");
    assert_eq!(build(dir, cache, "gfx1100,gfx1030", "-MD"), "", "{cache}");
    assert_eq!(dir.deps("k.d"), EVERY_FILE, "{cache}");
    is_as_uncached(dir, "gfx1100,gfx1030", "-MD");
}

fn misses_no_change(dir: &Dir, cache: &str) {
    is_never_stale(dir, &format!("hipcc-guard {cache} $CC22 $F -cuid=k -x hip -c k.hip -o k.o -MD"));
    for flags in ["-cuid=k", "-cuid=k -O0"] {
        build(dir, cache, "gfx1100", flags);
        is_as_uncached(dir, "gfx1100", flags);
    }
    // Without a depfile of the user's, the edit must be seen all the same.
    dir.ok("printf '#undef VALUE\\n#define VALUE 99\\n' >gfx1100.h; touch -d '10 minutes ago' gfx1100.h");
    assert!(build(dir, cache, "gfx1100", "-cuid=k").starts_with("gfx1100"), "{cache}");
    is_as_uncached(dir, "gfx1100", "-cuid=k");

    dir.ok("sed -i '2i REAL=clang++-19' clang++");
    assert_eq!(build(dir, cache, "gfx1100", "-cuid=k"), "gfx1100 host", "{cache}");
    dir.ok("grep -q 'clang version 19' k.o");
}

#[test]
fn ccache_compiles_each_arch_once_and_a_repeat_is_one_hit() {
    need!("clang++-22");
    for ccache in each(&CCACHES) {
        let dir = splitting();
        compiles_each_arch_once(&dir, &ccache);
        dir.ok(&format!("{ccache} -z"));
        assert_eq!(build(&dir, &ccache, "gfx1100,gfx1030", "-MD"), "", "{ccache}");
        let counts = ["direct_cache_hit", "preprocessed_cache_hit", "cache_miss"].map(|it| count(&dir, &ccache, it));
        assert_eq!((counts, dir.versions("k.o"), dir.deps("k.d")), ([1, 0, 0], vec![2], EVERY_FILE.into()), "{ccache}");
    }
}

#[test]
fn the_new_drivers_parts_are_cached_too() {
    need!(ROCM_7, "recent/bin/sccache");
    for clang in ["clang++-23", "clang++-24"] {
        let mut dir = splitting_in(Dir::in_rocm_7());
        dir.set("REAL", clang).set("CC22", clang);
        compiles_each_arch_once(&dir, "ccache");
        is_never_stale(&dir, &format!("hipcc-guard ccache {clang} $F -cuid=k -x hip -c k.hip -o k.o -MD"));
    }
    let (mut dir, _server) = with_sccache(splitting());
    dir.set("N", "-nogpuinc -nogpulib -O2 -fPIC --offload-new-driver");
    compiles_each_arch_once(&dir, SCCACHE);
}

#[test]
fn ccache_stores_a_bundle_for_several_archs() {
    need!("clang++-22");
    for ccache in each(&CCACHES) {
        let dir = splitting();
        let compile = "./clang++ $F -cuid=k --cuda-device-only k.hip";
        dir.ok(&format!("{compile} -o bare.hsaco; rm jobs"));
        for jobs in ["gfx1100 gfx90a", ""] {
            dir.quiet(&format!("rm -f k.hsaco; hipcc-guard {ccache} {compile} -o k.hsaco"));
            assert_eq!(compiled(&dir), jobs, "{ccache}");
            assert_eq!((dir.versions("k.hsaco"), dir.code("k.hsaco")), (vec![2], dir.code("bare.hsaco")), "{ccache}");
        }
    }
}

#[test]
fn ccache_misses_no_edit_flag_or_compiler() {
    need!("clang++-22", "clang++-19");
    for ccache in each(&CCACHES) {
        misses_no_change(&splitting(), &ccache);
    }
}

#[test]
fn options_for_one_arch_or_side_survive_ccache() {
    need!("clang++-22");
    let dir = splitting();
    for side in ["gfx1100", "device"] {
        let compile = format!("$CC22 $F -cuid=k -Xarch_{side} -DNAME=other -c k.hip");
        dir.ok(&format!("{compile} -o bare.o"));
        for ccache in each(&CCACHES) {
            for split in ["on", "off"] {
                dir.says(&format!("hipcc-guard --guard-split={split} {ccache} {compile}"), 0, &["is not cached"]);
                assert_eq!(dir.code("k.o"), dir.code("bare.o"), "{ccache} {side} {split}");
            }
        }
    }
}

#[test]
fn sccache_compiles_each_arch_once_and_misses_no_change() {
    need!("clang++-22", "clang++-19", "recent/bin/sccache");
    let (dir, _server) = with_sccache(splitting());
    compiles_each_arch_once(&dir, SCCACHE);
    misses_no_change(&dir, SCCACHE);
}

#[test]
fn a_farm_builds_one_arch_on_each_machine_and_the_last_compiles_nothing() {
    need!("clang++-22", "redis-server");
    for ccache in each(&CCACHES) {
        let (store, port) = (Dir::new(), free_port());
        let _server = serve(&store, &format!("exec redis-server --bind 127.0.0.1 --port {port} --save ''"), &port);
        let compile = |archs: &str| format!("./clang++ $N --offload-arch={archs} -I$PWD -c $PWD/k.hip -MD -o k.o");
        let machine = |archs: &str| {
            let mut dir = splitting();
            dir.set("CCACHE_REMOTE_STORAGE", format!("redis://127.0.0.1:{port}|connect-timeout=10000"));
            dir.set("CCACHE_BASEDIR", dir.path("")).set("CCACHE_COMPILERCHECK", "content");
            dir.quiet(&format!("hipcc-guard {ccache} {}", compile(archs)));
            dir
        };
        assert_eq!(compiled(&machine("gfx90a")), "gfx90a host", "{ccache}");
        assert_eq!(compiled(&machine("gfx1100")), "gfx1100", "{ccache}");
        let last = machine("gfx90a,gfx1100");
        assert_eq!((compiled(&last), last.deps("k.d")), (String::new(), EVERY_FILE.into()), "{ccache}");
        last.ok("hipcc-guard verify --deep k.o --require-arch gfx90a,gfx1100; mv k.o assembled.o");
        last.quiet(&format!("CCACHE_RECACHE=1 hipcc-guard {ccache} {}", compile("gfx90a,gfx1100")));
        assert_eq!(compiled(&last), "gfx1100 gfx90a host", "{ccache}");
        assert_eq!(last.code("assembled.o"), last.code("k.o"), "{ccache}");
    }
}
