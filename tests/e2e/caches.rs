use std::process::{Child, Stdio};

use crate::support::{Dir, cases, each, eventually};

pub const CCACHES: [&str; 2] = ["ccache", "recent/bin/ccache"];

pub fn count(dir: &Dir, ccache: &str, statistic: &str) -> u32 {
    dir.ok(&format!("{ccache} --print-stats | awk '$1 == \"{statistic}\" {{ print $2 }}'")).trim().parse().unwrap()
}

/// After an edit to any header, `compile` must give what a compile without a cache gives.
pub fn is_never_stale(dir: &Dir, compile: &str) {
    dir.ok("echo // | tee device.h >gfx1100.h; touch -d '1 hour ago' *.h");
    for (round, header) in ["common.h", "device.h", "gfx1100.h"].into_iter().enumerate() {
        dir.write(header, format!("#undef VALUE\n#define VALUE {}\n", 10 + round));
        dir.ok(&format!(
            "touch -d '{} minutes ago' {header}
            rm -f k.o k.d
            {compile}
            $CC22 $F -cuid=k -c k.hip -o bare.o",
            30 - round
        ));
        assert_eq!((dir.versions("k.o"), dir.code("k.o")), (vec![2], dir.code("bare.o")), "{compile} after {header}");
        assert!(dir.deps("k.d").contains("gfx1100.h"), "{compile} after {header}");
    }
}

#[test]
fn ccache_is_never_stale_even_with_the_users_own_flag() {
    need!("clang++-22");
    for ccache in each(&CCACHES) {
        for mode in ["", "CCACHE_DEPEND=1", "CCACHE_NODIRECT=1 CCACHE_NOCPP2=1 OFFLOAD_BUNDLER_COMPRESS=1"] {
            is_never_stale(
                &Dir::new(),
                &format!("{mode} hipcc-guard {ccache} $CC22 $F -cuid=k --offload-compress -c k.hip -MD"),
            );
        }
    }
}

#[test]
fn a_hit_is_compressed_complete_and_runs_no_compiler() {
    need!("clang++-22", "clang++-19");
    for ccache in each(&CCACHES) {
        let dir = Dir::new();
        dir.script("clang++", "echo >>calls; exec clang++-22 \"$@\"");
        let compile =
            |guard: &str| dir.quiet(&format!("rm -f k.o k.d calls; {guard} {ccache} ./clang++ $F -c k.hip -MD"));
        for guard in ["", "hipcc-guard", "hipcc-guard"] {
            compile(guard);
        }
        assert_eq!(
            (dir.versions("k.o"), dir.has("calls"), count(&dir, &ccache, "direct_cache_hit")),
            (vec![2], false, 1),
            "{ccache}"
        );
        assert!(dir.deps("k.d").contains("gfx1100.h"));
        for (setting, version) in [("--guard-bundle-version=3", 3), ("--guard-compress=off", 0), ("--guard-level=1", 2)]
        {
            compile(&format!("hipcc-guard {setting}"));
            assert_eq!((dir.versions("k.o"), dir.has("calls")), (vec![version], true), "{ccache} {setting}");
        }
        dir.script("clang++", "exec clang++-19 \"$@\"");
        compile("hipcc-guard");
        dir.ok("grep -q 'clang version 19' k.o");
    }
}

#[test]
fn a_ccache_under_the_compilers_name_is_never_stale() {
    need!("clang++-22", "ccache");
    let dir = Dir::new();
    dir.ok("mkdir links; ln -s $(which ccache) links/clang++-22");
    is_never_stale(&dir, "PATH=$PWD/links:$PATH hipcc-guard clang++-22 $F -cuid=k -c k.hip -MD");
}

#[test]
fn a_ccache_that_a_script_hides_is_never_stale() {
    need!("clang++-22", "ccache");
    let dir = Dir::new();
    dir.script("hidden", "exec ccache clang++-22 \"$@\"");
    is_never_stale(&dir, "hipcc-guard ./hidden $F -cuid=k -c k.hip -MD");
}

#[test]
fn ccache_keeps_the_users_prefix_also_with_a_blank_in_the_guards_path() {
    need!("clang++-22", "ccache");
    let dir = Dir::new();
    dir.script("prefix", "echo >>prefixed; exec \"$@\"").ok("mkdir 'my tools'; cp $BIN/hipcc-guard 'my tools'");
    is_never_stale(
        &dir,
        "CCACHE_PREFIX=$PWD/prefix 'my tools/hipcc-guard' --guard-level=2 ccache $CC22 $F -cuid=k -c k.hip -MD",
    );
    assert_eq!(dir.text("prefixed"), "\n\n\n");
}

