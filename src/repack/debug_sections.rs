//! Drops the debug sections of the code objects in a bundle.

use anyhow::Result;

use crate::binary::elf::strip::{self, Stripped};
use crate::gpu::bundle::plain::BundleEntry;
use crate::gpu::bundle::{Bundle, write};
use crate::support::span::Spool;

/// A plain bundle of the kept entries without their debug sections; `None` if none loses any.
pub fn without(
    bundle: &Bundle,
    keeps: &dyn Fn(&BundleEntry) -> bool,
    scratch: &Spool,
    notice: &mut dyn FnMut(&str),
) -> Result<Option<Bundle>> {
    let mut payloads = bundle.payloads();
    let mut code_by_id = Vec::new();
    let mut is_any_stripped = false;
    for entry in bundle.entries.iter().filter(|entry| keeps(entry)) {
        let mut code = match bundle.packing {
            None => bundle.data.part(entry.offset, entry.size, "an entry")?.as_file(),
            Some(_) => scratch.keep(payloads.open(entry)?)?,
        };
        match strip::strip(&code)? {
            Stripped::To(smaller) => {
                code = smaller;
                is_any_stripped = true;
            }
            Stripped::NothingToDrop => {}
            Stripped::NotSafe => notice(strip::NOT_SAFE),
        }
        code_by_id.push((entry.id.clone(), code));
    }
    is_any_stripped.then(|| Bundle::read(&write::assemble(code_by_id))).transpose()
}
