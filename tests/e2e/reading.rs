//! Commands that do something other than what their own words say.

use crate::support::Dir;

const ALL_HEADERS: &str = "common.h device.h gfx1100.h host.h";

#[test]
fn the_guard_follows_a_launcher_into_its_folder_and_environment() {
    need!("clang++-22", "cmake", "ccache");
    let dir = Dir::new();
    dir.ok("mkdir -p sub/include
        mv k.hip common.h device.h host.h sub
        mv gfx1100.h sub/include
        echo -c k.hip -MD >sub/args");
    dir.script("launcher", "cd sub; CPATH=include exec \"$@\"")
        .script("my-cc", "cd sub; CPATH=include exec clang++-22 \"$@\"");
    for chain in [
        "cmake -E chdir sub cmake -E env CPATH=include $CC22",
        "nice -n 1 env -C sub CPATH=include OFFLOAD_BUNDLER_COMPRESS=1 $CC22",
        "env -i -C sub CPATH=include PATH=$PATH CCACHE_DIR=$CCACHE_DIR ccache $CC22",
        "./launcher $CC22",
        "./launcher ccache $CC22",
        "./my-cc",
    ] {
        dir.quiet(&format!("rm -f sub/k.[od]; hipcc-guard --guard-bundle-version=3 {chain} $F @args"));
        assert_eq!((dir.versions("sub/k.o"), dir.has("k.d")), (vec![3], false), "{chain}");
        assert_eq!(dir.deps("sub/k.d"), "common.h device.h host.h include/gfx1100.h k.hip", "{chain}");
    }
}

#[test]
fn hip_is_found_however_it_reaches_clang() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("mv k.hip k.cpp
        mkdir -p etc own
        cp /usr/lib/llvm-22/bin/clang++ own
        ln -s /usr/lib/llvm-22/bin/{*lld,clang-offload-bundler} own");
    dir.write("etc/top.cfg", "# -E\r\n@hip.cfg\r\n").write("etc/hip.cfg", "-x \\\nhip -MD\n");
    dir.write("own/clang++.cfg", "@../etc/top.cfg").script("wrapper", "exec clang++-22 -x hip \"$@\"");
    // With no option that names a GPU, nothing on the command line hints at HIP.
    for call in [
        "hipcc-guard $CC22 --config ./etc/top.cfg",
        "hipcc-guard $CC22 --config-user-dir=etc --config top.cfg",
        "hipcc-guard own/clang++",
        "CCC_OVERRIDE_OPTIONS='# ^-xhip' hipcc-guard $CC22 -MD",
        "hipcc-guard ./wrapper -MD",
    ] {
        dir.quiet(&format!("rm -f k.o k.d; {call} -nogpuinc -nogpulib -Werror -c k.cpp"));
        assert_eq!(
            (dir.versions("k.o"), dir.deps("k.d")),
            (vec![2], "common.h device.h host.h k.cpp".into()),
            "{call}"
        );
    }
}

#[test]
fn the_default_offload_driver_comes_from_the_job_list() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.script("clang++", "exec clang++-22 --offload-new-driver \"$@\"")
        .write("etc/clang++.cfg", "--offload-new-driver");
    for clang in ["./clang++", "$CC22 --config-user-dir=etc"] {
        dir.ok(&format!(
            "hipcc-guard {clang} $F -fgpu-rdc -c k.hip
            hipcc-guard {clang} -nogpulib --hip-link -no-hip-rt -shared k.o -o k.so"
        ));
        assert_eq!(dir.versions("k.so"), [2], "{clang}");
    }
}

#[test]
fn options_that_only_look_like_queries_or_hide_the_output_are_seen_through() {
    need!("clang++-22", "clang-18/bin");
    let dir = Dir::new();
    dir.ok("hipcc-guard $CC22 $F --print-rocm-search-dirs -c k.hip -MD");
    dir.quiet(
        "CCC_OVERRIDE_OPTIONS='# s/^named.o$/other.o/' hipcc-guard $T/clang-18/bin/clang++ $F -c k.hip -o named.o",
    );
    assert_eq!((dir.versions("k.o other.o"), dir.deps("k.d")), (vec![2, 2], format!("{ALL_HEADERS} k.hip")));
    let as_text = "CCC_OVERRIDE_OPTIONS='# +-S' {} $CC22 $F -cuid=k -c k.hip -o k.s; cat k.s";
    assert_eq!(dir.ok(&as_text.replace("{}", "hipcc-guard")), dir.ok(&as_text.replace("{}", "")));
}

