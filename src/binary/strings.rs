//! The texts that a library has among its constants. They show what it will open at run time.

use std::collections::BTreeSet;

use anyhow::Result;
use bstr::ByteSlice;

use super::Binary;
use crate::support::span::Span;

const CHUNK_SIZE: u64 = 1 << 20;
/// How far a text is followed to either side of a match.
const REACH: u64 = 256;
const MAX_TEXTS: usize = 1000;

/// The runs of visible ASCII characters that hold one of these words.
pub fn containing(binary: &Binary, words: &[&str]) -> Result<BTreeSet<String>> {
    let mut texts = BTreeSet::new();
    for data in constants(binary)? {
        for start in (0..data.len()).step_by(CHUNK_SIZE as usize) {
            let margin = start.min(REACH);
            let chunk = data.rest(start - margin, "constants")?.head(margin + CHUNK_SIZE + REACH)?;
            let is_own = |at: &usize| (margin..margin + CHUNK_SIZE).contains(&(*at as u64));
            for at in words.iter().flat_map(|word| chunk.find_iter(word)).filter(is_own) {
                texts.insert(text_around(&chunk, at));
                if texts.len() == MAX_TEXTS {
                    return Ok(texts);
                }
            }
        }
    }
    Ok(texts)
}

fn text_around(bytes: &[u8], at: usize) -> String {
    let visible = |byte: &&u8| byte.is_ascii_graphic();
    let before = bytes[..at].iter().rev().take(REACH as usize).take_while(visible).count();
    let after = bytes[at..].iter().take(REACH as usize).take_while(visible).count();
    bytes[at - before..at + after].to_str_lossy().into_owned()
}

/// The parts of the file where its compiler puts texts.
fn constants(binary: &Binary) -> Result<Vec<Span>> {
    match binary {
        Binary::Elf(file) if file.sections.is_empty() => Ok(vec![file.data.clone()]),
        Binary::Elf(file) => {
            let section = file.sections.iter().find(|section| file.name(section) == b".rodata");
            section.iter().map(|section| file.bytes_of(section)).collect()
        }
        Binary::Coff(file) => {
            let section = file.sections.iter().find(|section| section.raw.name == *b".rdata\0\0");
            section.iter().map(|section| file.bytes_of(section)).collect()
        }
    }
}
