//! Tests of the rebuild of zips, and of its proof.

use std::io::{Cursor, Read, Write};

use bstr::ByteSlice;
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::names::Changed;
use super::rebuild::{ZipPlan, read_list, rebuild};
use super::{Zip, deflate, jar_manifest, proof, wheel_record};
use crate::binary::rebuild::Pass;
use crate::binary::refusals::Signature;
use crate::container::MemberChange;
use crate::support::span::{Span, Spool};

/// The hash of "new".
const NEW: &str = "sha256=EVB6Di9eadXfpApiob17buV-a82FxnybhDGzb_8hxDc";

/// A wheel behind a launcher, with stored members, of which the first has zip64 fields.
fn wheel() -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    writer.set_comment("comment").unwrap();
    let members =
        [("a", "old and long"), ("b", "dropped"), ("c", "kept"), ("p.dist-info/RECORD", "a,x,1\nb,y,2\nc,z,3\n")];
    for (name, content) in members {
        let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored).large_file(name == "a");
        writer.start_file(name, options).unwrap();
        writer.write_all(content.as_bytes()).unwrap();
    }
    [b"#!/bin/sh\n".to_vec(), writer.finish().unwrap().into_inner()].concat()
}

fn changes() -> [MemberChange; 2] {
    [
        MemberChange { position: 0, old_size: 12, data: Some(b"new".to_vec().into()) },
        MemberChange { position: 1, old_size: 7, data: None },
    ]
}

fn rebuilt(zip: Vec<u8>) -> anyhow::Result<Span> {
    rebuild(&zip.into(), &changes(), Signature::Refuse, Pass::Final(&Spool::default()))
}

#[test]
fn a_dropped_member_leaves_no_trace() {
    let result = rebuilt(wheel()).unwrap();
    let mut zip = Zip::open(&result).unwrap();
    assert_eq!([0, 1, 2].map(|index| zip.name(index)), [&b"a"[..], b"c", b"p.dist-info/RECORD"]);
    assert_eq!(read_list(&mut zip, 2).unwrap().as_bstr(), format!("a,{NEW},3\nc,z,3\n"));
    let bytes = result.to_vec().unwrap();
    assert!(bytes.starts_with(b"#!/bin/sh\nPK") && bytes.ends_with(b"comment") && !bytes.contains_str("dropped"));
}

#[test]
fn the_proof_of_a_zip_sees_every_wrong_byte() {
    let before: Span = wheel().into();
    let plan = ZipPlan::new(&mut Zip::open(&before).unwrap(), &changes()).unwrap();
    let right = rebuilt(wheel()).unwrap().to_vec().unwrap();
    for at in 0..right.len() {
        let mut wrong = right.clone();
        wrong[at] ^= 1;
        assert!(proof::prove(&before, &wrong.into(), &plan).is_err(), "byte {at}");
    }
}

#[test]
fn the_proof_sees_a_stale_record() {
    let wheel: Span = wheel().into();
    for (index, content, fault) in [(0, Some(b"old and long"), "wrong about a"), (1, None, "number of members")] {
        let plan = ZipPlan { changes: [(index, content.map(|content| content.to_vec().into()))].into() };
        let error = proof::prove(&wheel, &wheel, &plan).unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
}

#[test]
fn a_damaged_zip_is_rebuilt_or_refused_before_the_proof() {
    let whole = wheel();
    for at in 0..whole.len() {
        for byte in [0, 0xff, whole[at] ^ 8] {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            if let Err(error) = rebuilt(damaged) {
                assert!(!error.to_string().contains("its own check"), "byte {at} as {byte}: {error:#}");
            }
        }
    }
}

#[test]
fn a_record_keeps_its_spelling() {
    let new: Span = b"new".to_vec().into();
    let changed: Changed =
        [(b"p/a,\"b".to_vec(), Some(&new)), (b"p/c".to_vec(), Some(&new)), (b"d".to_vec(), None)].into();
    let old = "\u{feff}d,x,1\r\n\"p/a,\"\"b\",\"x\",\"1\"\r\n\"e\",,\n\np\\c,x,1";
    let expected = format!("\u{feff}\"p/a,\"\"b\",\"{NEW}\",\"3\"\r\n\"e\",,\n\np\\c,{NEW},3");
    assert_eq!(wheel_record::update(old.as_bytes(), &changed).unwrap().as_bstr(), expected);
}

#[test]
fn a_manifest_loses_only_what_has_become_false() {
    let new = Span::zeros(1);
    let changed: Changed = [(b"lib/a.so".to_vec(), Some(&new)), (b"b".to_vec(), None)].into();
    let start = "Manifest-Version: 1.0\r\n\r\nName: lib/\r\n a.so\r\n";
    let end = "Name: c\r\nSHA-256-Digest: z\r\n\r\n";
    let old = format!("{start}SHA-512-Digest: x\r\n x\r\nSealed: true\r\n\r\nName: b\r\nSHA1-Digest: y\r\n\r\n{end}");
    assert_eq!(jar_manifest::update(old.as_bytes(), &changed).as_bstr(), format!("{start}Sealed: true\r\n\r\n{end}"));
}

#[test]
fn stored_and_deflated_blocks_make_one_stream() {
    let noise: Vec<u8> = (0..5000_u32).flat_map(|number| Sha256::digest(number.to_le_bytes())).collect();
    // Every byte is as frequent as any other, and yet it deflates well.
    let table: Vec<u8> = (0..=255).cycle().take(150_000).collect();
    let content = [&noise[..], &table, &noise, &table, &noise].concat();
    for flags in [0, 4] {
        let mut stream = Vec::new();
        deflate::deflate(&content.clone().into(), deflate::level_for(flags), &mut stream).unwrap();
        let mut unpacked = Vec::new();
        flate2::read::DeflateDecoder::new(&stream[..]).read_to_end(&mut unpacked).unwrap();
        assert!(unpacked == content && stream.len() < 3 * noise.len() + 10_000, "{}", stream.len());
    }
}
