//! The guard's own settings. Each is a `--guard-NAME=` flag and a `HIPCC_GUARD_NAME` variable.

use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::support::env::Env;
use crate::support::os;

pub const FLAG_PREFIX: &str = "--guard-";
pub const LEVELS: RangeInclusive<i32> = 1..=22;
const NAMES: [&str; 7] = ["compiler", "rocm", "compress", "level", "bundle-version", "deps", "log"];

/// Which compiles get the `-M` pass.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Deps {
    #[default]
    All,
    DeviceOnly,
    Off,
}

/// `None` leaves the choice to the guard.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub compiler: Option<OsString>,
    pub rocm: Option<PathBuf>,
    pub compress: Option<bool>,
    pub level: Option<i32>,
    pub bundle_version: Option<u16>,
    pub deps: Deps,
    pub log: Option<String>,
}

impl Settings {
    /// The last flag for a setting wins; its variable is read only if there is no flag.
    pub fn read(flags: &[OsString], env: &Env) -> Result<Settings> {
        let mut settings = Settings::default();
        let mut given: Vec<&str> = Vec::new();
        for flag in flags {
            let Some((name, value)) = split_flag(flag) else {
                let known: String = NAMES.map(|name| format!("{FLAG_PREFIX}{name}=")).join(" ");
                bail!("unknown flag '{}'; the guard's flags are: {known}", os::show(flag));
            };
            settings.set(name, &value).with_context(|| os::show(flag))?;
            given.push(name);
        }
        for name in NAMES.into_iter().filter(|name| !given.contains(name)) {
            let variable: String = format!("HIPCC_GUARD_{}", name.to_uppercase().replace('-', "_"));
            if let Some(value) = env.get(&variable) {
                settings.set(name, value).with_context(|| format!("{variable}={}", os::show(value)))?;
            }
        }
        Ok(settings)
    }

    /// Flags that give another guard these decisions, whatever its environment says.
    pub fn pinned(&self) -> Vec<String> {
        let or_auto = |value: Option<String>| value.unwrap_or_else(|| "auto".to_owned());
        let deps: &str = match self.deps {
            Deps::All => "all",
            Deps::DeviceOnly => "device-only",
            Deps::Off => "off",
        };
        vec![
            format!("--guard-compress={}", or_auto(self.compress.map(|on| on.to_string()))),
            format!("--guard-level={}", or_auto(self.level.map(|level| level.to_string()))),
            format!("--guard-bundle-version={}", or_auto(self.bundle_version.map(|version| version.to_string()))),
            format!("--guard-deps={deps}"),
        ]
    }

    fn set(&mut self, name: &str, value: &OsStr) -> Result<()> {
        let word: String = value.to_string_lossy().trim().to_lowercase();
        let given: Option<&OsStr> = Some(value).filter(|value| !value.is_empty());
        match (name, word.as_str()) {
            ("compiler", _) => self.compiler = given.map(OsStr::to_owned),
            ("rocm", _) => self.rocm = given.map(PathBuf::from),
            ("log", _) => self.log = given.map(|_| word),
            ("compress", "auto") => self.compress = None,
            ("compress", "on" | "1" | "true" | "yes") => self.compress = Some(true),
            ("compress", "off" | "0" | "false" | "no") => self.compress = Some(false),
            ("compress", _) => bail!("expected on, off or auto"),
            ("level", "auto") => self.level = None,
            ("level", _) => {
                let level: Option<i32> = word.parse().ok().filter(|level| LEVELS.contains(level));
                self.level = Some(level.context("expected a zstd level from 1 to 22, or auto")?);
            }
            ("bundle-version", "auto") => self.bundle_version = None,
            ("bundle-version", "2") => self.bundle_version = Some(2),
            ("bundle-version", "3") => self.bundle_version = Some(3),
            ("bundle-version", _) => bail!("expected 2, 3 or auto"),
            (_, "all" | "auto") => self.deps = Deps::All,
            (_, "device-only") => self.deps = Deps::DeviceOnly,
            (_, "off") => self.deps = Deps::Off,
            _ => bail!("expected all, device-only or off"),
        }
        Ok(())
    }
}

/// Splits `--guard-NAME=VALUE`, if NAME is a setting. MinGW's `--guard-cf` is not one.
pub fn split_flag(flag: &OsStr) -> Option<(&'static str, OsString)> {
    let rest: &[u8] = os::bytes(flag).strip_prefix(FLAG_PREFIX.as_bytes())?;
    NAMES.into_iter().find_map(|name| {
        let value: &[u8] = rest.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
        Some((name, os::from_bytes(value)))
    })
}
