//! Replaces members of a static archive, and mends the offsets in its symbol index.

use std::ops::Range;

use anyhow::Result;

use super::change::Change;
use crate::rewrite::edits::Edits;
use crate::rewrite::pass::Pass;
use crate::rewrite::refusals::not_understood;
use crate::support::span::Span;

const HEADER_SIZE: u64 = 60;
/// In a member's header, the decimal size; then comes the header's end mark.
const SIZE_FIELD: Range<usize> = 48..58;

/// What a member's header says.
struct Header {
    name: Vec<u8>,
    size: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum ByteOrder {
    BigEndian,
    LittleEndian,
}

pub fn assemble(data: &Span, changes: &[Change], _pass: Pass) -> Result<Span> {
    let mut edits = Edits::new(data);
    for change in changes {
        let new = change.data.as_ref().ok_or_else(|| not_understood("it is a static library with kernel files"))?;
        let header_at = change.position - HEADER_SIZE;
        if !header(data, header_at).is_ok_and(|header| header.size == change.old_size) {
            // There, a long name lies between the header and the content.
            return Err(not_understood("it is a BSD archive"));
        }
        edits.put(header_at + SIZE_FIELD.start as u64, format!("{:<10}", new.len()).as_bytes());
        // Members start at even offsets.
        let padding = vec![b'\n'; (new.len() % 2) as usize].into();
        let removed = change.old_size.next_multiple_of(2).min(data.len() - change.position);
        edits.replace(change.position, removed, Span::join([new.clone(), padding]));
    }
    let mut position = 8;
    // A Microsoft library has a second index, which is little-endian.
    for order in [ByteOrder::BigEndian, ByteOrder::LittleEndian] {
        let Header { name, size } = header(data, position)?;
        let index = data.part(position + HEADER_SIZE, size, "the symbol index")?;
        match name.trim_ascii_end() {
            b"/" => mend_index::<4>(&index, order, &mut edits)?,
            b"/SYM64/" => mend_index::<8>(&index, ByteOrder::BigEndian, &mut edits)?,
            name if name.starts_with(b"__.SYMDEF") || name.starts_with(b"#1/") => {
                return Err(not_understood("it is a BSD archive"));
            }
            _ => break,
        }
        position += HEADER_SIZE + size.next_multiple_of(2);
    }
    edits.apply()
}

fn header(data: &Span, at: u64) -> Result<Header> {
    let bytes: [u8; HEADER_SIZE as usize] = data.get(at, "a member's header")?;
    let size: Option<u64> = str::from_utf8(bytes[SIZE_FIELD].trim_ascii()).ok().and_then(|text| text.parse().ok());
    let size = size.ok_or_else(|| data.fault(at, "a member's size is no number"))?;
    Ok(Header { name: bytes[..16].to_vec(), size })
}

/// Mends a symbol index, which is a count and that many offsets of members' headers, each `WIDTH` bytes
/// wide.
fn mend_index<const WIDTH: usize>(index: &Span, order: ByteOrder, edits: &mut Edits) -> Result<()> {
    // Converts between the index's order and big-endian, in either direction.
    let in_order = |mut bytes: [u8; WIDTH]| {
        if order == ByteOrder::LittleEndian {
            bytes.reverse();
        }
        bytes
    };
    let number = |bytes: [u8; WIDTH]| in_order(bytes).iter().fold(0, |sum: u64, &byte| sum << 8 | u64::from(byte));
    let count = number(index.get(0, "the symbol index")?);
    let offsets = index.part(WIDTH as u64, count.saturating_mul(WIDTH as u64), "the symbol index")?;
    let mut mended: Vec<u8> = Vec::new();
    for offset in offsets.records::<[u8; WIDTH]>() {
        let moved = edits.moved(number(offset?.value)).to_be_bytes();
        mended.extend(in_order(std::array::from_fn(|byte| moved[8 - WIDTH + byte])));
    }
    if !mended.is_empty() {
        edits.put(offsets.origin(), &mended);
    }
    Ok(())
}
