use proptest::prelude::*;

use super::seeded;
use crate::binary::format::Format;
use crate::container::walk::{Origin, WalkEvent, WalkedFile, Walker};
use crate::support::size::Growth;

const ELF_START: &[u8] = b"\x7fELF\x02\x01";

/// A tar of one file with holes, in pax version 1.0, and that file. Each piece is a hole's length and the data after
/// it.
fn sparse_tar(pieces: &[(usize, Vec<u8>)]) -> (Vec<u8>, Vec<u8>) {
    let mut whole = ELF_START.to_vec();
    let mut stored = whole.clone();
    let mut map = format!("{}\n0\n{}\n", pieces.len() + 1, whole.len());
    for (hole, data) in pieces {
        whole.resize(whole.len() + hole, 0);
        map += &format!("{}\n{}\n", whole.len(), data.len());
        whole.extend(data);
        stored.extend(data);
    }
    let mut content = map.into_bytes();
    content.resize(content.len().next_multiple_of(512), 0);
    content.extend(stored);
    let mut builder = tar::Builder::new(Vec::new());
    let size = whole.len().to_string();
    builder.append_pax_extensions([("GNU.sparse.major", &b"1"[..]), ("GNU.sparse.realsize", size.as_bytes())]).unwrap();
    let mut header = tar::Header::new_ustar();
    header.set_size(content.len() as u64);
    builder.append_data(&mut header, "file", &content[..]).unwrap();
    (builder.into_inner().unwrap(), whole)
}

fn pieces() -> impl Strategy<Value = Vec<(usize, Vec<u8>)>> {
    prop::collection::vec((0..2000_usize, prop::collection::vec(any::<u8>(), 0..20)), 0..80)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_file_with_holes_comes_back_whole(pieces in pieces()) {
        let (tar, whole) = sparse_tar(&pieces);
        let mut members = Vec::new();
        let mut visit = |event| if let WalkEvent::File(WalkedFile { format: Format::Elf, data, .. }) = event {
            members.push(data.to_vec().unwrap());
        };
        let file = WalkedFile::new("t".to_owned(), tar.into(), Origin::Named).unwrap();
        Walker::new(&mut visit).in_memory(file);
        prop_assert_eq!(members, [whole]);
    }

    #[test]
    fn a_damaged_map_of_holes_is_survived(pieces in pieces(), at in 512..1700_usize, text in "[0-9\n,]{1,24}") {
        let (mut tar, _) = sparse_tar(&pieces);
        tar[at..at + text.len()].copy_from_slice(text.as_bytes());
        crate::fuzz::read(&tar);
    }

    #[test]
    fn any_tar_is_rightly_rewritten_or_refused(
        name in "[a/]{0,130}a",
        record in "(path|size|GNU.sparse.(name|size|map)|comment)",
        value in "[0-9,\n]{0,4}",
        damage in prop::option::of((0..2048_usize, any::<u8>())),
    ) {
        let mut builder = tar::Builder::new(Vec::new());
        builder.append_pax_extensions([(record.as_str(), value.as_bytes())]).unwrap();
        let bundle = super::bundles::plain(&[("gfx90a", vec![1; 500])]);
        let mut header = tar::Header::new_gnu();
        header.set_size(bundle.len() as u64);
        builder.append_data(&mut header, format!("d{name}"), &bundle[..]).unwrap();
        let mut tar = builder.into_inner().unwrap();
        if let Some((at, byte)) = damage {
            tar[at] = byte;
        }
        crate::fuzz::rewrite(&tar);
    }

    #[test]
    fn any_thin_archive_is_survived(name in "(/|//|/[0-9:]{1,15}|a/)", size in "[0-9]{0,10}", rest in "[a/\n]{0,9}") {
        crate::fuzz::read(format!("!<thin>\n{name:48}{size:10}`\n{rest}").as_bytes());
    }

    #[test]
    fn any_end_of_a_zip_is_survived(before in "(#!|PK\x01\x02|PK\x06\x07|\0){0,20}", fields in any::<[u8; 16]>()) {
        crate::fuzz::read(&[before.as_bytes(), b"PK\x05\x06", &fields.map(|byte| byte & 4), &[0, 0]].concat());
    }
}

#[test]
fn growth_is_exact_to_the_byte() {
    for (text, bytes) in [("5%", 50_000), (" 0.25 % ", 2500), ("0%", 0), ("200%", 2_000_000), ("1KiB", 1024)] {
        assert_eq!(Growth::parse(text).unwrap().bytes_from(1_000_000), bytes, "{text}");
    }
    for text in ["%", "-5%", "5MB%", "five"] {
        assert!(Growth::parse(text).is_err(), "{text}");
    }
}
