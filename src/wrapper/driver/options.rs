//! The option table: every clang option that takes a separate value or matters to the guard.
//!
//! An option that is not here is one word, and is forwarded. The longest matching name wins.

use Role::*;
use Shape::*;

/// Where the driver stops. The earliest one named on the command line wins.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Phase {
    /// Prints something and compiles nothing.
    Query,
    /// `-M` or `-MM`.
    ListDeps,
    Preprocess,
    /// Runs the front end for something other than code.
    Frontend,
    Assembly,
    Object,
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Host,
    Device,
    Both,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Other,
    Input,
    /// clang-cl's `/Tc` and `/Tp`, which name a source.
    HostSource,
    /// `--`: all that follows is input.
    EndOfOptions,
    /// clang-cl's `/link`: all that follows is for the linker.
    LinkerRest,
    GuardFlag,
    Output,
    /// clang-cl's `/Fo` and `/Fe`.
    ClOutput(Phase),
    Language,
    /// clang-cl's `/TP` and `/TC`.
    AllHost,
    StdPar,
    Stop(Phase),
    EmitLlvm,
    Compiles(Side),
    Compress(bool),
    Level,
    Rdc(bool),
    NewDriver(bool),
    BundleOutput(bool),
    Relocatable(bool),
    Lto(bool),
    HipLink,
    OffloadLink,
    OffloadTriple,
    /// Shows that a link is of CUDA code.
    Cuda,
    Sycl(bool),
    SyclRdc(bool),
    SyclTargets,
    Optimize,
    Debug(bool),
    /// `-M` and `-MM`.
    ListDeps {
        system: bool,
    },
    /// `-MD` and `-MMD`.
    WriteDeps {
        system: bool,
    },
    DepFile,
    DepTarget {
        quote: bool,
    },
    /// `-Wp,-MT,NAME`, which adds to the default target and does not replace it.
    DepExtraTarget,
    DepPhony,
    DepMissing,
    DepNmake,
    /// `-Wp,`: a list for the preprocessor, which may hold depfile options.
    Preprocessor,
    Cc1,
    /// Writes or prints something besides the output, so the `-M` pass must not have it.
    SideEffect,
    RocmRoot,
    DeviceLibPath,
    NoDeviceLibs,
    Config,
    /// Changes which installation the driver finds, so the probe needs it too.
    Locates,
    WorkingDirectory,
    Library,
    LibraryPath,
    LinkerArgs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Flag,
    Joined,
    /// The value is joined, or else the next word.
    Either,
    /// `NAME VALUE` or `NAME=VALUE`.
    Long,
    /// Followed by this many words.
    Separate(usize),
    JoinedAndSeparate,
}

