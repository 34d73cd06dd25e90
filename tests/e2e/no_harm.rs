//! A command that works without the guard works with it, and the guard removes only what that command wrote.

use std::os::unix::process::ExitStatusExt;

use crate::support::{Dir, cases, each, ending, eventually};

#[test]
fn a_failed_command_leaves_the_files_that_bare_clang_leaves() {
    need!("clang++-22");
    for args in [
        "-c -o k.hip k.o -x hip missing.hip",
        "--target=x86_64-pc-windows-msvc -fno-PIC bad.hip",
        "-c bad.hip -o k.o -MD",
        "-c bad.hip -o link.o",
        "--cuda-device-only bad.hip",
    ] {
        let left_by = |guard: &str| {
            let dir = Dir::new();
            dir.write("bad.hip", "#error bad\n")
                .ok("echo old | tee a.out k.o k.d bad.hip-hip-amdgcn-amd-amdhsa.hipfb; ln -s k.o link.o");
            dir.says(&format!("{guard} $CC22 $F {args}"), 1, &["error"]);
            dir.ok("md5sum *")
        };
        assert_eq!(left_by("hipcc-guard"), left_by(""), "{args}");
    }
}

#[test]
fn of_several_sources_those_that_compile_keep_a_finished_output() {
    need!("clang-18/bin");
    let dir = Dir::new();
    dir.write("bad.hip", "#error bad\n");
    dir.says("hipcc-guard $T/clang-18/bin/clang++ $F -c k.hip bad.hip -MD", 1, &["error: bad"]);
    assert_eq!((dir.versions("k.o"), dir.has("bad.o")), (vec![2], false));
    assert!(dir.deps("k.d").contains("gfx1100.h"));
}

#[test]
fn a_header_that_is_edited_during_the_compile_leaves_nothing_stale() {
    need!("clang++-22", "make", "ninja");
    let compile = "hipcc-guard ./clang++ -nogpuinc -nogpulib --offload-arch=gfx1100 -c k.hip -MD";
    for (build, is_idle) in cases([("make", "make -q"), ("ninja", "ninja -n | grep -q 'no work'")]) {
        let dir = Dir::new();
        // The edit comes after the pass has ended, and before the compile reads the header.
        dir.script(
            "clang++",
            r#"case $* in
            *' -M '*) clang++-22 "$@" && touch passed; exit ;;
            *k.hip*) if [[ ! -e new.h ]]; then
                until [[ -e passed ]]; do sleep 0.01; done
                sleep 0.05
                touch new.h
                echo '#include "new.h"' >>device.h
            fi
            esac
            exec clang++-22 "$@""#,
        );
        dir.write("Makefile", format!("k.o: k.hip\n\t{compile}\n-include k.d\n"));
        dir.write("build.ninja", format!("rule hip\n  command = {compile}\n  depfile = k.d\nbuild k.o: hip k.hip\n"));
        dir.says(build, 0, &["device.h changed during the compile"]);
        assert!(dir.deps("k.d").contains("new.h"));
        dir.says(is_idle, 1, &[]);
        dir.ok(&format!("{build}; {is_idle}"));
        dir.ok("sleep 0.02; touch new.h");
        dir.says(is_idle, 1, &[]);
    }
}

#[test]
fn a_header_dated_in_the_future_is_no_edit() {
    need!("clang++-22");
    Dir::new().quiet("touch -d tomorrow device.h; hipcc-guard $CC22 $F -c k.hip -MD");
}

