//! Holds a rebuilt binary against the original, for everything but the content of its bundles.
//!
//! Both files are read with the ordinary readers, and nothing is taken from the rebuilder but the loss that it has
//! stated. Every byte must be the same unless a check here has accounted for it.

mod coff;
mod comparison;
mod elf;
#[cfg(test)]
mod samples;
mod segments;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};

use self::comparison::Comparison;
use super::spare::Loss;
use crate::formats::Format;
use crate::formats::binary::Binary;
use crate::formats::binary::parts::{Part, Parts};
use crate::rewrite::options::Signature;
use crate::support::span::Span;

/// What the user has agreed to, or is told of.
#[derive(Clone, Copy)]
pub struct Allowed {
    pub signature: Signature,
    pub loss: Option<Loss>,
}

/// Checks that `new` has all that `old` had. The error names the first thing that differs.
pub fn prove(format: Format, old: &Span, new: &Span, allowed: Allowed) -> Result<()> {
    let old_binary = Binary::read(format, old)?;
    let new_binary = Binary::read(format, new)?;
    let old_parts = Parts::of(&old_binary)?;
    let new_parts = Parts::of(&new_binary)?;
    ensure!(old_parts.described.len() == new_parts.described.len(), "the number of sections has changed");
    ensure!(old_parts.signature.len() == 0 || allowed.signature == Signature::Drop, "its signature is lost");
    ensure!(new_parts.signature.len() == 0, "it has a signature that cannot be valid");

    let mut comparison = Comparison::new(&old_binary, &new_binary)?;
    match (&old_binary, &new_binary) {
        (Binary::Elf(old), Binary::Elf(new)) => elf::check_tables(old, new, &mut comparison)?,
        (Binary::Coff(old), Binary::Coff(new)) => coff::check_tables(old, new, &mut comparison)?,
        _ => bail!("its format has changed"),
    }
    check_parts(&old_parts, &new_parts, &comparison)?;
    check_gaps(old, new, &old_parts, &new_parts, &comparison)?;
    if let (Binary::Elf(old), Binary::Elf(new)) = (&old_binary, &new_binary) {
        segments::check(old, new, &comparison, allowed.loss)?;
    }
    Ok(())
}

fn check_parts(old: &Parts, new: &Parts, comparison: &Comparison) -> Result<()> {
    for (old, new) in old.described.iter().zip(&new.described) {
        let is_same = match comparison.bundle_section(old.section) {
            // An image pads its sections, and the padding is no part of the run of bundles.
            Some(bundles) => old.data.skip_zeros(bundles.old.data.len())?.is_none(),
            None => comparison.same(&old.data, &new.data)?,
        };
        ensure!(is_same, "{} differs", old.name);
    }
    Ok(())
}

/// Checks the bytes between the parts and after them.
fn check_gaps(old_file: &Span, new_file: &Span, old: &Parts, new: &Parts, comparison: &Comparison) -> Result<()> {
    let between = |file: &Span, start: u64, end: u64| match end.checked_sub(start) {
        Some(len) => file.part(start, len, "a gap"),
        None => bail!("its parts are in another order"),
    };
    let mut pairs: Vec<(&Part, &Part)> = old.described.iter().zip(&new.described).collect();
    pairs.retain(|(old, _)| old.data.len() > 0);
    pairs.sort_by_key(|(old, _)| old.data.origin());
    let mut old_start = 0;
    let mut new_start = 0;
    for (old_part, new_part) in pairs {
        let old_gap = between(old_file, old_start, old_part.data.origin())?;
        let new_gap = between(new_file, new_start, new_part.data.origin())?;
        ensure!(comparison.same_but_for_padding(&old_gap, &new_gap)?, "the bytes before {} differ", old_part.name);
        old_start = old_part.end();
        new_start = new_part.end();
    }
    let old_rest = between(old_file, old_start, old.signature.origin())?;
    let new_rest = between(new_file, new_start, new_file.len())?;
    ensure!(comparison.same_but_for_padding(&old_rest, &new_rest)?, "the bytes after its last part differ");
    if old.has_appended_data()? {
        let in_place = new_file.rest(old.appended.origin().min(new_file.len()), "the appended data")?;
        ensure!(comparison.same(&old.appended, &in_place)?, "its appended data has moved");
    }
    Ok(())
}
