//! `extract`: the code objects that it writes, and where.

use crate::support::Dir;

#[test]
fn extract_matches_the_bundler_and_stays_in_its_folder() {
    need!("clang++-22", "clang-offload-bundler-22");
    let dir = Dir::new();
    dir.ok("hipcc-guard $CC22 $F --cuda-device-only k.hip -o k.co; mkdir out; echo safe >victim; ln -s ../victim out/k.co.0.gfx90a.hsaco");
    dir.ok("clang-offload-bundler-22 --unbundle --type=o --targets=hipv4-amdgcn-amd-amdhsa--gfx90a --input=k.co --output=expected");
    assert_eq!(
        dir.ok("hipcc-guard extract k.co -o out --arch gfx90a; cmp expected out/*; cat victim"),
        "out/k.co.0.gfx90a.hsaco\nsafe\n"
    );
    dir.says("hipcc-guard extract k.co -o out --arch gfx942", 1, &["no code object for gfx942"]);
    dir.ok("$CC22 $F --cuda-device-only k.hip -o k.co; sed -i '0,/--gfx1100/s,--gfx1100,--/../../,' k.co; hipcc-guard extract k.co -o deep/er");
    assert_eq!(dir.ok("find deep -type f -path 'deep/er/*' | wc -l; find deep -type f | wc -l"), "2\n2\n");
}
