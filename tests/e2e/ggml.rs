//! Units of an unchanged llama.cpp.

use serde_json::Value;

use crate::support::{Dir, ROCM_7, each};

pub const CONFIGURE: &str = "cmake -S $T/real/ggml/vendor/llama.cpp -G Ninja -DGGML_HIP=ON -DGGML_CPU=OFF \
    -DCMAKE_BUILD_TYPE=Release -DLLAMA_BUILD_{TESTS,EXAMPLES,TOOLS,COMMON,APP}=OFF";
pub const UNIT: &str = "ggml/src/ggml-hip/CMakeFiles/ggml-hip.dir/__/ggml-cuda/scale.cu.o";

#[test]
fn through_the_launcher_a_unit_has_the_code_of_a_bare_build() {
    need!("real/ggml", "rocm/bin", "cmake", "ninja");
    // Each architecture takes seconds, so the older compiler gets one of each wavefront size.
    let lists = ["gfx90a gfx942 gfx1030 gfx1100", "gfx90a gfx1100"];
    for (clang, archs) in each(&["clang++-22", "clang++-19"]).into_iter().zip(lists) {
        let mut dir = Dir::new();
        dir.set("ROCM_PATH", crate::support::tools().join("rocm"));
        let options = format!(
            "-B b -DGGML_CCACHE=OFF -DCMAKE_HIP_COMPILER={clang} -DCMAKE_HIP_FLAGS=-cuid=scale '-DGPU_TARGETS={}'",
            archs.replace(' ', ";")
        );
        for (launcher, name) in [("", "bare.so"), ("hipcc-guard", "guarded.so")] {
            dir.ok(&format!(
                "{CONFIGURE} {options} -DCMAKE_HIP_COMPILER_LAUNCHER={launcher}
                ninja -C b {UNIT}
                c++ -shared b/{UNIT} -o {name}"
            ));
        }
        assert_eq!(dir.versions("bare.so guarded.so"), [0, 2]);
        assert_eq!(dir.loaded("guarded.so", archs), dir.loaded("bare.so", archs), "{clang}");
    }
}

#[test]
fn the_toolchain_files_cover_both_routes_and_keep_ggmls_ccache() {
    need!("real/ggml", "rocm/bin", "cmake", "ninja", "clang++-22", "ccache", ROCM_7);
    // ggml takes the route of Windows, C++ with -x hip, when the compiler is hipcc.
    for (dir, root, file, options, rule) in [
        (Dir::new(), "ROCM_PATH=$T/rocm", "linux", "", "Building HIP"),
        (Dir::in_rocm_7(), "", "windows", "-DCMAKE_CXX_COMPILER=hipcc", "Building CXX"),
    ] {
        let toolchain = format!("--toolchain $(hipcc-guard cmake-dir)/toolchain-files/ggml-hip-{file}.cmake");
        dir.ok(&format!("{root} {CONFIGURE} -B b -DGPU_TARGETS=gfx1100 {options} {toolchain}"));
        dir.says(&format!("ninja -C b {UNIT}"), 0, &[rule]);
        dir.ok(&format!("rm b/{UNIT}; ninja -C b {UNIT}"));
        dir.says("ccache --print-stats", 0, &["direct_cache_hit\t1"]);
        assert_eq!(dir.versions(&format!("b/{UNIT}")), [2], "{file}");
    }
}

/// ccache's hits and misses since the last call.
fn hits_and_misses(dir: &Dir) -> (usize, usize) {
    let statistics = dir.ok("ccache --print-stats; ccache --zero-stats >&2");
    let count = |name: &str| -> usize {
        statistics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('\t')).unwrap().parse().unwrap()
    };
    (count("direct_cache_hit") + count("preprocessed_cache_hit"), count("cache_miss"))
}

/// The project's own command for an object, with no launcher, and with the id that a split compile gives the unit.
fn whole_compile(dir: &Dir, object: &str) -> String {
    let database: Vec<Value> = serde_json::from_str(&dir.text("b/compile_commands.json")).unwrap();
    let mut commands = database.iter().map(|entry| entry["command"].as_str().unwrap());
    let command = commands.find(|command| command.contains(object)).unwrap();
    let plan = dir.ok(&format!("cd b; hipcc-guard explain --guard-split=on {command}"));
    let mut words = plan.split_whitespace().map(|word| word.trim_matches(['\'', '"']));
    let unit_id = words.find(|word| word.starts_with("-cuid=")).unwrap_or_else(|| panic!("no id in {plan}"));
    format!("{command} {unit_id}")
}

