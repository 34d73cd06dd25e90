//! The guard's own settings. Each is a `--guard-NAME=` flag and a `HIPCC_GUARD_NAME` variable.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::formats::bundle::BundleVersion;
use crate::support::env::Env;
use crate::support::{message, os};

const FLAG_PREFIX: &str = "--guard-";

/// The levels that zstd has.
pub const LEVELS: RangeInclusive<i32> = 1..=22;

/// The name of one setting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Compiler,
    Rocm,
    Compress,
    Level,
    BundleVersion,
    Deps,
    Split,
    Jobs,
    Record,
    /// Not for users: a second file for the line of the record, which `run` or a guard further up reads.
    Report,
    /// Not for users: the directory in which `run` has the headers of outputs remembered.
    Ledger,
    /// Not for users: the file that the command links, as the CMake files name it.
    Links,
    /// Not for users: the directory for the depfile of the CMake rule that the command is a part of, and its output.
    RuleFolder,
    RuleOutput,
    Log,
}

impl Setting {
    const ALL: [Setting; 15] = [
        Setting::Compiler,
        Setting::Rocm,
        Setting::Compress,
        Setting::Level,
        Setting::BundleVersion,
        Setting::Deps,
        Setting::Split,
        Setting::Jobs,
        Setting::Record,
        Setting::Report,
        Setting::Ledger,
        Setting::Links,
        Setting::RuleFolder,
        Setting::RuleOutput,
        Setting::Log,
    ];

    const INTERNAL: [Setting; 5] =
        [Setting::Report, Setting::Ledger, Setting::Links, Setting::RuleFolder, Setting::RuleOutput];

    fn text(self) -> &'static str {
        match self {
            Setting::Compiler => "compiler",
            Setting::Rocm => "rocm",
            Setting::Compress => "compress",
            Setting::Level => "level",
            Setting::BundleVersion => "bundle-version",
            Setting::Deps => "deps",
            Setting::Split => "split",
            Setting::Jobs => "jobs",
            Setting::Record => "record",
            Setting::Report => "report",
            Setting::Ledger => "ledger",
            Setting::Links => "links",
            Setting::RuleFolder => "rule-folder",
            Setting::RuleOutput => "rule-output",
            Setting::Log => "log",
        }
    }

    /// The flag that gives this setting a value.
    pub fn flag(self, value: impl AsRef<OsStr>) -> OsString {
        os::concat(&format!("{FLAG_PREFIX}{}=", self.text()), value)
    }

    pub fn variable(self) -> String {
        format!("HIPCC_GUARD_{}", self.text().to_uppercase().replace('-', "_"))
    }
}

/// Whether GPU code is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Compress {
    /// Yes, and the guard stops if the runtime is known to be too old for that.
    #[default]
    Auto,
    /// Yes, whatever the runtime.
    On,
    Off,
}

/// Which compiles get the `-M` pass.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Deps {
    #[default]
    All,
    DeviceOnly,
    Off,
}

/// Whether each architecture is compiled as a job of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Splitting {
    #[default]
    Off,
    On,
}

/// How many jobs of a split compile run at once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum JobLimit {
    /// As many as the machine has room for.
    #[default]
    Auto,
    AtMost(NonZeroUsize),
}

impl JobLimit {
    pub fn limit(self) -> Option<usize> {
        match self {
            JobLimit::Auto => None,
            JobLimit::AtMost(number) => Some(number.get()),
        }
    }
}

impl fmt::Display for JobLimit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            JobLimit::Auto => out.write_str("auto"),
            JobLimit::AtMost(number) => number.fmt(out),
        }
    }
}

/// What the user has chosen. `None` leaves the choice to the guard.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub compiler: Option<OsString>,
    pub rocm: Option<PathBuf>,
    pub compress: Compress,
    pub level: Option<i32>,
    pub bundle_version: Option<BundleVersion>,
    pub deps: Deps,
    pub split: Splitting,
    pub jobs: JobLimit,
    pub record: Option<PathBuf>,
    pub report: Option<PathBuf>,
    pub ledger: Option<PathBuf>,
    pub links: Option<PathBuf>,
    pub rule_folder: Option<PathBuf>,
    pub rule_output: Option<PathBuf>,
    pub log: Option<String>,
}

