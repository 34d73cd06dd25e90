//! The dimensions of a single command. To add one, write its table and list it in [`DIMENSIONS`].

use std::mem::take;

use crate::case::{Case, Product, join};
use crate::common::System;

type Dimension = crate::dimension::Dimension<Case>;

/// In the order in which they apply: a later one may look at, or move, what an earlier one wrote.
pub const DIMENSIONS: [Dimension; 14] = [
    COMPILER,
    ARCHS,
    MODE,
    INPUTS,
    OUTPUT,
    OLD_FILES,
    DEPFILE,
    FAILURE,
    WARNINGS,
    COMPRESSION,
    ROUTE,
    LAUNCHER,
    SETTING,
    SPLIT,
];

pub const COMPILER: Dimension = Dimension {
    name: "compiler",
    plain_percent: 35,
    choices: &[
        |case| case.compiler = "clang++-22".into(),
        |case| case.compiler = "clang++-19".into(),
        |case| case.compiler = "clang-19".into(),
        |case| case.compiler = "clang++-19 --offload-new-driver".into(),
        |case| case.compiler = "clang++-22 --offload-new-driver".into(),
        |case| case.compiler = "clang++-22 --target=x86_64-pc-windows-msvc".into(),
        |case| case.compiler = "clang-cl-19".into(),
        |case| case.compiler = "clang-cl-22".into(),
        |case| from_rocm_7(case, "clang++-23"),
        |case| from_rocm_7(case, "clang++-24"),
    ],
};

fn from_rocm_7(case: &mut Case, compiler: &str) {
    case.compiler = compiler.into();
    case.system = System::Rocm7;
}

const ARCHS: Dimension = Dimension {
    name: "archs",
    plain_percent: 50,
    choices: &[
        |case| target(case, "--offload-arch=gfx906"),
        |case| target(case, "--offload-arch=gfx906 --offload-arch=gfx1100"),
        |case| target(case, "--offload-arch=gfx1100,gfx906:xnack-"),
    ],
};

/// Needs no ROCm.
fn target(case: &mut Case, archs: &str) {
    case.option(if case.is_clang_cl() { "-clang:-nogpuinc -clang:-nogpulib -O1" } else { "-nogpuinc -nogpulib -O1" });
    case.option(archs);
}

const MODE: Dimension = Dimension {
    name: "mode",
    plain_percent: 22,
    choices: &[
        |case| case.option("-c"),
        |case| case.option("--cuda-device-only"),
        |case| case.option("--cuda-device-only -c"),
        |case| case.option("--offload-device-only -c"),
        |case| case.option("--cuda-device-only -c --no-gpu-bundle-output"),
        |case| case.option("--cuda-device-only -S"),
        |case| case.option("--cuda-device-only -E"),
        |case| case.option("--cuda-host-only -c"),
        |case| case.option("-c --print-rocm-search-dirs"),
        |case| case.option("-c -flto"),
        |case| case.option("-c -flto=thin"),
        |case| case.option("-S"),
        |case| case.option("-E"),
        |case| case.option("-E -fminimize-whitespace"),
        |case| case.option("-fsyntax-only"),
        |case| make(case, Product::Rules, "-M"),
        |case| make(case, Product::Rules, "-MM --cuda-device-only"),
        |case| make(case, Product::Relocatable, "-c -fgpu-rdc"),
        |case| make(case, Product::Relocatable, "-c -fgpu-rdc --cuda-device-only"),
        |case| make(case, Product::Linked, "-fPIC -shared -no-hip-rt"),
        |case| make(case, Product::Linked, "-fPIC -shared -no-hip-rt -fgpu-rdc"),
    ],
};

/// clang-cl spells none of these modes as clang does, and has no libraries to link with here.
fn make(case: &mut Case, product: Product, options: &str) {
    if case.is_clang_cl() {
        return case.option("-c");
    }
    case.product = product;
    case.option(options);
}

