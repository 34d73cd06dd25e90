use crate::support::{Dir, clangs};

#[test]
fn with_nothing_to_do_the_result_is_the_bare_compilers() {
    for (dir, clang) in clangs() {
        dir.write("a.cpp", "#warning hello\nint main() {}\n").write("bad.cpp", "no");
        for (args, status) in [
            ("--version", 0),
            ("-c a.cpp -MD -o out", 0),
            ("-c bad.cpp", 1),
            ("$F -E k.hip", 0),
            ("$F -S k.hip -o out", 0),
            ("$F -Werror -fsyntax-only k.hip", 0),
            ("$F -Werror --cuda-host-only -c k.hip -o out", 0),
            ("$F -c k.hip -o", 1),
            ("-c missing.cpp @missing ''", 1),
            ("-x c++ - -c -o out <a.cpp", 0),
        ] {
            let result = |guard: &str| {
                let run = dir.run(&format!("rm -f out out.d; {guard} {clang} {args}")).ends_with(&[status]);
                (run, ["out", "out.d"].map(|name| std::fs::read(dir.path(name)).ok()))
            };
            let (guarded, guarded_files) = result("hipcc-guard");
            let (bare, bare_files) = result("");
            assert_eq!((guarded.seen(), guarded_files), (bare.seen(), bare_files), "{clang} {args}");
        }
    }
}

#[test]
fn every_calling_form_compresses() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("mkdir -p links copies rocm/llvm/bin
        ln -s $BIN/hipcc-guard links/clang++-22
        cp $BIN/hip-guard copies/clang++-22
        ln -s /usr/bin/clang++-22 rocm/llvm/bin/clang++");
    for call in [
        "hipcc-guard --guard-level=3 $CC22",
        "hip-guard --guard-compiler=$CC22",
        "HIPCC_GUARD_COMPILER='env A=b clang++-22' hipcc-guard",
        "ROCM_PATH=$PWD/rocm hip-guard",
        "HIP_CLANG_PATH=$PWD/rocm/llvm/bin hip-guard",
        "PATH=$PWD/links:$PWD/copies:$PWD/links:$PATH clang++-22",
        "links/clang++-22",
        "PATH=$PWD/links:$PATH hipcc-guard clang++-22",
        "hipcc-guard hipcc-guard --guard-level=3 nice hip-guard",
    ] {
        dir.quiet(&format!("rm -f k.o; {call} $F -c k.hip --guard-deps=off"));
        assert_eq!(dir.versions("k.o"), [2], "{call}");
    }
    assert_eq!(dir.ok("hip-guard --guard-compiler=$CC22 --version"), dir.ok("$CC22 --version"));
    dir.says("hipcc-guard --version", 0, &["hipcc-guard 0."]);
}

#[test]
fn a_missing_compiler_is_explained_and_the_guard_is_never_it() {
    let dir = Dir::new();
    dir.ok("mkdir links; ln -s $BIN/hipcc-guard links/clang++");
    dir.says(
        "ROCM_PATH=/my/rocm PATH=$PWD/links $BIN/hip-guard -c k.hip",
        2,
        &["no HIP compiler", "/my/rocm/llvm/bin", "/links"],
    );
    dir.says("PATH=$PWD/links clang++ --version", 2, &["no other program of that name"]);
    dir.says("HIPCC_GUARD_COMPILER=hipcc-guard hip-guard -v", 2, &["the guard itself"]);
    dir.says("hipcc-guard no-such-compiler -c a.cpp", 2, &["cannot run 'no-such-compiler'"]);
    dir.says("hipcc-guard no-such-compiler -c k.hip", 2, &["cannot run 'no-such-compiler'"]);
    dir.script("loop", "exec hip-guard \"$@\"").says(
        "HIPCC_GUARD_COMPILER=./loop hip-guard -v",
        2,
        &["calls the guard again"],
    );
}

