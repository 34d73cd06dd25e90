//! Replaces members of a static archive, and mends the offsets in its symbol index.

use anyhow::Result;

use super::edits::Edits;
use super::not_understood;
use super::tree::Change;
use crate::support::span::Span;

const HEADER_SIZE: u64 = 60;
/// In a member's header, the decimal size; then comes the header's end mark.
const SIZE_FIELD: std::ops::Range<usize> = 48..58;

pub fn assemble(data: &Span, changes: &[Change]) -> Result<Span> {
    let mut edits = Edits::new(data);
    for change in changes {
        let header_at: u64 = change.key - HEADER_SIZE;
        if header(data, header_at).ok().is_none_or(|(_, size)| size != change.old_size) {
            return Err(not_understood("it is a BSD archive"));
        }
        edits.put(header_at + SIZE_FIELD.start as u64, format!("{:<10}", change.data.len()).as_bytes());
        // Members start at even offsets.
        let padding: Span = vec![b'\n'; (change.data.len() % 2) as usize].into();
        let removed: u64 = change.old_size.next_multiple_of(2).min(data.len() - change.key);
        edits.replace(change.key, removed, Span::join([change.data.clone(), padding]));
    }
    let mut position: u64 = 8;
    // A Microsoft library has a second index, which is little-endian.
    for is_second in [false, true] {
        let (name, size) = header(data, position)?;
        let index: Span = data.part(position + HEADER_SIZE, size, "the symbol index")?;
        match name.trim_ascii_end() {
            b"/" => mend_index::<4>(&index, !is_second, &mut edits)?,
            b"/SYM64/" => mend_index::<8>(&index, true, &mut edits)?,
            name if name.starts_with(b"__.SYMDEF") || name.starts_with(b"#1/") => {
                return Err(not_understood("it is a BSD archive"));
            }
            _ => break,
        }
        position += HEADER_SIZE + size.next_multiple_of(2);
    }
    edits.apply()
}

/// A member's name field and size.
fn header(data: &Span, at: u64) -> Result<(Vec<u8>, u64)> {
    let bytes: [u8; HEADER_SIZE as usize] = data.get(at, "a member's header")?;
    let size: Option<u64> = str::from_utf8(bytes[SIZE_FIELD].trim_ascii()).ok().and_then(|text| text.parse().ok());
    Ok((bytes[..16].to_vec(), size.ok_or_else(|| data.fault(at, "a member's size is no number"))?))
}

/// An index is a count, and that many offsets of members' headers.
fn mend_index<const WIDTH: usize>(index: &Span, big_endian: bool, edits: &mut Edits) -> Result<()> {
    let in_order = |mut bytes: [u8; WIDTH]| {
        if !big_endian {
            bytes.reverse();
        }
        bytes
    };
    let number = |bytes: [u8; WIDTH]| in_order(bytes).iter().fold(0, |sum: u64, &byte| sum << 8 | u64::from(byte));
    let count: u64 = number(index.get(0, "the symbol index")?);
    let offsets: Span = index.part(WIDTH as u64, count.saturating_mul(WIDTH as u64), "the symbol index")?;
    let mut mended: Vec<u8> = Vec::new();
    for offset in offsets.records::<[u8; WIDTH]>() {
        let moved: [u8; 8] = edits.moved(number(offset?.1)).to_be_bytes();
        mended.extend(in_order(std::array::from_fn(|byte| moved[8 - WIDTH + byte])));
    }
    if !mended.is_empty() {
        edits.put(offsets.origin(), &mended);
    }
    Ok(())
}