const INPUTS: Dimension = Dimension {
    name: "inputs",
    plain_percent: 35,
    choices: &[
        |case| case.inputs = "k.hip".into(),
        |case| rename_source(case, "-x hip", "k.cpp"),
        |case| rename_source(case, "-xhip", "k.cu"),
        |case| rename_source(case, "--language=hip", "kernel"),
        |case| rename_source(case, "", "'a b#$.v2.hip'"),
        |case| rename_source(case, "", r"$'k\xe9.hip'"),
        |case| case.inputs = r#""$PWD/extra/../k.hip""#.into(),
        |case| case.inputs = "plain.cpp k.hip".into(),
        |case| case.inputs = "k.hip plain.cpp".into(),
        |case| {
            case.prepare("sed s/kernel/second/ k.hip >second.hip");
            case.inputs = "k.hip second.hip".into();
            case.has_two_hip_units = true;
        },
        |case| {
            case.language = "-x hip".into();
            case.inputs = "-".into();
            case.redirection = "<k.hip".into();
        },
    ],
};

fn rename_source(case: &mut Case, language: &str, name: &str) {
    case.prepare(format!("cp k.hip {name}"));
    case.language = language.into();
    case.inputs = name.into();
}

const OUTPUT: Dimension = Dimension {
    name: "output",
    plain_percent: 40,
    choices: &[
        |case| {
            // Under its other ways to name an object, clang-cl itself writes wrong code.
            if case.is_clang_cl() {
                case.output = "-o k.obj".into();
            }
        },
        |case| case.output = "-o out.o".into(),
        |case| name_output(case, "-oout.hsaco"),
        |case| case.output = if case.is_clang_cl() { "/o out.obj" } else { "--output=out" }.into(),
        |case| name_output(case, "-o first.o -o out.o"),
        |case| name_output(case, "-o extra/out.o"),
        |case| name_output(case, "-o 'o u#t$.o'"),
        |case| name_output(case, "-o -"),
        |case| name_output(case, "-o missing/out.o"),
        |case| {
            case.inputs = "k.o".into();
            case.output = "-o k.hip".into();
        },
    ],
};

/// Several sources that are not linked keep their default names: clang refuses `-o` there, which other choices cover.
fn name_output(case: &mut Case, words: &str) {
    let has_several_sources = case.has_two_hip_units || case.inputs.contains("plain.cpp");
    if !has_several_sources || case.product == Product::Linked {
        case.output = words.into();
    }
}

const OLD_FILES: Dimension = Dimension {
    name: "old files",
    plain_percent: 50,
    choices: &[
        |_| {},
        |case| case.prepare("echo old | tee k.o k.obj out out.o out.hsaco extra/out.o elsewhere/k.o >/dev/null"),
        |case| case.prepare("echo old: old | tee k.o out.o k.d out.d deps.d elsewhere/k.d >/dev/null"),
        |case| case.prepare("echo old | tee a.out a.exe k.obj k.s k.bc k.hip-hip-amdgcn-amd-amdhsa.hipfb >/dev/null"),
    ],
};

pub const DEPFILE: Dimension = Dimension {
    name: "depfile",
    plain_percent: 30,
    choices: &[
        |_| {},
        |case| ask_for_depfile(case, "-MD"),
        |case| ask_for_depfile(case, "-MMD -MP"),
        |case| ask_for_depfile(case, "-MD -MF deps.d"),
        |case| ask_for_depfile(case, "-MD -MT target -MFextra/deps.d"),
        |case| ask_for_depfile(case, "-MMD -MQ 'a$b' -MT second -MF first.d -MF deps.d"),
        |case| ask_for_depfile(case, "--write-dependencies"),
        |case| ask_for_depfile(case, "-Wp,-MD,deps.d"),
    ],
};

fn ask_for_depfile(case: &mut Case, options: &str) {
    case.depfile_options = case.spell_gnu(options);
    case.wants_depfile = true;
}

pub const FAILURE: Dimension = Dimension {
    name: "failure",
    plain_percent: 78,
    choices: &[
        |_| {},
        |case| case.option("-DHOST_ERROR"),
        |case| case.option("-DDEVICE_ERROR"),
        |case| case.prepare("rm gfx906.h"),
        |case| case.prepare("rm host.h"),
        |case| case.inputs = "missing.hip".into(),
        |case| case.option("--no-such-option"),
        |case| {
            case.prepare("echo 'not a program' >bad.hip");
            case.inputs = join(&[&case.inputs, "bad.hip"]);
        },
    ],
};

const WARNINGS: Dimension =
    Dimension { name: "warnings", plain_percent: 80, choices: &[|_| {}, |case| case.option("-Werror")] };