#[test]
#[ignore = "takes minutes: scripts/test split"]
fn ten_split_units_gain_an_arch_by_compiling_only_that_and_have_the_code_of_whole_compiles() {
    need!("real/ggml", "rocm/bin", "fake-gpu/load-all", "cmake", "ninja", "clang++-22", "ccache");
    let units = ["acc", "arange", "clamp", "diag", "fill", "pad", "roll", "scale", "softcap", "tsembd"];
    let objects = units.map(|unit| UNIT.replace("scale", unit));
    let all_objects = objects.join(" ");
    let mut dir = Dir::new();
    dir.set("ROCM_PATH", crate::support::tools().join("rocm"));
    let build = |archs: &str| {
        let toolchain = "--toolchain $(hipcc-guard cmake-dir)/toolchain-files/ggml-hip-linux.cmake";
        dir.ok(&format!("{CONFIGURE} -B b {toolchain} -DHIPCC_GUARD_SPLIT=ON '-DGPU_TARGETS={archs}'"));
        dir.ok(&format!("ccache --zero-stats; ninja -C b {all_objects}"));
        hits_and_misses(&dir)
    };

    // For each unit, ccache is asked for the whole object, the host's part, and each architecture's.
    assert_eq!(build("gfx1100"), (0, 3 * units.len()));
    // The host and gfx1100 are hits. The misses are gfx90a and the whole object, which is only assembled.
    assert_eq!(build("gfx1100;gfx90a"), (2 * units.len(), 2 * units.len()));

    let whole_compiles = objects.each_ref().map(|object| format!("{} -o {object}.whole", whole_compile(&dir, object)));
    dir.write("whole-compiles", whole_compiles.join("\n"));
    dir.ok("cd b; xargs -a ../whole-compiles -d '\\n' -n1 -P$(nproc) bash -c");
    for object in &objects {
        let code = dir.code(&format!("b/{object}"));
        assert_eq!(code.lines().count(), 2, "{object}");
        assert_eq!(code, dir.code(&format!("b/{object}.whole")), "{object}");
    }

    // What the units import from the rest of ggml is never called, and stays undefined.
    for (suffix, library) in [("", "split.so"), (".whole", "whole.so")] {
        let inputs = objects.each_ref().map(|object| format!("b/{object}{suffix}")).join(" ");
        dir.ok(&format!("c++ -shared -Wl,-z,lazy {inputs} -L$T/rocm/lib -lamdhip64 -o {library}"));
    }
    assert_eq!(dir.versions("split.so"), [2; 10]);
    for gpu in ["gfx1100", "gfx90a"] {
        assert_eq!(dir.loads_all_kernels(gpu, "split.so"), dir.loads_all_kernels(gpu, "whole.so"), "{gpu}");
    }
}

#[test]
#[ignore = "takes a quarter of an hour: scripts/test twins"]
fn twenty_units_pass_the_check_of_twins() {
    need!("real/ggml", "rocm/bin", "cmake", "ninja", "clang++-22");
    let plain = "acc add-id arange argmax clamp concat diag fill mean im2col norm pad pool2d roll scale softcap tsembd \
        upscale";
    let instances = ["mmq-instance-q4_0", "fattn-vec-instance-q4_0-q4_0"].map(|it| format!("template-instances/{it}"));
    let units: Vec<String> = plain.split(' ').map(str::to_owned).chain(instances).collect();
    let objects = Vec::from_iter(units.iter().map(|unit| UNIT.replace("scale", unit))).join(" ");
    let mut dir = Dir::new();
    dir.set("HIPCC_GUARD_RECORD", dir.path("r")).set("ROCM_PATH", crate::support::tools().join("rocm"));
    // ggml's own macros single out gfx900 and gfx1012, so in most units the first two pairs are no twins.
    let gpus = "gfx900;gfx902;gfx1011;gfx1012;gfx1030;gfx1036;gfx1150;gfx1152;gfx1200;gfx1201";
    let toolchain = "--toolchain $(hipcc-guard cmake-dir)/toolchain-files/ggml-hip-linux.cmake";
    dir.ok(&format!(
        "{CONFIGURE} -B b {toolchain} -DGGML_CCACHE=OFF -DHIPCC_GUARD_TWINS=check -DHIPCC_GUARD_SPLIT=ON '-DGPU_TARGETS={gpus}'; rm -f r"
    ));
    for some in objects.split(' ').collect::<Vec<_>>().rchunks(2) {
        dir.ok(&format!("ninja -C b {}", some.join(" ")));
    }
    println!("{}", dir.ok("hipcc-guard stats r"));
    let stats: Value = serde_json::from_str(&dir.ok("hipcc-guard stats r --format json")).unwrap();
    for set in ["gfx1030 = gfx1036", "gfx1150 = gfx1152", "gfx1200 = gfx1201"] {
        assert_eq!(stats["twin_sets"][set], units.len(), "{set}");
    }
}
