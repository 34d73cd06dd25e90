//! `shrink` on folders and tar files, and what it keeps of a file besides its content.

use crate::support::{Dir, FULL_DISK, cases, tools};

/// Everything about a folder but the sizes and contents of its files.
fn listing(dir: &Dir, folder: &str) -> String {
    dir.ok(&format!(r"cd {folder}; find . -printf '%p %y %m %U:%G %T@ %n %l\n' | sort -s"))
}

/// Holds `k.o`, and `lib.so`, which is linked from it.
fn with_library() -> Dir {
    let dir = Dir::new();
    dir.ok("$CC22 $F -c k.hip; cc -shared k.o -o lib.so");
    dir
}

/// Also holds the release `r`, which has `lib.so` under several names, with links, odd modes and old dates.
fn with_release() -> Dir {
    let dir = with_library();
    dir.ok(r#"mkdir -p r/lib r/empty r/docs
        long=r/lib/$(printf 'n%.0s' {1..120}).so
        cp lib.so r/lib/liba.so.1
        cp lib.so $long
        cp lib.so r/lib/$'\xff\n.so'
        ar rcs r/lib/libk.a k.o

        ln r/lib/liba.so.1 r/second-name
        ln -s liba.so.1 r/lib/liba.so
        ln -s ../docs r/lib/up
        mkfifo r/pipe
        seq 1000 >r/docs/text
        gzip -k r/docs/text
        ln r/docs/text r/docs/same

        if ((EUID == 0)); then chown -hR 1234:567 r/lib; fi
        chmod 4751 r/lib/liba.so.1
        chmod 444 $long
        chmod 750 r/docs
        find r -exec touch -hd '2001-02-03 04:05:06' {} +"#);
    dir
}

#[test]
fn a_folder_keeps_all_but_the_size_of_its_code() {
    need!("clang++-22");
    let dir = with_release();
    let before = (listing(&dir, "r"), dir.code("r"));
    dir.says("hipcc-guard shrink r --dry-run", 0, &["4 of 4 bundles", "nothing was written"]);
    dir.ok("hipcc-guard shrink r -o new");
    assert_eq!((listing(&dir, "r"), dir.versions("r")), (before.0.clone(), vec![0; 4]));
    // A second run may find its folder there.
    dir.ok("hipcc-guard shrink r -o new
        hipcc-guard shrink r -j1 --in-place
        diff -r --no-dereference -x pipe r new");
    for folder in cases(["r", "new"]) {
        assert_eq!((listing(&dir, folder), dir.code(folder)), before);
        assert_eq!(dir.versions(folder), [2; 4]);
    }
}

#[test]
fn a_dangling_link_is_copied_also_when_there_is_nothing_left_to_shrink() {
    need!("clang++-22");
    with_release().ok("hipcc-guard shrink r -o new
        hipcc-guard shrink r --in-place
        ln -s nowhere r/dangling
        hipcc-guard shrink r -o new
        test -L new/dangling");
}

#[test]
fn the_output_folder_may_neither_hold_other_files_nor_lie_in_the_input() {
    need!("clang++-22");
    let dir = with_release();
    dir.ok("hipcc-guard shrink r -o new; touch new/other");
    dir.says("hipcc-guard shrink r -o new", 2, &["it holds other"]);
    dir.says("hipcc-guard shrink r -o r/inside", 2, &["must not lie in one another"]);
}

#[test]
fn a_folder_without_gpu_code_is_refused_and_leaves_nothing() {
    need!("clang++-22");
    let dir = with_release();
    dir.says("hipcc-guard shrink r/docs -o none", 1, &["no GPU code"]);
    assert!(!dir.ok("ls -A").contains("none"));
}

/// A glob names a library three times, and a file with no GPU code too.
#[test]
fn a_file_that_is_named_several_times_is_shrunk_once() {
    need!("clang++-22");
    let dir = with_library();
    dir.ok("ln -s lib.so link.so");
    dir.says("hipcc-guard shrink --in-place lib.so link.so lib.so k.o k.hip", 0, &["2 of 2 bundles"]);
    dir.ok("test -L link.so");
}

#[test]
fn a_tar_keeps_its_headers_in_every_dialect_and_compression() {
    need!("clang++-22", "bsdtar", "zstd", "xz");
    let dir = with_release();
    dir.ok("cc -shared k.o -Wl,-z,max-page-size=65536 -o holes
        cp --sparse=always holes r/holes.so
        cp -a r shrunk
        hipcc-guard shrink shrunk --in-place");
    let names = |file: &str| dir.ok(&format!("tar -i --full-time -tvf {file} | awk '{{ $3 = \"\"; print }}'"));
    for make in cases([
        "tar -cf in r",
        "tar --format=pax -czf in r",
        "tar --sparse -cJf in r",
        "tar --sparse --format=pax --sparse-version=0.1 -c r | zstd -q --long=24 >in",
        "bsdtar -cf in r",
        "tar -c r/docs r/lib r/second-name >in; tar -c r/{holes.so,pipe,empty} >>in",
    ]) {
        dir.ok(&format!("rm -rf in x; {make}"));
        dir.says("hipcc-guard shrink in -o out", 0, &["Installed size", "Download: out"]);
        assert_eq!(names("out"), names("in"));
        assert_eq!(dir.bytes("out")[..4], dir.bytes("in")[..4]);
        dir.ok("mkdir x
            tar -C x -ixf out
            diff -r --no-dereference -x pipe x/r shrunk");
        dir.ok("hipcc-guard shrink in -j1 -o again; cmp out again");
        dir.ok("hipcc-guard shrink again --in-place; cmp out again");
    }
}

#[test]
fn the_outputs_name_chooses_its_compression_also_when_nothing_shrinks() {
    need!("clang++-22", "zstd", "xz");
    let dir = with_library();
    dir.ok("tar -cf plain.tar lib.so
        hipcc-guard shrink plain.tar -o shrunk.tar
        for name in plain shrunk; do gzip -k $name.tar; zstd -q $name.tar; xz -k $name.tar; done");
    let names = [
        ("o.tar", "cat"),
        ("o.tar.gz", "gzip -d"),
        ("O.TGZ", "gzip -d"),
        ("o.Tar.Zst", "unzstd"),
        ("o.tar.xz", "unxz"),
    ];
    for input in cases(dir.ok("echo {plain,shrunk}.tar*").split_whitespace()) {
        for (name, unpack) in names {
            let run = dir.run(&format!("hipcc-guard shrink {input} -o {name}; {unpack} <{name} | cmp - shrunk.tar"));
            assert!(input.starts_with("plain") || !run.err.contains("grows"), "{run}");
            run.ends_with(&[0]);
        }
    }
    // zstd reads gzip and xz too.
    assert_eq!(dir.bytes("o.Tar.Zst")[..4], dir.bytes("shrunk.tar.zst")[..4]);
    dir.ok("hipcc-guard shrink lib.so -o small.so.gz
        hipcc-guard shrink small.so.gz -o small.so
        gzip -d <small.so.gz | cmp - small.so");
}

#[test]
fn a_name_that_promises_another_kind_of_file_is_refused() {
    need!("clang++-22", "zip");
    let dir = with_library();
    dir.ok("mkdir r; cp lib.so r; tar -czf r.tgz r; zip -qr r.zip r");
    for (input, name) in cases([
        ("r.tgz", "o.zip"),
        ("r.tgz", "o.TAR.BZ2"),
        ("r.tgz", "o.so"),
        ("r.zip", "o.tar.gz"),
        ("lib.so", "o.whl"),
        ("r", "o.tar.gz"),
    ]) {
        for option in ["", "--dry-run"] {
            dir.says(&format!("hipcc-guard shrink {input} -o {name} {option}"), 1, &[name, "cannot make a ."]);
        }
        assert!(!dir.has(name));
    }
}

#[test]
fn a_damaged_tar_is_an_error_and_gives_no_output() {
    need!("clang++-22");
    let dir = with_library();
    for (make, cause) in cases([
        ("tar -cf in lib.so; truncate -s 5000 in", "truncated"),
        ("tar -c lib.so >in; echo more >>in", "follows its end"),
        ("tar -czf in lib.so; truncate -s -4 in", "cannot unpack it"),
    ]) {
        dir.ok(make);
        dir.says("hipcc-guard shrink in -o bad", 2, &[cause]);
        assert!(!dir.has("bad"));
    }
}

/// Holds the release `r`, with `good.so`, `old.so` for ROCm 5, `damaged.hsaco`, and a list of checksums.
fn with_members_to_refuse() -> Dir {
    let dir = Dir::new();
    dir.rocm_5_runtime();
    dir.ok("mkdir r
        $CC22 $F -c k.hip
        cc -shared k.o -o r/good.so
        cc -shared k.o hip5.so -o r/old.so
        sha256sum r/* >r/SHA256SUMS
        $CC22 $F --cuda-device-only --offload-compress k.hip -o sound");
    // The hash is the last field of the header.
    let mut damaged = dir.bytes("sound");
    damaged[24] ^= 1;
    dir.write("r/damaged.hsaco", damaged);
    dir
}

#[test]
fn a_refused_member_is_named_and_left_as_it_was() {
    need!("clang++-22");
    let dir = with_members_to_refuse();
    dir.ok("tar -czf r.tgz r");
    let said = ["old.so: it is built for ROCm 5", "damaged.hsaco", "hash is wrong", "2 files", "SHA256SUMS"];
    dir.says("hipcc-guard shrink r -o new", 1, &said);
    dir.says("hipcc-guard shrink r.tgz --in-place", 1, &said);
    dir.ok("mkdir x
        tar -C x -xf r.tgz
        diff -r x/r new
        cmp {r,new}/old.so
        cmp {r,new}/damaged.hsaco");
    assert_eq!(dir.versions("new/good.so"), [2]);
}

#[test]
fn an_unreadable_member_is_an_error_but_the_others_are_shrunk() {
    need!("clang++-22");
    let dir = with_members_to_refuse();
    dir.run("hipcc-guard shrink r -o new").ends_with(&[1]);
    assert_eq!(dir.versions("new/good.so"), [2]);
    dir.ok("head -c 9000 r/good.so >r/cut.so");
    dir.says("hipcc-guard shrink r --in-place", 2, &["cut.so", "3 files"]);
    dir.ok("cmp {r,new}/good.so");
}

#[test]
fn the_gpus_to_keep_must_be_known_and_may_be_a_family() {
    need!("clang++-22");
    let dir = with_library();
    dir.says("hipcc-guard shrink k.o -o out --keep-arch gfx1100,gfx1111", 2, &["gfx1111 is no known GPU"]);
    dir.says("hipcc-guard shrink k.o -o out --keep-arch gfx110X --no-compress", 0, &["gfx1103", "first GPU"]);
}

#[test]
fn a_hard_link_that_keeps_the_old_content_is_mentioned() {
    need!("clang++-22");
    let dir = with_library();
    dir.ok("ln k.o twin.o");
    dir.says("hipcc-guard shrink k.o --in-place", 0, &["hard link"]);
}

#[test]
fn after_a_kill_or_a_full_disk_a_second_run_finishes_the_job() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("$CC22 $F -c k.hip
        hipcc-guard shrink k.o -o small.o
        mkdir r
        for n in {100..299}; do cp k.o r/$n.o; done
        for folder in full killed source; do cp -a r $folder; done");
    a_kill_in_place_leaves_each_file_old_or_new(&dir);
    a_killed_copy_is_absent_or_whole(&dir);
    a_full_disk_changes_nothing(&dir);
    second_runs_finish_and_clear_up(&dir);
}

/// How many files of the folder are copies of `k.o`, and how many of the shrunk `small.o`.
fn old_and_new(dir: &Dir, folder: &str) -> (usize, usize) {
    let count = |file: &str| dir.ok(&format!("for f in {folder}/*; do cmp -s $f {file} && echo; done; true")).len();
    (count("k.o"), count("small.o"))
}

/// Starts `shrink`, and kills it as soon as the shell's condition holds.
fn kill_when(dir: &Dir, arguments: &str, condition: &str) {
    dir.ok(&format!(
        "hipcc-guard shrink -j1 {arguments} >/dev/null &
        until {condition}; do :; done
        kill -9 $! || true
        wait $! || true"
    ));
}

fn a_kill_in_place_leaves_each_file_old_or_new(dir: &Dir) {
    kill_when(dir, "killed --in-place", "cmp -s killed/100.o small.o");
    let (old, new) = old_and_new(dir, "killed");
    assert!(old + new == 200 && new > 0, "{old} old and {new} new");
}

fn a_killed_copy_is_absent_or_whole(dir: &Dir) {
    kill_when(dir, "source -o copy", "test -e .hipcc-guard-*/100.o -o -e copy");
    assert!(!dir.has("copy") || old_and_new(dir, "copy") == (0, 200));
}

fn a_full_disk_changes_nothing(dir: &Dir) {
    dir.says(&format!("{FULL_DISK}; hipcc-guard shrink full --in-place"), 2, &["cannot write", "room"]);
    dir.says(&format!("{FULL_DISK}; hipcc-guard shrink full -o never"), 2, &["cannot write", "room"]);
    dir.ok("diff -r full source");
}

fn second_runs_finish_and_clear_up(dir: &Dir) {
    dir.ok("for name in .hipcc-guard-*; do test ! -e $name || touch killed/$name; done
        hipcc-guard shrink --in-place killed full
        hipcc-guard shrink source -o copy
        diff -r killed full
        diff -r killed copy");
    assert_eq!(old_and_new(dir, "copy"), (0, 200));
    assert!(!dir.ok("ls -A").contains(".hipcc-guard") && !dir.has("never"));
}

/// Holds `k.o`, and a copy under this name that is setuid and setgid, has an extended attribute and, if root makes it,
/// belongs to another user.
fn with_marked_copy(name: &str) -> Dir {
    let dir = Dir::new();
    dir.ok(&format!(
        r#"$CC22 $F -c k.hip
        cp k.o {name}
        python3 -c 'import os; os.setxattr("{name}", "user.origin", b"\0x")'
        if ((EUID == 0)); then chown 1234:567 {name}; fi
        chmod 6555 {name}"#
    ));
    dir
}

#[test]
fn a_file_keeps_its_owner_mode_date_and_attributes() {
    need!("clang++-22");
    let dir = with_marked_copy("mine.o");
    let script = "import os, sys; f = sys.argv[1]; print([(n, os.getxattr(f, n)) for n in sorted(os.listxattr(f))])";
    let attributes = || dir.ok(&format!("stat -c '%a %u:%g %y' mine.o; python3 -c '{script}' mine.o"));
    let before = attributes();
    dir.ok("hipcc-guard shrink mine.o --in-place");
    assert_eq!((attributes(), dir.versions("mine.o")), (before, vec![2]));
}

#[test]
fn another_users_setuid_file_is_refused_in_place_and_copied_without_that_bit() {
    need!("clang++-22", "setpriv");
    let dir = with_marked_copy("theirs.o");
    if dir.ok("id -u") != "0\n" {
        return eprintln!("SKIPPED another user's file: only root can make one");
    }
    let as_other = "setpriv --reuid=99 --regid=99 --clear-groups ./hipcc-guard shrink theirs.o";
    dir.ok("chmod 777 . .tmp; cp $BIN/hipcc-guard .");
    dir.says(&format!("{as_other} --in-place"), 1, &["theirs.o", "setuid", "as its owner"]);
    dir.ok("cmp theirs.o k.o");
    dir.says(&format!("{as_other} -o copy.o"), 0, &["lacks the original's setuid"]);
    assert_eq!(dir.ok("stat -c '%a %u' copy.o"), "555 99\n");
}

/// Holds the folder `r` with so many plain bundles. They share their code at different offsets, which only the
/// compressor of an archive around them can see.
fn with_similar_bundles(count: u32) -> Dir {
    let dir = Dir::new();
    dir.ok(&format!(
        "mkdir r
        seq 30000 | shuf --random-source=$BIN/hipcc-guard >common
        for n in $(seq {count}); do
            {{ seq ${{n}}77; cat common; }} >code
            clang-offload-bundler-22 --type=o --targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx90a \
                --input=/dev/null --input=code --output=r/$n.hsaco
        done"
    ));
    dir
}

#[test]
fn an_archive_that_grows_by_a_conversion_says_so() {
    need!("clang-offload-bundler-22", "zstd");
    let dir = with_similar_bundles(4);
    dir.ok("tar -c r | zstd -q -19 >in.tar.zst");
    dir.says("hipcc-guard shrink in.tar.zst -o out.tar.zst --level 1", 0, &["the archive grows"]);
    assert!(dir.bytes("out.tar.zst").len() > dir.bytes("in.tar.zst").len());
}

/// The bundle could be a little smaller, but the archive around it would lose more at this level.
#[test]
fn an_archive_does_not_grow_for_a_bundle_that_is_compressed_already() {
    need!("clang-offload-bundler-22", "xz");
    let dir = with_similar_bundles(1);
    dir.ok("hipcc-guard shrink r --in-place --level 1
        seq 90000 >r/text
        tar -c r | xz -9e >in.tar.xz
        hipcc-guard shrink in.tar.xz -o out.tar.xz --level 9");
    assert!(dir.bytes("out.tar.xz").len() <= dir.bytes("in.tar.xz").len());
}

#[test]
fn a_gathered_shrunk_and_packed_program_runs_after_unpacking() {
    need!("clang++-22", "fake-gpu/fake-gpu.so");
    let mut dir = Dir::new();
    dir.set("ROCM_PATH", tools().join("rocm")).write("probe.hip", include_str!("probe.hip"));
    // comgr and its LLVM are 200 MB with no GPU code, so they stand for the user's system.
    dir.ok("mkdir app
        $CC22 -O2 -g --offload-arch=gfx90a,gfx1100 -c probe.hip
        $CC22 probe.o -L$T/rocm/lib -lamdhip64 -Wl,--disable-new-dtags,-rpath,'$ORIGIN' -o app/probe
        hipcc-guard gather app/probe --from $T/rocm --system 'libamd_comgr*'
        tar -c app | gzip -1 >app.tar.gz
        rm -r app
        hipcc-guard shrink app.tar.gz --in-place --keep-arch gfx110X-dgpu --strip-debug
        mkdir x
        tar -C x -xf app.tar.gz");
    assert_eq!(dir.versions("x/app/probe"), [2]);
    assert!(dir.ok("ldd x/app/probe | grep libamdhip64").contains("/x/app/"));
    dir.runs_probe("gfx1100", "x/app/probe");
    dir.on_gpu("gfx90a", "x/app/probe").ends_with(&[1]);
}
