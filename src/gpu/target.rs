//! Target ids such as `gfx90a:sramecc+:xnack-`, and the runtime's rules for which code serves which GPU.

use std::fmt;

use anyhow::{Result, bail, ensure};

use crate::support::phrases;

/// The target of SPIR-V code, which the runtime compiles for whatever GPU it finds.
const SPIRV: &str = "amdgcnspirv";

/// Each generic target, with the GPUs that run its code.
#[rustfmt::skip]
const GENERIC: [(&str, &[&str]); 9] = [
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx942", "gfx950"]),
    ("gfx10-1-generic", &["gfx1010", "gfx1011", "gfx1012", "gfx1013"]),
    ("gfx10-3-generic", &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"]),
    ("gfx11-generic", &["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"]),
    ("gfx11-7-generic", &["gfx1170", "gfx1171", "gfx1172"]),
    ("gfx12-generic", &["gfx1200", "gfx1201"]),
    ("gfx12-5-generic", &["gfx1250", "gfx1251"]),
    ("gfx13-generic", &["gfx1310"]),
];

/// Whether a feature of a GPU is switched on. It is written as `+` or `-`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    On,
    Off,
}

/// A GPU and its features. In code, a feature that is `None` means "either way". In a user's list it
/// means "not said".
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub processor: String,
    pub sramecc: Option<Mode>,
    pub xnack: Option<Mode>,
}

/// The target id in a bundle entry's id, or else the triple.
pub fn arch_of_id(id: &str) -> String {
    if !id.contains("-gfx")
        && let Some(arch) = id.split('-').nth(1).and_then(arch_in_triple)
    {
        return arch;
    }
    let second_of_two_dashes = id.find("--").map(|at| at + 1);
    let dash = id.find("-gfx").or(id.find("-amdgcnspirv")).or(second_of_two_dashes).or(id.find('-'));
    let Some(dash) = dash else { return id.to_owned() };
    let rest = &id[dash + 1..];
    // A triple with no processor ends in dashes, and so does a feature that is off.
    let arch = if id.contains(':') { rest } else { rest.trim_end_matches('-') };
    if arch.is_empty() { id } else { arch }.to_owned()
}

/// The target that the newest triples name in their first part: `amdgpu9.42` is gfx942, `amdgpu12.50s` is
/// gfx1250-strict, and `amdgpu11` and `amdgpu10.3` are generic ones.
fn arch_in_triple(part: &str) -> Option<String> {
    let number = part.strip_prefix("amdgpu")?;
    let arch = match number.split_once('.') {
        Some((major, rest)) if rest.len() == 2 => format!("gfx{major}{rest}"),
        Some((major, rest)) if rest.len() == 3 => format!("gfx{major}{}-strict", rest.strip_suffix('s')?),
        _ => format!("gfx{}-generic", number.replace('.', "-")),
    };
    is_processor(&arch).then_some(arch)
}

/// A triple, an entry's id or a code object's target, with every field that names one processor made to name another.
pub fn renamed(name: &str, from: &str, to: &str) -> String {
    let rename = |field: &str| {
        let number = to.strip_prefix("gfx").and_then(|number| number.split_at_checked(number.len().checked_sub(2)?));
        match number {
            _ if processor_of(field) == from => field.replacen(from, to, 1),
            Some((major, rest)) if arch_in_triple(field).as_deref() == Some(from) => format!("amdgpu{major}.{rest}"),
            _ => field.to_owned(),
        }
    };
    name.split('-').map(rename).collect::<Vec<String>>().join("-")
}

/// An architecture without its features: `gfx90a` for `gfx90a:xnack-`.
pub fn processor_of(arch: &str) -> &str {
    arch.split_once(':').map_or(arch, |(processor, _)| processor)
}

/// Whether an architecture, as `--offload-arch` or an entry's label names it, is AMD's SPIR-V.
pub fn is_spirv(arch: &str) -> bool {
    arch.eq_ignore_ascii_case(SPIRV)
}

