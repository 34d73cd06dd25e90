//! Target ids such as `gfx90a:sramecc+:xnack-`, and the runtime's rules for which code serves which GPU.

use std::fmt;

use anyhow::{Result, bail, ensure};

/// The runtime compiles it for whatever GPU it finds.
const SPIRV: &str = "amdgcnspirv";

#[rustfmt::skip]
const GENERIC: [(&str, &[&str]); 7] = [
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx940", "gfx941", "gfx942", "gfx950"]),
    ("gfx10-1-generic", &["gfx1010", "gfx1011", "gfx1012", "gfx1013"]),
    ("gfx10-3-generic", &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"]),
    ("gfx11-generic", &["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"]),
    ("gfx12-generic", &["gfx1200", "gfx1201"]),
    ("gfx12-5-generic", &["gfx1250", "gfx1251"]),
];

/// In code, a feature that is `None` means "either way". In a user's list it means "not said".
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub processor: String,
    pub sramecc: Option<bool>,
    pub xnack: Option<bool>,
}

/// The target id in a bundle entry's id, or else the triple.
pub fn arch_of_id(id: &str) -> &str {
    let start: Option<usize> =
        id.find("-gfx").or(id.find("-amdgcnspirv")).or(id.find("--").map(|at| at + 1)).or(id.find('-'));
    // A triple with no processor ends in dashes, and so does a feature that is off.
    let arch = |at: usize| if id.contains(':') { &id[at + 1..] } else { id[at + 1..].trim_end_matches('-') };
    start.map(arch).filter(|arch| !arch.is_empty()).unwrap_or(id)
}

impl Target {
    pub fn parse(text: &str) -> Result<Target> {
        let lower: String = text.to_lowercase();
        let mut parts = lower.split(':');
        let processor: &str = parts.next().unwrap_or_default();
        let is_processor: bool =
            processor.strip_prefix("gfx").is_some_and(|rest| match rest.strip_suffix("-generic") {
                Some(family) => !family.is_empty() && family.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'),
                None => (3..=4).contains(&rest.len()) && rest.bytes().all(|byte| byte.is_ascii_hexdigit()),
            });
        ensure!(
            is_processor || processor == SPIRV,
            "'{text}' is no GPU architecture; expected one like gfx1100 or gfx90a:xnack+"
        );
        let mut target = Target { processor: processor.to_owned(), sramecc: None, xnack: None };
        for feature in parts {
            match feature {
                "xnack+" | "xnack-" if target.xnack.is_none() => target.xnack = Some(feature.ends_with('+')),
                "sramecc+" | "sramecc-" if target.sramecc.is_none() => target.sramecc = Some(feature.ends_with('+')),
                _ => {
                    bail!("'{text}' has a bad feature; expected xnack+ or xnack-, and sramecc+ or sramecc-, once each")
                }
            }
        }
        Ok(target)
    }

    /// Separated by commas, semicolons or blanks.
    pub fn parse_list(text: &str) -> Result<Vec<Target>> {
        let words =
            text.split(|character: char| matches!(character, ',' | ';' | '\u{feff}') || character.is_whitespace());
        let targets: Vec<Target> = words.filter(|word| !word.is_empty()).map(Target::parse).collect::<Result<_>>()?;
        ensure!(!targets.is_empty(), "the list names no architecture");
        Ok(targets)
    }

    /// Whether code for `arch` runs on this GPU in at least one of the modes that are left open.
    pub fn can_use(&self, arch: &str) -> bool {
        let Ok(code) = Target::parse(arch) else { return false };
        let agree = |one: Option<bool>, other: Option<bool>| one.is_none() || other.is_none() || one == other;
        let is_generic_for =
            |(generic, members): &(&str, &[&str])| *generic == code.processor && members.contains(&&*self.processor);
        (code.processor == self.processor || code.processor == SPIRV || GENERIC.iter().any(is_generic_for))
            && agree(code.xnack, self.xnack)
            && agree(code.sramecc, self.sramecc)
    }

    /// Whether this GPU finds code among `archs`. A feature that is not said is taken as the GPU
    /// comes: xnack off and sramecc on. gfx906 is sold with and without sramecc, and needs both.
    pub fn is_served_by<'a>(&self, archs: impl Iterator<Item = &'a String> + Clone) -> bool {
        let usual: &[bool] = if self.processor == "gfx906" { &[true, false] } else { &[true] };
        self.sramecc.as_ref().map_or(usual, std::slice::from_ref).iter().all(|&sramecc| {
            let device =
                Target { processor: self.processor.clone(), sramecc: Some(sramecc), xnack: self.xnack.or(Some(false)) };
            archs.clone().any(|arch| device.can_use(arch))
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.processor)?;
        let features =
            [("sramecc", self.sramecc), ("xnack", self.xnack)].into_iter().filter_map(|(name, on)| Some((name, on?)));
        features.into_iter().try_for_each(|(name, on)| write!(out, ":{name}{}", if on { '+' } else { '-' }))
    }
}

/// A list as messages show it.
pub fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<String>>().join(", ")
}