type Table = &'static [(Role, Shape, &'static [&'static str])];

#[rustfmt::skip]
const GNU: Table = &[
    (EndOfOptions, Flag, &["--"]),
    (Output, Either, &["-o"]),
    (Output, Long, &["--output"]),
    (Language, Either, &["-x"]),
    (Language, Long, &["--language"]),
    (StdPar, Flag, &["--hipstdpar"]),

    (Stop(Phase::Query), Flag, &[
        "-###", "--version", "-help", "--help", "--help-hidden", "-dumpmachine", "-dumpversion", "-fdriver-only",
        "-ccc-print-phases", "-ccc-print-bindings", "-mcpu=help", "-mtune=help", "-emit-interface-stubs",
        "--short-version", "--cxxflags", "--ldflags",
    ]),
    (Stop(Phase::Query), Joined, &["-print-", "--print-", "--autocomplete=", "-cc1"]),
    (Stop(Phase::Query), Long, &["--print-file-name", "--print-prog-name"]),
    (Stop(Phase::Preprocess), Flag, &["-E", "--preprocess"]),
    (Stop(Phase::Frontend), Flag, &[
        "-fsyntax-only", "--analyze", "--precompile", "-emit-ast", "-emit-cir", "-extract-api", "-module-file-info",
        "-verify-pch", "-rewrite-objc", "-rewrite-legacy-objc",
    ]),
    (Stop(Phase::Assembly), Flag, &["-S", "--assemble"]),
    (Stop(Phase::Object), Flag, &["-c", "--compile"]),
    (EmitLlvm, Flag, &["-emit-llvm"]),

    (Compiles(Side::Device), Flag, &["--offload-device-only", "--cuda-device-only", "-fsycl-device-only", "--genco"]),
    (Compiles(Side::Host), Flag, &["--offload-host-only", "--cuda-host-only", "-fsycl-host-only"]),
    (Compiles(Side::Both), Flag, &["--offload-host-device", "--cuda-compile-host-device"]),
    (Compress(true), Flag, &["--offload-compress"]),
    (Compress(false), Flag, &["--no-offload-compress"]),
    (Level, Joined, &["--offload-compression-level="]),
    (Rdc(true), Flag, &["-fgpu-rdc", "-fcuda-rdc"]),
    (Rdc(false), Flag, &["-fno-gpu-rdc", "-fno-cuda-rdc"]),
    (NewDriver(true), Flag, &["--offload-new-driver"]),
    (NewDriver(false), Flag, &["--no-offload-new-driver"]),
    (BundleOutput(true), Flag, &["--gpu-bundle-output"]),
    (BundleOutput(false), Flag, &["--no-gpu-bundle-output"]),
    (Relocatable(true), Flag, &["-fhip-emit-relocatable"]),
    (Relocatable(false), Flag, &["-fno-hip-emit-relocatable"]),
    (Lto(true), Flag, &["-flto"]),
    (Lto(true), Joined, &["-flto="]),
    (Lto(false), Flag, &["-fno-lto"]),
    (HipLink, Flag, &["--hip-link"]),
    (OffloadLink, Flag, &["--offload-link"]),
    (OffloadTriple, Joined, &["--offload="]),
    (Cuda, Joined, &["--offload-arch=sm_", "--cuda-gpu-arch=sm_", "--cuda-path="]),
    (Sycl(true), Flag, &["-fsycl"]),
    (Sycl(false), Flag, &["-fno-sycl"]),
    (SyclRdc(true), Flag, &["-fsycl-rdc"]),
    (SyclRdc(false), Flag, &["-fno-sycl-rdc"]),
    (SyclTargets, Joined, &["-fsycl-targets="]),

    (Optimize, Joined, &["-O", "--optimize="]),
    (Debug(true), Flag, &["-g", "-g2", "-g3", "-ggdb", "-ggdb2", "-ggdb3", "-glldb", "-gfull", "--debug"]),
    (Debug(true), Joined, &["-gdwarf"]),
    (Debug(false), Flag, &["-g0", "-ggdb0"]),

    (ListDeps { system: true }, Flag, &["-M", "--dependencies"]),
    (ListDeps { system: false }, Flag, &["-MM", "--user-dependencies"]),
    (WriteDeps { system: true }, Flag, &["-MD", "--write-dependencies"]),
    (WriteDeps { system: false }, Flag, &["-MMD", "--write-user-dependencies"]),
    (DepFile, Either, &["-MF"]),
    (DepTarget { quote: false }, Either, &["-MT"]),
    (DepTarget { quote: true }, Either, &["-MQ"]),
    (DepPhony, Flag, &["-MP"]),
    (DepMissing, Flag, &["-MG", "--print-missing-file-dependencies"]),
    (DepNmake, Flag, &["-MV"]),
    (Preprocessor, Joined, &["-Wp,"]),
    (Cc1, Separate(1), &["-Xpreprocessor"]),
    (Cc1, Long, &["-Xclang"]),

    (SideEffect, Flag, &["-v", "--verbose", "-H", "--trace-includes", "-dM", "-dD", "-dI", "-time"]),
    (SideEffect, Joined, &[
        "-save-temps", "--save-temps", "-save-stats", "--save-stats", "-ftime-trace", "-ftime-report",
        "-fproc-stat-report", "-fsave-optimization-record", "-foptimization-record-", "-gen-reproducer",
        "-fdiagnostics-add-output=", "-fdiagnostics-set-output=",
    ]),
    (SideEffect, Either, &["-MJ"]),
    (SideEffect, Separate(1), &[
        "-serialize-diagnostics", "--serialize-diagnostics", "-dependency-dot", "-gen-cdb-fragment-path",
        "-module-dependency-dir",
    ]),

    (RocmRoot, Joined, &["--rocm-path=", "--hip-path="]),
    (DeviceLibPath, Joined, &["--rocm-device-lib-path=", "--hip-device-lib-path=", "--hip-device-lib="]),
    (NoDeviceLibs, Flag, &["-nogpulib", "-nocudalib", "--no-offloadlib"]),
    (Config, Long, &["--config"]),
    (Locates, Flag, &["--no-default-config", "-no-canonical-prefixes"]),
    (Locates, Joined, &["--hip-version=", "--driver-mode=", "--target=", "--config-user-dir=", "--config-system-dir="]),
    (Locates, Long, &["--sysroot", "-resource-dir"]),
    (Locates, Separate(1), &["-target", "-ccc-install-dir"]),
    (WorkingDirectory, Long, &["-working-directory"]),
    (Library, Either, &["-l"]),
    (LibraryPath, Either, &["-L"]),
    (LibraryPath, Long, &["--library-directory"]),
    (LinkerArgs, Joined, &["-Wl,"]),
    (LinkerArgs, Long, &["-Xlinker", "--for-linker"]),

    // These only look like -o and -O.
    (Other, Flag, &["-object", "-ObjC", "-ObjC++"]),
    (Other, Joined, &["-objcmt-"]),
    (Other, Either, &[
        "-A", "-B", "-D", "-F", "-G", "-I", "-T", "-U", "-V", "-b", "-u", "--analyzer-output", "-client_name",
        "-compatibility_version", "-current_version", "-cxx-isystem", "-dsym-dir", "-dylinker_install_name",
        "-iapinotes-modules", "-idirafter", "-iframework", "-iframeworkwithsysroot", "-imacros", "--imacros",
        "-include", "--include", "-iprefix", "-iquote", "-isysroot", "-isystem", "-isystem-after", "-ivfsoverlay",
        "-iwithprefix", "-iwithprefixbefore", "-iwithsysroot", "-pagezero_size", "-reexport_library", "-seg1addr",
        "-stdlib++-isystem", "-sub_library", "-sub_umbrella", "-undefined", "-vfsoverlay", "--vfsoverlay",
    ]),
    (Other, Long, &[
        "--assert", "--bootclasspath", "--CLASSPATH", "--classpath", "--define-macro", "--dyld-prefix", "--encoding",
        "--extdirs", "--force-link", "--include-directory", "--include-directory-after", "--include-prefix",
        "--include-with-prefix", "--include-with-prefix-after", "--include-with-prefix-before", "--mhwdiv",
        "--no-system-header-prefix", "--output-class-directory", "--param", "--prefix", "--resource", "--rtlib",
        "--specs", "--std", "--stdlib", "--system-header-prefix", "--undefine-macro", "-object-file-name",
    ]),
    (Other, Separate(1), &[
        "-Xanalyzer", "-Xassembler", "-Xclangas", "-Xcuda-fatbinary", "-Xcuda-ptxas", "-Xflang",
        "-Xmicrosoft-visualc-tools-root", "-Xmicrosoft-visualc-tools-version", "-Xmicrosoft-windows-sdk-root",
        "-Xmicrosoft-windows-sdk-version", "-Xmicrosoft-windows-sys-root", "-Xopenmp-target", "-Xs", "-Zlinker-input",
        "-alias_list", "-allowable_client", "-arch", "-arch_only", "-bundle_loader", "-ccc-gcc-name",
        "-darwin-target-variant", "-darwin-target-variant-triple", "-dependency-file", "-dumpdir", "-dylib_file", "-e",
        "-exported_symbols_list", "-fdebug-compilation-dir", "-fexperimental-openacc-macro-override", "-filelist",
        "-fmodule-implementation-of", "-fmodules-user-build-path", "-fnew-alignment", "-force_load", "-framework",
        "-ftrapv-handler", "-hlsl-entry", "-image_base", "-imultilib", "-include-pch", "-init", "-install_name",
        "-lazy_framework", "-lazy_library", "-meabi", "-mllvm", "-mmlir", "-mthread-model", "-multiply_defined",
        "-multiply_defined_unused", "-read_only_relocs", "-reexport_framework", "-rpath", "-seg_addr_table",
        "-seg_addr_table_filename", "-segs_read_only_addr", "-segs_read_write_addr", "-specs", "-umbrella",
        "-unexported_symbols_list", "-weak_framework", "-weak_library", "-weak_reference_mismatches", "-z",
    ]),
    (Other, Separate(2), &["-sectobjectsymbols", "-segaddr"]),
    (Other, Separate(3), &["-sectalign", "-sectcreate", "-sectorder", "-segcreate", "-segprot"]),
    (Other, JoinedAndSeparate, &["-Xarch_", "-Xoffload-linker", "-Xoffload-compiler", "-Xopenmp-target=", "-Xsycl-target-"]),
];

/// clang-cl's own options, without their `/` or `-`.
#[rustfmt::skip]
const CL: Table = &[
    (LinkerRest, Joined, &["link"]),
    (Output, Either, &["o"]),
    (ClOutput(Phase::Object), Joined, &["Fo"]),
    (ClOutput(Phase::Object), Either, &["Fo:"]),
    (ClOutput(Phase::Link), Joined, &["Fe"]),
    (ClOutput(Phase::Link), Either, &["Fe:"]),
    (HostSource, Either, &["Tc", "Tp"]),
    (AllHost, Flag, &["TC", "TP"]),
    (Stop(Phase::Query), Flag, &["?", "help"]),
    (Stop(Phase::Preprocess), Flag, &["E", "EP", "P"]),
    (Stop(Phase::Frontend), Flag, &["Zs"]),
    (Stop(Phase::Object), Flag, &["c"]),
    (Optimize, Joined, &["O"]),
    (Debug(true), Flag, &["Z7", "Zi"]),
    (SideEffect, Joined, &["showIncludes", "showFilenames", "FA", "Fa", "Yc"]),
    // /MD, /MT and /MP choose a runtime or parallelism here, and are no depfile options.
    (Other, Joined, &["M", "openmp", "options:"]),
    (Other, Either, &[
        "AI", "D", "FI", "FU", "Fi:", "Fp:", "I", "U", "diasdkdir", "external:I", "headerUnit", "headerUnit:angle",
        "headerUnit:quote", "imsvc", "reference", "sourceDependencies", "sourceDependencies:directives", "vctoolsdir",
        "vctoolsversion", "winsdkdir", "winsdkversion", "winsysroot",
    ]),
];

/// How one word begins an option.
#[derive(Debug, PartialEq)]
pub struct Match {
    pub role: Role,
    /// Where a joined value starts in the word.
    pub value_at: usize,
    /// How many more words belong to the option. If any do, the first is its value.
    pub following: usize,
}

pub fn match_gnu(word: &[u8]) -> Option<Match> {
    longest(GNU, word)
}

pub fn match_cl(word: &[u8]) -> Option<Match> {
    let found: Match = longest(CL, word.strip_prefix(b"/").or(word.strip_prefix(b"-"))?)?;
    Some(Match { value_at: found.value_at + 1, ..found })
}

fn longest(table: Table, word: &[u8]) -> Option<Match> {
    let rows =
        table.iter().flat_map(|&(role, shape, names)| names.iter().map(move |name| (role, shape, name.as_bytes())));
    // One byte rules out most names, and a response file may hold 100,000 options.
    rows.filter(|(.., name)| word.get(name.len() - 1) == name.last())
        .filter_map(|(role, shape, name)| {
            let (value_at, following) = match (shape, word.strip_prefix(name)?) {
                (Flag, []) | (Joined, _) | (Either, [_, ..]) => (name.len(), 0),
                (Either | Long, []) | (JoinedAndSeparate, _) => (word.len(), 1),
                (Long, [b'=', ..]) => (name.len() + 1, 0),
                (Separate(count), []) => (word.len(), count),
                _ => return None,
            };
            Some((name.len(), Match { role, value_at, following }))
        })
        .max_by_key(|(length, _)| *length)
        .map(|(_, found)| found)
}