/// ROCm's own clang is not to be had, so a script garbles the pass's output if it gets the option.
#[test]
fn the_pass_never_runs_its_jobs_side_by_side() {
    need!("clang++-22");
    let dir = Dir::new();
    let body = r#"set -- "$@" $HIPCC_COMPILE_FLAGS_APPEND
        if [[ $* == *' -M '* && ($GARBLE || $* =~ parallel-jobs|offload-jobs|--config) ]]; then
            printf 'hipcc-guard-pass: k.hip comhipcc-guard-pass: k.hip\nmon.h\n'; exit
        fi
        for word; do [[ $word =~ parallel-jobs|offload-jobs || $word == 4 ]] || words+=("$word"); done
        exec clang++-22 "${words[@]}""#;
    dir.script("clang++", body).script("hipcc", body).write("my.cfg", "-DA --offload-jobs=4\n");
    for call in [
        "hipcc-guard ./clang++ -parallel-jobs=4",
        "hipcc-guard ./clang++ -parallel-jobs 4",
        "hipcc-guard ./clang++ --offload-jobs=4",
        "hipcc-guard ./clang++ --config ./my.cfg -Qunused-arguments",
        "HIPCC_COMPILE_FLAGS_APPEND='-O1 -parallel-jobs=4' hipcc-guard ./hipcc",
    ] {
        dir.quiet(&format!("rm -f k.d; {call} $F -c k.hip -MD"));
        assert_eq!(dir.deps("k.d"), "common.h device.h gfx1100.h host.h k.hip", "{call}");
    }
    dir.says("GARBLE=1 hipcc-guard ./clang++ $F -c k.hip -MD", 1, &["not whole rules"]);
    assert!(!dir.has("k.o"));
}

#[test]
fn options_that_need_dash_e_do_not_break_the_pass() {
    need!("clang++-22");
    let dir = Dir::new();
    for option in ["-fminimize-whitespace", "-C", "-CC", "-fkeep-system-includes", "-P -dD"] {
        let args = format!("$CC22 $F -E {option} k.hip -MD");
        assert_eq!(dir.ok(&format!("hipcc-guard {args}; cp k.d guarded.d")), dir.ok(&args), "{option}");
        assert!(dir.deps("guarded.d").contains("gfx1100.h"), "{option}");
    }
}

#[test]
fn spirv_is_not_compressed_for_a_runtime_that_cannot_load_that() {
    need!("clang++-22");
    let mut dir = Dir::new();
    dir.set("ROCM_PATH", dir.path("rocm"));
    let explain = |minor: u32, args: &str| {
        dir.hip_version(7, minor);
        dir.ok(&format!("hipcc-guard explain $CC22 -nogpuinc -nogpulib -c k.hip {args}"))
    };
    let refused = explain(1, "--offload-arch=gfx1100,amdgcnspirv");
    assert!(refused.starts_with("refuse:") && refused.contains("ROCm 7.2 cannot load compressed SPIR-V"), "{refused}");
    assert!(explain(1, "--offload-arch=gfx1100").starts_with("run:"));
    assert!(explain(1, "--offload-arch=amdgcnspirv --guard-compress=on").starts_with("run:"));
    assert!(explain(2, "--offload-arch=amdgcnspirv").starts_with("run:"));
}

#[test]
fn several_generic_targets_stay_plain_for_a_runtime_that_confuses_them() {
    need!("clang++-22", "ccache");
    let mut dir = Dir::new();
    dir.set("ROCM_PATH", dir.path("rocm")).set("TWO", "--offload-arch=gfx11-generic --offload-arch=gfx12-generic");
    dir.set("CC", "clang++-22 -nogpuinc -nogpulib -fPIC");
    dir.hip_version(6, 4);
    dir.ok("$CC $TWO --cuda-device-only k.hip -o k.hipfb; $CC $TWO -fgpu-rdc --offload-new-driver -c k.hip -o rdc.o");
    let link = "$CC -fgpu-rdc --offload-new-driver --hip-link -no-hip-rt -shared rdc.o";
    for command in [
        "$CC $TWO -c k.hip",
        "$CC $TWO --offload-compress -c k.hip",
        "ccache $CC $TWO --offload-compress -c k.hip",
        "--guard-split=on $CC $TWO -c k.hip",
        "$CC --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang k.hipfb -c k.hip",
        &format!("{link} $TWO"),
    ] {
        dir.says(&format!("hipcc-guard {command} -o out"), 0, &["stays uncompressed", "generic targets"]);
        assert_eq!(dir.versions("out"), [0], "{command}");
    }
    dir.says(&format!("hipcc-guard {link} -o unnamed"), 1, &["unnamed was removed", "--offload-arch for each"]);
    dir.quiet(
        "hipcc-guard --guard-compress=on $CC $TWO -c k.hip -o asked.o
        hipcc-guard $CC --offload-arch=gfx11-generic,gfx1200 -c k.hip -o one.o",
    );
    dir.hip_version(7, 0);
    dir.quiet("hipcc-guard $CC $TWO -c k.hip -o seven.o");
    assert_eq!(dir.versions("asked.o one.o seven.o"), [2; 3]);
}

