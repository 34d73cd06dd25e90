//! `extract`: the code objects that it writes, and where.

use crate::support::Dir;

/// Holds `k.co`, a compressed bundle.
fn with_bundle() -> Dir {
    let dir = Dir::new();
    dir.ok("hipcc-guard $CC22 $F --cuda-device-only k.hip -o k.co");
    dir
}

#[test]
fn it_writes_what_the_bundler_does_and_not_through_a_link() {
    need!("clang++-22", "clang-offload-bundler-22");
    let dir = with_bundle();
    dir.ok("clang-offload-bundler-22 --unbundle --type=o --targets=hipv4-amdgcn-amd-amdhsa--gfx90a \
            --input=k.co --output=expected
        mkdir out
        echo safe >victim
        ln -s ../victim out/k.co.0.gfx90a.hsaco");
    assert_eq!(dir.ok("hipcc-guard extract k.co -o out --arch gfx90a"), "out/k.co.0.gfx90a.hsaco\n");
    dir.ok("cmp expected out/*");
    assert_eq!(dir.text("victim"), "safe\n");
}

#[test]
fn an_architecture_that_is_not_there_is_a_failure() {
    need!("clang++-22");
    with_bundle().says("hipcc-guard extract k.co -o out --arch gfx942", 1, &["no code object for gfx942"]);
}

#[test]
fn a_label_that_is_a_path_does_not_lead_out_of_the_folder() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("$CC22 $F --cuda-device-only k.hip -o k.co
        sed -i '0,/--gfx1100/s,--gfx1100,--/../../,' k.co
        hipcc-guard extract k.co -o deep/er");
    assert_eq!(dir.ok("find deep -type f -path 'deep/er/*' | wc -l"), "2\n");
    assert_eq!(dir.ok("find deep -type f | wc -l"), "2\n");
}
