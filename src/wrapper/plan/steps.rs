//! A plan as a value: stages of steps, with the reasons for them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use crate::formats::bundle::BundleVersion;
use crate::wrapper::args::{Language, Side};
use crate::wrapper::depfile::{DepName, RuleStyle};
use crate::wrapper::process::Command;
use crate::wrapper::settings::JobLimit;

#[derive(Debug)]
pub struct CompilePlan {
    pub action: PlanAction,
    pub remarks: Remarks,
}

/// What the planner has to say about its choices.
#[derive(Debug, Default)]
pub struct Remarks {
    /// Why, for `explain` and the log.
    pub reasons: Vec<String>,
    /// What the user must hear in any case.
    pub notices: Vec<String>,
    pub treatment: Treatment,
}

/// What the guard does for a command, in the terms of the record.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Treatment {
    /// It sees to the compression, and to the depfile if there is one.
    Compresses,
    /// It writes the depfile, and does not compress for this reason.
    WritesDepfileOnly(String),
    /// It does neither, and this is why it does not compress.
    Neither(String),
    /// The command is none of its business, for this reason.
    StandsBack(String),
    /// The command is only a step of another guard's or a cache's work.
    #[default]
    Assists,
}

impl Remarks {
    pub fn reason(&mut self, text: impl Into<String>) {
        self.reasons.push(text.into());
    }

    pub fn notice(&mut self, text: impl Into<String>) {
        self.notices.push(text.into());
    }
}

#[derive(Debug)]
pub enum PlanAction {
    /// Run the command in the guard's place.
    Forward(Command),
    /// Stop, with this message.
    Refuse(String),
    /// End at once with this code and without these files, so that the ccache in front gives up and stores nothing.
    TurnAway { notice: Option<String>, code: u8, removes: Vec<PathBuf> },
    /// Run each stage after the one before has succeeded. After a failure, no unfinished output stays.
    Run(Vec<Stage>),
}

/// Steps that do not depend on each other.
#[derive(Debug)]
pub struct Stage {
    /// If several fail, the first one's failure is the one reported.
    pub steps: Vec<Step>,
    /// How many of them may run at once.
    pub at_once: usize,
}

impl Stage {
    pub fn in_turn(steps: Vec<Step>) -> Stage {
        Stage { steps, at_once: 1 }
    }
}

#[derive(Debug)]
pub enum Step {
    Compile(Compile),
    Split(Box<SplitCompile>),
    /// Run the `-M` passes of a depfile. What they find, or their failure, waits for the next kind of step.
    Scan(Arc<Depfile>),
    WriteDepfile(Arc<Depfile>),
    List(DepListing),
    /// Read an output, and compress whatever the compiler left plain.
    Check {
        output: PathBuf,
        check: Check,
    },
    /// Let an object be linked with another that has the same unit id.
    ShareUnitId(PathBuf),
    /// Read an output that the guard has had no hand in, and warn if it holds plain GPU code.
    LookForPlainCode(PathBuf),
    Notice(String),
    /// Add text to the end of a file, where `-` is stdout.
    Append {
        file: PathBuf,
        text: Vec<u8>,
    },
}

impl Step {
    /// The commands that it runs for certain, or as its last resort. A retry is not among them.
    pub fn commands(&self) -> Vec<&Command> {
        match self {
            Step::Compile(compile) => vec![&compile.command],
            Step::Split(split) => split.parts().map(|part| &part.command).collect(),
            Step::Scan(file) | Step::WriteDepfile(file) => file.passes().collect(),
            Step::List(listing) => listing.depfiles.iter().flat_map(Depfile::passes).chain([&listing.bare]).collect(),
            Step::Check { .. } | Step::ShareUnitId(_) | Step::LookForPlainCode(_) => Vec::new(),
            Step::Notice(_) | Step::Append { .. } => Vec::new(),
        }
    }

    /// The files that must not stay if it fails, provided that the command wrote them.
    pub fn outputs(&self) -> &[PathBuf] {
        match self {
            Step::Compile(compile) => &compile.outputs,
            Step::Split(split) => std::slice::from_ref(&split.output),
            Step::WriteDepfile(file) => &file.outputs,
            Step::Check { output, .. } | Step::ShareUnitId(output) => std::slice::from_ref(output),
            Step::Scan(_) | Step::List(_) | Step::LookForPlainCode(_) | Step::Notice(_) | Step::Append { .. } => &[],
        }
    }
}