const COMPRESSION: Dimension = Dimension {
    name: "compression",
    plain_percent: 85,
    choices: &[
        |_| {},
        |case| case.option("--offload-compress"),
        |case| {
            case.option("--no-offload-compress");
            case.wants_plain_code = true;
        },
    ],
};

/// How options reach clang.
pub const ROUTE: Dimension = Dimension {
    name: "route",
    plain_percent: 55,
    choices: &[
        |_| {},
        |case| {
            let all = [&mut case.options, &mut case.depfile_options, &mut case.language, &mut case.inputs];
            let words = all.map(take).join(" ");
            case.write_words("all.rsp", &words);
            case.inputs = "@all.rsp".into();
        },
        |case| {
            let words = take_movable(case);
            case.write_words("inner.rsp", &words);
            case.write_words("outer.rsp", "@inner.rsp");
            case.option("@outer.rsp");
        },
        |case| {
            let words = take_movable(case);
            case.write_words("hip.cfg", &words);
            case.option("--config=./hip.cfg");
        },
        |case| {
            let words = take_movable(case);
            case.write_words("extra/inner.cfg", &words);
            case.write_words("extra/top.cfg", "@inner.cfg");
            // clang-cl takes the option only with an `=`.
            case.option(if case.is_clang_cl() { "--config=extra/top.cfg" } else { "--config extra/top.cfg" });
        },
        |case| {
            let words = take(&mut case.options);
            case.write_words("extra/named.cfg", &words);
            case.option("--config-user-dir=extra --config=named.cfg");
        },
        |case| {
            // `^` puts a word first, so the last goes first.
            let edits: Vec<_> = take_movable(case).split(' ').rev().map(|word| format!("^{word}")).collect();
            case.variables = format!("CCC_OVERRIDE_OPTIONS='# {}'", edits.join(" ").replace('\'', ""));
        },
    ],
};

/// Takes the language and the depfile options off the command line. The macro keeps the result from being empty.
fn take_movable(case: &mut Case) -> String {
    join(&["-DMOVED", &take(&mut case.depfile_options), &take(&mut case.language)])
}

pub const LAUNCHER: Dimension = Dimension {
    name: "launcher",
    plain_percent: 50,
    choices: &[
        |_| {},
        |case| case.launcher = "nice -n 1".into(),
        |case| case.launcher = "env CPATH=extra".into(),
        |case| case.launcher = "cmake -E env CPATH=extra".into(),
        |case| launch_from_elsewhere(case, "env -C .."),
        |case| launch_from_elsewhere(case, "cmake -E chdir .."),
        |case| {
            write_launcher(case, "cd ..");
            launch_from_elsewhere(case, "../launch");
        },
        |case| {
            write_launcher(case, "export CPATH=extra");
            case.launcher = "./launch".into();
        },
        launch_with_ccache,
        |case| {
            launch_with_ccache(case);
            case.warms_cache = true;
        },
    ],
};

fn launch_with_ccache(case: &mut Case) {
    case.launcher = "ccache".into();
    // Bare ccache guesses another default name for a device-only output than clang's, and may then leave both.
    if case.output.is_empty() && case.is_device_only {
        case.output = "-o out.o".into();
    }
}

fn launch_from_elsewhere(case: &mut Case, launcher: &str) {
    case.start_folder = Some("elsewhere");
    case.launcher = launcher.into();
    case.redirection = case.redirection.replace('<', "<../");
    case.inputs = case.inputs.replace("$PWD", "$PWD/..");
}

fn write_launcher(case: &mut Case, line: &str) {
    case.prepare(format!(r#"printf '#!/bin/sh\n{line}\nexec "$@"\n' >launch; chmod +x launch"#));
}

const SETTING: Dimension = Dimension {
    name: "setting",
    plain_percent: 82,
    choices: &[
        |_| {},
        |case| case.settings = "--guard-level=3".into(),
        |case| case.settings = "--guard-bundle-version=3".into(),
        |case| {
            case.settings = "--guard-compress=off".into();
            case.wants_plain_code = true;
        },
    ],
};

pub const SPLIT: Dimension = Dimension {
    name: "split",
    plain_percent: 67,
    choices: &[
        |_| {},
        |case| case.settings = join(&[&case.settings, "--guard-split=on --guard-jobs=1"]),
        |case| case.settings = join(&[&case.settings, "--guard-split=on --guard-jobs=3"]),
    ],
};