/// Debian's hipcc has no such rule, so a script does what ROCm 7's does when the option follows the source.
#[test]
fn hipcc_is_asked_about_a_source_that_it_may_take_for_hip() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.script("hipcc", "exec clang++-22 -x hip \"${@/#-fopenmp-targets=*/-w}\"").ok("mv k.hip k.cpp");
    dir.quiet("hipcc-guard ./hipcc $F -c k.cpp -MD -fopenmp-targets=amdgcn-amd-amdhsa");
    assert_eq!((dir.versions("k.o"), dir.deps("k.d")), (vec![2], format!("{ALL_HEADERS} k.cpp")));
}

#[test]
fn a_bundle_that_is_handed_to_a_host_only_compile_is_compressed() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("$CC22 $F -cuid=k --cuda-device-only k.hip -o k.hipfb");
    dir.quiet(
        "hipcc-guard $CC22 $F -cuid=k --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang k.hipfb -c k.hip",
    );
    assert_eq!((dir.versions("k.o"), dir.code("k.o")), (vec![2], dir.code("k.hipfb")));
}

#[test]
fn an_output_that_cannot_be_checked_is_never_a_silent_pass() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.script("mover", "clang++-22 \"$@\" && { [[ $* == *-###* ]] || mv k.o elsewhere.o; }");
    dir.script("packer", "clang++-22 \"$@\" && { [[ $* == *-###* ]] || echo text >k.o; }");
    dir.script("loser", "exec clang++-22 \"$@\" -Qunused-arguments --no-offload-compress");
    for (line, phrase) in [
        ("hipcc-guard ./mover $F -c k.hip", "did not write k.o"),
        ("hipcc-guard ./packer $F -c k.hip", "k.o is no kind of file"),
        ("hipcc-guard $CC22 $F --cuda-device-only k.hip -o - >k.hsaco", "goes to a stream"),
        ("hipcc-guard ./loser $F -flto -c k.hip", "cannot edit bitcode"),
        (
            "hipcc-guard $CC22 $F -c k.hip -Xclang -dependency-file -Xclang k.d -Xclang -MT -Xclang k.o",
            "may lack device-only",
        ),
    ] {
        dir.says(line, 0, &[phrase]);
    }
    dir.quiet("hipcc-guard $CC22 $F -c k.hip -o /dev/null");
}

#[test]
fn the_guards_rocm_wins_over_a_configuration_files() {
    need!("clang++-22", "rocm/bin");
    let dir = Dir::new();
    dir.write("etc/clang++.cfg", "--rocm-path=<CFGDIR>/none").write("real.hip", "#include <hip/hip_runtime.h>\n");
    let compile = "$CC22 --config-user-dir=etc --offload-arch=gfx1100 -fsyntax-only --cuda-host-only real.hip";
    dir.says(&format!("ROCM_PATH=$T/rocm {compile}"), 1, &["cannot find"]);
    dir.quiet(&format!("hipcc-guard --guard-rocm=$T/rocm {compile}"));
    dir.says(&format!("hipcc-guard --guard-rocm=$T/rocm {compile} --rocm-path=none"), 1, &["cannot find"]);
}

#[test]
fn a_link_to_the_guard_heeds_the_compiler_variable() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.quiet("ln -s $BIN/hipcc-guard hipcc; HIPCC_GUARD_COMPILER=$CC22 ./hipcc $F -c k.hip");
    assert_eq!(dir.versions("k.o"), [2]);
}

#[test]
fn clang_19_gives_version_3_when_it_compiles_and_links_at_once() {
    need!("clang++-19");
    let dir = Dir::new();
    dir.ok("hipcc-guard --guard-bundle-version=3 clang++-19 $F -no-hip-rt -shared k.hip -o k.so");
    assert_eq!(dir.versions("k.so"), [3]);
}

