//! A run of bundles and bare code objects with zero padding between them, as in `.hip_fatbin`.
//!
//! A run is walked by the size of each piece, and never searched for magic bytes.

use anyhow::Result;

use super::elf::Elf;
use crate::formats::bundle::{Bundle, CodeObject};
use crate::formats::code::{ArchSize, Code, Visit};
use crate::support::span::Span;

/// One bundle or bare code object.
pub struct Piece {
    pub code: Code,
    /// Exactly the stored bytes.
    pub stored: Span,
}

/// Visits each piece of a run.
pub fn visit_code(run: &Span, visit: Visit) -> Result<()> {
    walk(run, &mut |piece| visit(piece.code))
}

/// The stored bytes of each piece of a run.
pub fn stored_pieces(run: &Span) -> Result<Vec<Span>> {
    let mut pieces = Vec::new();
    walk(run, &mut |piece| {
        pieces.push(piece.stored);
        Ok(())
    })?;
    Ok(pieces)
}

fn walk(run: &Span, visit: &mut dyn FnMut(Piece) -> Result<()>) -> Result<()> {
    let mut position = 0;
    while let Some(start) = run.skip_zeros(position)? {
        let piece = piece_at(&run.rest(start, "a bundle")?)?;
        position = start + piece.stored.len();
        visit(piece)?;
    }
    Ok(())
}

/// The piece that `data` begins with.
pub fn piece_at(data: &Span) -> Result<Piece> {
    if data.head(4)? == b"\x7fELF" {
        let (object, stored) = code_object_at(data)?;
        return Ok(Piece { code: Code::Bare(object, stored.clone()), stored });
    }
    let bundle = Bundle::read(data)?;
    let stored = bundle.data.clone();
    if bundle.is_unlinked() {
        let sizes = bundle.device_entries().map(|entry| ArchSize { arch: entry.arch(), size: entry.size });
        return Ok(Piece { code: Code::Unlinked(sizes.collect()), stored });
    }
    Ok(Piece { code: Code::Bundle(bundle), stored })
}

/// The code object that `data` begins with, and its bytes, which end where its last table or section does.
pub fn code_object_at(data: &Span) -> Result<(CodeObject, Span)> {
    let object = CodeObject::from_header(&data.head(CodeObject::HEADER_SIZE)?)
        .ok_or_else(|| data.fault(0, "expected a GPU code object"))?;
    let stored = data.part(0, Elf::read(data)?.extent(), "a code object")?;
    Ok((object, stored))
}