/// Root is exempt from the limit, so the guard runs as a user who owns no other process.
#[test]
fn a_limit_on_processes_gives_the_compile_or_a_clear_error() {
    need!("clang++-22", "setpriv", "prlimit");
    let dir = Dir::new();
    dir.ok("cp $BIN/hipcc-guard .; chmod -R a+rwX .");
    let as_user = if dir.ok("id -u") == "0\n" { "setpriv --reuid=61234 --regid=61234 --clear-groups" } else { "" };
    for limit in 1..=8 {
        let line = format!("rm -f k.o; {as_user} prlimit --nproc={limit} ./hipcc-guard $CC22 $F -c k.hip -MD");
        let run = dir.run(&line);
        let is_explained = run.err.contains("cannot start a process") || run.err.contains("clang");
        assert!(!run.err.contains("panicked") && (run.status == 0 || is_explained), "{run}");
        assert_eq!(dir.has("k.o"), run.status == 0, "{run}");
    }
}

#[test]
fn a_signal_during_the_clean_up_does_not_save_a_half_written_output() {
    for signal in ["TERM", "KILL"] {
        let dir = Dir::new();
        // The child outlives the guard's SIGTERM, and answers it with a signal to the guard.
        dir.script(
            "clang++",
            &format!(
                "[[ $* == *-###* ]] && exit
                echo half >k.o
                guard=$PPID
                (trap 'kill -{signal} $guard' TERM; touch ready; while :; do sleep 0.01; done) >/dev/null 2>&1 &
                until [[ -e ready ]]; do sleep 0.01; done
                exit 1"
            ),
        );
        let status = ending(dir.command("exec hipcc-guard ./clang++ -c k.hip").spawn().unwrap());
        if signal == "KILL" {
            assert_eq!(status.signal(), Some(9));
            eventually("the watchdog has removed the output", || !dir.has("k.o"));
        }
        assert!(!status.success() && !dir.has("k.o"), "{signal}");
    }
}

#[test]
fn clang_cl_gives_each_label_its_own_code_however_the_output_is_named() {
    need!("ccache");
    for clang in each(&["clang-cl-19", "clang-cl-22"]) {
        let dir = Dir::new();
        let compile = format!(
            "{clang} /c /O2 /GS- -x hip -clang:-nogpuinc -clang:-nogpulib -cuid=k --offload-arch=gfx1100,gfx90a"
        );
        dir.ok(&format!("mkdir out; echo mine >k.exe; {compile} -o right.obj k.hip"));
        for (before, names) in [("", "/Foout/k.obj"), ("", "/Foout/ /Fek.exe"), ("CL=/Foout/k", "")] {
            dir.quiet(&format!("rm -f out/*; {before} hipcc-guard {compile} {names} k.hip"));
            assert_eq!((dir.code("out/k.obj"), dir.text("k.exe")), (dir.code("right.obj"), "mine\n".into()), "{names}");
        }
        dir.says(&format!("hipcc-guard ccache {compile} /Fok.obj k.hip"), 0, &["not cached"]);
        assert_eq!(dir.code("k.obj"), dir.code("right.obj"));
        dir.script("sneaky-clang-cl", &format!("exec {clang} /Fok.obj \"$@\""));
        let sneaky = compile.replacen(&clang, "./sneaky-clang-cl", 1);
        for setting in ["on", "off"] {
            let line = format!("hipcc-guard --guard-compress={setting} {sneaky} k.hip");
            dir.says(&line, 1, &["k.obj was removed", "holds code for"]);
            assert!(!dir.has("k.obj"));
        }
    }
}