/// Whether an architecture is a generic target, such as `gfx11-generic` or `gfx9-generic:xnack-`.
pub fn is_generic(arch: &str) -> bool {
    arch.contains("-generic")
}

/// Whether `archs` name two or more different generic targets, which ROCm 6 confuses in a compressed bundle. Two that
/// differ only in a feature count as different.
pub fn has_several_generic_targets<'a>(archs: impl IntoIterator<Item = &'a str>) -> bool {
    let mut generic = archs.into_iter().filter(|arch| is_generic(arch));
    generic.next().is_some_and(|first| generic.any(|other| other != first))
}

/// The words of a list, which commas, semicolons or blanks separate.
pub fn words(list: &str) -> impl Iterator<Item = &str> {
    let is_separator = |character: char| matches!(character, ',' | ';' | '\u{feff}') || character.is_whitespace();
    list.split(is_separator).filter(|word| !word.is_empty())
}

/// Whether a name has the form of `gfx90a`, `gfx1100`, `gfx1250-strict` or `gfx10-3-generic`.
fn is_processor(name: &str) -> bool {
    let Some(number) = name.strip_prefix("gfx") else { return false };
    match number.strip_suffix("-generic") {
        Some(family) => !family.is_empty() && family.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'),
        None => {
            let number = number.strip_suffix("-strict").unwrap_or(number);
            (3..=4).contains(&number.len()) && number.bytes().all(|byte| byte.is_ascii_hexdigit())
        }
    }
}

impl Target {
    /// Reads one target id, in any letter case.
    pub fn parse(text: &str) -> Result<Target> {
        let lower = text.to_lowercase();
        let mut parts = lower.split(':');
        let processor = parts.next().unwrap_or_default();
        ensure!(
            is_processor(processor) || processor == SPIRV,
            "'{text}' is no GPU architecture; expected one like gfx1100 or gfx90a:xnack+, or one of the families {}",
            phrases::list(family_series())
        );
        let mut target = Target { processor: processor.to_owned(), sramecc: None, xnack: None };
        for feature in parts {
            match feature {
                "xnack+" if target.xnack.is_none() => target.xnack = Some(Mode::On),
                "xnack-" if target.xnack.is_none() => target.xnack = Some(Mode::Off),
                "sramecc+" if target.sramecc.is_none() => target.sramecc = Some(Mode::On),
                "sramecc-" if target.sramecc.is_none() => target.sramecc = Some(Mode::Off),
                _ => {
                    bail!("'{text}' has a bad feature; expected xnack+ or xnack-, and sramecc+ or sramecc-, once each")
                }
            }
        }
        Ok(target)
    }

    /// Reads a target id, or a family's name with any features after it.
    pub fn parse_members(text: &str) -> Result<Vec<Target>> {
        let (name, features) = text.split_at(text.find(':').unwrap_or(text.len()));
        match &family_members(name)[..] {
            [] => Ok(vec![Target::parse(text)?]),
            members => members.iter().map(|gpu| Target::parse(&format!("{gpu}{features}"))).collect(),
        }
    }

    /// Reads a list of target ids and families.
    pub fn parse_list(text: &str) -> Result<Vec<Target>> {
        let targets = words(text).map(Target::parse_members).collect::<Result<Vec<_>>>()?.concat();
        ensure!(!targets.is_empty(), "the list names no architecture");
        Ok(targets)
    }

    /// Whether code for `arch` runs on this GPU in at least one of the modes that are left open.
    pub fn can_use(&self, arch: &str) -> bool {
        let Ok(code) = Target::parse(arch) else { return false };
        let agree = |one: Option<Mode>, other: Option<Mode>| one.is_none() || other.is_none() || one == other;
        let is_generic_for =
            |(generic, members): &(&str, &[&str])| *generic == code.processor && members.contains(&&*self.processor);
        (code.processor == self.processor || code.processor == SPIRV || GENERIC.iter().any(is_generic_for))
            && agree(code.xnack, self.xnack)
            && agree(code.sramecc, self.sramecc)
    }

