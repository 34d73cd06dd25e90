//! The option table: every clang option that takes a separate value or matters to the guard, and the [`OptionRole`] of
//! each.
//!
//! An option that is not here is one word, and is forwarded. The longest matching name wins.

use std::ffi::OsStr;

use self::OptionRole::*;
use self::Shape::*;
use self::Switch::{Off, On};
use crate::support::os;

/// The meaning of one argument. The option table says which spellings have which role.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OptionRole {
    /// Means nothing to the guard.
    Other,
    Input,
    /// clang-cl's `/Tc` and `/Tp`, which name a source.
    HostSource,
    /// `--`: all that follows is input.
    EndOfOptions,
    /// clang-cl's `/link`: all that follows is for the linker.
    LinkerRest,
    /// One of the guard's own settings.
    GuardFlag,
    Output,
    /// clang-cl's `/Fo` and `/Fe`, which name the output of one phase.
    ClOutput(Phase),
    /// `-x`.
    Language,
    /// clang-cl's `/TP` and `/TC`, which make every source a host source.
    AllHost,
    /// `--hipstdpar`, which makes every C++ source a HIP source.
    StdPar,
    Stop(Phase),
    EmitLlvm,
    Compiles(Side),
    Compress(Switch),
    /// The compression level.
    Level,
    /// Relocatable device code, which the link packs.
    Rdc(Switch),
    NewDriver(Switch),
    /// Whether device-only output is a bundle.
    BundleOutput(Switch),
    /// Whether device-only output is left unlinked.
    Relocatable(Switch),
    Lto(Switch),
    HipLink,
    OffloadLink,
    /// The kind of device that the code is for.
    OffloadTriple,
    /// `--offload-arch=`: a list of GPUs.
    Arch,
    /// `-Xarch_gfx…` with its option, which is for one GPU alone.
    ForOneArch,
    /// `-Xarch_host` and the like, with an option that is for some of the jobs.
    ForOneSide,
    /// `-cuid=`, or `-fuse-cuid=none`: the unit's id does not come from its command.
    UnitId,
    /// Shows that a link is of CUDA code.
    Cuda,
    Sycl(Switch),
    SyclRdc(Switch),
    SyclTargets,
    Optimize,
    Debug(Switch),
    /// `-M` and `-MM`.
    ListDeps(Headers),
    /// `-MD` and `-MMD`.
    WriteDeps(Headers),
    /// `-MF`.
    DepFile,
    /// `-MT`, which is written as it is given.
    DepTarget,
    /// `-MQ`, which is escaped for make.
    DepQuotedTarget,
    /// `-Wp,-MT,NAME`, which adds to the default target and does not replace it.
    DepExtraTarget,
    /// `-MP`.
    DepPhony,
    /// `-MG`.
    DepMissing,
    /// `-MV`.
    DepNmake,
    /// `-Wp,`: a list for the preprocessor, which may hold depfile options.
    Preprocessor,
    /// A word that the driver hands to the compiler proper.
    Cc1,
    /// Writes or prints something besides the output, so the `-M` pass must not have it.
    SideEffect,
    /// Is allowed only with `-E`, or spoils what the guard's own runs of the preprocessor print.
    NotForPass,
    /// Names the directory that debug information gives as the compiler's own.
    CompilationDir,
    RocmRoot,
    DeviceLibPath,
    NoDeviceLibs,
    Config,
    /// Changes which installation the driver finds, so the probe needs it too.
    Locates,
    WorkingDirectory,
    /// `-D`.
    Define,
    /// `-U`.
    Undefine,
    /// `-I`.
    IncludeDir,
    /// `-l`.
    Library,
    /// `-L`.
    LibraryPath,
    LinkerArgs,
}

impl OptionRole {
    /// Whether it is about the depfile that is written beside a compile.
    pub fn is_about_depfile(self) -> bool {
        use OptionRole::*;
        matches!(self, WriteDeps(_) | DepFile | DepTarget | DepQuotedTarget | DepExtraTarget | DepPhony | DepNmake)
    }
}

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

/// Which half of a HIP source is compiled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Host,
    Device,
    Both,
}

