//! A build does not depend on the cluster, and a wrong one cannot spoil it.

use std::os::unix::process::ExitStatusExt;

use serde_json::json;

use super::server::{Server, stalled, with_server};
use super::{NOTICE, REMOTE, compare, is_all_remote, parts};
use crate::support::{Dir, ROCM_7, cases, ending, eventually};

/// Nothing listens on this port of loopback.
const DOWN: &str = "http://127.0.0.1:1";
const UNIT: &str = "$CC22 $F k.hip";

#[track_caller]
fn is_all_local(dir: &Dir, flags: &str, command: &str, cause: &str) {
    let notices = compare(dir, flags, command);
    assert!(matches!(&notices[..], [only] if only.contains(cause)), "{notices:?}");
    assert_eq!(parts(dir), json!([3, 0]));
}

#[test]
fn a_worker_with_a_patched_compiler_gives_no_result_and_none_outlasts_its_repair() {
    need!(ROCM_7);
    let mut dir = Dir::in_rocm_7();
    let new_driver = "clang++-23 $F k.hip";
    for (file, command, remote_parts) in cases([
        ("/usr/lib/llvm-22/bin/clang", UNIT, 0),
        ("/usr/lib/x86_64-linux-gnu/libclang-cpp.so.22.1", UNIT, 0),
        ("/usr/lib/llvm-23/bin/lld", new_driver, 1),
    ]) {
        // It still runs, and has the same version.
        let patch = format!("cp {file} patched; echo >>patched; mount --bind patched {file}");
        let _server = Server::start(&mut dir, &patch);
        assert_eq!(compare(&dir, "", command), ["a worker has another compiler, or none at the same path"]);
        assert_eq!(parts(&dir), json!([3, remote_parts]));
    }
    let _server = Server::start(&mut dir, "");
    is_all_remote(&dir, "", UNIT, 3);
    is_all_remote(&dir, "", new_driver, 3);
}

#[test]
fn without_a_server_that_works_the_parts_are_compiled_here_with_one_notice() {
    need!(ROCM_7);
    let mut dir = Dir::in_rocm_7();
    is_all_local(dir.set("RECC_SERVER", DOWN), "", UNIT, "Connection refused");
    dir.says("hipcc-guard stats record", 0, &["compiled on this machine: recc has failed"]);
    dir.says("hipcc-guard doctor $CC22", 1, &["FAILED   recc", "Connection refused"]);
    let _listener = stalled(&mut dir);
    is_all_local(&dir, "--guard-remote-timeout=2", UNIT, "finished nothing in 2 s");
    is_all_local(dir.set("RECC_PASSTHROUGH", "1"), "", UNIT, "run commands on this machine");
}

#[test]
fn a_build_hears_of_a_stalled_server_once_and_does_not_wait_for_it_again() {
    need!(ROCM_7);
    let mut dir = Dir::in_rocm_7();
    let _listener = stalled(&mut dir);
    dir.script("bin/recc", "echo >>$(dirname $0)/../asked; exec /usr/bin/recc \"$@\"");
    let rule = "hipcc-guard --guard-remote-timeout=15 bin/recc $(CC22) $F -c k.hip -o $@";
    dir.write("Makefile", format!("all: a.o b.o\na.o b.o:\n\t{rule}\n"));
    let run = dir.run("make").ends_with(&[0]);
    // Only the first unit's three parts may have asked.
    assert!(run.err.matches(NOTICE).count() == 1 && dir.text("asked").len() <= 3, "{run}");
}

#[test]
fn an_error_in_the_source_is_shown_once_and_leaves_no_output() {
    need!(ROCM_7);
    let (dir, _server) = with_server();
    for fault in cases(["int wrong = undeclared;", "#include \"missing.h\""]) {
        dir.write("device.h", fault);
        let run = dir.run(&format!("{REMOTE} $CC22 $F -c k.hip")).ends_with(&[1]);
        assert!(run.err.matches("error: ").count() == 1 && !run.err.contains("hipcc-guard"), "{run}");
        assert!(run.err.contains("./device.h:1:") && !dir.has("k.o"), "{run}");
    }
}