    /// Whether this GPU finds code among `archs`. A feature that is not said is taken as the GPU
    /// comes: xnack off and sramecc on. gfx906 is sold with and without sramecc, and needs both.
    pub fn is_served_by<'a>(&self, archs: impl Iterator<Item = &'a String> + Clone) -> bool {
        let sramecc_modes = match self.sramecc {
            Some(mode) => vec![mode],
            None if self.processor == "gfx906" => vec![Mode::On, Mode::Off],
            None => vec![Mode::On],
        };
        let xnack = self.xnack.or(Some(Mode::Off));
        sramecc_modes.into_iter().all(|sramecc| {
            let device = Target { processor: self.processor.clone(), sramecc: Some(sramecc), xnack };
            archs.clone().any(|arch| device.can_use(arch))
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.processor)?;
        for (name, mode) in [("sramecc", self.sramecc), ("xnack", self.xnack)] {
            match mode {
                Some(Mode::On) => write!(out, ":{name}+")?,
                Some(Mode::Off) => write!(out, ":{name}-")?,
                None => {}
            }
        }
        Ok(())
    }
}

// Names for families of GPUs, such as `gfx110X-dgpu`, have the members that ROCm's build system TheRock gives them.

/// What a GPU is sold as.
const DISCRETE: &str = "dgpu";
const INTEGRATED: &str = "igpu";
const DATA_CENTRE: &str = "dcgpu";

/// The GPUs of one series that are of one kind.
struct FamilyRow {
    series: &'static str,
    kind: &'static str,
    gpus: &'static [&'static str],
}

const fn family(series: &'static str, kind: &'static str, gpus: &'static [&'static str]) -> FamilyRow {
    FamilyRow { series, kind, gpus }
}

const FAMILIES: [FamilyRow; 15] = [
    family("gfx900", DISCRETE, &["gfx900"]),
    family("gfx906", DISCRETE, &["gfx906"]),
    family("gfx908", DATA_CENTRE, &["gfx908"]),
    family("gfx90a", DATA_CENTRE, &["gfx90a"]),
    family("gfx90c", INTEGRATED, &["gfx90c"]),
    family("gfx94X", DATA_CENTRE, &["gfx942"]),
    family("gfx950", DATA_CENTRE, &["gfx950"]),
    family("gfx101X", DISCRETE, &["gfx1010", "gfx1011", "gfx1012"]),
    family("gfx103X", DISCRETE, &["gfx1030", "gfx1031", "gfx1032", "gfx1034"]),
    family("gfx103X", INTEGRATED, &["gfx1033", "gfx1035", "gfx1036"]),
    family("gfx110X", DISCRETE, &["gfx1100", "gfx1101", "gfx1102"]),
    family("gfx110X", INTEGRATED, &["gfx1103"]),
    family("gfx115X", INTEGRATED, &["gfx1150", "gfx1151", "gfx1152", "gfx1153"]),
    family("gfx120X", DISCRETE, &["gfx1200", "gfx1201"]),
    family("gfx125X", DATA_CENTRE, &["gfx1250"]),
];

/// The members of `SERIES`, `SERIES-all`, `SERIES-KIND` or `KIND-all`, in any letter case; none for any other name.
fn family_members(name: &str) -> Vec<&'static str> {
    let name = name.to_lowercase();
    let (first, second) = name.split_once('-').unwrap_or((&name, "all"));
    let is_named = |row: &&FamilyRow| match second {
        "all" => row.series.eq_ignore_ascii_case(first) || row.kind == first,
        kind => row.series.eq_ignore_ascii_case(first) && row.kind == kind,
    };
    let mut gpus: Vec<&str> = FAMILIES.iter().filter(is_named).flat_map(|row| row.gpus).copied().collect();
    gpus.sort_by_key(|gpu| (gpu.len(), *gpu));
    gpus
}

/// The series that have a name of their own, for a message.
fn family_series() -> Vec<&'static str> {
    let mut names: Vec<&str> = FAMILIES.iter().map(|row| row.series).filter(|name| name.ends_with('X')).collect();
    names.dedup();
    names
}
