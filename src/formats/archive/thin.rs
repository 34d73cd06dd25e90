//! The members of a thin archive, which are paths.
//!
//! The object crate refuses the names that GNU ar gives to the members of a nested archive, `/NAME:POSITION`.

use std::path::PathBuf;

use anyhow::Result;
use bstr::ByteSlice;
use object::archive::{Header, TERMINATOR, THIN_MAGIC};

use super::member::{Content, Listing, Member, member_path};
use crate::support::os;
use crate::support::span::Span;

const MAX_PATH: usize = 4096;

/// Lists the paths. That of a nested archive comes once for each of its members.
pub fn list(path: &str, data: &Span, listing: &mut Listing) -> Result<()> {
    let mut long_names = Vec::new();
    let mut next = THIN_MAGIC.len() as u64;
    while next < data.len() {
        let position = next;
        let damaged = || data.fault(position, "a member's header is damaged");
        let header: Header = data.get(position, "a member's header")?;
        if header.terminator != TERMINATOR {
            return Err(damaged());
        }
        listing.budget.spend_on_member(0)?;
        next += size_of::<Header>() as u64;
        let field = header.name.trim_ascii_end();
        // Only the symbol index and the table of names are stored in the archive itself.
        if matches!(field, b"/" | b"/SYM64/" | b"//") {
            let table = data.part(next, leading_number(&header.size).ok_or_else(damaged)?, "an archive's table")?;
            next += table.len().next_multiple_of(2);
            if field == b"//" {
                long_names = table.to_vec()?;
            }
            continue;
        }
        let name = name(field, &long_names).ok_or_else(damaged)?;
        let content = Content::External(PathBuf::from(os::from_bytes(name)));
        if (listing.visit)(Member { path: member_path(path, name), position, content }).is_break() {
            break;
        }
    }
    Ok(())
}

/// The name that a header's field holds, or points to in the table of long names.
fn name<'a>(field: &'a [u8], long_names: &'a [u8]) -> Option<&'a [u8]> {
    let name = match field.strip_prefix(b"/") {
        Some(reference) => {
            let rest = long_names.get(usize::try_from(leading_number(reference)?).ok()?..)?;
            &rest[..rest[..rest.len().min(MAX_PATH)].find_byte(b'\n')?]
        }
        None => field,
    };
    Some(name.strip_suffix(b"/").unwrap_or(name))
}

fn leading_number(field: &[u8]) -> Option<u64> {
    let digits = field.split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}
