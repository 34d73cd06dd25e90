use std::io::Write;

use md5::{Digest, Md5};
use proptest::prelude::*;

use crate::binary::format::Format;
use crate::binary::{bitcode, find};
use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::compressed::BundleVersion;
use crate::gpu::bundle::write::{NewBundle, Zstd};
use crate::gpu::code::Code;
use crate::gpu::target::{self, Target};
use crate::support::phrases;
use crate::support::span::{Span, Spool};

/// Written from the format's description, and not with the code under test.
pub fn plain(entries: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let ids: Vec<_> = entries.iter().map(|(arch, _)| format!("hipv4-amdgcn-amd-amdhsa--{arch}")).collect();
    let mut offset = 32 + ids.iter().map(|id| 24 + id.len()).sum::<usize>();
    let mut bytes = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &(entries.len() as u64).to_le_bytes()].concat();
    for (id, (_, code)) in ids.iter().zip(entries) {
        bytes.extend(
            [offset, code.len(), id.len()].iter().flat_map(|number| (*number as u64).to_le_bytes()).chain(id.bytes()),
        );
        offset += code.len();
    }
    bytes.into_iter().chain(entries.iter().flat_map(|(_, code)| code.clone())).collect()
}

pub fn compressed(plain: &[u8], version: u16, zstd: bool) -> Vec<u8> {
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(plain).unwrap();
    let payload = if zstd { zstd::encode_all(plain, 1).unwrap() } else { zlib.finish().unwrap() };
    let number = |value: usize| (value as u64).to_le_bytes()[..if version == 3 { 8 } else { 4 }].to_vec();
    let total = if version == 1 { Vec::new() } else { number(payload.len() + 8 + 8 * usize::from(version)) };
    [
        b"CCOB",
        &version.to_le_bytes()[..],
        &u16::from(zstd).to_le_bytes(),
        &total,
        &number(plain.len()),
        &Md5::digest(plain)[..8],
        &payload,
    ]
    .concat()
}

fn read_all(bytes: Vec<u8>) -> anyhow::Result<Vec<Bundle>> {
    let mut found = Vec::new();
    find::gpu_code(Format::Bundle, &bytes.into(), &mut |code| {
        let Code::Bundle(bundle) = code else { panic!("{code:?}") };
        found.push(bundle);
        Ok(())
    })?;
    Ok(found)
}

fn codes(bundle: &Bundle) -> Vec<Vec<u8>> {
    let mut payloads = bundle.payloads();
    let read = |entry| {
        let mut code = Vec::new();
        payloads.copy(entry, &mut code).unwrap();
        code
    };
    bundle.entries.iter().map(read).collect()
}

fn sample() -> Vec<u8> {
    plain(&[("gfx90a", b"CCOB\x02\0\x01\0__CLANG_OFFLOAD_BUNDLE__".to_vec()), ("gfx1100", vec![7; 300])])
}