/// One run of the compiler, which prints to the user. If it fails, the rest of its stage is ended.
#[derive(Debug)]
pub struct Compile {
    pub command: Command,
    /// To run instead if a bundle turns out too large for version 2.
    pub as_version_3: Option<Command>,
    /// A code besides zero with which it reports success.
    pub other_success: Option<u8>,
    pub outputs: Vec<PathBuf>,
}

impl Compile {
    pub fn new(command: Command, outputs: Vec<PathBuf>) -> Compile {
        Compile { command, as_version_3: None, other_success: None, outputs }
    }
}

/// One compile as several jobs, whose results make a plain bundle, or an object that holds one.
#[derive(Debug)]
pub struct SplitCompile {
    /// In the order of the bundle.
    pub devices: Vec<SplitPart>,
    /// `None` for a device-only compile.
    pub host: Option<SplitPart>,
    /// The ids in the bundle's table: the host's, and then one for each device.
    pub entry_ids: Vec<Vec<u8>>,
    /// What the driver says about the whole command, line by line.
    pub warnings: Vec<Vec<u8>>,
    pub jobs: JobLimit,
    pub output: PathBuf,
    /// The depfile that waits for what the parts' passes find.
    pub depfile: Option<Arc<Depfile>>,
}

impl SplitCompile {
    /// In the order in which clang would run them.
    pub fn parts(&self) -> impl Iterator<Item = &SplitPart> {
        self.devices.iter().chain(&self.host)
    }
}

/// One job of a split compile, and the temporary files that it writes.
#[derive(Debug)]
pub struct SplitPart {
    pub command: Command,
    pub output: PathBuf,
    pub depfile: Option<PathBuf>,
    /// Takes its diagnostics.
    pub log: PathBuf,
}

#[derive(Debug)]
pub struct Depfile {
    /// Where it goes; `-` is stdout.
    pub path: PathBuf,
    pub rules: Vec<DepRule>,
    /// The outputs whose dependencies it lists.
    pub outputs: Vec<PathBuf>,
    /// The folder that the names in it are relative to.
    pub folder: PathBuf,
    /// The values of `-I`, in which the assembler also looks for its files.
    pub include_folders: Vec<PathBuf>,
}

impl Depfile {
    pub fn passes(&self) -> impl Iterator<Item = &Command> {
        self.rules.iter().flat_map(|rule| &rule.sources).flat_map(|source| &source.passes)
    }
}

/// One rule: the union of what its sources include.
#[derive(Debug)]
pub struct DepRule {
    pub style: RuleStyle,
    pub sources: Vec<DepSource>,
}

#[derive(Debug)]
pub struct DepSource {
    pub name: DepName,
    pub language: Language,
    pub passes: Vec<Command>,
}

/// The answer to `-M`: the passes' rules, or the user's own command if that would say the same.
#[derive(Debug)]
pub struct DepListing {
    pub depfiles: Vec<Depfile>,
    pub bare: Command,
    /// What is compiled. For the device side alone, clang 22 lists nothing.
    pub side: Side,
}

/// What the output must be once the compiler has succeeded.
#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    Bundles(BundleCheck),
    /// The user wants no compression, so only this is checked: each entry's code is for the GPU on its label.
    LabelsOnly,
    SyclImages,
}

/// Every bundle is compressed, in this version. One that is not gets this level.
#[derive(Clone, Debug, PartialEq)]
pub struct BundleCheck {
    pub level: i32,
    pub version: BundleVersion,
    pub labels: Labels,
    /// For a link: where bundles that the command did not write may have come from.
    pub linked: Option<LinkInputs>,
}

/// Whether a bundle is unpacked, to see that each entry's code is for the GPU on its label.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Labels {
    Check,
    /// A guard did so before ccache stored the object, and a hit must stay quick.
    CheckedIfCompressed,
}

/// What a link reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinkInputs {
    pub files: Vec<PathBuf>,
    /// The values of `-l`.
    pub libraries: Vec<OsString>,
    /// The values of `-L`.
    pub folders: Vec<PathBuf>,
}