#[test]
fn the_probe_outlives_a_compile_error_but_not_a_change_of_compiler() {
    need!("clang++-22", "clang-18/bin");
    let dir = Dir::new();
    dir.script("clang++", "# A plain script.\nexec bin/real \"$@\"").write("bad.hip", "#error bad\n");
    dir.ok("mkdir bin; ln -s /usr/bin/clang++-22 bin/real");
    let compile = |before: &str, source: &str, status: i32| {
        let run =
            dir.run(&format!("{before} hipcc-guard --guard-log=debug ./clang++ $F -c {source}")).ends_with(&[status]);
        run.err.matches("probed").count()
    };
    assert_eq!([compile("", "bad.hip", 1), compile("", "k.hip", 0)], [1, 0]);
    assert_eq!([compile("ln -sf $T/clang-18/bin/clang++ bin/real;", "k.hip", 0), compile("", "k.hip", 0)], [1, 0]);

    // What these run depends on more than files that can be watched.
    dir.write("chosen", "clang++-22").script("inner", "exec clang++-22 \"$@\"");
    for script in [
        "exec ${REAL:-clang++-22}",
        "exec `cat chosen`",
        "exec ./inner",
        "true && exec clang++-22",
        ". /dev/null\nexec clang++-22",
    ] {
        dir.script("clang++", &format!("{script} \"$@\""));
        assert_eq!([compile("", "k.hip", 0), compile("", "k.hip", 0)], [1, 1], "{script}");
    }
}

#[test]
fn doctor_says_once_that_a_runtime_is_too_old() {
    need!("clang++-22", "rocm/bin");
    let dir = Dir::new();
    dir.ok("mkdir rocm; ln -s $T/rocm/{include,amdgcn} rocm");
    dir.hip_version(5, 2);
    let run = dir.run("ROCM_PATH=$PWD/rocm hipcc-guard doctor $CC22").ends_with(&[1]);
    assert_eq!((run.out.matches("HIP 5.2").count(), run.out.matches("FAILED").count()), (1, 1), "{run}");
    assert!(run.out.contains("HIPCC_GUARD_COMPRESS") && !run.out.contains("lld"), "{run}");
    dir.ok("ROCM_PATH=$PWD/rocm HIPCC_GUARD_COMPRESS=off hipcc-guard doctor $CC22");
}

/// Like Kokkos' launcher, this one takes three compilers, and runs the first only for a command with a certain macro.
#[test]
fn a_launcher_keeps_the_arguments_of_its_own() {
    need!("clang++-22", "g++");
    let dir = Dir::new();
    dir.script(
        "launch",
        r#"gpu=$1 host=$3
        shift 3
        [[ $* == *-DFOR_GPU* ]] && exec $gpu "$@"
        exec $host "$@""#,
    );
    dir.quiet("hipcc-guard ./launch $CC22 g++ g++ $F -DFOR_GPU -MD -c k.hip");
    assert!(dir.versions("k.o") == [2] && dir.deps("k.d").contains("gfx1100.h"));
    dir.quiet("hipcc-guard ./launch $CC22 g++ g++ -x c -c runtime.c");
}

/// A script stands in for a later clang, since the guard knows the options of every real one.
#[test]
fn the_value_of_an_unknown_option_is_no_input() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.script(
        "clang++",
        r#"while (($#)); do
            [[ $1 == --new ]] && shift || all+=("$1")
            shift
        done
        exec clang++-22 "${all[@]}""#,
    );
    for args in [
        "--new X -c k.hip",
        "-x hip --new X -c k.hip",
        "-x hip --new common.h -c k.hip -o k.o",
        "--new Makefile k.hip -c",
    ] {
        dir.quiet(&format!("rm -f k.o k.d; touch Makefile; hipcc-guard ./clang++ $F -MD {args}"));
        assert!(dir.versions("k.o") == [2] && dir.deps("k.d").contains("gfx1100.h"), "{args}");
    }
}

#[test]
fn a_long_configuration_file_is_read_or_named() {
    need!("clang++-22");
    let dir = Dir::new();
    let compile = |megabytes: u32| {
        let write = format!("(head -c {megabytes}M /dev/zero | tr '\\0' '\\n'; echo $F -x hip) >long.cfg");
        format!("cp k.hip k.cpp; {write}; hipcc-guard $CC22 --config=./long.cfg -c k.cpp")
    };
    dir.quiet(&compile(5));
    assert_eq!(dir.versions("k.o"), [2]);
    dir.says(&compile(65), 0, &["long.cfg is past the limits", "not guarded"]);
}
