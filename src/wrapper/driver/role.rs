//! What an option can mean to the guard.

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

/// The meaning of one argument. The option table says which spellings have which role.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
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
    /// Names the folder that debug information gives as the compiler's own.
    CompilationDir,
    RocmRoot,
    DeviceLibPath,
    NoDeviceLibs,
    Config,
    /// Changes which installation the driver finds, so the probe needs it too.
    Locates,
    WorkingDirectory,
    /// `-I`.
    IncludeFolder,
    /// `-l`.
    Library,
    /// `-L`.
    LibraryPath,
    LinkerArgs,
}

impl Role {
    /// Whether it is about the depfile that is written beside a compile.
    pub fn is_about_depfile(self) -> bool {
        use Role::*;
        matches!(self, WriteDeps(_) | DepFile | DepTarget | DepQuotedTarget | DepExtraTarget | DepPhony | DepNmake)
    }
}
