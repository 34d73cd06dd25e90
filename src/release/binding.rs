//! Whether the libraries that a loader has found have the symbols that are taken from them. Pure.
//!
//! A symbol with a version, and every import of a PE image, names its library. Any other may come from a system library
//! or from a host program, whose symbols are not known. It is missed only where a shipped library is sure to owe it.

use std::collections::{BTreeMap, BTreeSet};

use super::loader::{Bound, Object, Process};
use super::tree::ReleaseTree;
use super::{run_time, system_libraries};
use crate::binary::exports::NeededSymbol;

/// The symbols and versions that an object misses, by the path of the shipped library that should have them.
pub fn unbound<'a>(
    object: &Object<'a>,
    process: &Process<'a>,
    tree: &ReleaseTree,
) -> BTreeMap<&'a str, BTreeSet<String>> {
    let mut missed: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    let mut missed_versions = BTreeSet::new();
    for needed in object.imports().versions.iter().filter(|needed| !needed.is_weak) {
        let Some(library) = process.shipped(&needed.library) else { continue };
        let versions = &library.file.binary.symbols.versions;
        // The loader only warns of a library that has no versions at all.
        if !versions.is_empty() && !versions.contains(&needed.version) {
            missed.entry(library.file.shown_path).or_default().insert(format!("version {}", needed.version));
            missed_versions.insert(&needed.version);
        }
    }
    let is_in_process = |symbol: &NeededSymbol| process.objects.iter().any(|one| offers(one, symbol));
    // Whatever opens a library may have loaded any other before.
    let may_be_preloaded =
        |symbol| !process.is_program() && tree.binaries().any(|file| file.binary.symbols.offers(symbol));
    let owners = Owners::of(object, process);
    for symbol in &object.file.binary.symbols.needed {
        let owner = match &symbol.library {
            _ if symbol.version.as_ref().is_some_and(|version| missed_versions.contains(version)) => None,
            Some(name) if process.platform.is_windows() => process.shipped(name).filter(|one| !offers(one, symbol)),
            Some(name) => process.shipped(name).filter(|one| !offers(one, symbol) && !is_in_process(symbol)),
            None => owners.owner(symbol).filter(|_| !is_in_process(symbol) && !may_be_preloaded(symbol)),
        };
        if let Some(owner) = owner {
            missed.entry(owner.file.shown_path).or_default().insert(symbol.name.clone());
        }
    }
    missed
}

fn offers(object: &Object, symbol: &NeededSymbol) -> bool {
    object.file.binary.symbols.offers(symbol)
}

/// The shipped libraries that owe an object its symbols without a version.
#[derive(Default)]
struct Owners<'p, 'a> {
    /// By the [family] of the names that the object takes from them, and by their own names.
    by_family: BTreeMap<String, &'p Object<'a>>,
    /// The one to blame for any other symbol, if no system library can have that.
    of_the_rest: Option<&'p Object<'a>>,
}

impl<'p, 'a> Owners<'p, 'a> {
    fn of(object: &Object<'a>, process: &'p Process<'a>) -> Owners<'p, 'a> {
        let mut owners = Owners::default();
        // A library that was not found would explain any symbol.
        if process.has_failed() {
            return owners;
        }
        let imports = object.imports();
        let is_toolchains = |name: &str| system_libraries::has_only_versioned_symbols(name);
        for name in imports.needed.iter().filter(|name| !is_toolchains(name)) {
            let Some(library) = process.shipped(name) else { continue };
            let taken = object.file.binary.symbols.needed.iter().filter(|symbol| offers(library, symbol));
            for family in
                taken.filter_map(|symbol| family(&symbol.name)).map(str::to_owned).chain([run_time::stem(name)])
            {
                owners.by_family.entry(family).or_insert(library);
            }
            owners.of_the_rest = owners.of_the_rest.or(Some(library));
        }
        // The linker has found each symbol of a program in one of the libraries that it imports.
        let is_opaque = |name: &String| process.bound_to(name) == Some(Bound::System) && !is_toolchains(name);
        if !imports.is_program || imports.needed.iter().any(is_opaque) {
            owners.of_the_rest = None;
        }
        owners
    }

    fn owner(&self, symbol: &NeededSymbol) -> Option<&'p Object<'a>> {
        family(&symbol.name).and_then(|family| self.by_family.get(family)).copied().or(self.of_the_rest)
    }
}

/// The word with which a library begins its names: `ggml` in `ggml_init`, `hip` in `hipMalloc`, and `llvm` in
/// `_ZN4llvm3errsEv`. The names of the language's own runtime have none.
fn family(symbol: &str) -> Option<&str> {
    let name = match symbol.strip_prefix("_Z") {
        Some(mangled) => {
            let counted = mangled.trim_start_matches(['N', 'K']);
            let name = counted.trim_start_matches(|character: char| character.is_ascii_digit());
            name.get(..counted[..counted.len() - name.len()].parse().ok()?)?
        }
        None => symbol,
    };
    let ends_word = |pair: &[u8]| pair[1] == b'_' || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    let length = name.as_bytes().windows(2).position(ends_word).map_or(name.len(), |at| at + 1);
    name.get(..length).filter(|word| word.starts_with(|first: char| first.is_ascii_alphabetic()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_is_the_first_word_of_a_name() {
        for (symbol, expected) in [
            ("ggml_init", Some("ggml")),
            ("hipMalloc", Some("hip")),
            ("ZSTD_compress", Some("ZSTD")),
            ("sin", Some("sin")),
            ("_ZN4llvm3errsEv", Some("llvm")),
            ("_Z11common_initv", Some("common")),
            ("_ZNSt6localeC1Ev", None),
            ("_Znwm", None),
            ("_Z99x", None),
            ("__cxa_throw", None),
        ] {
            assert_eq!(family(symbol), expected, "{symbol}");
        }
    }
}