#[test]
fn damage_is_refused_with_its_offset() {
    let patched = |mut bytes: Vec<u8>, at: usize, with: &[u8]| {
        bytes[at..at + with.len()].copy_from_slice(with);
        format!("{:#}", read_all([sample(), vec![0; 4096 - sample().len()], bytes].concat()).unwrap_err())
    };
    for (message, cause) in [
        (patched(sample(), 24, &[0xFF; 8]), "limit is 4096"),
        (patched(sample(), 40, &[0xFF; 8]), "truncated"),
        (patched(sample(), 32, &[8]), "overlaps"),
        (patched(sample(), 0, b"junk"), "other data"),
        (patched(compressed(&sample(), 2, true), 4, &[9]), "format version 9"),
        (patched(compressed(&sample(), 3, true), 16, &[0xFF; 7]), "claims to unpack"),
        (patched(compressed(&sample(), 2, true), 8, &[0xFF; 4]), "truncated"),
    ] {
        assert!(message.starts_with("at offset 0x10") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_deep_check_sees_a_wrong_hash_or_size() {
    for (at, cause) in [(16, "hash is wrong"), (13, "unpacks to less")] {
        let mut bytes = compressed(&sample(), 2, true);
        bytes[at] = bytes[at].wrapping_add(1);
        assert!(read_all(bytes).unwrap()[0].check().unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn version_2_gives_way_at_4_gib() {
    assert_eq!(
        [1 << 31, 1 << 32].map(|size| BundleVersion::V2.fitted_to(size)),
        [BundleVersion::V2, BundleVersion::V3]
    );
}

#[test]
fn targets_match_as_the_runtime_matches_them() {
    let serves = |has: &str, wanted: &str| {
        let archs: Vec<String> = has.split(' ').map(String::from).collect();
        Target::parse(wanted).unwrap().is_served_by(archs.iter())
    };
    for (has, wanted, expected) in [
        ("gfx90a", "GFX90A:xnack+", true),
        ("gfx90a:xnack+", "gfx90a", false),
        ("gfx90a:xnack-", "gfx90a", true),
        ("gfx90a:xnack-", "gfx90a:xnack+", false),
        ("gfx90a:sramecc-:xnack+ gfx90a:sramecc+:xnack+", "gfx90a:xnack+:sramecc-", true),
        ("gfx906:sramecc+", "gfx906", false),
        ("gfx11-generic", "gfx1151", true),
        ("gfx11-generic", "gfx1030", false),
        ("gfx9-generic", "gfx90a", false),
        ("gfx1100", "gfx11-generic", false),
        ("gfx1150", "gfx1152", false),
        ("amdgcnspirv", "gfx1201", true),
        ("gfx11-generic", "gfx1171", false),
        ("gfx11-7-generic", "gfx1171", true),
        ("gfx13-generic", "gfx1310", true),
    ] {
        assert_eq!(serves(has, wanted), expected, "{has} for {wanted}");
    }
    assert_eq!(phrases::list(Target::parse_list(" gfx90a;GFX1100, gfx942 ").unwrap()), "gfx90a, gfx1100, gfx942");
    assert!(
        ["", "sm_80", "gfx11", "gfx90a:xnack", "gfx90a:xnack+:xnack-"]
            .iter()
            .all(|text| Target::parse_list(text).is_err())
    );
    assert_eq!(
        ["hip-amdgcn-amd-amdhsa-gfx906", "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-"].map(target::arch_of_id),
        ["gfx906", "gfx90a:xnack-"]
    );
}

#[test]
fn code_for_another_gpu_than_its_label_is_found() {
    let (gfx906, gfx90a, unknown, xnack_off, xnack_on, sramecc_on) = (0x2f, 0x3f, 0xfe, 2, 3, 12);
    let findings = |label: &str, machine: u8, features: u8| {
        let mut header = [&b"\x7fELF\x02\x01\x01\x40\x03"[..], &[0; 55]].concat();
        (header[18], header[48], header[49]) = (224, machine, features);
        let bytes = plain(&[("gfx900", Vec::new()), ("gfx1030", b"BC\xc0\xde".to_vec()), (label, header)]);
        let bundle = Bundle::read(&compressed(&bytes, 2, true).into()).unwrap();
        phrases::list(bundle.mislabelled(&bundle.check().unwrap().heads))
    };
    assert_eq!(findings("gfx1100", gfx906, 0), "the entry for gfx1100 holds code for gfx906");
    for (label, machine, features, is_wrong) in [
        ("gfx906", gfx906, 0, false),
        ("gfx90a:xnack+", gfx90a, xnack_on, false),
        ("gfx90a:xnack+", gfx90a, 1, false),
        ("gfx90a:xnack+", gfx90a, xnack_off, true),
        ("gfx90a:sramecc-", gfx90a, sramecc_on, true),
        ("gfx9999", unknown, 0, false),
        ("gfx9999", gfx906, 0, true),
        ("gfx906", unknown, 0, true),
    ] {
        assert_eq!(!findings(label, machine, features).is_empty(), is_wrong, "{label} {machine} {features}");
    }
}

#[test]
fn bundles_are_found_in_bitcode_at_every_bit_offset() {
    // The second filler puts the first magic across two of the chunks that are searched.
    for (shift, filler) in (0..8).flat_map(|shift| [(shift, 9), (shift, (64 << 10) - 20)]) {
        let (first, second) = (sample(), compressed(&sample(), 3, true));
        let bytes = [&vec![5; filler][..], b"CCOB\x02\0\x01\0", &first, b"xy", &second, &[0]].concat();
        let moved = bytes.windows(2).map(|pair| (u16::from_le_bytes([pair[0], pair[1]]) << shift >> 8) as u8);
        let found = bitcode::bundles(&moved.collect::<Vec<u8>>().into()).unwrap();
        let stored: Vec<_> = found.iter().map(|bundle| bundle.data.to_vec().unwrap()).collect();
        assert_eq!(stored, [first, second], "shift {shift}");
    }
    assert!(bitcode::bundles(&b"CCOB".repeat(2000).into()).is_err());
}

fn any_bundle() -> impl Strategy<Value = (Vec<Vec<u8>>, Vec<u8>)> {
    let payloads = prop::collection::vec(prop::collection::vec(0..4_u8, 1..200), 2);
    (payloads, 0..4_u16, any::<bool>()).prop_map(|(codes, version, zstd)| {
        let bytes = plain(&[("gfx90a", codes[0].clone()), ("gfx1100", codes[1].clone())]);
        (codes, if version == 0 { bytes } else { compressed(&bytes, version, zstd) })
    })
}

proptest! {
    #![proptest_config(super::seeded(200))]

    #[test]
    fn mixed_and_padded_runs_are_read_whole(run in prop::collection::vec((any_bundle(), 0..40_usize), 1..5)) {
        let found = read_all(run.iter().flat_map(|((_, bytes), padding)| [bytes.clone(), vec![0; *padding]].concat()).collect()).unwrap();
        prop_assert!(found.iter().all(|bundle| bundle.check().is_ok()));
        prop_assert_eq!(found.iter().map(codes).collect::<Vec<_>>(), run.into_iter().map(|((codes, _), _)| codes).collect::<Vec<_>>());
    }

    #[test]
    fn pruning_and_compressing_keep_the_code((payloads, bytes) in any_bundle(), version in 2..4_u16) {
        let version = BundleVersion::try_from(version).unwrap();
        let source = Bundle::read(&Span::from(bytes)).unwrap();
        let contents = NewBundle::of(&source, |entry| entry.arch() == "gfx1100");
        let packing = contents.compressed(version, Zstd { level: 3, threads: 1 }, &Spool::default(), &|_| ()).unwrap();
        let result = Bundle::read(&packing.stored(contents.size)).unwrap();
        prop_assert!(result.check().is_ok() && result.version() == Some(version));
        prop_assert_eq!(codes(&result), &payloads[1..]);
    }

    #[test]
    fn damaged_bundles_are_survived((_, mut bytes) in any_bundle(), flips in prop::collection::vec((0..120_usize, any::<u8>()), 1..4), cut in 0..600_usize) {
        let length = bytes.len();
        flips.into_iter().for_each(|(at, byte)| bytes[at % length] = byte);
        bytes.truncate(cut.max(4));
        crate::fuzz::read(&bytes);
        crate::fuzz::rewrite(&bytes);
    }
}

#[test]
fn the_newest_triples_name_their_gpu() {
    for (id, arch) in [
        ("hipv4-amdgpu11-amd-amdhsa-unknown", "gfx11-generic"),
        ("hipv4-amdgpu10.3-amd-amdhsa--", "gfx10-3-generic"),
        ("hipv4-amdgpu9.42-amd-amdhsa--", "gfx942"),
        ("hipv4-amdgpu11.00-amd-amdhsa-unknown-gfx1100", "gfx1100"),
        ("hipv4-amdgpu9.08-amd-amdhsa--gfx908:sramecc+:xnack-", "gfx908:sramecc+:xnack-"),
        ("hipv4-amdgpu-amd-amdhsa--gfx90c", "gfx90c"),
    ] {
        assert_eq!(target::arch_of_id(id), arch);
    }
}

#[test]
fn a_family_stands_for_its_members() {
    for (name, members) in [
        ("gfx110X", "gfx1100, gfx1101, gfx1102, gfx1103"),
        ("GFX110x-DGPU", "gfx1100, gfx1101, gfx1102"),
        ("gfx103X-igpu", "gfx1033, gfx1035, gfx1036"),
        ("gfx94X-dcgpu:xnack+", "gfx942:xnack+"),
        ("gfx950-dcgpu,gfx120X-all", "gfx950, gfx1200, gfx1201"),
        ("dcgpu-all", "gfx908, gfx90a, gfx942, gfx950, gfx1250"),
        ("gfx90a:xnack-", "gfx90a:xnack-"),
    ] {
        assert_eq!(phrases::list(Target::parse_list(name).unwrap()), members);
    }
    for unknown in ["gfx111X", "gfx115X-dgpu", "gfx110X-", "all"] {
        assert!(Target::parse_list(unknown).unwrap_err().to_string().contains("gfx110X"), "{unknown}");
    }
}

proptest! {
    /// The stream of a compressed bundle is read only forwards, and must show what the plain one does.
    #[test]
    fn any_code_object_has_the_same_flaw_plain_and_compressed(
        table_at in prop_oneof![0..400_u64, any::<u64>()],
        count in 0..6_u8,
        sections in prop::collection::vec((0..13_u8, any::<u8>(), any::<u8>(), 0..4_u8), 0..8),
    ) {
        let mut code = [&b"\x7fELF\x02\x01\x01\x40\x03"[..], &[0; 55]].concat();
        (code[16], code[18], code[56], code[60]) = (3, 224, 1, count);
        code[40..48].copy_from_slice(&(table_at & !63).to_le_bytes());
        for (kind, offset, size, locals) in sections {
            let mut row = [0; 64];
            (row[4], row[24], row[32], row[44]) = (kind, offset, size, locals);
            code.extend(row);
        }
        let bytes = plain(&[("gfx900", code.clone()), ("gfx906", code)]);
        let flaws = |bytes: Vec<u8>| Bundle::read(&bytes.into()).unwrap().check().unwrap().flaws;
        prop_assert_eq!(flaws(compressed(&bytes, 2, true)), flaws(bytes));
    }
}
