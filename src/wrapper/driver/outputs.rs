//! The names that clang gives its outputs.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::invocation::{InputFile, Invocation};
use super::language::Language;
use super::parse::Dialect;
use super::role::{Phase, Role, Side};
use crate::support::os;

impl Invocation {
    /// The files that the command writes from its sources, or by linking.
    pub fn outputs(&self) -> Vec<PathBuf> {
        let mut outputs: Vec<PathBuf> = match &self.known_outputs {
            Some(known) => known.clone(),
            None if self.links_host() => {
                self.inputs.first().map(|first| self.program_name(first)).into_iter().collect()
            }
            None => {
                let sources = self.inputs.iter().filter(|input| input.language != Language::Other);
                sources.filter_map(|source| self.output_of(source)).collect()
            }
        };
        outputs.dedup();
        outputs.into_iter().map(|path| self.resolve(path)).collect()
    }

    /// Those of the [outputs](Invocation::outputs) that one source goes into.
    pub fn outputs_from(&self, source: &InputFile) -> Vec<PathBuf> {
        let all = self.outputs();
        match self.output_of(source).map(|output| self.resolve(output)) {
            Some(own) if all.contains(&own) => vec![own],
            _ => all,
        }
    }

    /// Whether the command ends by running the host's linker.
    pub fn links_host(&self) -> bool {
        self.phase() == Phase::Link && self.side() != Side::Device
    }

    fn program_name(&self, first: &InputFile) -> PathBuf {
        match self.named_output(Phase::Link) {
            Some(name) if self.dialect == Dialect::Cl => cl_name(name, &first.path, ".exe"),
            Some(name) => name.into(),
            None if self.dialect == Dialect::Cl => with_suffix(&first.path, ".exe"),
            None => if cfg!(windows) { "a.exe" } else { "a.out" }.into(),
        }
    }

    fn output_of(&self, source: &InputFile) -> Option<PathBuf> {
        let phase: Phase = self.phase();
        match self.named_output(Phase::Object) {
            Some(name) if self.dialect == Dialect::Cl => Some(cl_name(name, &source.path, ".obj")),
            Some(name) => Some(name.into()),
            None if phase < Phase::Object || self.has(Role::EmitLlvm) => None,
            None if self.side() == Side::Device && source.language.is_hip() => {
                let mut name: OsString = source.path.file_name()?.to_owned();
                name.push("-hip-amdgcn-amd-amdhsa.hipfb");
                Some(name.into())
            }
            None => Some(with_suffix(&source.path, if self.dialect == Dialect::Cl { ".obj" } else { ".o" })),
        }
    }

    /// The name that the command gives to the output of a phase.
    pub fn named_output(&self, phase: Phase) -> Option<&OsStr> {
        let named = self.args.iter().rev().find(|arg| arg.role == Role::Output || arg.role == Role::ClOutput(phase));
        named.map(|arg| &*arg.value)
    }

    /// The target of a source's rule when no `-MT` or `-MQ` names one.
    pub fn default_dep_target(&self, source: &InputFile) -> PathBuf {
        match self.named_output(Phase::Object) {
            // Under -M, the output is the rule itself.
            Some(_) if self.phase() == Phase::ListDeps => with_suffix(&source.path, ".o"),
            Some(name) if self.dialect == Dialect::Cl => cl_name(name, &source.path, ".obj"),
            Some(name) => name.into(),
            None => with_suffix(&source.path, ".o"),
        }
    }

    /// Where `-MD` writes a source's rule when there is no `-MF`.
    pub fn default_depfile(&self, source: &InputFile) -> PathBuf {
        match (self.dialect, self.value(Role::Output).map(Path::new)) {
            (Dialect::Gnu, Some(output)) => output.with_file_name(with_suffix(output, ".d")),
            _ => with_suffix(&source.path, ".d"),
        }
    }
}

/// The file name without folder and last extension, and with `suffix`.
fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let name: &[u8] = os::bytes(path.file_name().unwrap_or_default());
    let stem: &[u8] = &name[..name.iter().rposition(|&byte| byte == b'.').unwrap_or(name.len())];
    os::from_bytes([stem, suffix.as_bytes()].concat()).into()
}

/// clang-cl takes a folder, or a name with or without its extension.
fn cl_name(given: &OsStr, source: &Path, suffix: &str) -> PathBuf {
    let path = PathBuf::from(given);
    match os::bytes(given).last() {
        None => with_suffix(source, suffix),
        Some(&last) if std::path::is_separator(last.into()) => path.join(with_suffix(source, suffix)),
        Some(_) if path.extension().is_none() && !os::is_stream(&path) => path.with_extension(&suffix[1..]),
        Some(_) => path,
    }
}
