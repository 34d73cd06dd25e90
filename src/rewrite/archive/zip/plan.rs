//! All that changes in a zip: what was asked for, and what follows from that.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::names::{self, Changed};
use super::{manifest, record};
use crate::formats::archive::zip::Zip;
use crate::rewrite::archive::change::Change;
use crate::support::os;
use crate::support::span::Span;

/// The most that a RECORD or a manifest may unpack to.
const MAX_LIST: u64 = 256 << 20;

pub struct Plan {
    /// The members that change, by index, each with its new content or `None` if it is dropped.
    pub changes: BTreeMap<usize, Option<Span>>,
}

/// A function that makes a list of members true again.
type Mend = fn(&[u8], &Changed) -> Result<Vec<u8>>;

impl Plan {
    /// Adds to these changes that signatures are dropped, and that the lists of members are mended.
    pub fn new(zip: &mut Zip, changes: &[Change]) -> Result<Plan> {
        let changes = changes.iter().map(|change| (change.position as usize, change.data.clone())).collect();
        let mut plan = Plan { changes };
        for index in (0..zip.archive.len()).filter(|&index| names::is_signature(&names::of_member(zip, index))) {
            plan.changes.insert(index, None);
        }
        // A RECORD lists the manifest too, so it comes last.
        plan.mend_lists(zip, names::is_manifest, |text, changed| Ok(manifest::mend(text, changed)))?;
        plan.mend_lists(zip, names::is_record, record::mend)?;
        Ok(plan)
    }

    pub fn by_name(&self, zip: &Zip) -> Changed<'_> {
        self.changes.iter().map(|(&index, content)| (names::of_member(zip, index), content.as_ref())).collect()
    }

    pub fn drops(&self, index: usize) -> bool {
        matches!(self.changes.get(&index), Some(None))
    }

    fn mend_lists(&mut self, zip: &mut Zip, is_list: fn(&[u8]) -> bool, mend: Mend) -> Result<()> {
        let changed = self.by_name(zip);
        let mut mended = Vec::new();
        for index in 0..zip.archive.len() {
            let name = names::of_member(zip, index);
            if is_list(&name) && !self.changes.contains_key(&index) {
                let old = read_list(zip, index).with_context(|| format!("{} cannot be read", os::lossless(&name)))?;
                let new = mend(&old, &changed)?;
                if new != old {
                    mended.push((index, Some(new.into())));
                }
            }
        }
        self.changes.extend(mended);
        Ok(())
    }
}

/// The text of a RECORD or a manifest.
pub fn read_list(zip: &mut Zip, index: usize) -> Result<Vec<u8>> {
    let mut text: Vec<u8> = Vec::new();
    zip.archive.by_index(index)?.take(MAX_LIST + 1).read_to_end(&mut text)?;
    ensure!(text.len() as u64 <= MAX_LIST, "it is over 256 MiB");
    Ok(text)
}