#[test]
fn an_embedded_file_does_not_fool_ccache() {
    need!("clang++-22", "ccache");
    let dir = Dir::new();
    dir.write("e.hip", "char data[] = {\n#embed \"data\"\n};\n");
    for text in ["first", "other"] {
        dir.ok(&format!(
            "echo {text} >data
            touch -d '1 hour ago' data e.hip
            hipcc-guard ccache $CC22 $F -w -c e.hip
            grep -q {text} e.o"
        ));
    }
}

#[test]
fn behind_ccache_the_result_is_right_and_lost_caching_is_reported() {
    need!("clang++-22");
    for ccache in each(&CCACHES) {
        let mut dir = Dir::new();
        dir.set("HIPCC_GUARD_COMPILER", "clang++-22");
        dir.says(
            &format!("{ccache} hipcc-guard /usr/bin/clang++-22 $F -c k.hip"),
            0,
            &["ccache is not caching", "put the guard first"],
        );
        assert_eq!(dir.versions("k.o"), [2]);
        let compile = format!("{ccache} hip-guard $F -cuid=k --offload-compress -c k.hip -MD");
        is_never_stale(&dir, &compile);
        dir.quiet(&compile);
        assert_eq!(count(&dir, &ccache, "preprocessed_cache_hit"), 1);
        dir.quiet(&format!("HIPCC_GUARD_BUNDLE_VERSION=3 {compile}"));
        assert_eq!(dir.versions("k.o"), [3]);
    }
}

pub struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub fn free_port() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
}

pub fn serve(dir: &Dir, line: &str, port: &str) -> Server {
    let server = Server(dir.command(line).stdout(Stdio::null()).spawn().unwrap());
    eventually("the server listens", || std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_ok());
    server
}