impl Settings {
    /// The last flag for a setting wins; its variable is read only if there is no flag.
    pub fn read(flags: &[OsString], env: &Env) -> Result<Settings> {
        let mut settings = Settings::default();
        let mut given = Vec::new();
        for flag in flags {
            let Some((name, value)) = split_flag(flag) else {
                let known = Setting::ALL.into_iter().filter(|name| !Setting::INTERNAL.contains(name));
                let known = known.map(|name| os::show(&name.flag(""))).collect::<Vec<_>>().join(" ");
                bail!("unknown flag '{}'; the guard's flags are: {known}", os::show(flag));
            };
            settings.set(name, &value).with_context(|| os::show(flag))?;
            given.push(name);
        }
        for name in Setting::ALL.into_iter().filter(|name| !given.contains(name)) {
            let variable = name.variable();
            if let Some(value) = env.get(&variable) {
                settings.set(name, value).with_context(|| format!("{variable}={}", os::show(value)))?;
            }
        }
        Ok(settings)
    }

    /// Flags that give another guard these decisions, whatever its environment says.
    pub fn pinned(&self) -> Vec<OsString> {
        let split = Setting::Split.flag(if self.split == Splitting::On { "on" } else { "off" });
        [self.shaping_the_output(), vec![split, Setting::Jobs.flag(self.jobs.to_string())]].concat()
    }

    /// Flags that have another guard write its line where this one would; none if that is nowhere.
    pub fn recording(&self) -> Vec<OsString> {
        if self.record.is_none() && self.report.is_none() {
            return Vec::new();
        }
        let flag = |name: Setting, path: &Option<PathBuf>| name.flag(path.clone().unwrap_or_default());
        vec![flag(Setting::Record, &self.record), flag(Setting::Report, &self.report)]
    }

    /// Flags that hand to another guard what `run` or the CMake files want done about this command.
    pub fn for_the_build_tool(&self) -> Vec<OsString> {
        let paths = [
            (Setting::Ledger, &self.ledger),
            (Setting::Links, &self.links),
            (Setting::RuleFolder, &self.rule_folder),
            (Setting::RuleOutput, &self.rule_output),
        ];
        paths.into_iter().filter_map(|(name, path)| Some(name.flag(path.as_ref()?))).collect()
    }

    /// Those of the flags that shape every guarded output.
    pub fn shaping_the_output(&self) -> Vec<OsString> {
        let or_auto = |value: Option<String>| value.unwrap_or_else(|| "auto".to_owned());
        vec![
            Setting::Compress.flag(match self.compress {
                Compress::Auto => "auto",
                Compress::On => "on",
                Compress::Off => "off",
            }),
            Setting::Level.flag(or_auto(self.level.map(|level| level.to_string()))),
            Setting::BundleVersion.flag(or_auto(self.bundle_version.map(|version| version.to_string()))),
            Setting::Deps.flag(match self.deps {
                Deps::All => "all",
                Deps::DeviceOnly => "device-only",
                Deps::Off => "off",
            }),
        ]
    }

    fn set(&mut self, name: Setting, value: &OsStr) -> Result<()> {
        let word = value.to_string_lossy().trim().to_lowercase();
        let unless_empty = Some(value).filter(|value| !value.is_empty());
        match name {
            Setting::Compiler => self.compiler = unless_empty.map(OsStr::to_owned),
            Setting::Rocm => self.rocm = unless_empty.map(std::path::absolute).transpose()?,
            Setting::Record => self.record = unless_empty.map(std::path::absolute).transpose()?,
            Setting::Report => self.report = unless_empty.map(PathBuf::from),
            Setting::Ledger => self.ledger = unless_empty.map(PathBuf::from),
            Setting::Links => self.links = unless_empty.map(PathBuf::from),
            Setting::RuleFolder => self.rule_folder = unless_empty.map(PathBuf::from),
            Setting::RuleOutput => self.rule_output = unless_empty.map(PathBuf::from),
            Setting::Log => self.log = unless_empty.map(|value| value.to_string_lossy().trim().to_owned()),
            Setting::Compress => self.compress = parse_compress(&word)?,
            Setting::Level => self.level = parse_level(&word)?,
            Setting::BundleVersion => self.bundle_version = parse_bundle_version(&word)?,
            Setting::Deps => self.deps = parse_deps(&word)?,
            Setting::Split => self.split = parse_split(&word)?,
            Setting::Jobs => self.jobs = parse_jobs(&word)?,
        }
        Ok(())
    }
}

