//! The proof accepts what the rebuilders write, and rejects each kind of wrong result.

use anyhow::Result;

use super::samples::{
    self, BUNDLES_AT, BUNDLES_END, ELF_SECTIONS_AT, ELF_SEGMENTS_AT, PE_HEADER_AT, SECOND_BUNDLE_AT, Sample,
};
use super::{Allowed, prove};
use crate::binary::elf::phdr::PhdrLoss;
use crate::binary::rebuild::FreedPages;
use crate::binary::rebuild::{Pass, rebuild};
use crate::binary::refusals::Signature;
use crate::support::span::Spool;

const SEGMENT_ROW: usize = 56;
/// How far the samples' bytes after the bundles move forward.
const ELF_SHIFT: usize = 0x4000;
const ELF_DATA_SHIFT: usize = 0x3000;
const PE_SHIFT: usize = 0x4E00;

/// The sample with small bundles in place of its own.
fn shrunk(sample: &Sample, freed_pages: FreedPages) -> Result<Sample> {
    let replaced = [BUNDLES_AT, SECOND_BUNDLE_AT].map(|at| (at as u64, samples::bundle(9).into())).into();
    let spool = Spool::default();
    let data = sample.bytes.clone().into();
    let result =
        rebuild(sample.format, &data, &replaced, Signature::Drop, freed_pages, Pass::Final(&spool), &mut |_| ())?;
    Ok(Sample { format: sample.format, bytes: result.to_vec()? })
}

/// The proof's objection to the right result, once `spoil` has changed it. Empty if there is none.
fn objection(sample: &Sample, loss: Option<PhdrLoss>, spoil: impl Fn(&mut Sample)) -> String {
    let mut result = shrunk(sample, FreedPages::MayStay).unwrap();
    spoil(&mut result);
    let allowed = Allowed { signature: Signature::Refuse, loss };
    let verdict = prove(sample.format, &sample.bytes.clone().into(), &result.bytes.into(), allowed);
    verdict.err().map_or(String::new(), |error| format!("{error:#}"))
}

/// The right result passes, and with one bit of any of these bytes flipped it meets that objection.
#[track_caller]
fn assert_objections(sample: &Sample, cases: &[(usize, &str)]) {
    assert_eq!(objection(sample, None, |_| ()), "");
    for &(at, expected) in cases {
        assert_eq!(objection(sample, None, |file| file.bytes[at] ^= 1), expected, "at {at:#x}");
    }
}

fn segment_row(index: usize) -> usize {
    ELF_SEGMENTS_AT + SEGMENT_ROW * index
}

/// The ELF sample with two data segments that cannot be joined.
fn library_with_unlike_data() -> Sample {
    let mut sample = samples::elf_library();
    sample.bytes[segment_row(2) + 4] = 4;
    sample
}

#[test]
fn an_elf_file_keeps_its_tables_sections_and_gaps() {
    let cases = [
        (24, "the ELF header differs"),
        (0x329, "a relocation has not followed its bundle"),
        (0x318, "section .rela differs"),
        (0x7010 - ELF_SHIFT, "section .rodata differs"),
        (0x7180 - ELF_DATA_SHIFT, "section .comment differs"),
        (0x71C0 - ELF_DATA_SHIFT, "the bytes before section .symtab differ"),
        (0x7220 - ELF_DATA_SHIFT, "a symbol has not followed its bundle"),
        (0x7238 - ELF_DATA_SHIFT, "section .symtab differs"),
        (ELF_SECTIONS_AT - ELF_DATA_SHIFT + 4 * 64 + 8, "the section table differs"),
        (ELF_SECTIONS_AT - ELF_DATA_SHIFT + 4 * 64 + 24, "section .rodata differs"),
    ];
    assert_objections(&samples::elf_library(), &cases);
}

#[test]
fn an_elf_file_keeps_what_its_program_headers_show() {
    let sample = samples::elf_library();
    let cases = [
        (segment_row(1) + 4, "the permissions at address 0x0 differ"),
        (segment_row(2) + 8, "the segment at address 0x7010 is no longer aligned"),
        (segment_row(2) + 9 + 1, "at offset 0x13010: a segment is truncated: it needs 16 bytes, and 0 are left"),
        (segment_row(2) + 16, "address 0x7000 is no longer loaded"),
        (segment_row(4) + 8, "its program header of type 0x2 is lost or changed"),
        (segment_row(6) + 4, "its program header of type 0x6474e551 is lost or changed"),
    ];
    assert_objections(&sample, &cases);
    let with_field = |at: usize, value: u64| objection(&sample, None, |file| file.put_u64s(at, &[value]));
    assert_eq!(with_field(segment_row(2) + 8, 0x2010), "the bytes that are loaded from address 0x7010 on differ");
    assert_eq!(with_field(segment_row(1) + 32, 0x2000), "its GPU code is not loaded at its address");
    assert_eq!(with_field(segment_row(3) + 40, 0x1070), "address 0x9170 is no longer loaded");
    assert_eq!(with_field(segment_row(5), 0), "a note has lost its program header");
    assert_eq!(with_field(segment_row(0), 0), "its program header of type 0x6 is lost or changed");
}

