//! The steps of a zip's rebuild: refuse, plan, write and prove.

use anyhow::Result;

use super::layout::Layout;
use super::plan::Plan;
use super::{names, proof, write};
use crate::formats::archive::zip::Zip;
use crate::rewrite::archive::change::Change;
use crate::rewrite::options::Signature;
use crate::rewrite::pass::Pass;
use crate::rewrite::refusals::check_may_drop;
use crate::rewrite::refusals::failed_proof;
use crate::support::span::Span;

/// The zip with these members changed or dropped, and without its signature files.
pub fn assemble(data: &Span, changes: &[Change], signature: Signature, pass: Pass) -> Result<Span> {
    let mut zip = Zip::open(data)?;
    let layout = Layout::read(data, &zip)?;
    if (0..zip.archive.len()).any(|index| names::is_signature(&names::of_member(&zip, index))) {
        check_may_drop(signature, "a signature file")?;
    }
    let Pass::Final(spool) = pass else { return Ok(data.clone()) };
    let plan = Plan::new(&mut zip, changes)?;
    drop(zip);
    let result = write::write(data, &layout, &plan, spool.temporary_file()?)?;
    drop(layout);
    proof::prove(data, &result, &plan).map_err(failed_proof)?;
    Ok(result)
}