fn parse_compress(word: &str) -> Result<Compress> {
    match word {
        "auto" => Ok(Compress::Auto),
        "on" | "1" | "true" | "yes" => Ok(Compress::On),
        "off" | "0" | "false" | "no" => Ok(Compress::Off),
        _ => bail!("expected on, off or auto"),
    }
}

fn parse_split(word: &str) -> Result<Splitting> {
    match parse_compress(word)? {
        Compress::On => Ok(Splitting::On),
        Compress::Off | Compress::Auto => Ok(Splitting::Off),
    }
}

fn parse_jobs(word: &str) -> Result<JobLimit> {
    match word.parse() {
        Ok(number) => Ok(JobLimit::AtMost(number)),
        Err(_) if word == "auto" => Ok(JobLimit::Auto),
        Err(_) => bail!("expected a number from 1, or auto"),
    }
}

fn parse_level(word: &str) -> Result<Option<i32>> {
    match word.parse() {
        Ok(level) if LEVELS.contains(&level) => Ok(Some(level)),
        _ if word == "auto" => Ok(None),
        _ => bail!("expected a zstd level from 1 to 22, or auto"),
    }
}

fn parse_bundle_version(word: &str) -> Result<Option<BundleVersion>> {
    match word {
        "auto" => Ok(None),
        "2" => Ok(Some(BundleVersion::V2)),
        "3" => Ok(Some(BundleVersion::V3)),
        _ => bail!("expected 2, 3 or auto"),
    }
}

fn parse_deps(word: &str) -> Result<Deps> {
    match word {
        "all" | "auto" => Ok(Deps::All),
        "device-only" => Ok(Deps::DeviceOnly),
        "off" => Ok(Deps::Off),
        _ => bail!("expected all, device-only or off"),
    }
}

/// Splits `--guard-NAME=VALUE`, if NAME is a setting. MinGW's `--guard-cf` is not one.
pub fn split_flag(flag: &OsStr) -> Option<(Setting, OsString)> {
    let rest = os::bytes(flag).strip_prefix(FLAG_PREFIX.as_bytes())?;
    Setting::ALL.into_iter().find_map(|name| {
        let value = rest.strip_prefix(name.text().as_bytes())?.strip_prefix(b"=")?;
        Some((name, os::from_bytes(value)))
    })
}

/// The `--guard-` words at the start, known or not, and all that follows them.
pub fn split_leading_flags(words: &[OsString]) -> (&[OsString], &[OsString]) {
    let count = words.iter().take_while(|word| os::bytes(word).starts_with(FLAG_PREFIX.as_bytes())).count();
    words.split_at(count)
}

pub fn start_logging(filter: Option<&str>) -> Result<()> {
    let Some(filter) = filter else { return Ok(()) };
    let targets: Targets = filter
        .to_lowercase()
        .parse()
        .map_err(|error| anyhow!("bad log filter '{filter}' ({error}); try info or debug"))?;
    // Any word that is no level is taken for the name of a module.
    let is_own = |(target, _): (&str, _)| target.starts_with(env!("CARGO_CRATE_NAME"));
    if targets.default_level().is_none() && !targets.iter().any(is_own) {
        message::warning(format_args!(
            "the log setting '{}' is ignored: it takes info or debug, and logs to stderr. \
             For a file that says what was done, give --guard-record=FILE",
            os::printable(filter.as_bytes())
        ));
    }
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).without_time();
    // `doctor` plans more than once in one process.
    let _ = tracing_subscriber::registry().with(layer).with(targets).try_init();
    Ok(())
}
