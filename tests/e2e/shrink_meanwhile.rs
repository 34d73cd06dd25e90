//! `shrink` beside other programs, other runs of itself, and files that only look like its own.

use crate::support::{Dir, cases};

/// `interrupt COMMANDS PROGRAM...` holds the program at its first `fdatasync`, and runs the commands with its id in
/// `$HELD`. By then `shrink` has written the first new file, which does not have its name yet.
const INTERRUPT: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
    int status, child = fork();
    if (child == 0) return ptrace(PTRACE_TRACEME, 0, 0, 0) || execvp(argv[2], argv + 2);
    struct user_regs_struct registers;
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
        ptrace(PTRACE_GETREGS, child, 0, &registers);
        if (registers.orig_rax == SYS_fdatasync) break;
        ptrace(PTRACE_SYSCALL, child, 0, 0);
    }
    char id[16];
    sprintf(id, "%d", child);
    setenv("HELD", id, 1);
    int has_failed = !WIFSTOPPED(status) || system(argv[1]);
    ptrace(PTRACE_DETACH, child, 0, 0);
    waitpid(child, &status, 0);
    return has_failed ? 99 : WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
"#;

/// Holds `k.o`, the shrunk `small.o`, and the release `r` with copies of `k.o` as `a.o`, `b.o` and `sub/c.o`.
fn with_release() -> Dir {
    let dir = Dir::new();
    dir.write("interrupt.c", INTERRUPT);
    dir.ok("cc interrupt.c -o interrupt
        $CC22 $F -c k.hip
        hipcc-guard shrink k.o -o small.o
        mkdir -p r/sub
        for name in a b sub/c; do cp k.o r/$name.o; done");
    dir
}

/// The line for a `shrink` in the middle of which other commands run.
fn interrupted(arguments: &str, meanwhile: &str) -> String {
    format!("./interrupt 'set -e; {meanwhile}' hipcc-guard shrink -j1 {arguments}")
}

fn assert_is_shrunk(dir: &Dir, folder: &str) {
    dir.ok(&format!("for name in a b sub/c; do cmp small.o {folder}/$name.o; done"));
}

#[test]
fn the_users_look_alikes_of_temporary_names_stay_and_are_copied() {
    need!("clang++-22");
    let dir = with_release();
    dir.ok("mkdir .hipcc-guard-out.part r/.hipcc-guard-x.part
        echo mine | tee .hipcc-guard-out.part/notes r/.hipcc-guard-{config,x.part/notes}
        echo mine >r/.hipcc-guard-01234567-0123456789abcdef-01234567
        hipcc-guard shrink r -o out
        hipcc-guard shrink r -o out
        hipcc-guard shrink r --in-place
        diff -r r out");
    assert_eq!(dir.ok("grep -rx mine r .hipcc-guard-out.part | wc -l"), "4\n");

    dir.ok("rm r/.hipcc-guard-config");
    dir.says("hipcc-guard shrink r -o out", 2, &["it holds .hipcc-guard-config"]);
    assert!(dir.has("out/.hipcc-guard-config"));
}

#[test]
fn a_second_run_on_the_same_paths_is_refused_and_the_first_is_whole() {
    need!("clang++-22");
    for (prepare, first, result, seconds) in cases([
        (":", "r -o out", "out", &["r -o out", "k.o -o out", "r --in-place", "r/sub --in-place"][..]),
        ("mkdir out", "r -o out", "out", &["r -o out", "out --in-place", "out -o copy", "k.o -o out/a.o"]),
        ("ln -s r link", "r --in-place", "r", &["link --in-place", "r/sub/c.o --in-place", ". --in-place", "r -o out"]),
    ]) {
        let dir = with_release();
        let attempts: Vec<_> =
            seconds.iter().map(|second| format!("hipcc-guard shrink {second} 2>>said || echo $? >>statuses")).collect();
        dir.ok(&format!("{prepare}; {}", interrupted(first, &attempts.join("; "))));
        assert_is_shrunk(&dir, result);
        assert_eq!(dir.text("statuses"), "1\n".repeat(4));
        assert_eq!(dir.text("said").matches("another `hipcc-guard shrink` is at work").count(), 4);
    }
}

#[test]
fn runs_that_do_not_meet_and_a_scripts_own_lock_are_no_hindrance() {
    need!("clang++-22", "flock");
    let dir = with_release();
    dir.ok(&interrupted("r -o one", "hipcc-guard shrink r -o two; hipcc-guard shrink k.o --in-place"));
    dir.ok("flock . flock r hipcc-guard shrink r --in-place");
    for folder in ["one", "two", "r"] {
        assert_is_shrunk(&dir, folder);
    }
}

#[test]
fn an_output_that_appears_or_changes_meanwhile_is_kept() {
    need!("clang++-22");
    let dir = with_release();
    for (prepare, arguments, meanwhile, check) in cases([
        (":", "r -o out", "mkdir out", "rmdir out"),
        (":", "k.o -o out", "echo mine >out", "grep -x mine out"),
        ("echo old >out", "k.o -o out", "echo mine >out", "grep -x mine out"),
        ("mkdir out", "r -o out", "echo mine >out/b.o", "grep -x mine out/b.o"),
        ("cp -r r out", "r -o out", "echo mine >out/b.o", "grep -x mine out/b.o"),
    ]) {
        dir.ok(&format!("rm -rf out; {prepare}"));
        dir.says(&interrupted(arguments, meanwhile), 1, &["out", "changed while shrink ran"]);
        dir.ok(check);
        assert_eq!(dir.ok("find . -name '.hipcc-guard*'"), "");
    }
}

#[test]
fn a_killed_runs_folder_is_never_copied_and_goes_with_the_next_run() {
    need!("clang++-22");
    let dir = with_release();
    let killed = format!("{} || true", interrupted("r -o top/out", "kill -9 $HELD"));
    let leftovers = || dir.ok("find top -name '.hipcc-guard*' | wc -l");
    dir.ok(&format!("mkdir top; cp k.o top; {killed}"));
    dir.ok("hipcc-guard shrink top -o copy; hipcc-guard shrink top --dry-run");
    assert_eq!((dir.ok("ls -A copy"), leftovers()), ("k.o\n".to_owned(), "1\n".to_owned()));
    dir.ok("hipcc-guard shrink top --in-place");
    assert_eq!(leftovers(), "0\n");

    dir.ok(&format!("{killed}; hipcc-guard shrink r -o top/out"));
    assert_is_shrunk(&dir, "top/out");
    assert_eq!(leftovers(), "0\n");
}

#[test]
fn a_file_that_changes_during_the_run_stays_as_the_user_left_it() {
    need!("clang++-22");
    for (name, meanwhile) in cases([
        ("a.o", "cp k.o new; mv new r/a.o"),
        ("a.o", "chmod 600 r/a.o"),
        ("a.o", "printf x | dd of=r/a.o bs=1 seek=15 conv=notrunc"),
        ("b.o", "touch -r r/b.o date; printf x | dd of=r/b.o bs=1 seek=15 conv=notrunc; touch -r date r/b.o"),
        ("b.o", "cp k.o new; mv new r/b.o"),
        ("second.o", "echo mine >new; mv new r/second.o"),
        ("linked.o", "echo mine >new; mv new r/linked.o"),
    ]) {
        let dir = with_release();
        dir.ok("cp k.o r/linked.o; ln r/linked.o r/second.o");
        let state = format!("stat -c \"%i %a %y\" r/{name}; md5sum r/{name}");
        let line = interrupted("r --in-place", &format!("{meanwhile}; ({state}) >state"));
        dir.says(&line, 1, &[&format!("r/{name}: it changed while shrink ran")]);
        assert_eq!(dir.ok(&state), dir.text("state"));
        dir.ok("cmp small.o r/sub/c.o");
    }
}

#[test]
fn a_hard_links_name_that_is_replaced_or_removed_while_its_file_is_shrunk_stays_so() {
    need!("clang++-22");
    let dir = with_release();
    dir.ok("for name in replaced removed same; do ln r/a.o r/$name; done");
    let line = interrupted("r --in-place", "echo mine >new; mv new r/replaced; rm r/removed");
    dir.says(&line, 1, &["r/replaced: it changed", "r/removed: it changed"]);
    dir.ok("grep -x mine r/replaced; test r/same -ef r/a.o -a ! -e r/removed");
    assert_is_shrunk(&dir, "r");
}

#[test]
fn files_that_come_and_go_during_the_run_are_no_failure() {
    need!("clang++-22");
    let dir = with_release();
    dir.ok("touch r/log r/scratch");
    dir.ok(&interrupted("r --in-place", "echo more >>r/log; rm r/scratch; cp k.o r/sub/new.o"));
    dir.ok("cmp k.o r/sub/new.o");
    assert_is_shrunk(&dir, "r");
}

#[test]
fn a_kernel_file_that_was_to_be_dropped_stays_if_it_changes() {
    need!("clang++-22");
    let dir = with_release();
    dir.ok("mkdir -p r/rocblas/library
        cd r/rocblas/library
        touch {kept_gfx1100,written_gfx906,replaced_gfx906,dropped_gfx906}.co");
    let meanwhile = "cd r/rocblas/library; echo mine | tee written_gfx906.co new_gfx906.co >x; mv x replaced_gfx906.co";
    let line = interrupted("r --in-place --kernel-files --keep-arch gfx1100", meanwhile);
    dir.says(&line, 1, &["written_gfx906.co: it changed", "replaced_gfx906.co: it changed", "1 dropped"]);
    let names = "kept_gfx1100.co\nnew_gfx906.co\nreplaced_gfx906.co\nwritten_gfx906.co\n";
    assert_eq!(dir.ok("ls -A r/rocblas/library"), names);
}
