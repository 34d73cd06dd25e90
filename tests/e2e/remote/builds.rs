//! recc in whole builds: with ccache, the toolchain file and `run`.

use serde_json::json;

use super::server::with_server;
use super::{NOTICE, parts};
use crate::ggml::{CONFIGURE, UNIT};
use crate::rocm7::TOOLCHAIN;
use crate::support::{Dir, ROCM_7, cases};

#[test]
fn ccache_in_front_stores_remote_results_and_no_notice() {
    need!(ROCM_7);
    let (dir, _server) = with_server();
    dir.ok("hipcc-guard --guard-split=on $CC22 $F -cuid=1 -c k.hip -o here.o");
    for start in cases([
        "CCACHE_PREFIX=recc hipcc-guard ccache",
        "CCACHE_PREFIX=recc hipcc-guard --guard-split=on ccache",
        "hipcc-guard ccache recc",
    ]) {
        let compile = format!("HIPCC_GUARD_RECORD=record {start} $CC22 $F -cuid=1 -MD -c k.hip; cmp k.o here.o");
        dir.quiet(&format!("ccache -C >/dev/null; {compile}"));
        assert_eq!((parts(&dir), dir.deps("k.d")), (json!([3, 3]), "common.h device.h gfx1100.h host.h k.hip".into()));
        let run = dir.run(&format!("ccache -C; RECC_SERVER=http://127.0.0.1:1 {compile}")).ends_with(&[0]);
        assert_eq!(run.err.matches(NOTICE).count(), 1, "{run}");
        dir.quiet(&format!("rm k.o; {compile}; tail -1 record | grep -q '\"cache\":\"hit\"'"));
    }
}

#[test]
fn run_and_doctor_use_the_server_and_count_its_parts() {
    need!(ROCM_7);
    let (dir, _server) = with_server();
    dir.write("Makefile", "k.o:\n\trecc $(CC22) $F -c k.hip\n");
    dir.says("hipcc-guard run -- make", 0, &["split, into 3 parts, 3 remote"]);
    dir.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.21)\nproject(p HIP)\nadd_library(k k.hip)");
    dir.write("k.hip", "#include <hip/hip_runtime.h>\n__global__ void k() {}");
    dir.ok(
        "hipcc-guard run -- cmake -B b -G Ninja -DCMAKE_HIP_COMPILER_LAUNCHER=recc -DCMAKE_HIP_ARCHITECTURES=gfx1100",
    );
    dir.says("hipcc-guard run -- ninja -C b", 0, &["split, into 2 parts, 2 remote"]);
    dir.says("hipcc-guard doctor", 0, &["ok       recc", "has compiled 3 parts"]);
}

#[test]
fn distcc_is_said_to_keep_hip_local_once_in_a_build() {
    need!(ROCM_7);
    let mut dir = Dir::in_rocm_7();
    dir.set("DISTCC_HOSTS", "localhost").set("DISTCC_DIR", ".tmp");
    for start in
        cases(["hipcc-guard distcc", "CCACHE_PREFIX=distcc hipcc-guard --guard-split=on ccache", "distcc hipcc-guard"])
    {
        dir.write("Makefile", format!("all: a b\na b:\n\t{start} $(CC22) $F -DNAME=$@ -c k.hip -o $@.o\n"));
        let run = dir.run("make -j2").ends_with(&[0]);
        assert_eq!(run.err.matches(&format!("{NOTICE}distcc keeps HIP local")).count(), 1, "{run}");
    }
    dir.quiet("hipcc-guard distcc cc -c runtime.c");
    dir.says("recc hipcc-guard $CC22 $F -c k.hip", 0, &["recc is in front of the guard"]);
}

/// Builds these units of ggml-hip through the toolchain file, on the server and here.
fn ggml_units_are_the_local_ones(units: &[&str], gpus: &[&str]) {
    let (dir, _server) = with_server();
    let objects = Vec::from_iter(units.iter().map(|unit| UNIT.replace("scale", unit))).join(" ");
    // With splitting, a unit has the same id either way.
    for (options, library) in [("-DCMAKE_HIP_COMPILER_LAUNCHER=recc", "sent.so"), ("-DHIPCC_GUARD_SPLIT=ON", "here.so")]
    {
        dir.ok(&format!(
            "rm -rf b; ccache -C; {CONFIGURE} -B b {TOOLCHAIN} '-DGPU_TARGETS={}' {options}",
            gpus.join(";")
        ));
        dir.quiet(&format!("cd b; HIPCC_GUARD_RECORD=../{library}.record ninja {objects}"));
        dir.ok(&format!("cd b; c++ -shared -Wl,-z,lazy {objects} -lamdhip64 -o ../{library}"));
    }
    let all = units.len() * (gpus.len() + 1);
    dir.says("hipcc-guard stats sent.so.record", 0, &[&format!("into {all} parts, {all} remote")]);
    assert_eq!((dir.code("sent.so"), dir.versions("sent.so")), (dir.code("here.so"), vec![2; units.len()]));
    dir.ok("cmp sent.so here.so");
    for gpu in gpus {
        assert_eq!(dir.loads_all_kernels(gpu, "sent.so"), dir.loads_all_kernels(gpu, "here.so"), "{gpu}");
    }
}

#[test]
fn a_unit_of_ggml_hip_builds_on_the_server_through_the_toolchain_file() {
    need!(ROCM_7, "real/ggml");
    ggml_units_are_the_local_ones(&["scale"], &["gfx1100"]);
}

#[test]
#[ignore = "takes minutes: scripts/test remote"]
fn ten_remote_units_have_the_code_of_a_local_build_and_load() {
    need!(ROCM_7, "real/ggml");
    let units = ["acc", "arange", "clamp", "diag", "fill", "norm", "pad", "roll", "scale", "softcap"];
    ggml_units_are_the_local_ones(&units, &["gfx1100", "gfx90a"]);
}
