use std::ffi::OsString;

use crate::gpu::rocm_support::Rocm;
use crate::support::env::Env;
use crate::support::os;
use crate::wrapper::args::response::ArgPiece;
use crate::wrapper::args::{Chain, Family, Invocation, LauncherKind, OptionRole};
use crate::wrapper::depfile::Depfile;
use crate::wrapper::handoff::Handoff;
use crate::wrapper::plan::{self, CompilePlan, Facts, PlanAction, Step};
use crate::wrapper::remote::Remote;
use crate::wrapper::request::{Caller, Request};
use crate::wrapper::settings::{Deps, Settings};
use crate::wrapper::toolchain::{Identity, OffloadDriver, Probe, Toolchain};

fn words(line: &str) -> Vec<OsString> {
    line.split(' ').map(OsString::from).collect()
}

/// The line may begin with `NAME=value` variables.
fn plan_with(line: &str, probe: Probe) -> CompilePlan {
    let variables: Vec<_> = line
        .split(' ')
        .map_while(|word| word.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let all = words(line);
    let (chain, args) = Chain::split(&all[variables.len()..]).unwrap();
    let env = Env(variables);
    let invocation = Invocation::read(chain.family(), args, &env);
    let request = Request {
        chain,
        invocation,
        settings: Settings::read(&[], &env).unwrap(),
        handoff: Handoff::read(&env),
        env,
        common_env: Vec::new(),
        caller: Caller::User,
        outer_cache: None,
        remote: Remote::NotAsked,
        guard: "guard".into(),
    };
    plan::plan(&request, &Facts { toolchain: Toolchain { probe, ..Toolchain::default() }, ..Facts::default() })
}

fn clang(major: u32) -> Probe {
    let default_driver = if major >= 23 { OffloadDriver::New } else { OffloadDriver::Old };
    Probe { identity: Identity::Clang { major }, default_driver, ..Probe::default() }
}

fn explained(line: &str) -> String {
    plan_with(line, clang(22)).to_string()
}

fn injects(line: &str) -> bool {
    explained(line).contains("--start-no-unused-arguments --offload-compress ")
}

#[test]
fn the_flag_goes_where_a_binary_bundle_is_written() {
    for line in [
        "clang++ -c k.hip",
        "clang++ k.hip -o program",
        "clang++ -xhip -c k.cpp",
        "clang++ --language=hip -c k.cu",
        "clang++ -x c++ -O2 -x hip -c k.cu",
        "clang++ -x c++ -x none -c k.hip",
        "clang++ -x hip -c -",
        "clang++ -c -- k.hip",
        "clang++ -c a.cpp k.hip",
        "clang++ --offload-device-only k.hip",
        "clang++ --cuda-host-only --cuda-compile-host-device -c k.hip",
        "clang++ -fgpu-rdc -fno-gpu-rdc -c k.hip",
        "clang++ -c k.hip -o -E",
        "clang++ -c k.hip -Xclang -E -mllvm -S",
        "clang++ -fgpu-rdc --hip-link a.o",
        "clang++ --offload-link a.o",
        "clang++ --hipstdpar -c a.cpp",
        "hipcc -c a.cpp",
        "hipcc --genco a.cu",
        "hipcc -fgpu-rdc a.o",
        "clang-cl /c /MD /TP -x hip k.cu",
        "clang --driver-mode=cl /c /Fok.obj -- k.hip",
        "icpx -fsycl a.o",
        "icpx -fsycl -c a.cpp -fno-sycl-rdc -fsycl-targets=spir64_gen",
        "nice -n 5 clang++ -c k.hip",
        "clang++ --print-rocm-search-dirs -c k.hip",
        "clang++ -c k.hip -validator-version -E -interface-stub-version= -S",
        "clang-cl /c -u k.hip",
        "clang-cl /c -V k.hip",
        "clang-cl /c k.hip /F /E",
        "clang++ -c k.hip --offload-targets=amdgcn-amd-amdhsa",
    ] {
        assert!(injects(line), "{line}\n{}", explained(line));
    }
}

#[test]
fn the_flag_goes_nowhere_else() {
    for line in [
        "clang++ -c a.cpp",
        "clang++ -c k.cu",
        "clang++ -c a.cpp -x hip",
        "clang++ -x c++ -c k.hip",
        "clang++ -c a.cpp -o k.hip",
        "clang++ -c a.cpp -include k.hip -MT k.hip -Xarch_gfx90a k.hip",
        "clang++ -c k.HIP",
        "clang++ -E k.hip",
        "clang++ -c -S k.hip",
        "clang++ -c -emit-llvm k.hip",
        "clang++ -fsyntax-only k.hip",
        "clang++ -c k.hip -###",
        "clang++ -c k.hip --version",
        "clang++ -cc1 k.hip",
        "clang++ -c k.hip -o",
        "clang++ --cuda-host-only -c k.hip",
        "clang++ --cuda-device-only --no-gpu-bundle-output k.hip",
        "clang++ -fgpu-rdc -c k.hip",
        "clang++ --hip-link a.o",
        "clang++ --offload-new-driver --offload-arch=sm_80 a.cu",
        "clang++ -c k.hip --offload=spirv64",
        "clang++ -c k.hip --offload-targets=spirv64",
        "clang++ -fmodule-header k.hip",
        "clang-cl /HELP k.hip",
        "clang++ -c k.hip --no-offload-compress",
        "OFFLOAD_BUNDLER_COMPRESS=0 clang++ -c k.hip",
        "HIPCC_GUARD_COMPRESS=OFF clang++ -c k.hip",
        "HIPCC_GUARD_ACTIVE=1 clang++ -c k.hip",
        "HIPCC_COMPILE_FLAGS_APPEND=--no-offload-compress hipcc -c k.hip",
        "HIP_COMPILE_CXX_AS_HIP=0 hipcc -c a.cpp",
        "HIP_PLATFORM=nvidia hipcc -c k.hip",
        "hipcc -x c++ -c a.cpp",
        "nvcc -c k.hip",
        "clang-cl /c /TP k.hip",
        "clang-cl /E k.hip",
        "icpx -fsycl -c a.cpp",
        "icpx -fsycl -c a.cpp -fsycl-targets=amdgcn-amd-amdhsa -fno-sycl-rdc",
        "icpx -fsycl --offload-new-driver a.o",
        "sccache clang++ -c k.hip",
        "ccache clang++ -c k.hip",
    ] {
        assert!(!explained(line).contains(" --offload-compress"), "{line}\n{}", explained(line));
    }
}

#[test]
fn the_level_follows_the_build_type_and_the_user() {
    let level = |line: &str| {
        explained(line)
            .split("--offload-compression-level=")
            .skip(1)
            .map(|rest| rest[..2].trim().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(level("clang++ -c k.hip -g -g0"), ["19"]);
    assert_eq!(level("clang++ -c k.hip -O3 -g"), level("clang++ -c k.hip -O0"));
    assert_ne!(level("clang++ -c k.hip -O0"), ["19"]);
    assert_eq!(level("clang++ -c k.hip --debug=3"), level("clang++ -c k.hip -g"));
    assert_eq!(level("clang++ -c k.hip -O0 --optimize -gdwarf-aranges"), ["19"]);
    assert_eq!(level("HIPCC_GUARD_LEVEL=5 clang++ -c k.hip"), ["5"]);
    assert_eq!(level("HIPCC_GUARD_LEVEL=5 clang++ -c k.hip --offload-compression-level=7"), ["7"]);
    assert!(level("OFFLOAD_BUNDLER_COMPRESSION_LEVEL=7 clang++ -c k.hip").is_empty());
}

#[test]
fn links_depend_on_the_compilers_version() {
    let link = |line: &str, major| plan_with(line, clang(major)).to_string();
    assert!(link("clang++ --hip-link a.o", 23).contains(" --offload-compress "));
    assert!(link("clang++ --hip-link --no-offload-new-driver a.o", 23).starts_with("forward:"));
    let old = link("clang++ --offload-new-driver a.o", 19);
    assert!(old.contains("OFFLOAD_BUNDLER_COMPRESS=1") && !old.contains(" --offload-compress"), "{old}");
}

#[test]
fn an_old_runtime_is_refused_unless_compression_is_explicit() {
    let refuses = |line: &str, hip_version| {
        matches!(plan_with(line, Probe { hip_version, ..clang(22) }).action, PlanAction::Refuse(_))
    };
    assert!(refuses("clang++ -c k.hip", Some(Rocm::new(6, 1))));
    assert!(!refuses("clang++ -c k.hip", Some(Rocm::new(6, 2))) && !refuses("clang++ -c k.hip", None));
    for line in
        ["HIPCC_GUARD_COMPRESS=on clang++ -c k.hip", "HIPCC_GUARD_COMPRESS=off clang++ -c k.hip", "clang++ -E k.hip"]
    {
        assert!(!refuses(line, Some(Rocm::new(5, 7))), "{line}");
    }
}

#[test]
fn depfiles_are_named_as_clang_names_them() {
    let depfiles = |line: &str| match plan_with(line, clang(22)).action {
        PlanAction::Run(stages) => {
            let name = |file: &Depfile| {
                format!(
                    "{}={}",
                    os::show(&file.path).replace('\\', "/"),
                    os::printable(&file.rules[0].style.targets.join(&b' '))
                )
            };
            stages[0]
                .steps
                .iter()
                .filter_map(|step| if let Step::Scan(file) = step { Some(name(file)) } else { None })
                .collect::<Vec<_>>()
        }
        _ => Vec::new(),
    };
    assert_eq!(depfiles("clang++ -c src/k.hip -MD"), ["k.d=k.o"]);
    assert_eq!(depfiles("clang++ -c k.hip -MMD -o out/k.x.o"), ["out/k.x.d=out/k.x.o"]);
    assert_eq!(depfiles("clang++ -c k.hip -MD -MFf -MT $a -MQ $b"), ["f=$a $$b"]);
    assert_eq!(depfiles("clang++ -c k.hip -Wp,-MMD,f -Wp,-MT,t"), ["f=k.o t"]);
    assert_eq!(depfiles("clang++ -c a.cpp k.hip -MD"), ["a.d=a.o", "k.d=k.o"]);
    assert_eq!(depfiles("clang-cl /c k.hip -clang:-MD -clang:-MF -clang:f /Foq"), ["f=q.obj"]);
    assert_eq!(depfiles("clang-cl /c k.hip -clang:-MD -object-file-name=x"), ["k.d=k.o"]);
    for line in [
        "clang++ -c k.hip -MF f",
        "clang++ -c k.hip -MD --cuda-host-only",
        "clang-cl /c -MD k.hip",
        "HIPCC_GUARD_DEPS=device-only clang++ -c k.hip -MD",
    ] {
        assert!(depfiles(line).is_empty(), "{line}");
    }
}

#[test]
fn the_compiler_is_found_in_a_chain() {
    let split = |line: &str| {
        Chain::split(&words(line)).map(|(chain, _)| (os::show(&chain.compiler), chain.launcher_kind())).unwrap()
    };
    assert_eq!(split("my-cc -o clang++ a.o"), ("my-cc".into(), LauncherKind::Transparent));
    assert_eq!(split("env A=b ccache x=y my-cc -c a"), ("my-cc".into(), LauncherKind::Ccache));
    assert_eq!(split("ccache distcc /x/Clang++-22.EXE -c a"), ("/x/Clang++-22.EXE".into(), LauncherKind::Opaque));
    assert_eq!(
        split("cmake -E __run_co_compile --source=a.cpp -- my-cc -c a.cpp"),
        ("my-cc".into(), LauncherKind::Opaque)
    );
    assert_eq!(split("cmake -E chdir cc env -u c++ my-cc -c a"), ("my-cc".into(), LauncherKind::Transparent));
    assert_eq!(split("ccache prefix_command=distcc clang -c a"), ("clang".into(), LauncherKind::Opaque));
    assert_eq!(split("ccache -s"), ("ccache".into(), LauncherKind::Transparent));
}

#[test]
fn only_edited_response_files_are_rewritten() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        os::concat("@", folder.path().join(name))
    };
    let args = [file("kept", "-DA"), file("edited", "-MD -DB -- k.hip"), "@missing".into()];
    let call = Invocation::read(Family::Clang, &args, &Env::default());
    let pieces = call.edited(|arg| matches!(arg.role, OptionRole::WriteDeps(_)), &words("-new")).args;
    let expected = args[..1].iter().cloned().chain(words("-DB -new -- k.hip @missing"));
    assert_eq!(pieces, expected.map(ArgPiece::Word).collect::<Vec<_>>());
}

#[test]
fn a_flag_beats_its_variable_and_bad_values_are_named() {
    let env = Env(vec![("HIPCC_GUARD_LEVEL".into(), "nonsense".into()), ("HIPCC_GUARD_DEPS".into(), " Off\r".into())]);
    let settings = Settings::read(&words("--guard-level=3"), &env).unwrap();
    assert_eq!((settings.level, settings.deps), (Some(3), Deps::Off));
    assert!(
        format!("{:#}", Settings::read(&[], &env).unwrap_err()).starts_with("HIPCC_GUARD_LEVEL=nonsense: expected")
    );
    for flag in ["--guard-level=23", "--guard-level", "--guard-bundle-version=1", "--guard-x=1"] {
        assert!(Settings::read(&words(flag), &Env::default()).is_err(), "{flag}");
    }
}

/// A change here empties every user's ccache, so it must be meant.
#[test]
fn the_explanation_stays_as_it_is() {
    let lines = ["clang++ -c k.hip -MD", "ccache clang++ -c k.hip -MD --offload-compress", "sccache clang++ -c k.hip"];
    let text = lines.map(|line| format!("$ {line}\n{}", explained(line))).join("\n");
    // A cache's key holds the guard's version.
    let without_key = |line: &str| match line.split_once("location=hipcc-guard-") {
        Some((start, _)) => format!("{start}location=hipcc-guard-KEY"),
        None => line.to_owned(),
    };
    insta::assert_snapshot!(text.lines().map(without_key).collect::<Vec<_>>().join("\n"), @r"
    $ clang++ -c k.hip -MD
    run:     COMPRESSED_BUNDLE_FORMAT_VERSION=2 HIPCC_GUARD_ACTIVE=1 clang++ -c k.hip --start-no-unused-arguments --offload-compress --offload-compression-level=19 --end-no-unused-arguments
    pass:    HIPCC_GUARD_ACTIVE=1 clang++ k.hip -c -M -w -Qunused-arguments -fno-crash-diagnostics --cuda-compile-host-device -Xclang -dependency-file -Xclang - -Xclang -MT -Xclang hipcc-guard-pass -Xclang -sys-header-deps
    depfile: k.d
    check:   k.o holds compressed bundles of version 2
    why:     compression: version 2, level 19 (the default for optimized builds); the command writes a binary HIP bundle
    why:     depfile: from a -M pass, because clang omits headers that only the device side includes

    $ ccache clang++ -c k.hip -MD --offload-compress
    run:     env -u CCACHE_DEPEND HIPCC_GUARD_SAVED_CCACHE_DEPEND='' HIPCC_GUARD_SAVED_CCACHE_NODEPEND='' HIPCC_GUARD_SAVED_CCACHE_PREFIX='' HIPCC_GUARD_SAVED_CCACHE_PREFIX_CPP='' CCACHE_NODEPEND=1 CCACHE_PREFIX=guard CCACHE_PREFIX_CPP=guard HIPCC_GUARD_REENTRY=' ccache --guard-compress=auto --guard-level=auto --guard-bundle-version=auto --guard-deps=all --guard-split=off --guard-jobs=auto --guard-twins=off --offload-compress ' CCACHE_CPP2=1 HIPCC_GUARD_ACTIVE=1 ccache clang++ -c k.hip -MD -fdiagnostics-show-location=hipcc-guard-KEY
    check:   k.o holds compressed bundles of version 2
    why:     compression: version 2, level 19 (the default for optimized builds); the command writes a binary HIP bundle
    why:     depfile: from a -M pass, because clang omits headers that only the device side includes
    why:     ccache: calls the guard back on a miss, with the guard's settings in its key

    $ sccache clang++ -c k.hip
    run:     SCCACHE_DIRECT=false HIPCC_GUARD_ACTIVE=1 sccache clang++ -c k.hip -fdiagnostics-show-location=hipcc-guard-KEY
    check:   k.o holds compressed bundles of version 2
    why:     compression: version 2, level 19 (the default for optimized builds); done by the guard, because a launcher that sees the flag may return stale objects
    why:     no depfile pass: none is asked for
    ");
}
