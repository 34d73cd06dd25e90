//! The dimensions of a command with twins on: lists of GPUs, and sources and options that may tell them apart.

use crate::case::{Case, join};
use crate::common::{System, tools};
use crate::generate::{COMPILER, DEPFILE, FAILURE, LAUNCHER, ROUTE, SPLIT};

type Dimension = crate::dimension::Dimension<Case>;

/// In the order in which they apply.
pub const DIMENSIONS: [Dimension; 12] =
    [COMPILER, GPUS, LIBRARIES, LEVEL, MODE, SOURCE, OPTION, DEPFILE, FAILURE, ROUTE, LAUNCHER, SPLIT];

const GPUS: Dimension = Dimension {
    name: "gpus",
    plain_percent: 40,
    choices: &[
        |case| name_gpus(case, "gfx1030,gfx1031", "gfx1031"),
        |case| name_gpus(case, "gfx906,gfx1030,gfx1033,gfx1036", "gfx1030"),
        |case| name_gpus(case, "gfx1200,gfx1201,gfx1011,gfx1012", "gfx1201"),
        |case| name_gpus(case, "gfx900:xnack-,gfx902:xnack-,gfx909:xnack-,gfx90c:xnack-", "gfx902"),
        |case| name_gpus(case, "gfx1150,gfx1151,gfx1152", "gfx1152"),
    ],
};

fn name_gpus(case: &mut Case, gpus: &str, one: &'static str) {
    case.settings = "--guard-twins=on --guard-log=info".into();
    case.inputs = "k.hip".into();
    case.output = "-o out.o".into();
    case.twin = one;
    case.option(&format!("--offload-arch={gpus}"));
    gnu_options(case, "-nogpuinc");
}

fn gnu_options(case: &mut Case, options: &str) {
    case.option(&case.spell_gnu(options));
}

const LIBRARIES: Dimension = Dimension {
    name: "libraries",
    plain_percent: 65,
    choices: &[
        |case| gnu_options(case, "-nogpulib"),
        |case| {
            let folder = match case.system {
                System::Host => tools().join("rocm/lib/amdgcn/bitcode"),
                System::Rocm7 => "/usr/lib/llvm-22/lib/clang/22/amdgcn/bitcode".into(),
            };
            case.option(&format!("--rocm-device-lib-path={}", shell_words::quote(&folder.to_string_lossy())));
            add_source(case, "typedef char V __attribute__((ext_vector_type(4)));");
            add_source(case, r#"extern "C" __attribute__((device)) int __ockl_sdot4(V, V, int, bool);"#);
            add_source(case, "__attribute__((device, used)) int dot(V v) { return __ockl_sdot4(v, v, 0, false); }");
            let unoptimised =
                "__attribute__((device, used, optnone)) int slow(V v) { return __ockl_sdot4(v, v, 1, true); }";
            add_source(case, unoptimised);
        },
    ],
};

const LEVEL: Dimension = Dimension {
    name: "level",
    plain_percent: 40,
    choices: &[
        |case| gnu_options(case, "-O3"),
        |case| gnu_options(case, "-O0"),
        |case| gnu_options(case, "-O1 -g"),
        |case| gnu_options(case, "-Os -ffast-math"),
        |case| gnu_options(case, "-Og -fno-inline"),
        |_| {},
    ],
};

const MODE: Dimension = Dimension {
    name: "twins' mode",
    plain_percent: 65,
    choices: &[
        |case| case.option("-c"),
        |case| case.option("--cuda-device-only -c"),
        |case| {
            case.option("-c");
            case.settings = join(&[&case.settings, "--guard-twins=check"]);
        },
    ],
};

const SOURCE: Dimension = Dimension {
    name: "source",
    plain_percent: 35,
    choices: &[
        |_| {},
        |case| add_for_one(case, "__attribute__((device, used)) int mark = 1;"),
        |case| add_for_one(case, "#include \"extra/extra.h\""),
        |case| add_for_one(case, "#include \"host.h\""),
        |case| add_for_one(case, "#error not for this one"),
        |case| add_for_one(case, "#line 90"),
        |case| add_source(case, "__attribute__((device, used)) char name[] = __amdgcn_processor__;"),
        |case| add_source(case, &format!("__attribute__((device, used)) char name[] = \"amdhsa--{}\";", case.twin)),
        |case| {
            add_source(case, "#define TIMES 2");
            add_for_one(case, "#undef TIMES\n#define TIMES 4");
            add_function(case, "\n#pragma unroll TIMES\nfor (int i = 0; i < *in; i++) out = out * out + in[i];");
        },
        |case| {
            add_for_one(case, "#pragma clang fp contract(off)");
            add_function(case, "float a = in[0], b = in[1]; out = a * b + a;");
        },
        |case| add_function(case, r#"asm("v_mov_b32 %0, .amdgcn.gfx_generation_stepping" : "=v"(out));"#),
        |case| add_function(case, r#"asm("v_mov_b32 %0, \056amdgcn.gfx_generation_steppin\147" : "=v"(out));"#),
        |case| add_function(case, r#"asm("v_mov_b32 %0, 7" : "=v"(out));"#),
        |case| {
            add_source(case, r#"extern __attribute__((constant)) const int isa asm("__oclc_ISA" "_version");"#);
            add_function(case, "out = isa;");
        },
        |case| {
            let ask = format!("out = __builtin_amdgcn_processor_is(\"{}\") ? 3 : 4;", case.twin);
            add_function(case, &format!("\n#if __has_builtin(__builtin_amdgcn_processor_is)\n{ask}\n#endif\n"));
        },
    ],
};

/// Only the GPUs' side reads it.
fn add_source(case: &mut Case, text: &str) {
    case.prepare(format!("printf '%s\\n' {} >>device.h", shell_words::quote(text)));
}

fn add_for_one(case: &mut Case, text: &str) {
    add_source(case, &format!("#ifdef __{}__\n{text}\n#endif", case.twin));
}

fn add_function(case: &mut Case, body: &str) {
    add_source(case, &format!("__attribute__((device, used)) int f(int *in) {{ int out = 1; {body} return out; }}"));
}

const OPTION: Dimension = Dimension {
    name: "option",
    plain_percent: 60,
    choices: &[
        |_| {},
        |case| gnu_options(case, &format!("-Xarch_{} -O2", case.twin)),
        |case| gnu_options(case, &format!("-Xarch_{} -fno-unroll-loops", case.twin)),
        |case| gnu_options(case, "-g -fdebug-macro"),
        |case| gnu_options(case, "-Xoffload-linker --build-id"),
        |case| gnu_options(case, "-mcode-object-version=4"),
        |case| gnu_options(case, "-mwavefrontsize64 -mcumode"),
        |case| gnu_options(case, "-foffload-lto"),
        |case| gnu_options(case, "-g -gz -ffunction-sections"),
        |case| gnu_options(case, "-g -gembed-source -gdwarf-5"),
    ],
};