#[test]
fn only_the_stated_loss_is_allowed() {
    let sample = library_with_unlike_data();
    assert_eq!(objection(&sample, Some(PhdrLoss::OwnHeader), |_| ()), "");
    assert_eq!(objection(&sample, None, |_| ()), "its program header of type 0x6 is lost or changed");
}

#[test]
fn bytes_of_no_section_stay_loaded() {
    let mut sample = samples::elf_library();
    sample.put(BUNDLES_END + 4, b"loose");
    assert_eq!(objection(&sample, None, |_| ()), "");
    let start_at_section = |file: &mut Sample| file.put_u64s(segment_row(2) + 8, &[0x3010, 0x7010, 0x7010, 16, 16]);
    assert_eq!(objection(&sample, None, start_at_section), "address 0x7000 is no longer loaded");
}

#[test]
fn appended_data_stays_at_its_offset() {
    for plain in [samples::elf_library(), samples::pe_library(), samples::coff_object()] {
        let with = |appended: &[u8]| Sample { format: plain.format, bytes: [&plain.bytes, appended].concat() };
        let sample = with(b"payload");
        let refusal = shrunk(&sample, FreedPages::MustBeDropped).err().unwrap().to_string();
        assert!(refusal.starts_with("it has 7 bytes of appended data"), "{refusal}");
        assert!(shrunk(&with(&[0; 7]), FreedPages::MustBeDropped).unwrap().bytes.len() < plain.bytes.len());

        let kept = shrunk(&sample, FreedPages::MayStay).unwrap();
        assert!(kept.bytes.len() == sample.bytes.len() && kept.bytes.ends_with(b"payload"));
    }
    let mut sample = samples::elf_library();
    let smaller = shrunk(&sample, FreedPages::MustBeDropped).unwrap().bytes;
    sample.bytes.extend(b"payload");
    assert_eq!(
        objection(&sample, None, |file| file.bytes.truncate(file.bytes.len() - 1)),
        "the bytes after its last part differ"
    );
    assert_eq!(
        objection(&sample, None, |file| file.bytes = [&smaller[..], b"payload"].concat()),
        "its appended data has moved"
    );
}

#[test]
fn a_signature_goes_only_with_consent() {
    let mut sample = samples::elf_library();
    let unsigned = shrunk(&sample, FreedPages::MustBeDropped).unwrap().bytes;
    sample.bytes.extend(b"sign\0\0\0\0\0\0\0\0\0\0\0\x04~Module signature appended~\n");
    assert!(shrunk(&sample, FreedPages::MustBeDropped).unwrap().bytes == unsigned);
    assert_eq!(objection(&sample, None, |_| ()), "its signature is lost");
}

#[test]
fn a_pe_image_keeps_its_directories_and_has_a_true_checksum() {
    let mut sample = samples::pe_library();
    assert_objections(&sample, &[(PE_HEADER_AT + 64, "its checksum is wrong")]);
    sample.put(PE_HEADER_AT + 64, &[0]);
    let cases = [
        (PE_HEADER_AT + 8, "the size of its data is wrong"),
        (PE_HEADER_AT + 16, "the header differs"),
        (PE_HEADER_AT + 112 + 8, "the header differs"),
        (PE_HEADER_AT + 0xF0 + 40 + 16, "section .hipFatB overlaps section .rdata"),
        (0x7020 - PE_SHIFT, "section .hipFatB differs"),
        (0x7230 - PE_SHIFT, "an export has not followed its bundle"),
        (0x7380 - PE_SHIFT, "section .rdata differs"),
        (0x7400 - PE_SHIFT, "a debug entry leads to other data"),
    ];
    assert_objections(&sample, &cases);
}

#[test]
fn a_coff_object_keeps_its_symbols_and_relocations() {
    let shift = 0x4FA0;
    let cases = [
        (0x7020 - shift, "a relocation has not followed its bundle"),
        (0x7028 - shift, "section .hipFatB differs"),
        (0x7080 + 18 - shift, "a section's symbol has the wrong length"),
        (0x7080 + 36 - shift, "the symbol table differs"),
        (0x7080 + 44 - shift, "a symbol has not followed its bundle"),
    ];
    assert_objections(&samples::coff_object(), &cases);
}

#[test]
fn an_odd_input_is_refused_before_the_proof() {
    let mut failures = Vec::new();
    for sample in [samples::elf_library(), library_with_unlike_data(), samples::pe_library(), samples::coff_object()] {
        for at in (0..0x340).chain(BUNDLES_END - 1..sample.bytes.len()) {
            // Most bytes are padding, of which a few are enough.
            let is_padding = sample.bytes[at.saturating_sub(7)..=at].iter().all(|&byte| byte == 0) && at % 8 != 0;
            let flips = if is_padding { &[][..] } else { &[0x01, 0x90] };
            for flip in flips {
                let mut odd = Sample { format: sample.format, bytes: sample.bytes.clone() };
                odd.bytes[at] ^= flip;
                let error = shrunk(&odd, FreedPages::MayStay).err().map(|error| error.to_string());
                if let Some(error) = error.filter(|error| error.contains("its own check")) {
                    failures.push(format!("{:?}, {at:#x} ^ {flip:#x}: {error}", sample.format));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
