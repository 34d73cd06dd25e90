use std::collections::BTreeSet;

use crate::support::{Dir, cases};

/// A real file of each kind.
fn samples() -> (Dir, [&'static str; 8]) {
    let dir = Dir::new();
    dir.ok("$CC22 $F -c k.hip
        cc -shared k.o -o k.so
        ar rc k.a k.o
        zip -q k.zip k.so
        tar cz k.so >k.tgz
        $CC22 $F -fgpu-rdc --offload-new-driver -c k.hip -o rdc.o
        $CC22 ${F/-fPIC} --target=x86_64-pc-windows-msvc -c k.hip -o k.obj
        lld-link-22 /dll /noentry /nodefaultlib /force:unresolved k.obj /out:k.dll");
    (dir, ["k.o", "k.so", "k.a", "k.zip", "k.tgz", "rdc.o", "k.obj", "k.dll"])
}

#[test]
fn a_truncated_file_is_refused_by_name_and_offset() {
    need!("clang++-22", "zip", "lld-link-22");
    let (dir, names) = samples();
    for name in cases(names) {
        let bytes = dir.bytes(name);
        dir.write("cut", &bytes[..bytes.len() / 2]).says("hipcc-guard verify cut", 2, &["error: cut", "at offset 0x"]);
    }
}

/// The debug build also stops at any arithmetic overflow.
#[test]
fn seeded_damage_never_causes_a_crash() {
    need!("clang++-22", "zip", "lld-link-22");
    let (dir, names) = samples();
    let mut state = 0x9E37_79B9_7F4A_7C15_u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % below
    };
    for name in names {
        for round in 0..40 {
            let mut bytes = dir.bytes(name);
            for _ in 0..3 {
                // Tables are near the ends.
                let near = random(bytes.len().min(2000) - 8);
                let at = if random(2) == 0 { near } else { bytes.len() - 8 - near };
                bytes[at..at + 1 + random(8)].fill([0, 1, 0x7F, 0xFF][random(4)]);
            }
            dir.write(&format!("damaged/{name}.{round}"), bytes);
        }
    }
    // A panic ends with status 101, and a signal with more than 128.
    dir.says("hipcc-guard verify --deep --libs damaged", 2, &["at offset"]);
    dir.says("hipcc-guard inspect --by kernel damaged", 2, &["at offset"]);
    let mut statuses = BTreeSet::new();
    for file in dir.ok("ls damaged").lines() {
        let run = dir.run(&format!("hipcc-guard shrink damaged/{file} --level 1 -o out")).ends_with(&[0, 1, 2]);
        assert!(!run.err.contains("panicked"), "expected no thread to panic\n{run}");
        if run.status != 0 || run.out.contains("rewritten") {
            statuses.insert(run.status);
        }
    }
    assert_eq!(statuses, BTreeSet::from([0, 1, 2]), "expected files that are rewritten, refused and unreadable");
}

#[test]
fn deep_nesting_is_refused() {
    need!("zip");
    let dir = Dir::new();
    dir.ok("cp k.hip n
        for i in {1..20}; do zip -q n.zip n; mv n.zip n; done");
    dir.says("hipcc-guard verify n", 2, &["nested over 16 deep"]);
    dir.says("hipcc-guard shrink n -o out", 2, &["nested over 16 deep"]);
}

#[test]
fn a_bomb_is_refused() {
    need!("zstd");
    let dir = Dir::new();
    // The start of a tar whose one member claims 7 GB.
    dir.ok("truncate -s 7G huge
        (tar c huge || true) | head -c 100000 | zstd -q >bomb
        rm huge");
    dir.says("hipcc-guard verify bomb", 2, &["bomb: at offset 0x0", "like a bomb"]);
}

#[test]
fn a_pipe_is_refused() {
    Dir::new().says("mkfifo pipe; hipcc-guard verify pipe", 2, &["not a regular file"]);
}