#[test]
fn sccache_is_never_stale_and_hits() {
    need!("clang++-22", "recent/bin/sccache");
    let (dir, _server) = with_sccache(Dir::new());
    let compile = "$T/recent/bin/sccache $CC22 $F -cuid=k -x hip -c k.hip -o k.o";
    dir.ok(compile);
    dir.quiet(&format!("hipcc-guard {compile} -MD"));
    assert_eq!(dir.versions("k.o"), [2]);
    is_never_stale(&dir, &format!("hipcc-guard {compile} -MD --offload-compress"));
    dir.ok("rm k.d; $T/recent/bin/sccache -z");
    dir.quiet(&format!("hipcc-guard {compile} -MD"));
    dir.ok("$T/recent/bin/sccache -s | grep -E '^Cache hits +1$'
        grep -q gfx1100.h k.d
        hipcc-guard verify k.o");
}

#[test]
fn a_second_checkout_gets_all_hits_from_redis() {
    need!("clang++-22", "redis-server");
    for ccache in each(&CCACHES) {
        let (mut one, mut two, port) = (Dir::new(), Dir::new(), free_port());
        let _server = serve(&one, &format!("exec redis-server --bind 127.0.0.1 --port {port} --save ''"), &port);
        for dir in [&mut one, &mut two] {
            dir.set("CCACHE_REMOTE_STORAGE", format!("redis://127.0.0.1:{port}|connect-timeout=10000"));
            dir.set("CCACHE_BASEDIR", dir.path(""));
            dir.ok(&format!(
                "cp $BIN/hipcc-guard .
                for n in a b c; do ./hipcc-guard {ccache} $CC22 $F -DNAME=$n -I$PWD -c $PWD/k.hip -MD -o $n.o; done"
            ));
        }
        assert_eq!((count(&two, &ccache, "direct_cache_hit"), count(&two, &ccache, "cache_miss")), (3, 0), "{ccache}");
        assert_eq!(
            (two.versions("a.o b.o c.o"), two.deps("b.d")),
            (vec![2; 3], "common.h device.h gfx1100.h host.h k.hip".into())
        );
    }
}

#[test]
fn compression_that_a_configuration_file_asks_for_does_not_blind_ccache() {
    need!("clang++-22");
    for ccache in each(&CCACHES) {
        let dir = Dir::new();
        dir.write("top.cfg", "@inner.cfg\n").write("inner.cfg", "--offload-compress\n");
        is_never_stale(&dir, &format!("hipcc-guard {ccache} $CC22 --config ./top.cfg $F -cuid=k -c k.hip -MD"));
    }
}

#[test]
fn depend_mode_is_not_trusted_with_clangs_own_depfile() {
    need!("clang++-22");
    for ccache in each(&CCACHES) {
        let dir = Dir::new();
        let compile =
            format!("CCACHE_DEPEND=1 hipcc-guard --guard-deps=device-only {ccache} $CC22 $F -cuid=k -c k.hip -MD");
        dir.ok(&format!("{compile}; mv k.o first.o"));
        dir.write("device.h", "#undef VALUE\n#define VALUE 2\n").ok(&compile);
        assert_ne!(dir.code("k.o"), dir.code("first.o"), "{ccache}");
    }
}

/// There is no GPU here, so a script answers for `amdgpu-arch`.
#[test]
fn what_is_chosen_outside_the_command_line_is_in_the_key() {
    need!("clang++-22");
    for ccache in each(&CCACHES) {
        let dir = Dir::new();
        dir.script("arch", "echo $GPU").script("hipcc", "exec clang++-22 --offload-arch=$GPU \"$@\"");
        dir.write("top.cfg", "@gpu.cfg");
        for compiler in ["$CC22 --offload-arch=native --amdgpu-arch-tool=./arch", "./hipcc", "$CC22 --config=./top.cfg"]
        {
            for gpu in ["gfx90a", "gfx1030"] {
                dir.write("gpu.cfg", format!("--offload-arch={gpu}"));
                dir.ok(&format!(
                    "GPU={gpu} hipcc-guard {ccache} {compiler} -nogpuinc -nogpulib -c k.hip
                    hipcc-guard verify k.o --require-arch {gpu}"
                ));
            }
        }
    }
}

#[test]
fn a_bundle_that_is_handed_to_a_host_only_compile_is_in_the_key() {
    need!("clang++-22");
    for ccache in each(&CCACHES) {
        let dir = Dir::new();
        let host = "$CC22 $F -cuid=k --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang k.hipfb -c k.hip";
        for level in ["-O0", "-O2"] {
            dir.ok(&format!(
                "$CC22 $F {level} -cuid=k --cuda-device-only k.hip -o k.hipfb; hipcc-guard {ccache} {host}"
            ));
            assert_eq!(dir.code("k.o"), dir.code("k.hipfb"), "{ccache} {level}");
        }
    }
}

/// Each unit has a variable and a kernel of its own, under the same names.
const PRIVATE_UNIT: &str = r#"
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, decltype(sizeof 0), void *);
__attribute__((device, used)) static int mark;
__attribute__((global, used)) static void kernel() { mark = 1; }
"#;

/// Starts an sccache for the folder.
pub fn with_sccache(mut dir: Dir) -> (Dir, Server) {
    let port = free_port();
    dir.set("SCCACHE_DIR", dir.path(".sccache")).set("SCCACHE_SERVER_PORT", &port);
    dir.set("HIPCC_GUARD_COMPILER", "clang++-22");
    let server = serve(&dir, "SCCACHE_START_SERVER=1 SCCACHE_NO_DAEMON=1 exec $T/recent/bin/sccache", &port);
    (dir, server)
}

#[test]
fn units_that_link_without_a_cache_link_with_one() {
    need!("clang++-22", "lld-link-22", "ld.lld-22", "recent/bin/sccache");
    let (dir, _server) = with_sccache(Dir::new());
    dir.write("a/s.hip", PRIVATE_UNIT).write("b/s.hip", PRIVATE_UNIT).ok("touch -d '1 hour ago' ?/s.hip");
    let caches = each(&[CCACHES[0], CCACHES[1], "recent/bin/sccache"]);
    let chains = caches.iter().flat_map(|cache| [format!("hipcc-guard {cache} $CC22"), format!("{cache} hip-guard")]);
    let all_three = "a/s.o b/s.o b/again.o";
    let gpu = "-nogpuinc -nogpulib --offload-arch=gfx1100";
    for chain in ["$CC22", "hipcc-guard --guard-split=on $CC22"].map(str::to_owned).into_iter().chain(chains) {
        for (flags, link) in [
            ("-fPIC", format!("cc -shared {all_three}")),
            (
                "--target=x86_64-pc-windows-msvc",
                format!("lld-link-22 /dll /noentry /nodefaultlib /force:unresolved {all_three} /out:s.dll"),
            ),
            ("-fPIC -fgpu-rdc", format!("$CC22 {gpu} -fgpu-rdc --hip-link -no-hip-rt -shared {all_three}")),
            ("-fPIC -flto", format!("$CC22 -flto -fuse-ld=lld -shared {all_three}")),
        ] {
            let compile = format!("CCACHE_BASEDIR=$BASE {chain} {gpu} {flags} -x hip -c $PWD/s.hip -o");
            dir.ok(&format!(
                "BASE=$PWD
                (cd a; {compile} s.o)
                (cd b; {compile} s.o; {compile} again.o)
                {link}"
            ));
        }
    }
}