#[test]
fn every_part_waits_at_once_on_one_core_and_a_signal_ends_that() {
    need!(ROCM_7);
    let mut dir = Dir::in_rocm_7();
    let _listener = stalled(&mut dir);
    // The second will not end when it is asked to.
    for (signal, trap) in cases([(libc::SIGTERM, ""), (libc::SIGINT, "trap '' INT TERM;"), (libc::SIGKILL, "")]) {
        dir.script("bin/recc", &format!("{trap} echo $$ >>$(dirname $0)/../waiting; exec /usr/bin/recc \"$@\""));
        dir.write("waiting", "");
        let line = "exec env --default-signal taskset -c 0 hipcc-guard bin/recc $CC22 $F -c k.hip";
        let guard = dir.command(line).spawn().unwrap();
        eventually("all parts wait", || dir.text("waiting").lines().count() == 3);
        // They have left the core to others.
        dir.ok(&format!("RECC_SERVER={DOWN} taskset -c 0 timeout 100 hipcc-guard recc $CC22 $F -c k.hip -o other.o"));
        dir.ok(&format!("kill -{signal} {}", guard.id()));
        assert_eq!(ending(guard).signal(), Some(signal));
        let is_running = |pid: &str| std::fs::read_link(format!("/proc/{pid}/exe")).is_ok();
        eventually("recc has ended", || !dir.text("waiting").lines().any(is_running));
        eventually("no file is left", || dir.ok("ls .tmp").is_empty() && !dir.has("k.o"));
    }
}

#[test]
fn parts_that_fall_back_take_turns_on_the_machines_cores_unless_a_holder_is_suspended() {
    need!(ROCM_7);
    let mut dir = Dir::in_rocm_7();
    dir.set("RECC_SERVER", DOWN).script(
        "bin/clang++",
        r#"[[ $* == *k.hip* && $* != *-###* ]] || exec clang++-22 "$@"
        [[ $* != *-DHOLD* ]] || { touch holding; sleep 200; }
        mkdir busy || touch overlap; sleep 0.2; clang++-22 "$@"; rmdir busy"#,
    );
    let compile = "taskset -c 0 hipcc-guard recc bin/clang++ $F -c k.hip";
    let holder = dir.command("exec hipcc-guard bin/clang++ $F -DHOLD -c k.hip -o held.o").spawn().unwrap();
    eventually("the core is taken", || dir.has("holding"));
    dir.ok(&format!("kill -STOP {}", holder.id()));
    dir.ok(&format!("for n in 1 2 3; do timeout 150 {compile} -o $n.o & done; wait; ls 1.o 2.o 3.o"));
    dir.ok(&format!("kill -KILL {}", holder.id()));
    ending(holder);
    assert!(!dir.has("overlap"));
}

#[test]
fn parts_that_an_error_ends_do_not_pass_for_a_stalled_server() {
    need!(ROCM_7);
    let (dir, _server) = with_server();
    // It is slow to end, as recc is while it withdraws a job.
    dir.script("slow/recc", "trap '' TERM; touch $(dirname $0)/../waiting; sleep 20");
    // The host's error comes only once a GPU's part waits.
    dir.script(
        "bin/clang++",
        r#"[[ $* != *--cuda-host-only* || $* == *-###* ]] || timeout 100 bash -c 'until [[ -e waiting ]]; do sleep 0.1; done'
        exec clang++-22 "$@""#,
    );
    dir.write("bad.hip", "#ifndef __HIP_DEVICE_COMPILE__\n#error wrong\n#endif\n");
    let bad = "hipcc-guard slow/recc bin/clang++ $F -c bad.hip";
    dir.write("Makefile", format!("all:\n\t-{bad}\n\t{REMOTE} $(CC22) $F -c k.hip\n"));
    dir.says("make", 0, &["error: wrong"]);
    assert_eq!(parts(&dir), json!([3, 3]));
}
