//! The guard's own settings. Each is a `--guard-NAME=` flag and a `HIPCC_GUARD_NAME` variable, and is one row of the
//! table below.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::Audience::{Internal, User};
use crate::gpu::bundle::compressed::BundleVersion;
use crate::support::env::Env;
use crate::support::{message, os};

const FLAG_PREFIX: &str = "--guard-";
/// The levels that zstd has.
pub const LEVELS: RangeInclusive<i32> = 1..=22;

/// Makes [`Setting`] and [`Settings`] from the table.
macro_rules! settings {
    ($($(#[$doc:meta])* $variant:ident $name:literal, $group:ident, $field:ident: $type:ty = $parse:ident, $audience:expr;)*) => {
        /// The name of one setting.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Setting { $($variant),* }

        /// What the user has chosen. `None` leaves the choice to the guard.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Settings { $($(#[$doc])* pub $field: $type),* }

        const TABLE: &[SettingRow] = &[$(SettingRow {
            setting: Setting::$variant,
            name: $name,
            audience: $audience,
            group: SettingGroup::$group,
            parse: |settings, value| $parse(value).map(|parsed| settings.$field = parsed),
            spell: |settings| settings.$field.spell(),
        }),*];
    };
}

// The order is that of the flags in cache keys and in messages.
settings! {
    Compiler "compiler", Other, compiler: Option<OsString> = parse_text,
        User { value: "PATH", help: "the real compiler for hip-guard" };
    Rocm "rocm", Other, rocm: Option<PathBuf> = parse_absolute_path,
        User { value: "PATH", help: "the ROCm root, in place of ROCM_PATH" };
    Compress "compress", Output, compress: Compress = parse_compress,
        User { value: "on|off", help: "default on; an explicit on also accepts a ROCm older than 6.2" };
    Level "level", Output, level: Option<i32> = parse_level,
        User { value: "N", help: "zstd level, 1 to 22" };
    BundleVersion "bundle-version", Output, bundle_version: Option<BundleVersion> = parse_bundle_version,
        User { value: "2|3", help: "default 2, and 3 where 2 cannot hold the bundle" };
    Deps "deps", Output, deps: Deps = parse_deps,
        User { value: "all|device-only|off", help: "which compiles get the -M pass; default all" };
    Split "split", Scheduling, split: Splitting = parse_split,
        User { value: "on|off", help: "compile and cache each architecture by itself; default off" };
    Jobs "jobs", Scheduling, jobs: JobLimit = parse_jobs,
        User { value: "N|auto", help: "how many of those run at once; default auto" };
    Twins "twins", Scheduling, twins: Twinning = parse_twins,
        User { value: "on|off|check", help: "compile once for GPUs that get the same code; default off" };
    RemoteTimeout "remote-timeout", Other, remote_timeout: Option<Duration> = parse_seconds,
        User { value: "SECONDS", help: "how long recc's server may finish nothing; default 600" };
    Record "record", Recording, record: Option<PathBuf> = parse_absolute_path,
        User { value: "FILE", help: "append one line of JSON for each command, for `stats`" };
    /// A second file for the line of the record, which `run` or a guard further up reads.
    Report "report", Recording, report: Option<PathBuf> = parse_text, Internal;
    /// The directory in which `run` has the headers of outputs remembered.
    Ledger "ledger", BuildTool, ledger: Option<PathBuf> = parse_text, Internal;
    /// The file that the command links, as the CMake files name it.
    Links "links", BuildTool, links: Option<PathBuf> = parse_text, Internal;
    /// The directory for the depfile of the CMake rule that the command is a part of.
    RuleFolder "rule-folder", BuildTool, rule_folder: Option<PathBuf> = parse_text, Internal;
    /// That rule's output.
    RuleOutput "rule-output", BuildTool, rule_output: Option<PathBuf> = parse_text, Internal;
    /// The filter for `tracing`.
    Log "log", Other, log: Option<String> = parse_log,
        User { value: "FILTER", help: "info or debug, on stderr" };
}

/// A line of help for each setting that users give.
pub fn help() -> String {
    let line = |row: &SettingRow| match row.audience {
        User { value, help } => format!("  {:32}  {help}\n", format!("{FLAG_PREFIX}{}={value}", row.name)),
        Internal => String::new(),
    };
    TABLE.iter().map(line).collect()
}

struct SettingRow {
    setting: Setting,
    name: &'static str,
    audience: Audience,
    group: SettingGroup,
    parse: fn(&mut Settings, &OsStr) -> Result<()>,
    spell: fn(&Settings) -> Option<OsString>,
}

#[derive(PartialEq)]
enum Audience {
    /// With what `--help` shows for its value, and says of it.
    User { value: &'static str, help: &'static str },
    /// Given only by a guard, `run` or the CMake files.
    Internal,
}

/// The settings that are handed to another guard together.
#[derive(PartialEq)]
enum SettingGroup {
    /// They shape every guarded output, and so are in a cache's key.
    Output,
    /// They choose the jobs that make it.
    Scheduling,
    Recording,
    /// What `run` or the CMake files want done about the command.
    BuildTool,
    Other,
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

/// Whether one compile serves the GPUs that get the same code.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Twinning {
    #[default]
    Off,
    On,
    /// Each is compiled, and must be what `On` would have written.
    Check,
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

impl Setting {
    /// The flag that gives this setting a value.
    pub fn flag(self, value: impl AsRef<OsStr>) -> OsString {
        os::concat(&format!("{FLAG_PREFIX}{}=", self.row().name), value)
    }

    pub fn variable(self) -> String {
        format!("HIPCC_GUARD_{}", self.row().name.to_uppercase().replace('-', "_"))
    }

    /// The variants are in the table's order.
    fn row(self) -> &'static SettingRow {
        &TABLE[self as usize]
    }
}

impl Settings {
    /// The last flag for a setting wins; its variable is read only if there is no flag.
    pub fn read(flags: &[OsString], env: &Env) -> Result<Settings> {
        let mut settings = Settings::default();
        let mut given = Vec::new();
        for flag in flags {
            let Some((setting, value)) = split_flag(flag) else {
                let known = TABLE.iter().filter(|row| row.audience != Internal);
                let known = known.map(|row| os::show(&row.setting.flag(""))).collect::<Vec<_>>().join(" ");
                bail!("unknown flag '{}'; the guard's flags are: {known}", os::show(flag));
            };
            (setting.row().parse)(&mut settings, &value).with_context(|| os::show(flag))?;
            given.push(setting);
        }
        for row in TABLE.iter().filter(|row| !given.contains(&row.setting)) {
            let variable = row.setting.variable();
            if let Some(value) = env.get(&variable) {
                (row.parse)(&mut settings, value).with_context(|| format!("{variable}={}", os::show(value)))?;
            }
        }
        Ok(settings)
    }

    /// How many parts of one compile may run at once. Twins have parts too, which without splitting run in turn.
    pub fn jobs_for_parts(&self) -> JobLimit {
        if self.split == Splitting::On { self.jobs } else { JobLimit::AtMost(NonZeroUsize::MIN) }
    }

    /// Flags that give another guard these decisions, whatever its environment says.
    pub fn pinned(&self) -> Vec<OsString> {
        [self.shaping_the_output(), self.flags(SettingGroup::Scheduling, Some("auto"))].concat()
    }

    /// Those of the flags that shape every guarded output.
    pub fn shaping_the_output(&self) -> Vec<OsString> {
        self.flags(SettingGroup::Output, Some("auto"))
    }

    /// The flag that hands the time limit for a server to another guard; none if the user has set none.
    pub fn for_the_server(&self) -> Option<OsString> {
        Some(Setting::RemoteTimeout.flag(self.remote_timeout.spell()?))
    }

    /// Flags that have another guard write its line where this one would; none if that is nowhere.
    pub fn recording(&self) -> Vec<OsString> {
        let is_recorded = self.record.is_some() || self.report.is_some();
        self.flags(SettingGroup::Recording, is_recorded.then_some(""))
    }

    /// Flags that hand to another guard what `run` or the CMake files want done about this command.
    pub fn for_the_build_tool(&self) -> Vec<OsString> {
        self.flags(SettingGroup::BuildTool, None)
    }

    /// The flags of a group. A setting that has no value gets `unset`, or no flag.
    fn flags(&self, group: SettingGroup, unset: Option<&str>) -> Vec<OsString> {
        let flag = |row: &SettingRow| Some(row.setting.flag((row.spell)(self).or_else(|| unset.map(OsString::from))?));
        TABLE.iter().filter(|row| row.group == group).filter_map(flag).collect()
    }
}

/// Splits `--guard-NAME=VALUE`, if NAME is a setting. MinGW's `--guard-cf` is not one.
pub fn split_flag(flag: &OsStr) -> Option<(Setting, OsString)> {
    let rest = os::bytes(flag).strip_prefix(FLAG_PREFIX.as_bytes())?;
    TABLE.iter().find_map(|row| {
        let value = rest.strip_prefix(row.name.as_bytes())?.strip_prefix(b"=")?;
        Some((row.setting, os::from_bytes(value)))
    })
}

/// The `--guard-` words at the start, known or not, and all that follows them.
pub fn split_leading_flags(words: &[OsString]) -> (&[OsString], &[OsString]) {
    let count = words.iter().take_while(|word| os::bytes(word).starts_with(FLAG_PREFIX.as_bytes())).count();
    words.split_at(count)
}

fn parse_text<T: From<OsString>>(value: &OsStr) -> Result<Option<T>> {
    Ok((!value.is_empty()).then(|| value.to_owned().into()))
}

fn parse_absolute_path(value: &OsStr) -> Result<Option<PathBuf>> {
    Ok((!value.is_empty()).then(|| std::path::absolute(value)).transpose()?)
}

fn parse_log(value: &OsStr) -> Result<Option<String>> {
    Ok((!value.is_empty()).then(|| value.to_string_lossy().trim().to_owned()))
}

/// A value in which blanks at the ends and letter case mean nothing.
fn keyword(value: &OsStr) -> String {
    value.to_string_lossy().trim().to_lowercase()
}

fn parse_compress(value: &OsStr) -> Result<Compress> {
    match keyword(value).as_str() {
        "auto" => Ok(Compress::Auto),
        "on" | "1" | "true" | "yes" => Ok(Compress::On),
        "off" | "0" | "false" | "no" => Ok(Compress::Off),
        _ => bail!("expected on, off or auto"),
    }
}

fn parse_split(value: &OsStr) -> Result<Splitting> {
    match parse_compress(value)? {
        Compress::On => Ok(Splitting::On),
        Compress::Off | Compress::Auto => Ok(Splitting::Off),
    }
}

fn parse_twins(value: &OsStr) -> Result<Twinning> {
    match parse_split(value) {
        Ok(Splitting::On) => Ok(Twinning::On),
        Ok(Splitting::Off) => Ok(Twinning::Off),
        Err(_) if keyword(value) == "check" => Ok(Twinning::Check),
        Err(_) => bail!("expected on, off or check"),
    }
}

fn parse_jobs(value: &OsStr) -> Result<JobLimit> {
    let word = keyword(value);
    match word.parse() {
        Ok(number) => Ok(JobLimit::AtMost(number)),
        Err(_) if word == "auto" => Ok(JobLimit::Auto),
        Err(_) => bail!("expected a number from 1, or auto"),
    }
}

fn parse_seconds(value: &OsStr) -> Result<Option<Duration>> {
    let word = keyword(value);
    match word.parse() {
        Ok(seconds @ 1..) => Ok(Some(Duration::from_secs(seconds))),
        _ if word == "auto" => Ok(None),
        _ => bail!("expected a number of seconds from 1, or auto"),
    }
}

fn parse_level(value: &OsStr) -> Result<Option<i32>> {
    let word = keyword(value);
    match word.parse() {
        Ok(level) if LEVELS.contains(&level) => Ok(Some(level)),
        _ if word == "auto" => Ok(None),
        _ => bail!("expected a zstd level from 1 to 22, or auto"),
    }
}

fn parse_bundle_version(value: &OsStr) -> Result<Option<BundleVersion>> {
    match keyword(value).as_str() {
        "auto" => Ok(None),
        "2" => Ok(Some(BundleVersion::V2)),
        "3" => Ok(Some(BundleVersion::V3)),
        _ => bail!("expected 2, 3 or auto"),
    }
}

fn parse_deps(value: &OsStr) -> Result<Deps> {
    match keyword(value).as_str() {
        "all" | "auto" => Ok(Deps::All),
        "device-only" => Ok(Deps::DeviceOnly),
        "off" => Ok(Deps::Off),
        _ => bail!("expected all, device-only or off"),
    }
}

/// A value as a flag gives it. `None` leaves the choice to the guard.
trait Spell {
    fn spell(&self) -> Option<OsString>;
}

impl<T: Spell> Spell for Option<T> {
    fn spell(&self) -> Option<OsString> {
        self.as_ref()?.spell()
    }
}

macro_rules! spell {
    ($($type:ty: |$value:ident| $text:expr;)*) => {$(
        impl Spell for $type {
            fn spell(&self) -> Option<OsString> {
                let $value = self;
                Some($text.into())
            }
        }
    )*};
}

spell! {
    OsString: |text| text;
    String: |text| text;
    PathBuf: |path| path;
    i32: |number| number.to_string();
    Duration: |time| time.as_secs().to_string();
    BundleVersion: |version| version.to_string();
    JobLimit: |jobs| jobs.limit()?.to_string();
    Compress: |compress| match compress { Compress::Auto => "auto", Compress::On => "on", Compress::Off => "off" };
    Deps: |deps| match deps { Deps::All => "all", Deps::DeviceOnly => "device-only", Deps::Off => "off" };
    Splitting: |split| match split { Splitting::On => "on", Splitting::Off => "off" };
    Twinning: |twins| match twins { Twinning::On => "on", Twinning::Off => "off", Twinning::Check => "check" };
}

/// `--guard-log`: `tracing` output on stderr. Without the setting no subscriber is built.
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
    // It fails only if there is a subscriber already.
    let _ = tracing_subscriber::registry().with(layer).with(targets).try_init();
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::wrapper::cmake::list_in_module;

    #[test]
    fn the_cmake_files_pin_the_settings_that_a_guard_does() {
        let listed = list_in_module(include_str!("../../cmake/HipccGuardCore.cmake"), "_hipcc_guard_settings");
        let in_cmake: BTreeSet<String> = listed.iter().map(|name| format!("HIPCC_GUARD_{name}")).collect();
        let pinned = Settings::default().pinned().into_iter().map(|flag| split_flag(&flag).unwrap().0.variable());
        assert_eq!(in_cmake, pinned.collect());
    }

    #[test]
    fn every_setting_is_spelled_as_it_is_read() {
        let here = std::env::current_dir().unwrap().into_os_string();
        for row in TABLE {
            let accepted = [&here, &"3".into(), &"device-only".into(), &"on".into()].into_iter().find_map(|value| {
                Some((Settings::read(&[row.setting.flag(value)], &Env::default()).ok()?, value.clone()))
            });
            let (settings, value) = accepted.expect(row.name);
            assert_eq!((row.spell)(&settings), Some(value), "{}", row.name);
        }
    }
}