#[test]
fn response_files_are_read_in_every_encoding_and_style() {
    need!("clang++-22");
    let dir = Dir::new();
    let text = "-c \"k.hip\"\r\n-MD\r\n-o 'é o'\r\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    dir.write("sub/outer", "@inner");
    for raw in [text.into(), format!("\u{feff}{text}").into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        dir.write("inner", raw).quiet("rm -f é*; hipcc-guard $CC22 $F @sub/outer");
        assert_eq!(dir.versions("'é o'"), [2]);
        assert!(dir.deps("é o.d").contains("gfx1100.h"));
    }
    dir.write("inner", r#"-c k.hip -o "a\b""#).quiet("hipcc-guard $CC22 $F --rsp-quoting=windows @inner");
    assert_eq!(dir.versions(r"'a\b'"), [2]);
    dir.quiet("hipcc-guard $CC22 $F @<(echo -c k.hip -o piped.o)");
    assert_eq!(dir.versions("piped.o"), [2]);
    dir.write("inner", "@sub/outer");
    let cycle = dir.run("hipcc-guard $CC22 @inner");
    assert_eq!(cycle.seen(), dir.run("$CC22 @inner").seen());
    cycle.says(1, &["recursive expansion"]);
}

#[test]
fn a_response_file_of_two_megabytes_is_ordinary() {
    need!("clang++-22");
    let dir = Dir::new();
    let long: String = (0..2500).map(|number| format!("-Wl,--defsym={}{number}=0\n", "s".repeat(900))).collect();
    dir.write("long", &long).write("edited", long + "-MD -MF k.d");
    dir.says("hipcc-guard explain $CC22 $F -c k.hip @long", 0, &[" @long "]);
    dir.quiet("hipcc-guard $CC22 $F -Qunused-arguments -c k.hip @edited");
    assert_eq!((dir.versions("k.o"), dir.ok("ls -A .tmp")), (vec![2], String::new()));
    assert!(dir.deps("k.d").contains("gfx1100.h"));
}

#[test]
fn names_need_not_be_utf8() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.quiet(r"cp k.hip $'\xe9.hip'; hipcc-guard $CC22 $F -c $'\xe9.hip' -MD; hipcc-guard verify $'\xe9.o'");
    dir.ok(r"LC_ALL=C grep -q $'^\xe9.o: \xe9.hip' $'\xe9.d'");
}

#[test]
fn explain_runs_no_compile_and_gives_reasons() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.says(
        "hipcc-guard explain --guard-level=5 $CC22 $F -c k.hip -MD",
        0,
        &["--offload-compression-level=5", "pass:", "k.d", "why:"],
    );
    dir.says("hipcc-guard explain $CC22 -E k.hip", 0, &["no compression: the output is text"]);
    assert!(!dir.has("k.o") && !dir.has("k.d"));
    dir.says("hipcc-guard --guard-log=debug $CC22 $F -c k.hip", 0, &["running", "binary HIP bundle"]);
}

#[test]
fn doctor_tries_the_toolchain() {
    need!("clang++-22", "rocm/bin");
    let dir = Dir::new();
    let report = dir.ok("ROCM_PATH=$T/rocm hipcc-guard doctor $CC22");
    assert!(report.lines().count() == 7 && report.lines().all(|line| line.starts_with("ok")), "{report}");
    dir.script("broken", "[[ $* == *-###* ]] && exec clang++-22 \"$@\"; echo no linker >&2; exit 1");
    dir.says("hipcc-guard doctor ./broken", 1, &["FAILED", "no linker"]);
    dir.says("hipcc-guard doctor gcc", 1, &["does not answer as clang"]);
}

/// No real cache here can be made to miss the guard's key.
#[test]
fn doctor_fails_a_cache_that_returns_the_old_kernel_and_a_root_without_headers() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.script("bin/buildcache", "out=${*: -2:1}; [[ -f stored ]] && exec cp stored $out; \"$@\" && cp $out stored");
    let said =
        ["FAILED   HIP headers", "ROCM_PATH is /no/rocm", "FAILED   buildcache", "old kernel", "ok       ccache"];
    dir.says("PATH=$PWD/bin:$PATH ROCM_PATH=/no/rocm hipcc-guard doctor $CC22", 1, &said);
}