/// Tells an option from its negation, such as `-fgpu-rdc` from `-fno-gpu-rdc`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Switch {
    On,
    Off,
}

/// Which headers a depfile lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Headers {
    /// `-M` and `-MD`: system headers too.
    All,
    /// `-MM` and `-MMD`.
    User,
}

/// How an option is given its value.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    /// It has no value.
    Flag,
    /// The value is the rest of the word.
    Joined,
    /// The value is joined, or else the next word.
    Either,
    /// `NAME VALUE` or `NAME=VALUE`.
    Long,
    /// Followed by this many words.
    Separate(usize),
    /// The word may go on, and the next word belongs to it too.
    JoinedAndSeparate,
}

/// Each row is a role, a shape, and the names of the options that have both.
type OptionTable = &'static [(OptionRole, Shape, &'static [&'static str])];

#[rustfmt::skip]
const GNU: OptionTable = &[
    (EndOfOptions, Flag, &["--"]),
    (Output, Either, &["-o"]),
    (Output, Long, &["--output"]),
    (Language, Either, &["-x"]),
    (Language, Long, &["--language"]),
    (StdPar, Flag, &["--hipstdpar"]),

    (Stop(Phase::Query), Flag, &[
        "-###", "--version", "-help", "--help", "--help-hidden", "-dumpmachine", "-dumpversion", "-fdriver-only",
        "-ccc-print-phases", "-ccc-print-bindings", "-mcpu=help", "-mtune=help",
        "--short-version", "--cxxflags", "--ldflags",
    ]),
    (Stop(Phase::Query), Joined, &["-print-", "--print-", "--autocomplete=", "-cc1"]),
    (Stop(Phase::Query), Long, &["--print-file-name", "--print-prog-name"]),
    (Stop(Phase::Preprocess), Flag, &["-E", "--preprocess"]),
    (Stop(Phase::Frontend), Flag, &[
        "-fsyntax-only", "--analyze", "--precompile", "-emit-ast", "-emit-cir", "-extract-api", "-module-file-info",
        "-verify-pch", "-rewrite-objc", "-rewrite-legacy-objc", "-fmodule-header",
    ]),
    (Stop(Phase::Frontend), Joined, &["-fmodule-header="]),
    (Stop(Phase::Assembly), Flag, &["-S", "--assemble"]),
    (Stop(Phase::Object), Flag, &["-c", "--compile"]),
    (EmitLlvm, Flag, &["-emit-llvm"]),

    (Compiles(Side::Device), Flag, &["--offload-device-only", "--cuda-device-only", "-fsycl-device-only", "--genco"]),
    (Compiles(Side::Host), Flag, &["--offload-host-only", "--cuda-host-only", "-fsycl-host-only"]),
    (Compiles(Side::Both), Flag, &["--offload-host-device", "--cuda-compile-host-device"]),
    (Compress(On), Flag, &["--offload-compress"]),
    (Compress(Off), Flag, &["--no-offload-compress"]),
    (Level, Joined, &["--offload-compression-level="]),
    (Rdc(On), Flag, &["-fgpu-rdc", "-fcuda-rdc"]),
    (Rdc(Off), Flag, &["-fno-gpu-rdc", "-fno-cuda-rdc"]),
    (NewDriver(On), Flag, &["--offload-new-driver"]),
    (NewDriver(Off), Flag, &["--no-offload-new-driver"]),
    (BundleOutput(On), Flag, &["--gpu-bundle-output"]),
    (BundleOutput(Off), Flag, &["--no-gpu-bundle-output"]),
    (Relocatable(On), Flag, &["-fhip-emit-relocatable"]),
    (Relocatable(Off), Flag, &["-fno-hip-emit-relocatable"]),
    (Lto(On), Flag, &["-flto"]),
    (Lto(On), Joined, &["-flto="]),
    (Lto(Off), Flag, &["-fno-lto"]),
    (HipLink, Flag, &["--hip-link"]),
    (OffloadLink, Flag, &["--offload-link"]),
    (OffloadTriple, Joined, &["--offload=", "--offload-targets="]),
    (Arch, Joined, &["--offload-arch=", "--cuda-gpu-arch=", "--amdgpu-target="]),
    (ForOneArch, JoinedAndSeparate, &["-Xarch_gfx"]),
    (ForOneSide, JoinedAndSeparate, &["-Xarch_"]),
    (UnitId, Joined, &["-cuid=", "-fuse-cuid=none"]),
    (Cuda, Joined, &["--offload-arch=sm_", "--cuda-gpu-arch=sm_", "--cuda-path="]),
    (Sycl(On), Flag, &["-fsycl"]),
    (Sycl(Off), Flag, &["-fno-sycl"]),
    (SyclRdc(On), Flag, &["-fsycl-rdc"]),
    (SyclRdc(Off), Flag, &["-fno-sycl-rdc"]),
    (SyclTargets, Joined, &["-fsycl-targets="]),

    (Optimize, Joined, &["-O", "--optimize"]),
    (Debug(On), Flag, &["-g", "-g2", "-g3", "-ggdb", "-ggdb2", "-ggdb3", "-glldb", "-gfull", "-gdwarf", "--debug"]),
    (Debug(On), Joined, &["-gdwarf-2", "-gdwarf-3", "-gdwarf-4", "-gdwarf-5", "--debug="]),
    (Debug(Off), Flag, &["-g0", "-ggdb0"]),

    (ListDeps(Headers::All), Flag, &["-M", "--dependencies"]),
    (ListDeps(Headers::User), Flag, &["-MM", "--user-dependencies"]),
    (WriteDeps(Headers::All), Flag, &["-MD", "--write-dependencies"]),
    (WriteDeps(Headers::User), Flag, &["-MMD", "--write-user-dependencies"]),
    (DepFile, Either, &["-MF"]),
    (DepTarget, Either, &["-MT"]),
    (DepQuotedTarget, Either, &["-MQ"]),
    (DepPhony, Flag, &["-MP"]),
    (DepMissing, Flag, &["-MG", "--print-missing-file-dependencies"]),
    (DepNmake, Flag, &["-MV"]),
    (Preprocessor, Joined, &["-Wp,"]),
    (Cc1, Separate(1), &["-Xpreprocessor"]),
    (Cc1, Long, &["-Xclang"]),

    (SideEffect, Flag, &["-v", "--verbose", "-H", "--trace-includes", "-dM", "-dD", "-dI", "-time"]),
    (SideEffect, Flag, &["-print-rocm-search-dirs", "--print-rocm-search-dirs", "-print-ivar-layout", "-emit-interface-stubs"]),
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

    (NotForPass, Flag, &[
        "-C", "-CC", "--comments", "--comments-in-macros", "-fminimize-whitespace", "-fkeep-system-includes",
        "-frewrite-includes", "-frewrite-imports", "-P", "--no-line-commands",
    ]),
    // Jobs that run side by side would print into each other's rules.
    (NotForPass, Long, &["-parallel-jobs", "--parallel-jobs"]),
    (NotForPass, Joined, &["--offload-jobs="]),
    (CompilationDir, Long, &["-fdebug-compilation-dir"]),
    (CompilationDir, Joined, &["-ffile-compilation-dir=", "-fcoverage-compilation-dir="]),

    (RocmRoot, Joined, &["--rocm-path=", "--hip-path="]),
    (DeviceLibPath, Joined, &["--rocm-device-lib-path=", "--hip-device-lib-path=", "--hip-device-lib="]),
    (NoDeviceLibs, Flag, &["-nogpulib", "-nocudalib", "--no-offloadlib"]),
    (Config, Long, &["--config"]),
    (Locates, Flag, &["--no-default-config", "-no-canonical-prefixes"]),
    (Locates, Joined, &["--hip-version=", "--driver-mode=", "--target=", "--config-user-dir=", "--config-system-dir="]),
    (Locates, Long, &["--sysroot", "-resource-dir"]),
    (Locates, Separate(1), &["-target", "-ccc-install-dir"]),
    (WorkingDirectory, Long, &["-working-directory"]),
    (Define, Either, &["-D"]),
    (Undefine, Either, &["-U"]),
    (IncludeDir, Either, &["-I"]),
    (Library, Either, &["-l"]),
    (LibraryPath, Either, &["-L"]),
    (LibraryPath, Long, &["--library-directory"]),
    (LinkerArgs, Joined, &["-Wl,"]),
    (LinkerArgs, Long, &["-Xlinker", "--for-linker"]),

    // These only look like -o and -O.
    (Other, Flag, &["-object", "-ObjC", "-ObjC++"]),
    (Other, Joined, &["-objcmt-"]),
    (Other, Either, &[
        "-A", "-B", "-F", "-G", "-T", "-V", "-b", "-u", "--analyzer-output", "-client_name",
        "-compatibility_version", "-current_version", "-cxx-isystem", "-dsym-dir", "-dylinker_install_name",
        "-interface-stub-version=",
        "-iapinotes-modules", "-idirafter", "-iframework", "-iframeworkwithsysroot", "-imacros", "--imacros",
        "-include", "--include", "-iprefix", "-iquote", "-isysroot", "-isystem", "-isystem-after", "-ivfsoverlay",
        "-iwithprefix", "-iwithprefixbefore", "-iwithsysroot", "-pagezero_size", "-reexport_library", "-seg1addr",
        "-stdlib++-isystem", "-sub_library", "-sub_umbrella", "-undefined", "-vfsoverlay", "--vfsoverlay",
    ]),
    (Other, Long, &[
        "--assert", "--bootclasspath", "--CLASSPATH", "--classpath", "--cstdlib", "--define-macro", "--dyld-prefix",
        "--encoding", "--entry",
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
        "-exported_symbols_list", "-fexperimental-openacc-macro-override", "-filelist",
        "-fmodule-implementation-of", "-fmodules-user-build-path", "-fnew-alignment", "-force_load", "-framework",
        "-ftrapv-handler", "-hlsl-entry", "-image_base", "-imultilib", "-include-pch", "-init", "-install_name",
        "-lazy_framework", "-lazy_library", "-meabi", "-mllvm", "-mmlir", "-mthread-model", "-multiply_defined",
        "-multiply_defined_unused", "-read_only_relocs", "-reexport_framework", "-rpath", "-seg_addr_table",
        "-seg_addr_table_filename", "-segs_read_only_addr", "-segs_read_write_addr", "-specs", "-umbrella",
        "-validator-version", "-Xstatic-lib-tool", "-target-variant",
        "-unexported_symbols_list", "-weak_framework", "-weak_library", "-weak_reference_mismatches", "-z",
    ]),
    (Other, Separate(2), &["-sectobjectsymbols", "-segaddr"]),
    (Other, Separate(3), &["-sectalign", "-sectcreate", "-sectorder", "-segcreate", "-segprot"]),
    (Other, JoinedAndSeparate, &["-Xoffload-linker", "-Xoffload-compiler", "-Xopenmp-target=", "-Xsycl-target-"]),
];

/// clang-cl's own options, without their `/` or `-`.
#[rustfmt::skip]
const CL: OptionTable = &[
    (LinkerRest, Joined, &["link"]),
    (Output, Either, &["o"]),
    (ClOutput(Phase::Object), Joined, &["Fo"]),
    (ClOutput(Phase::Object), Either, &["Fo:"]),
    (ClOutput(Phase::Link), Joined, &["Fe"]),
    (ClOutput(Phase::Link), Either, &["Fe:"]),
    (HostSource, Either, &["Tc", "Tp"]),
    (AllHost, Flag, &["TC", "TP"]),
    (Stop(Phase::Query), Flag, &["?", "help", "HELP"]),
    (Stop(Phase::Preprocess), Flag, &["E", "EP", "P"]),
    (Stop(Phase::Frontend), Flag, &["Zs"]),
    (Stop(Phase::Object), Flag, &["c"]),
    (Optimize, Joined, &["O"]),
    (Debug(On), Flag, &["Z7", "Zi"]),
    (SideEffect, Joined, &["showIncludes", "showFilenames", "FA", "Fa", "Yc", "d1PP"]),
    // /MD, /MT and /MP choose a runtime or parallelism here, and are no depfile options.
    (Other, Joined, &["M", "openmp", "options:"]),
    // These only look like the GNU-style driver's -H, and like /o.
    (Other, Flag, &["H"]),
    (Other, Long, &["object-file-name"]),
    (NotForPass, Flag, &["C"]),
    (Define, Either, &["D"]),
    (Undefine, Either, &["U"]),
    (IncludeDir, Either, &["I"]),
    (Other, Either, &[
        "AI", "F", "FI", "FU", "Fi:", "Fp:", "diasdkdir", "external:I", "headerUnit", "headerUnit:angle",
        "headerUnit:quote", "imsvc", "reference", "sourceDependencies", "sourceDependencies:directives", "vctoolsdir",
        "vctoolsversion", "winsdkdir", "winsdkversion", "winsysroot",
    ]),
];

/// How one word begins an option.
#[derive(Debug, PartialEq)]
pub struct OptionMatch {
    pub role: OptionRole,
    /// Where a joined value starts in the word.
    pub value_at: usize,
    /// How many more words belong to the option. If any do, the first is its value.
    pub following: usize,
}

/// Looks a word up among the options of the GNU-style driver.
pub fn match_gnu(word: &[u8]) -> Option<OptionMatch> {
    longest(GNU, word)
}

/// The role and the value of a word that is a whole GNU-style option by itself, such as `-DNAME`.
pub fn lone_option(word: &OsStr) -> Option<(OptionRole, &[u8])> {
    let word = os::bytes(word);
    match_gnu(word).filter(|found| found.following == 0).map(|found| (found.role, &word[found.value_at..]))
}

/// Looks a word up among clang-cl's own options, and then among the GNU-style ones that it takes too.
pub fn match_cl(word: &[u8]) -> Option<OptionMatch> {
    match_own_cl(word).or_else(|| match_gnu(word).filter(|found| is_known_to_cl(word, found.role)))
}

/// clang-cl ignores the others with a warning, unless they are wrapped in `/clang:`.
fn is_known_to_cl(word: &[u8], role: OptionRole) -> bool {
    match role {
        Output | Stop(Phase::Preprocess | Phase::Assembly | Phase::Object) | EmitLlvm | OffloadLink => false,
        ListDeps(_) | WriteDeps(_) | Preprocessor | WorkingDirectory | Library | LibraryPath => false,
        Language => word.starts_with(b"-x"),
        Config => word.starts_with(b"--config="),
        Other => ["-X", "-m", "-vfsoverlay", "--vfsoverlay"].iter().any(|start| word.starts_with(start.as_bytes())),
        _ => true,
    }
}

fn match_own_cl(word: &[u8]) -> Option<OptionMatch> {
    let name = word.strip_prefix(b"/").or(word.strip_prefix(b"-"))?;
    let found = longest(CL, name)?;
    Some(OptionMatch { value_at: found.value_at + 1, ..found })
}

fn longest(table: OptionTable, word: &[u8]) -> Option<OptionMatch> {
    let mut best: Option<OptionMatch> = None;
    let mut best_length = 0;
    for &(role, shape, names) in table {
        for name in names.iter().map(|name| name.as_bytes()) {
            // One byte rules out most names, and a response file may hold 100,000 options.
            if name.len() < best_length || word.get(name.len() - 1) != name.last() {
                continue;
            }
            if let Some(found) = match_name(word, name, role, shape) {
                best = Some(found);
                best_length = name.len();
            }
        }
    }
    best
}

fn match_name(word: &[u8], name: &[u8], role: OptionRole, shape: Shape) -> Option<OptionMatch> {
    let found = |value_at, following| Some(OptionMatch { role, value_at, following });
    match (shape, word.strip_prefix(name)?) {
        (Flag, []) | (Joined, _) | (Either, [_, ..]) => found(name.len(), 0),
        (Either | Long, []) | (JoinedAndSeparate, _) => found(word.len(), 1),
        (Long, [b'=', ..]) => found(name.len() + 1, 0),
        (Separate(count), []) => found(word.len(), count),
        (Flag | Long | Separate(_), _) => None,
    }
}