#[test]
fn what_no_cache_can_know_goes_around_it_and_says_why() {
    need!("clang++-22", "recent/bin/sccache");
    let (dir, _server) = with_sccache(Dir::new());
    dir.write("gfx1100.h", r#"__attribute__((device, used)) void with_data() { asm volatile(".incbin \"data\""); }"#);
    for cache in each(&[CCACHES[0], CCACHES[1], "recent/bin/sccache"]) {
        for chain in cases([
            format!("hipcc-guard {cache} $CC22"),
            format!("hipcc-guard --guard-split=on {cache} $CC22"),
            format!("{cache} hip-guard"),
        ]) {
            let compile = format!("{chain} $F -x hip -c k.hip -o k.o -MD");
            for data in ["somesome", "moremore"] {
                dir.write("data", data).ok("touch -d '1 hour ago' *");
                dir.says(&compile, 0, &["this compile is not cached", ".incbin"]);
                dir.ok(&format!(
                    "rm -rf code
                    hipcc-guard extract k.o -o code
                    grep -rq {data} code"
                ));
            }
        }
    }
}

#[test]
fn a_ccache_in_front_that_cannot_see_the_compiler_stores_nothing() {
    need!("clang++-22", "clang++-19");
    for ccache in each(&CCACHES) {
        let mut dir = Dir::new();
        dir.write("ccache.conf", "depend_mode = true\n");
        dir.set("CCACHE_CONFIGPATH", dir.path("ccache.conf"));
        for version in [22, 19] {
            let compile = format!("HIPCC_GUARD_COMPILER=clang++-{version} {ccache} hip-guard $F -c k.hip -MD");
            dir.says(&format!("{compile}; grep -q 'clang version {version}' k.o"), 0, &["not cached: in depend mode"]);
            assert!(dir.versions("k.o") == [2] && dir.deps("k.d").contains("gfx1100.h"), "{ccache}");
        }
        dir.says(&format!("{ccache} hip-guard $F -fsyntax-only -DNAME=1 -c k.hip -MD -o k.o"), 1, &["error"]);
    }
}

#[test]
fn an_edit_that_changes_no_code_still_gets_a_hit() {
    need!("clang++-22");
    for ccache in each(&CCACHES) {
        let dir = Dir::new();
        let compile = format!("hipcc-guard {ccache} $CC22 --offload-new-driver $F -c k.hip");
        dir.quiet(&format!(
            "{compile}
            {compile}
            echo '// reworded' >gfx1100.h
            {compile} -DUNUSED"
        ));
        let counts =
            ["cache_miss", "direct_cache_hit", "preprocessed_cache_hit"].map(|name| count(&dir, &ccache, name));
        assert_eq!(counts, [1, 1, 1], "{ccache}");
    }
}

#[test]
fn a_script_is_asked_again_when_its_compiler_has_moved() {
    need!("clang++-22", "clang++-19", "ccache");
    let dir = Dir::new();
    dir.script("clang++", "exec sdk/bin/clang++ \"$@\"");
    for version in [19, 22] {
        dir.ok(&format!("ln -sfn /usr/lib/llvm-{version} sdk; hipcc-guard ccache ./clang++ $F -c k.hip"));
        dir.ok(&format!("grep -q 'clang version {version}' k.o"));
    }
}

#[test]
fn explain_promises_caching_only_where_ccache_caches() {
    need!("clang++-22");
    for ccache in each(&CCACHES) {
        for args in
            ["$F -c k.hip", "$F -c k.hip two.hip", "$F -c --cuda-device-only k.hip -o k.co", "$F -c k.hip -save-temps"]
        {
            let dir = Dir::new();
            let command = format!("{ccache} $CC22 {args}");
            let promises = !dir.ok(&format!("hipcc-guard explain {command}")).contains("does not store it");
            dir.ok(&format!("cp -p k.hip two.hip; hipcc-guard {command}"));
            assert_eq!(count(&dir, &ccache, "cache_miss") == 1, promises, "{command}");
        }
    }
}
